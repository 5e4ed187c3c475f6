"""Legal holds: their list, and placing or releasing one on the page of what it covers."""

from functools import partial
from typing import Any

from starlette.responses import Response

from casework.console import mentions
from casework.console.visits import PAGE_SIZE, Action, Done, Visit, page
from casework.erasure import holds
from casework.erasure.records import Hold
from casework.errors import Conflict
from casework.names import check_choice, check_name

_VIEWS = {"held": "In force", "all": "With those released"}


async def on(visit: Visit, kind: str, thing: str) -> Hold | None:
    return await visit.read(lambda tx, scope: holds.in_force(tx, scope.tenant, kind, thing))


def _subject(visit: Visit) -> tuple[str, str, Any]:
    services = {"run": visit.app.runs, "case": visit.app.cases, "memory": visit.app.memory}
    kind = check_choice(visit.about("kind"), services, "what is held")
    return kind, check_name(visit.about("id"), "its id"), services[kind]


async def _change(visit: Visit, *, place: bool) -> Done:
    kind, thing, service = _subject(visit)
    hold = await on(visit, kind, thing)
    change = service.hold if place else service.release_hold
    is_as_shown = visit.about("placed") == (hold.at.isoformat() if hold else "")
    if is_as_shown and await change(thing, by=visit.name, reason=visit.typed("reason")):
        return Done("The hold is placed." if place else "The hold is released.")
    if hold := await on(visit, kind, thing):
        raise Conflict(f"since you looked, {hold.by} has placed a hold: {hold.reason}")
    raise Conflict("since you looked, the hold has been released")


ACTIONS = {
    "hold": Action("erase", partial(_change, place=True)),
    "release_hold": Action("erase", partial(_change, place=False)),
}


async def _list(visit: Visit) -> Response:
    view = check_choice(visit.query("view") or "held", _VIEWS, "the view")
    found = await visit.app.erasures.holds(
        released=view == "all", limit=PAGE_SIZE, after=visit.query("after")
    )
    names = [await mentions.title(visit.app, hold.kind, hold.id) for hold in found]
    total = await visit.read(lambda tx, at: holds.count(tx, at.tenant, released=view == "all"))
    return visit.show("holds.html", holds=found, total=total, names=names, view=view, views=_VIEWS)


routes = [page("/holds", _list)]
