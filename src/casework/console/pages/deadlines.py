"""Breaches that nobody has acknowledged, and deadlines that have had their warning."""

import asyncio
from collections.abc import Iterable

from starlette.responses import Response

from casework.cases.deadlines.records import Deadline
from casework.cases.deadlines.store import count_due
from casework.cases.listing import count_breaches
from casework.cases.records import Case
from casework.console.visits import Action, Stay, Visit, page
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
    total = await visit.read(count_breaches if view == "breached" else count_due)
    return visit.show(
        "deadlines.html",
        live=True,
        total=total,
        deadlines=deadlines,
        cases=cases,
        view=view,
        views=_VIEWS,
    )


async def _acknowledge(visit: Visit) -> Stay:
    """The case's breaches share one form, so that the notes on the others are kept."""
    note = visit.typed("note:" + visit.form["action"].partition(":")[2])
    deadlines, name = visit.app.deadlines, visit.target
    if await deadlines.acknowledge(visit.id, name, by=visit.name, note=note):
        return Stay("Acknowledged.")
    first = (await deadlines.get(visit.id, name)).acknowledgement
    who, said = (first.by, first.note) if first else ("somebody", None)
    before = f"{who} had acknowledged “{name}” already{f' ({said})' if said else ''}"
    return Stay(f"{before}. Your account is kept beside that one.")


ACKNOWLEDGE = Action("operate", _acknowledge)

routes = [page("/deadlines", _show)]
