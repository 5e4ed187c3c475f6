"""`casework deadlines`."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from casework.cases.deadlines.calendar import Calendar
from casework.cases.deadlines.records import Deadline
from casework.cli import group, options
from casework.cli.cases import CaseId
from casework.cli.commands import Invocation, command
from casework.cli.options import After, By, Limit
from casework.cli.output import shown
from casework.errors import Corrupt
from casework.runs.audit import Attribution

commands = group("deadlines")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The deadline's name in its case.")]

_COLUMNS: dict[str, Callable[[Deadline], Any]] = {
    "case": lambda deadline: deadline.case_id,
    "name": lambda deadline: deadline.name,
    "state": lambda deadline: deadline.state,
    "due": lambda deadline: deadline.due,
    "warning": lambda deadline: deadline.warn_at,
    "acknowledged": lambda deadline: deadline.acknowledgement and deadline.acknowledgement.by,
}


@command(commands)
async def add(
    cli: Invocation,
    case: CaseId,
    name: Name,
    due: Annotated[Any, options.when("When it is due.")] = None,
    warn_at: Annotated[Any, options.when("When to warn.")] = None,
    working_days: Annotated[
        int | None, typer.Option(metavar="N", help="In place of --due. Today does not count.")
    ] = None,
    since: Annotated[
        datetime | None, options.instant("Count the working days from then, not from now.")
    ] = None,
    tz: Annotated[
        str | None, typer.Option(metavar="ZONE", help="For --working-days, such as Europe/Berlin.")
    ] = None,
    country: Annotated[
        str | None,
        typer.Option(metavar="CODE", help="Whose weekend and public holidays: DE, or DE-BY."),
    ] = None,
    closing_hour: Annotated[
        int | None, typer.Option(metavar="HOUR", help="Due at this local hour of the last day.")
    ] = None,
) -> None:
    """Give a case a deadline, at an instant or in working days.

    The first registration of a name stands, and is the one printed.
    """
    calendar = None
    if due is None and working_days is not None:
        if tz is None:
            raise typer.BadParameter("--working-days needs --tz")
        nation, _, region = (country or "").upper().partition("-")
        calendar = Calendar(
            tz, country=nation or None, subdivision=region or None, closing_hour=closing_hour
        )
        due = calendar.add(since or datetime.now(UTC), working_days=working_days)
    elif due is None or working_days is not None:
        raise typer.BadParameter("give either --due or --working-days")
    elif (since, tz, country, closing_hour) != (None,) * 4:
        raise typer.BadParameter("--since, --tz, --country and --closing-hour need --working-days")
    _report(cli, await cli.app.deadlines.add(case, name, due, warn_at=warn_at, calendar=calendar))


@command(commands, "list")
async def list_deadlines(
    cli: Invocation, case: CaseId, limit: Limit = 1000, after: After = None
) -> None:
    """List a case's deadlines by due instant.

    A pipe gets the case, name, state, due instant, warning instant, and who acknowledged it.
    """
    page = await cli.app.deadlines.list(case, limit=limit, after=after)
    cli.out.page(page, _COLUMNS, empty="No deadlines.")


@command(commands)
async def due(
    cli: Invocation,
    at: Annotated[datetime | None, options.instant("Look ahead to then.")] = None,
    limit: Limit = 100,
    after: After = None,
) -> None:
    """List outstanding deadlines whose warning or due instant has come."""
    page = await cli.app.deadlines.due(at=at, limit=limit, after=after)
    cli.out.page(page, _COLUMNS, empty="No deadline needs attention.")


@command(commands)
async def breached(cli: Invocation, limit: Limit = 100, after: After = None) -> None:
    """List unacknowledged breaches, longest overdue first."""
    page = await cli.app.deadlines.breached(limit=limit, after=after)
    cli.out.page(page, _COLUMNS, empty="No unacknowledged breaches.")


@command(commands)
async def meet(cli: Invocation, case: CaseId, name: Name) -> None:
    """Record that a deadline is met.

    After its due instant, this records a breach.
    """
    _report(cli, await cli.app.deadlines.meet(case, name))


@command(commands)
async def cancel(cli: Invocation, case: CaseId, name: Name) -> None:
    """Withdraw a deadline.

    After its due instant, this records a breach.
    """
    _report(cli, await cli.app.deadlines.cancel(case, name))


@command(commands)
async def acknowledge(
    cli: Invocation,
    case: CaseId,
    name: Name,
    by: By = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="What happened.")] = None,
) -> None:
    """Account for a breach, which takes it off the list of breaches.

    The first account stands, and later ones are kept beside it.
    """
    first = await cli.app.deadlines.acknowledge(
        case, name, by=Attribution.of(by, None).by, note=note
    )
    cli.out.answer("acknowledged" if first else "already_acknowledged", {"changed": first})


@command(commands)
async def sweep(cli: Invocation) -> None:
    """Warn and breach the tenant's deadlines that are due, as workers do.

    The exit status is 1 if a row could not be read. The others are swept all the same.
    """
    swept = await cli.app.deadlines.sweep()
    cli.out.answer(f"{swept.warned} warned, {swept.breached} breached", swept)
    if rows := swept.unreadable:
        raise Corrupt(f"the sweep cannot read {', '.join(rows)}", row=rows[0])


def _report(cli: Invocation, deadline: Deadline) -> None:
    cli.out.row([deadline.name, deadline.state, shown(deadline.due)], deadline)
