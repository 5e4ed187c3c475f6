"""The commands of `casework runs` for limits, grants, recorded decisions and emitted output."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

import typer

from casework.cli import instants, options
from casework.cli.commands import Invocation, command
from casework.cli.options import By, Reason, RunId
from casework.cli.output import inline
from casework.cli.runs import _report, commands
from casework.cli.tasks import ActorName, Roles
from casework.codec import values
from casework.names import check_choice
from casework.runs.limits import NAMES, Limits
from casework.runs.records import Grant
from casework.tasks.records import Actor

LISTED = f"{', '.join(NAMES[:-1])} or {NAMES[-1]}"


def _read(name: str, text: str) -> Any:
    check_choice(name, NAMES, "the limit")
    if name == "deadline":
        return instants._read(text)
    if name == "ceiling":
        return text
    try:
        return Decimal(text) if name.endswith("spend") else int(text)
    except (ArithmeticError, ValueError):
        example = "2.50" if name.endswith("spend") else "1000"
        problem = f"the limit {name} takes a number such as {example}, not {text!r}"
        raise typer.BadParameter(problem) from None


def spelt(value: Any) -> str | None:
    """A limit as `--old` takes it, so a deadline keeps its microseconds."""
    if isinstance(value, datetime):
        return value.isoformat()
    return None if value is None else str(value)


def from_settings(settings: list[str] | None) -> Limits | None:
    given: dict[str, Any] = {}
    for setting in settings or ():
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise typer.BadParameter(f"{setting!r} is not a limit such as spend=2.50")
        if name in given:
            raise typer.BadParameter(f"the limit {name} is given twice")
        given[name] = _read(name, text)
    return Limits(**given) if given else None


@command(commands)
async def limits(cli: Invocation, id: RunId) -> None:
    """Show the limits that are in force for a run."""
    found = await cli.app.runs.limits(id)
    if cli.out.as_json:
        cli.out.json(found)
    else:
        cli.out.facts({name: spelt(value) for name, value in values.fields(found).items()})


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
    run = await cli.app.runs.raise_limit(
        id, name, old=_read(name, old), new=_read(name, new), by=by, reason=reason
    )
    _report(cli, run)


@command(commands)
async def grant(
    cli: Invocation,
    id: RunId,
    effect: Annotated[str, typer.Argument(metavar="EFFECT", help="The effect's name.")],
    actor: ActorName,
    roles: Roles = None,
    uses: Annotated[
        int | None, typer.Option(metavar="N", help="How many calls it covers. The default is 1.")
    ] = None,
    unlimited: Annotated[
        bool, typer.Option("--unlimited", help="Cover any number of calls.")
    ] = False,
    expires_at: Annotated[datetime | None, instants.when("When it ends.")] = None,
    arguments: Annotated[
        Any, options.json_value("Cover only calls that have these arguments, by name.")
    ] = None,
    reason: Reason = None,
) -> None:
    """Approve a run's next calls of an effect, and print the grant's number.

    A call that already waits in a task is not covered: decide that task.
    """
    if unlimited and uses is not None:
        raise typer.BadParameter("give either --uses or --unlimited")
    given = await cli.app.runs.grant(
        id,
        effect,
        Actor(actor, roles or ()),
        uses=1 if uses is None and not unlimited else uses,
        expires_at=expires_at,
        arguments=arguments,
        reason=reason,
    )
    cli.out.answer(str(given.id), given)


@command(commands)
async def revoke(
    cli: Invocation,
    id: RunId,
    grant: Annotated[int, typer.Argument(metavar="GRANT", help="The grant's number.")],
    by: By = None,
    reason: Reason = None,
) -> None:
    """End a grant."""
    _report(cli, await cli.app.runs.revoke(id, grant, by=by, reason=reason))


@command(commands)
async def grants(cli: Invocation, id: RunId) -> None:
    """List a run's grants.

    A pipe gets the number, effect, giver, uses so far, uses in all, expiry, whether it is revoked,
    and the arguments.
    """
    found = await cli.app.runs.grants(id)
    header = ["grant", "effect", "by", "used", "of", "expires", "state", "arguments"]
    _list(cli, found, [_grant_row(each) for each in found], header, "No grants.")


def _grant_row(grant: Grant) -> list[Any]:
    return [
        *(grant.id, grant.effect, grant.by, grant.used, grant.uses or "any", grant.expires_at),
        "revoked" if grant.revoked else None,
        inline(grant.arguments) if grant.arguments else None,
    ]


@command(commands)
async def decisions(cli: Invocation, id: RunId) -> None:
    """List what a run has recorded with ctx.record.

    A pipe gets the time, call, name and grounds.
    """
    found = await cli.app.runs.decisions(id)
    rows = [[each.at, each.call, each.name, inline(each.value)] for each in found]
    _list(cli, found, rows, ["time", "call", "name", "grounds"], "No decisions.")


def _list(
    cli: Invocation, records: list[Any], rows: list[list[Any]], header: list[str], empty: str
) -> None:
    if cli.out.as_json:
        cli.out.json({"items": records})
    elif rows:
        cli.out.table(rows, header=header)
    elif cli.out.for_people:
        cli.out.text(empty)


@command(commands)
async def stream(
    cli: Invocation,
    id: RunId,
    after: Annotated[int, typer.Option(metavar="N", help="Go on after this position.")] = 0,
) -> None:
    """Print what a run's calls emit, until the run has ended.

    Each line has the position, call, attempt and value. With --json, each line is one object.
    """
    async for chunk in cli.app.runs.stream(id, after=after):
        cells = [chunk.position, chunk.call, chunk.attempt, inline(chunk.value)]
        print(inline(chunk) if cli.out.as_json else "\t".join(map(str, cells)), flush=True)
