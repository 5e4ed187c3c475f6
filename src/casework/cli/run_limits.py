"""The commands of `casework runs` for limits."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any

import typer

from casework.cli import instants
from casework.cli.commands import Invocation, command
from casework.cli.limits import LISTED, read
from casework.cli.options import By, Reason, RunId
from casework.cli.runs import commands, report
from casework.codec import values


def _spelt(value: Any) -> str | None:
    """A limit as `--old` takes it, so a deadline keeps its microseconds."""
    if isinstance(value, datetime):
        return value.isoformat()
    return None if value is None else str(value)


@command(commands)
async def limits(cli: Invocation, id: RunId) -> None:
    """Show the limits that are in force for a run."""
    found = await cli.app.runs.limits(id)
    if cli.out.as_json:
        cli.out.json(found)
    else:
        cli.out.facts({name: _spelt(value) for name, value in values.fields(found).items()})


@command(commands)
async def raise_limit(
    cli: Invocation,
    id: RunId,
    name: Annotated[str, typer.Argument(metavar="LIMIT", help=f"{LISTED}.")],
    old: Annotated[str, typer.Option(metavar="VALUE", help="As `runs limits` shows it now.")],
    new: Annotated[str, typer.Option(metavar="VALUE", help="What it shall be.")],
    by: By = None,
    reason: Reason = None,
) -> None:
    """Raise one of a run's limits, and end the pause that it caused.

    It is refused if the limit is no longer --old, so two people cannot both add to it.
    """
    parse = instants.read_instant if name == "deadline" else partial(read, name)
    run = await cli.app.runs.raise_limit(
        id, name, old=parse(old), new=parse(new), by=by, reason=reason
    )
    report(cli, run)
