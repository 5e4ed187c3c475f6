"""The options that select runs, for `runs list` and `runs matching`."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Annotated, Any

import typer

from casework.cli import options
from casework.cli.commands import Invocation, declare, parameters_of
from casework.runs.tags import from_pairs

Body = Callable[..., Coroutine[Any, Any, None]]

_STATUSES = (
    "queued, running, waiting, paused, needs_repair, completed, failed or cancelled;"
    " or active, needs_attention or stalled."
)


def text(metavar: str, summary: str) -> Any:
    return typer.Option(metavar=metavar, help=summary)


def _ago(summary: str) -> Any:
    summary += " An instant such as 2030-01-31T17:00+01:00, or a time ago such as 2h."
    return typer.Option(parser=options.read_when, metavar="WHEN", help=summary)


def _filters(
    status: Annotated[str | None, text("NAME", _STATUSES)] = None,
    workflow: Annotated[str | None, text("NAME", "Runs of this workflow.")] = None,
    case: Annotated[str | None, text("ID", "Runs of this case.")] = None,
    parent: Annotated[str | None, text("RUN", "The children of this run.")] = None,
    ancestor: Annotated[str | None, text("RUN", "All descendants of this run.")] = None,
    search: Annotated[str | None, text("TEXT", "In the id, key, workflow or label.")] = None,
    tags: options.Tags = None,
    since: Annotated[Any, _ago("Started then or later.")] = None,
    until: Annotated[Any, _ago("Started before then.")] = None,
    error: Annotated[str | None, text("CLASS", "Failed with this exception.")] = None,
) -> None: ...


def taken(body: Body) -> Body:
    """Gives a command these options. Its second parameter gets them as the library's filters."""
    filters = parameters_of(_filters)

    @wraps(body)
    async def with_filters(cli: Invocation, **typed: Any) -> None:
        wanted = {each.name: typed.pop(each.name) for each in filters}
        await body(cli, wanted | {"tags": from_pairs(wanted["tags"])}, **typed)

    first, _, *own = parameters_of(body)
    declare(
        with_filters, [each.replace(kind=each.KEYWORD_ONLY) for each in (first, *filters, *own)]
    )
    return with_filters
