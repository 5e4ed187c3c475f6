"""Erasing, legal holds and receipts."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from casework.api.app import App
from casework.erasure.records import Erased, Erasure, Hold
from casework.http.answers import Changed
from casework.http.bodies import NO_REASON, After, Body, Limit, Why
from casework.http.callers import Authenticated
from casework.http.routes.events import Identity
from casework.http.routing import ERASE, OPERATE, READ, Routes
from casework.paging import Page

routes = Routes("erasures")


class NewHold(Body):
    reason: str


class ForgetSubject(Why):
    runs: bool = False


class Forget(ForgetSubject):
    cascade: bool = False


class EraseSubject(Why):
    cancel_live: bool = False


class EraseEvent(Identity, Why):
    pass


_MEMORY_ALONE, _MEMORIES_ALONE, _UNLESS_LIVE = Forget(), ForgetSubject(), EraseSubject()


def _holds(tag: str, path: str, part: Callable[[App], Any]) -> Routes:
    held = Routes(tag)

    @held.post(f"{path}/{{id}}/hold", ERASE)
    async def hold(caller: Authenticated, id: str, body: NewHold) -> Changed:
        """Blocks every way of erasing it."""
        return await caller.shaped(
            part(caller.app).hold(id, by=caller.by, reason=body.reason), Changed
        )

    @held.post(f"{path}/{{id}}/release-hold", ERASE)
    async def release_hold(caller: Authenticated, id: str, body: Why = NO_REASON) -> Changed:
        releasing = part(caller.app).release_hold(id, by=caller.by, reason=body.reason)
        return await caller.shaped(releasing, Changed)

    return held


@routes.get("/runs/{id}/preview", READ, named="runs_preview_erasure")
async def preview_run(caller: Authenticated, id: str) -> Erased:
    """What erasing it would erase now."""
    return await caller.app.runs.preview_erasure(id)


@routes.post("/runs/{id}/erase", ERASE, named="runs_erase")
async def erase_run(caller: Authenticated, id: str, body: Why = NO_REASON) -> Erasure:
    """Erases the payloads, tasks and saved responses of a finished run and its descendants."""
    return await caller.app.runs.erase(id, by=caller.by, reason=body.reason)


@routes.post("/cases/{id}/erase", ERASE, named="cases_erase")
async def erase_case(caller: Authenticated, id: str, body: Why = NO_REASON) -> Erasure:
    return await caller.app.cases.erase(id, by=caller.by, reason=body.reason)


@routes.delete("/cases/{id}/attachments/{digest}", ERASE, named="cases_erase_attachment")
async def erase_attachment(
    caller: Authenticated, id: str, digest: str, reason: str | None = None
) -> Changed:
    return Changed(await caller.app.cases.erase_attachment(id, digest, by=caller.by, reason=reason))


@routes.post("/events/erase", ERASE, named="events_erase")
async def erase_event(caller: Authenticated, body: EraseEvent) -> Erasure:
    return await caller.app.events.erase(by=caller.by, **vars(body))


@routes.get("/memories/{id}/preview", READ, named="memory_preview")
async def preview_memory(
    caller: Authenticated, id: str, cascade: bool = False, runs: bool = False
) -> Erased:
    """What forgetting it would erase now."""
    return await caller.app.memory.preview(id, cascade=cascade, runs=runs)


@routes.post("/memories/{id}/forget", ERASE, named="memory_forget")
async def forget(caller: Authenticated, id: str, body: Forget = _MEMORY_ALONE) -> Erasure:
    return await caller.app.memory.forget(id, by=caller.by, **vars(body))


@routes.post("/subjects/{subject}/forget", ERASE, named="memory_forget_subject")
async def forget_subject(
    caller: Authenticated, subject: str, body: ForgetSubject = _MEMORIES_ALONE
) -> Erasure:
    """Erases all of a subject's memories."""
    return await caller.app.memory.forget_subject(subject, by=caller.by, **vars(body))


@routes.get("/subjects/{subject}/preview", READ)
async def preview(caller: Authenticated, subject: str) -> Erased:
    """What erasing the subject would erase now."""
    return await caller.app.erasures.preview(subject)


@routes.post("/subjects/{subject}/erase", ERASE, named="erase_subject")
async def erase_subject(
    caller: Authenticated, subject: str, body: EraseSubject = _UNLESS_LIVE
) -> Erasure:
    """Erases a subject's memories, the runs that touched them, and all that names the subject.

    `cancel_live` also needs the scope operate.
    """
    if body.cancel_live:
        caller.require(OPERATE)
    return await caller.app.erase_subject(subject, by=caller.by, **vars(body))


@routes.get("/erasures", READ)
async def list_(caller: Authenticated, limit: Limit = 100, after: After = None) -> Page[Erasure]:
    return await caller.app.erasures.list(limit=limit, after=after)


@routes.get("/erasures/{id}", READ)
async def get(caller: Authenticated, id: str) -> Erasure:
    return await caller.app.erasures.get(id)


@routes.get("/holds", READ)
async def holds(
    caller: Authenticated, released: bool = False, limit: Limit = 100, after: After = None
) -> Page[Hold]:
    return await caller.app.erasures.holds(released=released, limit=limit, after=after)


ALL = (
    routes,
    _holds("runs", "/runs", attrgetter("runs")),
    _holds("cases", "/cases", attrgetter("cases")),
    _holds("memory", "/memories", attrgetter("memory")),
)
