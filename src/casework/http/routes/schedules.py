"""Listing, pausing and triggering schedules."""

from casework.http.answers import Items
from casework.http.bodies import NO_REASON, Why
from casework.http.callers import Answer, Authenticated
from casework.http.routes.runs import StartedRun, started
from casework.http.routing import OPERATE, READ, Routes
from casework.runs.records import ScheduleStatus

routes = Routes("schedules")


@routes.get("/schedules", READ)
async def list_(caller: Authenticated) -> Items[ScheduleStatus]:
    return Items(await caller.app.schedules.list())


@routes.post("/schedules/{workflow}/pause", OPERATE)
async def pause(
    caller: Authenticated, workflow: str, body: Why = NO_REASON
) -> Items[ScheduleStatus]:
    """Skips the workflow's slots until it is resumed."""
    pausing = caller.app.schedules.pause(workflow, by=caller.by, reason=body.reason)
    return await caller.shaped(pausing, Items)


@routes.post("/schedules/{workflow}/resume", OPERATE)
async def resume(caller: Authenticated, workflow: str) -> Items[ScheduleStatus]:
    """Lifts a pause. The slots that passed during it stay skipped."""
    return await caller.shaped(caller.app.schedules.resume(workflow), Items)


@routes.post("/schedules/{workflow}/trigger", OPERATE, status=201)
async def trigger(caller: Authenticated, workflow: str) -> Answer[StartedRun]:
    """Starts a run now, as if this instant were a slot."""
    return await started(caller, caller.app.schedules.trigger(workflow, by=caller.by))
