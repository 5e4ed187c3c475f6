"""Breaches that nobody has acknowledged, and deadlines that have had their warning."""

import asyncio
from collections.abc import Iterable

from starlette.responses import Response

from casework.cases.deadlines.records import Deadline
from casework.cases.records import Case
from casework.console.visits import Action, Done, Visit, page
from casework.names import check_choice

_VIEWS = {"breached": "Breached", "due": "Due soon"}
# Each row costs a read of its case.
_PAGE_SIZE = 20


async def cases_of(visit: Visit, deadlines: Iterable[Deadline]) -> dict[str, Case]:
    ids = {deadline.case_id for deadline in deadlines}
    return {case.id: case for case in await asyncio.gather(*map(visit.app.cases.get, ids))}


async def _show(visit: Visit) -> Response:
    view = check_choice(visit.query("view") or "breached", _VIEWS, "the view")
    listing = visit.app.deadlines.breached if view == "breached" else visit.app.deadlines.due
    deadlines = await listing(limit=_PAGE_SIZE, after=visit.query("after"))
    cases = await cases_of(visit, deadlines)
    return visit.show("deadlines.html", deadlines=deadlines, cases=cases, view=view, views=_VIEWS)


async def _acknowledge(visit: Visit) -> Done:
    first = await visit.app.deadlines.acknowledge(
        visit.id, visit.about("name"), by=visit.name, note=visit.typed("note")
    )
    return Done("Acknowledged." if first else "It was already acknowledged. That account stands.")


ACKNOWLEDGE = Action("operate", _acknowledge)

routes = [page("/deadlines", _show)]
