"""`casework cases`."""

import base64
import json
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from casework import codec
from casework.cases.files import CaseFile
from casework.cases.records import Case
from casework.cli import erasure, group, options
from casework.cli.cases import timeline
from casework.cli.commands import Invocation, command
from casework.cli.options import (
    After,
    ColumnNames,
    DateOrder,
    Encoding,
    KeepTotals,
    Keys,
    Limit,
    SheetName,
    SkipTotals,
    Subject,
    Zone,
    totals_policy,
)
from casework.cli.output import note, progress_bar
from casework.codec import values
from casework.codec.encoding import MAX_VALUE_BYTES
from casework.errors import Corrupt, Invalid, NotFound

commands = group("cases")

CaseId = Annotated[str, typer.Argument(metavar="CASE", help="The case's id.")]

_STATUSES = "open, awaiting_external, awaiting_human, escalated or closed."


@command(commands, "list")
async def list_cases(
    cli: Invocation,
    status: Annotated[str | None, typer.Option(metavar="NAME", help=_STATUSES)] = None,
    order: Annotated[Literal["newest", "id"], typer.Option(help="Which first.")] = "newest",
    limit: Limit = 100,
    after: After = None,
) -> None:
    """List cases.

    A pipe gets the id, kind, status, opening time and keys.
    """
    cli.out.page(
        await cli.app.cases.list(status=status, order=order, limit=limit, after=after),
        {
            "id": lambda case: case.id,
            "kind": lambda case: case.kind,
            "status": lambda case: case.status,
            "opened": lambda case: case.opened_at,
            "keys": lambda case: timeline.spelled(case.keys),
        },
        empty="No cases.",
    )


@command(commands)
async def show(cli: Invocation, id: CaseId) -> None:
    """Show one timeline of a case's runs, events, tasks and deadlines."""
    await timeline.show(cli, id)


@command(commands, "open", creates=True)
async def open_case(
    cli: Invocation,
    kind: Annotated[str, typer.Argument(metavar="KIND", help="Such as invoice.")],
    keys: Keys = None,
    subject: Subject = None,
) -> None:
    """Open a case and print its id.

    If a case already holds one of the keys, that case's id is printed and nothing changes.
    """
    opening = await cli.app.cases.open(kind, options.pairs(keys), subject=subject)
    if cli.out.for_people and not opening.opened:
        note("This case was open already.")
    cli.out.answer(opening.case.id, opening)


@command(commands)
async def find(cli: Invocation, keys: Keys) -> None:
    """Print the id of the case that holds a key.

    A closed case holds none. The exit status is 1 if there is no such case.
    """
    pairs = options.pairs(keys)
    case = await cli.app.cases.find(pairs)
    if case is None:
        wanted = timeline.spelled(pairs)
        raise NotFound(f"no case that is still open holds {wanted}", what="case", id=wanted)
    cli.out.answer(case.id, case)


@command(commands)
async def close(cli: Invocation, id: CaseId) -> None:
    """Close a case and free its keys.

    Its deadlines must be met, cancelled or breached first.
    """
    _report(cli, await cli.app.cases.close(id))


@command(commands)
async def set_status(
    cli: Invocation,
    id: CaseId,
    status: Annotated[str, typer.Argument(metavar="STATUS", help=_STATUSES)],
) -> None:
    """Change a case's status.

    Any status but closed reopens a closed case.
    """
    _report(cli, await cli.app.cases.set_status(id, status))


@command(commands)
async def put_state(
    cli: Invocation,
    id: CaseId,
    state: Annotated[Any, options.json_value("The whole new state.")],
    version: Annotated[int, typer.Option(metavar="N", help="The version that you read.")],
) -> None:
    """Replace a case's state and print its new version.

    It is refused if somebody has written since --version.
    """
    written = await cli.app.cases.put_state(id, state, version=version)
    cli.out.answer(str(written), {"version": written})


@command(commands)
async def census(cli: Invocation) -> None:
    """Count open cases, overdue deadlines and breaches.

    due counts outstanding deadlines past their instant, and breached the unacknowledged breaches.
    """
    found = await cli.app.cases.census()
    if cli.out.as_json:
        cli.out.json(found)
        return
    age = None if found.oldest_age is None else str(found.oldest_age).partition(".")[0]
    cli.out.facts({**values.fields(found), "oldest_age": age})


@command(commands)
async def attach(
    cli: Invocation,
    id: CaseId,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Up to 16 MiB.")],
) -> None:
    """Attach a file to a case and print its SHA-256."""
    with file.open("rb") as source:
        data = source.read(MAX_VALUE_BYTES + 1)
    if len(data) > MAX_VALUE_BYTES:
        raise Invalid(f"{file} is larger than the limit of 16 MiB")
    digest = await cli.app.cases.attach(id, data)
    cli.out.answer(digest, {"digest": digest})


@command(commands)
async def attachments(
    cli: Invocation,
    id: CaseId,
    save: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write each there, named by its digest.")
    ] = None,
) -> None:
    """List the digests of a case's attachments, oldest first."""
    digests = await cli.app.cases.attachments(id)
    if save is not None:
        save.mkdir(parents=True, exist_ok=True)
        for digest in digests:
            (save / digest).write_bytes(await cli.app.cases.attachment(id, digest))
    if cli.out.as_json:
        cli.out.json({"items": digests})
        return
    for digest in digests:
        cli.out.verbatim(digest, style="")
    if cli.out.for_people and not digests:
        cli.out.text("No attachments.")


@command(commands)
async def export(cli: Invocation, id: CaseId) -> None:
    """Print a whole case as JSON, for restore.

    It has the case's deadlines, attachments and imported history. Runs are named, not included.
    """
    cli.out.json(_export_document(await cli.app.cases.export(id)))


@command(commands, creates=True)
async def restore(
    cli: Invocation,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What export printed.")],
) -> None:
    """Import a whole case and print its id.

    It is refused if the id exists, or if another case holds one of its keys.
    """
    case = await cli.app.cases.restore(_read_export(file))
    cli.out.answer(case.id, case)


def _report(cli: Invocation, case: Case) -> None:
    cli.out.row([case.id, case.status], case)


erasure.add_hold_commands(commands, "case", attrgetter("cases"))


_FILE = codec.Shape(CaseFile)
_FILE_FORMAT = 1


def _export_document(file: CaseFile) -> dict[str, Any]:
    return {
        "format": _FILE_FORMAT,
        # Apart, since together they may be larger than any one value may be.
        "content": codec.encode(replace(file, attachments=()), _FILE, "the case"),
        "attachments": file.attachments,
    }


def _read_export(file: Path) -> CaseFile:
    try:
        saved = json.loads(file.read_bytes())
        if saved["format"] != _FILE_FORMAT:
            raise Invalid(f"{file} has format {saved['format']!r:.20}: upgrade casework")
        content: CaseFile = codec.adopt(saved["content"], _FILE, str(file))
        data = (base64.b64decode(each, validate=True) for each in saved["attachments"])
        return replace(content, attachments=tuple(data))
    except (ValueError, LookupError, TypeError, RecursionError, Corrupt):
        raise Invalid(f"{file} is not what `casework cases export` prints") from None


def _column(summary: str) -> Any:
    return typer.Option(metavar="COLUMN", help=summary)


@command(commands, creates=True)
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
    line += f", {totals.breached:,} breached, {totals.open:,} open"
    cli.out.answer(
        f"{line}; {totals.erased:,} left out as erased" if totals.erased else line, totals
    )
