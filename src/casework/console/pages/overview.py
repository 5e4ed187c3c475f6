"""What needs attention."""

import asyncio

from starlette.responses import Response

from casework.console.pages.deadlines import cases_of
from casework.console.visits import PAGE_SIZE, Visit, page

_SHOWN = 5


async def _show(visit: Visit) -> Response:
    app = visit.app
    repairs, stalled, breaches, mine, dead = await asyncio.gather(
        app.runs.list(status="needs_repair", limit=PAGE_SIZE),
        app.runs.list(status="stalled", limit=PAGE_SIZE),
        app.deadlines.breached(limit=PAGE_SIZE),
        app.tasks.list(actor=visit.token.actor, limit=PAGE_SIZE),
        app.events.dead(limit=PAGE_SIZE),
    )
    return visit.show(
        "overview.html",
        shown=_SHOWN,
        repairs=repairs,
        stalled=stalled,
        breaches=breaches,
        mine=mine,
        dead=dead,
        cases=await cases_of(visit, breaches[:_SHOWN]),
        backlog=await app.tasks.backlog(),
        recent=await app.runs.list(limit=_SHOWN),
    )


routes = [page("/", _show)]
