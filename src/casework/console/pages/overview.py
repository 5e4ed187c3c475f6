"""What needs attention."""

import asyncio
from functools import partial

from starlette.responses import Response

from casework.cases.listing import count_breaches
from casework.console.pages.deadlines import cases_of
from casework.console.visits import Visit, page
from casework.events import dead_letters
from casework.runs import figures
from casework.tasks import searching

_SHOWN = 5


async def _show(visit: Visit) -> Response:
    app, actor = visit.app, visit.token.actor
    counting = {
        "repairs": app.runs.matching(status="needs_repair").count(),
        "stalled": app.runs.matching(status="stalled").count(),
        "breaches": visit.read(count_breaches),
        "mine": visit.read(partial(searching.count_pending, actor=actor)),
        "dead": visit.read(dead_letters.count),
    }
    counts = dict(zip(counting, await asyncio.gather(*counting.values()), strict=True))
    repairs, stalled, breaches, mine, dead = await asyncio.gather(
        app.runs.list(status="needs_repair", limit=_SHOWN),
        app.runs.list(status="stalled", limit=_SHOWN),
        app.deadlines.breached(limit=_SHOWN),
        app.tasks.list(actor=actor, limit=_SHOWN),
        app.events.dead(limit=_SHOWN),
    )
    causes = await visit.read(figures.failures)
    return visit.show(
        "overview.html",
        live=True,
        counts={**counts, "failed": sum(cause.runs for cause in causes)},
        causes=causes,
        repairs=repairs,
        stalled=stalled,
        breaches=breaches,
        mine=mine,
        dead=dead,
        cases=await cases_of(visit, breaches),
        backlog=await app.tasks.backlog(),
        recent=await app.runs.list(limit=_SHOWN),
    )


routes = [page("/", _show)]
