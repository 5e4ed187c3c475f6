"""Listing and searching runs."""

from contextlib import suppress

from starlette.responses import Response

from casework.console.visits import PAGE_SIZE, Visit, page
from casework.errors import NotFound
from casework.journal.rows import RunStatus
from casework.paging import Page
from casework.runs.records import Run

_STATUSES = ("active", "needs_attention", "stalled", *RunStatus)


async def _show(visit: Visit) -> Response:
    search = (visit.query("search") or "").strip()
    narrowed = {name: visit.query(name) for name in ("status", "workflow", "case", "parent")}
    exact = None
    if search and not (visit.query("partly") or any(narrowed.values())):
        exact = await _named(visit, search)
    if exact:
        runs = Page((exact,))
    else:
        runs = await visit.app.runs.list(
            status=narrowed["status"],
            workflow=narrowed["workflow"],
            case=narrowed["case"],
            parent=narrowed["parent"],
            search=search,
            limit=PAGE_SIZE,
            after=visit.query("after"),
        )
    return visit.show(
        "runs.html", runs=runs, exact=exact, search=search, narrowed=narrowed, statuses=_STATUSES
    )


async def _named(visit: Visit, name: str) -> Run | None:
    """A whole id or key is found in an index. Part of one means reading through the runs."""
    with suppress(NotFound):
        return await visit.app.runs.get(name)
    return await visit.app.runs.find(key=name)


routes = [page("/runs", _show)]
