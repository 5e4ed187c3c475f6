"""The lists of tasks."""

from functools import partial
from typing import Any

from starlette.responses import Response

from casework.console import lists
from casework.console.visits import PAGE_SIZE, Visit, page
from casework.names import check_choice, check_optional_name
from casework.tasks import searching

_VIEWS = {
    "mine": "For you",
    "held": "Held by you",
    "pending": "All waiting",
    "decided": "Decided",
    "expired": "Expired",
    "cancelled": "Cancelled",
}


async def _show(visit: Visit) -> Response:
    view = check_choice(visit.query("view") or "mine", _VIEWS, "the view")
    search = (check_optional_name(visit.query("search"), "the search") or "").strip()
    paging: dict[str, Any] = {"text": search, "limit": PAGE_SIZE, "after": visit.query("after")}
    total, waiting = None, view in ("mine", "held", "pending")
    if view == "held":
        tasks = await visit.read(partial(searching.held, holder=visit.name, text=search))
        total = lists.Total(f"{len(tasks):,} waiting")
    elif waiting:
        actor = visit.token.actor if view == "mine" else None
        tasks = await visit.read(partial(searching.pending, **paging, actor=actor))
        if not search:
            count = await visit.read(partial(searching.count_pending, actor=actor))
            total = lists.Total(f"{count:,} waiting")
    else:
        by = check_optional_name(visit.query("by"), "the person")
        wanted = searching.Ended(view, by and by.strip(), *lists.span(visit).bounds)
        tasks = await visit.read(partial(searching.ended, wanted=wanted, **paging))
        if not search:
            counting = partial(searching.count_ended, wanted=wanted, most=lists.most_counted(visit))
            total = lists.total(visit, await visit.read(counting), "task")
    if search and not (tasks.next or visit.query("after")):
        total = lists.Total(f"{len(tasks):,} found")
    return visit.show(
        "tasks.html",
        tasks=tasks,
        total=total,
        search=search,
        view=view,
        views=_VIEWS,
        live=waiting and not search,
        waiting=waiting,
    )


routes = [page("/tasks", _show)]
