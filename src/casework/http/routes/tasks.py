"""Tasks. Whoever holds the token is the person who acts."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import Field

from casework.http.answers import Count, Items
from casework.http.bodies import After, Amount, Body, Limit, Some, When, Why
from casework.http.callers import Authenticated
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
    count: int = 1
    amendable: bool = True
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
    revision: int = 0


@routes.post("/tasks", START, status=201)
async def open_(caller: Authenticated, body: NewTask) -> Task:
    return await caller.app.tasks.open(**vars(body))


@routes.get("/tasks", READ)
async def list_(
    caller: Authenticated,
    mine: Annotated[bool, Query(description="Only what the caller may decide now.")] = False,
    run: str | None = None,
    case: str | None = None,
    state: Annotated[str | None, Query(description="A task's state, or pending.")] = None,
    limit: Limit = 100,
    after: After = None,
) -> Page[Task]:
    """The pending tasks by priority, due instant and age; or all of a run or a case."""
    return await caller.app.tasks.list(
        actor=caller.actor if mine else None,
        run=run,
        case=case,
        state=state,
        limit=limit,
        after=after,
    )


@routes.get("/tasks/backlog", READ)
async def backlog(caller: Authenticated) -> Count:
    return Count(await caller.app.tasks.backlog())


@routes.get("/tasks/{id}", READ)
async def get(caller: Authenticated, id: str) -> Task:
    return await caller.app.tasks.get(id)


@routes.get("/tasks/{id}/history", READ)
async def history(caller: Authenticated, id: str) -> Items[TaskChange]:
    return Items(await caller.app.tasks.history(id))


@routes.post("/tasks/{id}/claim", DECIDE)
async def claim(caller: Authenticated, id: str) -> Task:
    return await caller.app.tasks.claim(id, caller.actor)


@routes.post("/tasks/{id}/release", DECIDE)
async def release(caller: Authenticated, id: str) -> Task:
    return await caller.app.tasks.release(id, caller.actor)


@routes.post("/tasks/{id}/take-over", DECIDE)
async def take_over(caller: Authenticated, id: str, body: TakeOver) -> Task:
    return await caller.app.tasks.take_over(id, caller.actor, holder=body.holder)


@routes.post("/tasks/{id}/decision", DECIDE)
async def decide(caller: Authenticated, id: str, body: Verdict) -> Task:
    """Decides, and wakes the run that asked. `amendment` patches a model, and replaces all else."""
    return await caller.app.tasks.decide(id, caller.actor, **vars(body))


@routes.post("/tasks/{id}/cancel", OPERATE)
async def cancel(caller: Authenticated, id: str) -> Task:
    return await caller.app.tasks.cancel(id, by=caller.by)
