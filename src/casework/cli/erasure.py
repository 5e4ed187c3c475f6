"""`casework erase` and `casework runs erase`."""

from functools import partial
from typing import Annotated

import typer

from casework.cli.commands import Invocation
from casework.cli.consent import Erasing, with_consent
from casework.cli.options import RunId

Subject = Annotated[str, typer.Argument(metavar="SUBJECT", help="Whom or what it is about.")]


@with_consent
def erase(
    cli: Invocation,
    subject: Subject,
    cancel_live: Annotated[
        bool, typer.Option("--cancel-live", help="Cancel its live runs, which else prevent it.")
    ] = False,
) -> Erasing:
    """Erase all that is stored about a subject.

    That is its memories, the runs that touched them, and the runs, cases, events and tasks that
    name it. It shows what will go, and asks first. The exit status is 1 unless all of it is gone.
    """
    return Erasing(
        partial(cli.app.erasures.preview, subject),
        partial(cli.app.erase_subject, subject, cancel_live=cancel_live),
        if_live=None if cancel_live else "let them end, or add --cancel-live",
    )


@with_consent
def erase_run(cli: Invocation, id: RunId) -> Erasing:
    """Erase the payloads of a finished run and its descendants.

    It shows what will go, and asks first. The run's key and the chain of its journal stay.
    """
    return Erasing(
        partial(cli.app.runs.preview_erasure, id),
        partial(cli.app.runs.erase, id),
    )
