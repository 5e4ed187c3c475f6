"""A person's queue, and deciding one task."""

from typing import Any

from starlette.responses import Response

from casework.console import amendments, answers
from casework.console.visits import PAGE_SIZE, Action, Done, Visit, page
from casework.names import check_choice
from casework.tasks.records import Task
from casework.tasks.rows import PENDING

_VIEWS = {
    "mine": "For you",
    "pending": "All waiting",
    "decided": "Decided",
    "expired": "Expired",
    "cancelled": "Cancelled",
}


async def _queue(visit: Visit) -> Response:
    view = check_choice(visit.query("view") or "mine", _VIEWS, "the view")
    wanted: dict[str, Any] = {"actor": visit.token.actor} if view == "mine" else {"state": view}
    tasks = await visit.app.tasks.list(**wanted, limit=PAGE_SIZE, after=visit.query("after"))
    return visit.show("tasks.html", tasks=tasks, view=view, views=_VIEWS)


async def _show(visit: Visit) -> Response:
    task = await visit.app.tasks.get(visit.id)
    as_json, schema = bool(visit.query("json")), task.answer_schema
    amendable = task.amendable and schema is None
    return visit.show(
        "task.html",
        task=task,
        pending=task.state in PENDING,
        obstacle=_obstacle(visit, task),
        fields=amendments.fields(task.proposal, as_json=as_json) if amendable else [],
        questions=[] if schema is None else answers.questions(schema),
        history=await visit.app.tasks.history(task.id),
    )


def _obstacle(visit: Visit, task: Task) -> str | None:
    """Why this person cannot decide the task. Only a hint: the library enforces it."""
    if visit.name in task.exclude:
        return "excluded"
    if task.roles and set(task.roles).isdisjoint(visit.token.actor.roles):
        return "role"
    if not visit.may("decide"):
        return "scope"
    return "held" if task.holder not in (None, visit.name) else None


async def _approve(visit: Visit) -> Done:
    task = await visit.app.tasks.get(visit.id)
    if task.answer_schema is not None:
        await _decide(
            visit, approved=True, amendment=answers.answer(task.answer_schema, visit.form)
        )
        return Done("Answered.")
    amendment = amendments.amended(task.proposal, visit.form, as_json="proposal" in visit.form)
    await _decide(visit, approved=True, amendment=amendment)
    return Done("Approved." if amendment is None else "Approved, as amended.")


async def _deny(visit: Visit) -> Done:
    await _decide(visit, approved=False)
    return Done("Denied.")


async def _decide(visit: Visit, **verdict: Any) -> None:
    reason = visit.typed("reason")
    await visit.app.tasks.decide(visit.id, visit.token.actor, reason=reason, **verdict)


async def _claim(visit: Visit) -> Done:
    await visit.app.tasks.claim(visit.id, visit.token.actor)
    return Done("Claimed. It has left other people's queues.")


async def _release(visit: Visit) -> Done:
    await visit.app.tasks.release(visit.id, visit.token.actor)
    return Done("Released. It is back in the queue.")


async def _take_over(visit: Visit) -> Done:
    await visit.app.tasks.take_over(visit.id, visit.token.actor, holder=visit.about("holder"))
    return Done("Taken over.")


routes = [
    page("/tasks", _queue),
    page(
        "/tasks/{id}",
        _show,
        approve=Action("decide", _approve),
        deny=Action("decide", _deny),
        claim=Action("decide", _claim),
        release=Action("decide", _release),
        take_over=Action("decide", _take_over),
    ),
]
