"""`casework batch`."""

import hashlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from casework.batches.records import BatchReport
from casework.cli.commands import Invocation
from casework.cli.options import (
    AppName,
    ColumnNames,
    DateOrder,
    Encoding,
    KeepTotals,
    SheetName,
    SkipTotals,
    Zone,
    totals_policy,
)
from casework.cli.output import Output, note, progress_bar
from casework.codec import patching, values
from casework.errors import Invalid
from casework.graphs import launching
from casework.names import check_count
from casework.tabular.dates import Dates
from casework.tabular.items import CsvItems, Item, is_json_lines, json_items
from casework.tabular.numbers import Numbers
from casework.tabular.sources import Source, open_file
from casework.tabular.text import TextFile


async def batch(
    cli: Invocation,
    app_name: AppName,
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="The workflow's name.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, .xlsx or JSON Lines.")],
    key: Annotated[
        str, typer.Option("--key", metavar="COLUMN", help="The column that gives each run's key.")
    ],
    id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="The batch's id. Else one made from the keys."),
    ] = None,
    concurrency: Annotated[int, typer.Option(metavar="N", help="Items at once.")] = 100,
    decimal: Annotated[
        str | None,
        typer.Option(metavar="MARK", help="How to read a number such as 1,234: point or comma."),
    ] = None,
    tz: Zone = None,
    dates: DateOrder = None,
    encoding: Encoding = "utf-8",
    sheet: SheetName = None,
    columns: ColumnNames = None,
    skip_totals: SkipTotals = False,
    keep_totals: KeepTotals = False,
) -> None:
    """Run a workflow once for each row of a file.

    It runs a worker of its own until no item can move. The same command resumes it, as after
    Ctrl-C, and repeats no item's work. The exit status is 1 if an item needs attention, conflicts
    with an earlier run or is invalid. An item that waits is none of those.
    """
    schema = await _input_schema(cli, workflow)
    check_count(concurrency, "--concurrency", 1, 10_000)
    notation, totals = (Dates(dates, tz), Numbers(decimal)), totals_policy(skip_totals, keep_totals)
    source = open_file(file, encoding, sheet, key)
    items: Callable[[], Iterable[Item]]
    if isinstance(source, TextFile) and is_json_lines(source):
        if columns is not None:
            raise Invalid(f"{file.name} is JSON Lines, which names its own fields: drop --columns")
        items = partial(json_items, source, key, values.from_json)
    else:
        table = CsvItems(
            source,
            key,
            schema,
            *notation,
            columns=columns,
            totals=totals,
            synonyms=_synonyms(cli, workflow),
        )
        _note_omissions(table)
        items = table.__iter__
    total, digest = _survey(source, items())
    with progress_bar(cli.out, "items") as progress:
        # Never fewer than the default: an item's children need room too.
        async with cli.app.worker(concurrency=max(concurrency, 100)):
            report = await cli.app.batches._run(
                workflow,
                items(),
                f"{workflow:.100}-{digest}" if id is None else id,
                _key,
                _input,
                concurrency,
                place=lambda item: f"row {item.row}",
                progress=lambda done: progress(done, total),
            )
    _show(cli.out, report)
    if report.attention or report.conflicts or report.invalid:
        raise typer.Exit(1)


async def _input_schema(cli: Invocation, workflow: str) -> dict[str, Any]:
    """The JSON Schema of the workflow's input, which gives a row's cells their types."""
    registry = cli.app._registry
    if not registry.has(workflow):
        pinned = await cli.app._session.query(partial(launching.pin, name=workflow))
        if pinned:
            from casework.graphs.setups import Setup

            return _as_pydantic_writes(Setup(**pinned).plan.document.get("input", {}))
    definition = registry.workflow(workflow)
    if definition.parameter is None:
        raise Invalid(f"the workflow {workflow} takes no input, so it cannot be given a row")
    return definition.shape(definition.parameter.name).json_schema() or {}


def _synonyms(cli: Invocation, workflow: str) -> dict[str, list[str]]:
    """For each name or alias of a field of the input, all of them."""
    if not cli.app._registry.has(workflow):
        return {}
    definition = cli.app._registry.workflow(workflow)
    annotation = definition.parameter and definition.shape(definition.parameter.name).annotation
    by_field: dict[str, list[str]] = {}
    for cls in get_args(annotation) or [annotation]:
        for alias, name in patching.naming(cls)["aliases"].items() if isinstance(cls, type) else ():
            by_field.setdefault(name, [name]).append(alias)
    return {name: names for names in by_field.values() for name in names}


def _as_pydantic_writes(schema: Any) -> dict[str, Any]:
    """A schema written by hand may be `true`, or list several types."""
    if not isinstance(schema, dict):
        return {}
    parts = {
        key: {name: _as_pydantic_writes(part) for name, part in schema[key].items()}
        for key in schema.keys() & {"properties", "$defs"}
    }
    whole = schema | parts
    if "anyOf" in schema:
        return whole | {"anyOf": [*map(_as_pydantic_writes, schema["anyOf"])]}
    if isinstance(schema.get("type"), list):
        return whole | {"anyOf": [whole | {"type": each} for each in schema["type"]]}
    return whole


def _note_omissions(table: CsvItems) -> None:
    if table.unfilled:
        note(f"The file has no column for {', '.join(table.unfilled)}, so the default applies.")
    if table.skipped:
        note(f"Left out as totals: row {', '.join(map(str, sorted(table.skipped))):.500}.")


def _survey(file: Source, items: Iterable[Item]) -> tuple[int, str]:
    """Reads every row before any is started. Gives their number, and a digest of their keys."""
    total, keyed, first, digest = 0, False, None, hashlib.sha256()
    for item in items:
        total, keyed, first = total + 1, keyed or item.key is not None, first or item
        digest.update(ascii(item.key).encode())
    if first and not keyed:
        raise file.problem(first.row, first.flaw)
    return total, digest.hexdigest()[:12]


def _key(item: Item) -> str:
    if item.key is None:
        raise Invalid(str(item.flaw))
    return item.key


def _input(item: Item) -> Any:
    if item.flaw:
        raise Invalid(item.flaw)
    return item.input


def _show(out: Output, report: BatchReport) -> None:
    if out.as_json:
        out.json(report)
        return
    counts = {str(status): count for status, count in report.counts.items()}
    rest = {"removed": report.removed or None, "spent": report.spent or None}
    out.facts({"batch": report.id, **counts, **rest, "cursor": report.cursor})
    problems = [
        *(("attention", key, None) for key in report.attention),
        *(("conflict", *each) for each in report.conflicts.items()),
        *(("invalid", *each) for each in report.invalid.items()),
    ]
    if problems:
        if out.for_people:
            out.text()
        out.table(problems, header=["problem", "item", "reason"])
    if report.unlisted:
        note(f"There are {report.unlisted:,} more with a problem.")
    if "waiting" in counts:
        note("Items that wait go on under `casework worker`, or when this command is run again.")
