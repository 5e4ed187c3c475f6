"""Tasks. Whoever holds the token is the person who acts."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import Field

from casework.http.answers import Count, Items
from casework.http.bodies import After, Amount, Body, Limit, Some, When, Why
from casework.http.callers import Calling
from casework.http.routing import DECIDE, OPERATE, READ, START, Routes
from casework.paging import Page
from casework.tasks.records import Task, TaskChange

routes = Routes("tasks", "task")


Names = Annotated[Some[str], Field(default_factory=list)]


class NewTask(Body):
    summary: str
    kind: str = "approval"
    proposal: Any = None
    evidence: Any = None
    confidence: float | None = None
    cost: Amount | None = None
    roles: Names
    exclude: Names
    priority: Literal["urgent", "high", "normal", "low"] = "normal"
    due: When | None = None
    on_expiry: Literal["deny", "escalate", "proceed"] = "deny"
    escalate_to: Names
    unattended: bool = False
    case: str | None = None
    subject: str | None = None


class TakeOver(Body):
    holder: str


class Verdict(Why):
    approved: bool
    amendment: Any = None


@routes.post("/tasks", START, status=201)
async def open_(call: Calling, body: NewTask) -> Task:
    return await call.app.tasks.open(**vars(body))


@routes.get("/tasks", READ)
async def list_(
    call: Calling,
    mine: Annotated[bool, Query(description="Only what the caller may decide now.")] = False,
    run: str | None = None,
    case: str | None = None,
    state: Annotated[str | None, Query(description="A task's state, or pending.")] = None,
    limit: Limit = 100,
    after: After = None,
) -> Page[Task]:
    """The pending tasks by priority, due instant and age; or all of a run or a case."""
    return await call.app.tasks.list(
        actor=call.actor if mine else None,
        run=run,
        case=case,
        state=state,
        limit=limit,
        after=after,
    )


@routes.get("/tasks/backlog", READ)
async def backlog(call: Calling) -> Count:
    return Count(await call.app.tasks.backlog())


@routes.get("/tasks/{id}", READ)
async def get(call: Calling, id: str) -> Task:
    return await call.app.tasks.get(id)


@routes.get("/tasks/{id}/history", READ)
async def history(call: Calling, id: str) -> Items[TaskChange]:
    return Items(await call.app.tasks.history(id))


@routes.post("/tasks/{id}/claim", DECIDE)
async def claim(call: Calling, id: str) -> Task:
    return await call.app.tasks.claim(id, call.actor)


@routes.post("/tasks/{id}/release", DECIDE)
async def release(call: Calling, id: str) -> Task:
    return await call.app.tasks.release(id, call.actor)


@routes.post("/tasks/{id}/take-over", DECIDE)
async def take_over(call: Calling, id: str, body: TakeOver) -> Task:
    return await call.app.tasks.take_over(id, call.actor, holder=body.holder)


@routes.post("/tasks/{id}/decision", DECIDE)
async def decide(call: Calling, id: str, body: Verdict) -> Task:
    """Decides, and wakes the run that asked. `amendment` patches a model, and replaces all else."""
    return await call.app.tasks.decide(id, call.actor, **vars(body))


@routes.post("/tasks/{id}/cancel", OPERATE)
async def cancel(call: Calling, id: str) -> Task:
    return await call.app.tasks.cancel(id, by=call.by)
