"""Dead letters, and sending one again."""

from starlette.responses import Response

from casework.console.visits import PAGE_SIZE, Action, Done, Visit, page
from casework.events.records import Delivery

_OUTCOMES = {
    Delivery.DELIVERED: "Sent again, and a run has taken it.",
    Delivery.BUFFERED: "Sent again. No run waits for it yet, so it is kept for one that will.",
    Delivery.DUPLICATE: "It was no longer a dead letter, so nothing was sent.",
    Delivery.NOT_WAITING: "The run to which it is addressed is not waiting for it.",
}


async def _show(visit: Visit) -> Response:
    letters = await visit.app.events.dead(limit=PAGE_SIZE, after=visit.query("after"))
    return visit.show("dead_letters.html", letters=letters)


async def _resend(visit: Visit) -> Done:
    outcome = await visit.app.events.resend(visit.about("id"), source=visit.about("source"))
    return Done(_OUTCOMES[outcome])


routes = [page("/dead-letters", _show, resend=Action("operate", _resend))]
