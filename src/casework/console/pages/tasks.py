"""The lists of tasks."""

from functools import partial
from typing import Any

from starlette.responses import Response

from casework.console import lists, wording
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
    days, waiting = lists.span(visit).bounds, view in ("mine", "held", "pending")
    if view == "held":
        tasks = await visit.read(
            partial(searching.held, holder=visit.name, text=search, opened=days)
        )
        counting = None
    elif waiting:
        whose: dict[str, Any] = {"actor": visit.token.actor if view == "mine" else None}
        tasks = await visit.read(partial(searching.pending, **paging, **whose, opened=days))
        counting = partial(searching.count_pending, **whose, opened=days)
    else:
        by = check_optional_name(visit.query("by"), "the person")
        wanted = searching.Ended(view, by and by.strip(), *days)
        tasks = await visit.read(partial(searching.ended, wanted=wanted, **paging))
        counting = partial(searching.count_ended, wanted=wanted)
    if search:
        is_all = not (tasks.next or visit.query("after"))
        total = f"{len(tasks):,} found{'' if is_all else ' on this page'}"
    else:
        count = await visit.read(counting) if counting else len(tasks)
        total = f"{count:,} waiting" if waiting else wording.counted(count, "task")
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
