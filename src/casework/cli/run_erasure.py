"""The commands of `casework runs` that erase and hold."""

from functools import partial
from typing import Annotated

import typer

from casework.cli.commands import Invocation
from casework.cli.erasure import DryRun, Yes, with_consent
from casework.cli.options import By, Reason, RunId


async def erase(
    cli: Invocation,
    id: RunId,
    yes: Yes = False,
    dry_run: DryRun = False,
    by: By = None,
    reason: Reason = None,
) -> None:
    """Erase the payloads of a finished run and its descendants.

    It shows what will go, and asks first. The run's key and the chain of its journal stay.
    """
    await with_consent(
        cli,
        partial(cli.app.runs.preview_erasure, id),
        partial(cli.app.runs.erase, id, by=by, reason=reason),
        yes=yes,
        dry_run=dry_run,
        if_live="let them end, or cancel them",
    )


async def hold(
    cli: Invocation,
    id: RunId,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")],
    by: By = None,
) -> None:
    """Place a legal hold on a run.

    It blocks every way of erasing it. Prints held or already_held.
    """
    outcome = "held" if await cli.app.runs.hold(id, by=by, reason=reason) else "already_held"
    cli.out.answer(outcome, {"outcome": outcome})


async def release_hold(cli: Invocation, id: RunId, by: By = None, reason: Reason = None) -> None:
    """Lift a legal hold.

    Prints released or not_held.
    """
    lifted = await cli.app.runs.release_hold(id, by=by, reason=reason)
    outcome = "released" if lifted else "not_held"
    cli.out.answer(outcome, {"outcome": outcome})
