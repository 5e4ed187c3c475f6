"""Dead letters, and sending one again."""

from starlette.responses import Response

from casework.console.visits import PAGE_SIZE, Action, Done, Visit, page
from casework.errors import Conflict
from casework.events import dead_letters
from casework.events.records import Delivery

_OUTCOMES = {
    Delivery.DELIVERED: "Sent again, and a run has taken it.",
    Delivery.BUFFERED: "Sent again. No run waits for it yet, so it is kept for one that will.",
}
_REFUSALS = {
    Delivery.DUPLICATE: "since you looked, it has been sent again or taken",
    Delivery.NOT_WAITING: "the run to which it is addressed has ended, so it stays a dead letter",
}


async def _show(visit: Visit) -> Response:
    letters = await visit.app.events.dead(limit=PAGE_SIZE, after=visit.query("after"))
    return visit.show(
        "dead_letters.html", letters=letters, total=await visit.read(dead_letters.count)
    )


async def _resend(visit: Visit) -> Done:
    outcome = await visit.app.events.resend(visit.about("id"), source=visit.about("source"))
    if outcome in _REFUSALS:
        raise Conflict(_REFUSALS[outcome])
    return Done(_OUTCOMES[outcome])


routes = [page("/dead-letters", _show, resend=Action("operate", _resend))]
