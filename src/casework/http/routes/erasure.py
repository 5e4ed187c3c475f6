"""Erasing, legal holds and receipts."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from casework.app import App
from casework.erasure.records import Erased, Erasure, Hold
from casework.http.answers import Changed
from casework.http.bodies import NO_REASON, After, Body, Limit, Why
from casework.http.callers import Calling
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
    async def hold(call: Calling, id: str, body: NewHold) -> Changed:
        """Blocks every way of erasing it."""
        return await call.shaped(part(call.app).hold(id, by=call.by, reason=body.reason), Changed)

    @held.post(f"{path}/{{id}}/release-hold", ERASE)
    async def release_hold(call: Calling, id: str, body: Why = NO_REASON) -> Changed:
        releasing = part(call.app).release_hold(id, by=call.by, reason=body.reason)
        return await call.shaped(releasing, Changed)

    return held


@routes.get("/runs/{id}/preview", READ, named="runs_preview_erasure")
async def preview_run(call: Calling, id: str) -> Erased:
    """What erasing it would erase now."""
    return await call.app.runs.preview_erasure(id)


@routes.post("/runs/{id}/erase", ERASE, named="runs_erase")
async def erase_run(call: Calling, id: str, body: Why = NO_REASON) -> Erasure:
    """Erases the payloads, tasks and saved responses of a finished run and its descendants."""
    return await call.app.runs.erase(id, by=call.by, reason=body.reason)


@routes.post("/cases/{id}/erase", ERASE, named="cases_erase")
async def erase_case(call: Calling, id: str, body: Why = NO_REASON) -> Erasure:
    return await call.app.cases.erase(id, by=call.by, reason=body.reason)


@routes.delete("/cases/{id}/attachments/{digest}", ERASE, named="cases_erase_attachment")
async def erase_attachment(
    call: Calling, id: str, digest: str, reason: str | None = None
) -> Changed:
    return Changed(await call.app.cases.erase_attachment(id, digest, by=call.by, reason=reason))


@routes.post("/events/erase", ERASE, named="events_erase")
async def erase_event(call: Calling, body: EraseEvent) -> Erasure:
    return await call.app.events.erase(by=call.by, **vars(body))


@routes.get("/memories/{id}/preview", READ, named="memory_preview")
async def preview_memory(
    call: Calling, id: str, cascade: bool = False, runs: bool = False
) -> Erased:
    """What forgetting it would erase now."""
    return await call.app.memory.preview(id, cascade=cascade, runs=runs)


@routes.post("/memories/{id}/forget", ERASE, named="memory_forget")
async def forget(call: Calling, id: str, body: Forget = _MEMORY_ALONE) -> Erasure:
    return await call.app.memory.forget(id, by=call.by, **vars(body))


@routes.post("/subjects/{subject}/forget", ERASE, named="memory_forget_subject")
async def forget_subject(
    call: Calling, subject: str, body: ForgetSubject = _MEMORIES_ALONE
) -> Erasure:
    """Erases all of a subject's memories."""
    return await call.app.memory.forget_subject(subject, by=call.by, **vars(body))


@routes.get("/subjects/{subject}/preview", READ)
async def preview(call: Calling, subject: str) -> Erased:
    """What erasing the subject would erase now."""
    return await call.app.erasures.preview(subject)


@routes.post("/subjects/{subject}/erase", ERASE, named="erase_subject")
async def erase_subject(call: Calling, subject: str, body: EraseSubject = _UNLESS_LIVE) -> Erasure:
    """Erases a subject's memories, the runs that touched them, and all that names the subject.

    `cancel_live` also needs the scope operate.
    """
    if body.cancel_live:
        call.require(OPERATE)
    return await call.app.erase_subject(subject, by=call.by, **vars(body))


@routes.get("/erasures", READ)
async def list_(call: Calling, limit: Limit = 100, after: After = None) -> Page[Erasure]:
    return await call.app.erasures.list(limit=limit, after=after)


@routes.get("/erasures/{id}", READ)
async def get(call: Calling, id: str) -> Erasure:
    return await call.app.erasures.get(id)


@routes.get("/holds", READ)
async def holds(
    call: Calling, released: bool = False, limit: Limit = 100, after: After = None
) -> Page[Hold]:
    return await call.app.erasures.holds(released=released, limit=limit, after=after)


ALL = (
    routes,
    _holds("runs", "/runs", attrgetter("runs")),
    _holds("cases", "/cases", attrgetter("cases")),
    _holds("memory", "/memories", attrgetter("memory")),
)
