"""`casework cases import-log`, and the options of every command that reads a file."""

from pathlib import Path
from typing import Annotated, Any

import typer

from casework.cli.commands import Invocation
from casework.cli.progress import progress_bar

Encoding = Annotated[
    str, typer.Option(metavar="NAME", help="The file's encoding, such as cp1252 or utf-16.")
]
DateOrder = Annotated[
    str | None,
    typer.Option(metavar="ORDER", help="How to read a date such as 01/02/03: dmy, mdy or ymd."),
]
Zone = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="The zone of times that have none, such as Europe/Berlin."),
]
SheetName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which sheet, if a workbook has several.")
]
ColumnNames = Annotated[
    str | None,
    typer.Option(metavar="NAMES", help="For a file with no header: its columns, as in id,amount."),
]
SkipTotals = Annotated[
    bool, typer.Option("--skip-totals", help="Leave out rows that look like totals.")
]
KeepTotals = Annotated[
    bool, typer.Option("--keep-totals", help="Take rows that look like totals as any other.")
]


def totals_policy(skip: bool, keep: bool) -> str | None:
    if skip and keep:
        raise typer.BadParameter("give --skip-totals or --keep-totals, not both")
    return "skip" if skip else "keep" if keep else None


def _column(summary: str) -> Any:
    return typer.Option(metavar="COLUMN", help=summary)


async def import_log(
    cli: Invocation,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV or .xlsx, one row an event.")],
    case: Annotated[str, _column("The case that a row belongs to.")] = "case:concept:name",
    activity: Annotated[str, _column("What happened.")] = "concept:name",
    time: Annotated[str, _column("When it happened.")] = "time:timestamp",
    actor: Annotated[str | None, _column("Who did it. Else org:resource, if it is there.")] = None,
    deadline: Annotated[str | None, _column("When the case is due.")] = None,
    closed: Annotated[str | None, _column("When the case closed. Blank while it is open.")] = None,
    kind: Annotated[
        str, typer.Option(metavar="NAME", help="The cases' kind, and the name of their key.")
    ] = "case",
    tz: Zone = None,
    dates: DateOrder = None,
    encoding: Encoding = "utf-8",
    sheet: SheetName = None,
    columns: ColumnNames = None,
    skip_totals: SkipTotals = False,
    keep_totals: KeepTotals = False,
) -> None:
    """Import an event log as cases with their history.

    The whole file is checked before anything is written. Importing it again, as after Ctrl-C,
    adds only what is new. It prints the totals for the file's cases.
    """
    with progress_bar(cli.out, "events") as progress:
        totals = await cli.app.cases.import_log(
            file,
            case=case,
            activity=activity,
            time=time,
            actor=actor,
            deadline=deadline,
            closed=closed,
            kind=kind,
            tz=tz,
            dates=dates,
            encoding=encoding,
            sheet=sheet,
            columns=columns,
            totals=totals_policy(skip_totals, keep_totals),
            progress=progress,
        )
    line = f"{totals.cases:,} cases, {totals.events:,} events"
    cli.out.answer(f"{line}, {totals.breached:,} breached, {totals.open:,} open", totals)
