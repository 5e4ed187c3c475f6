"""Sending CloudEvents, and dead letters."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Query

from casework.erasure.responses import event_name
from casework.errors import Invalid
from casework.events.records import DeadLetter, Delivery
from casework.http.answers import Items
from casework.http.bodies import After, Body, Limit, Seconds
from casework.http.callers import Authenticated
from casework.http.routes.events import cloud_events
from casework.http.routes.events.cloud_events import Incoming
from casework.http.routing import OPERATE, READ, START, Routes
from casework.paging import Page

routes = Routes("events")

_KEEP_FOR = 30 * 86_400
_TEXT = {"type": "string", "minLength": 1}
_EVENT = {
    "type": "object",
    "required": ["specversion", "id", "source", "type"],
    "properties": {
        "specversion": {"const": "1.0"},
        **dict.fromkeys(["id", "source", "type", "subject", "datacontenttype"], _TEXT),
        "time": {"type": "string", "format": "date-time"},
        "data": {},
    },
}
_MODES = {
    cloud_events.STRUCTURED: {"schema": _EVENT},
    cloud_events.BATCH: {"schema": {"type": "array", "items": _EVENT}},
}


@dataclass(frozen=True)
class Outcome:
    """What became of one event. A member of a batch may be `invalid`, and `detail` says why."""

    source: str | None
    id: str | None
    outcome: Delivery | Literal["invalid"]
    detail: str | None = None


class Identity(Body):
    source: str
    id: str


class Resend(Identity):
    keep_for: Seconds = _KEEP_FOR


@routes.post("/events", START, described={"requestBody": {"required": True, "content": _MODES}})
async def send(
    caller: Authenticated,
    to: Annotated[str | None, Query(description="The one run that may have it.")] = None,
    broadcast: bool = False,
    keep_for: Annotated[float, Query(ge=0, description="Seconds.")] = _KEEP_FOR,
    about: Annotated[str | None, Query(description="The subject, for erasure.")] = None,
) -> Items[Outcome]:
    """Takes CloudEvents in binary, structured or batch mode."""

    async def admit(event: Incoming) -> Delivery:
        caller.quotes = [("event", event_name(event.source, event.id))]
        return await caller.app.events.send(
            event.kind,
            event.keys,
            event.payload,
            id=event.id,
            source=event.source,
            to=to,
            broadcast=broadcast,
            keep_for=keep_for,
            subject=about,
        )

    given = cloud_events.read(caller.request.headers, await caller.request.body())
    if isinstance(given, Incoming):
        source, event_id = given.source, given.id
        return await caller.shaped(
            admit(given), lambda done: Items([Outcome(source, event_id, done)])
        )
    outcomes = []
    for member in given:
        identity = _text(member, "source"), _text(member, "id")
        try:
            outcomes.append(Outcome(*identity, await admit(cloud_events.structured(member))))
        except Invalid as refusal:
            outcomes.append(Outcome(*identity, "invalid", str(refusal)))
    return Items(outcomes)


def _text(member: Any, name: str) -> str | None:
    value = member.get(name) if isinstance(member, dict) else None
    return value if isinstance(value, str) else None


@routes.get("/events/dead", READ)
async def dead(
    caller: Authenticated, limit: Limit = 100, after: After = None
) -> Page[DeadLetter[Any]]:
    """The events that no run claimed in time."""
    return await caller.app.events.dead(limit=limit, after=after)


@routes.post("/events/resend", OPERATE)
async def resend(caller: Authenticated, body: Resend) -> Outcome:
    """Offers a dead letter again."""
    resending = caller.app.events.resend(**vars(body))
    return await caller.shaped(resending, lambda done: Outcome(body.source, body.id, done))
