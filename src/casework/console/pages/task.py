"""Deciding one task. What a person types is kept with the task until they decide it."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from starlette.responses import Response

from casework import codec
from casework.codec import shapes
from casework.console import amendments, answers, changes
from casework.console.visits import Action, Done, Stay, Visit, page
from casework.db import Transaction
from casework.errors import Conflict, Invalid
from casework.session import Scope
from casework.tasks import amending, rows, searching, unsent
from casework.tasks.records import Task
from casework.tasks.rows import PENDING

_TYPED = ("field-", "proposal", "answer", "reason")


class Review(NamedTuple):
    changes: list[changes.Change]
    #: Names what was typed, so that a confirmation holds for nothing else.
    digest: str


def _typed(visit: Visit) -> dict[str, str]:
    return {name: text for name, text in visit.form.items() if name.startswith(_TYPED)}


def _fields(task: Task, typed: dict[str, str], *, as_json: bool = False) -> list[amendments.Field]:
    if not task.amendable or task.answer_schema is not None:
        return []
    return amendments.fields(task.proposal, as_json=as_json or "proposal" in typed)


async def _show(visit: Visit) -> Response:
    task = await visit.app.tasks.get(visit.id)
    typed = _typed(visit) or await visit.read(
        partial(unsent.read, task_id=task.id, person=visit.name)
    )
    has_fields = any(name.startswith("field-") for name in typed)
    fields = _fields(task, typed, as_json=bool(visit.query("json")) and not has_fields)
    schema = task.answer_schema
    return visit.show(
        "task.html",
        task=task,
        pending=task.state in PENDING,
        obstacle=_obstacle(visit, task),
        typed=typed,
        fields=fields,
        edited=any(typed.get(field.name, field.text) != field.text for field in fields),
        review=visit.stay and visit.stay.shown,
        questions=[] if schema is None else answers.questions(schema),
        seen=_seen(task, fields),
        amended=await _amended(visit, task) if task.state in PENDING else [],
        history=await visit.app.tasks.history(task.id),
    )


def _mark(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:8]


def _seen(task: Task, fields: list[amendments.Field]) -> dict[str, Any]:
    """What a form was made from, so that its edits can be told from a later amendment's."""
    return {
        "revision": task.revision,
        "shown": " ".join(_mark(f"{f.name} {f.text}") for f in fields),
    }


async def _amended(visit: Visit, task: Task) -> list[changes.Change]:
    """What an earlier approver has changed."""
    if not task.revision:
        return []
    first = await visit.read(partial(searching.proposed, task_id=task.id))
    return changes.between(first, task.proposal)


def _obstacle(visit: Visit, task: Task) -> str | None:
    """Why this person cannot decide the task. Only a hint: the library enforces it."""
    if visit.name in task.exclude:
        return "excluded"
    if task.roles and set(task.roles).isdisjoint(visit.token.actor.roles):
        return "role"
    if not visit.may("decide"):
        return "scope"
    return "held" if task.holder not in (None, visit.name) else None


async def _keep(visit: Visit, typed: dict[str, str]) -> None:
    work = partial(unsent.keep, task_id=visit.id, person=visit.name, typed=typed)
    await visit.app._session.change(work)


def _keeping(perform: Callable[[Visit, Task], Awaitable[Done | Stay]]) -> Action:
    """Stores the edits first, so that neither a refusal nor another page loses them."""

    async def keep_and_perform(visit: Visit) -> Done | Stay:
        task = await visit.app.tasks.get(visit.id)
        is_stale = task.state in PENDING and visit.about("revision") not in ("", str(task.revision))
        if is_stale:  # what was not touched would else undo the other person's amendment
            shown, given = visit.about("shown").split(), visit.form.items()
            visit.form = {
                name: text for name, text in given if _mark(f"{name} {text}") not in shown
            }
        if (typed := _typed(visit)) and _obstacle(visit, task) in (None, "held"):
            untouched = {field.name: field.text for field in _fields(task, typed)}
            edits = {name: text for name, text in typed.items() if text != untouched.get(name, "")}
            await _keep(visit, edits)
        if is_stale:
            now = "; ".join(map(str, await _amended(visit, task))) or "it is as first proposed"
            raise Conflict(f"the proposal has changed since you read it: {now}")
        return await perform(visit, task)

    return Action("decide", keep_and_perform)


async def _approve(visit: Visit, task: Task) -> Done | Stay:
    if task.answer_schema is not None:
        given = answers.answer(task.answer_schema, visit.form)
        return await _decide(visit, "Answered.", approved=True, amendment=given)
    amendment = amendments.amended(task.proposal, visit.form, as_json="proposal" in visit.form)
    if amendment is None:
        return await _decide(visit, "Approved.", approved=True)
    edits = sorted((name, text) for name, text in _typed(visit).items() if name != "reason")
    digest = hashlib.sha256(ascii(edits).encode()).hexdigest()
    is_open = task.state in PENDING and _obstacle(visit, task) is None
    if is_open and visit.about("reviewed") != digest:
        outcome = await visit.read(partial(_outcome, task_id=task.id, amendment=amendment))
        return Stay(shown=Review(changes.between(task.proposal, outcome), digest))
    return await _decide(visit, "Approved, as amended.", approved=True, amendment=amendment)


def _outcome(tx: Transaction, scope: Scope, task_id: str, amendment: Any) -> Any:
    """The proposal as deciding would leave it."""
    row, snapshot = rows.get(tx, scope.tenant, task_id), codec.Snapshot(amendment, amending.WHAT)
    return codec.plain(amending.outcome(row, snapshot, approved=True), row.name)


async def _deny(visit: Visit, _: Task) -> Done:
    return await _decide(visit, "Denied.", approved=False)


async def _decide(visit: Visit, notice: str, **verdict: Any) -> Done:
    reason = visit.typed("reason")
    if (seen := visit.about("revision")).isdecimal():
        verdict["revision"] = int(seen[:9])
    task = await visit.app.tasks.decide(visit.id, visit.token.actor, reason=reason, **verdict)
    if task.approvers:
        notice += f" It needs {task.count - len(task.approvers)} more."
    await _keep(visit, {})
    return Done(notice, visit.back)


async def _edit(visit: Visit, task: Task) -> Stay:
    return Stay()


async def _edit_as_json(visit: Visit, task: Task) -> Stay:
    for field in _fields(task, {}):
        is_edited = visit.form.get(field.name, field.text) != field.text
        if is_edited and shapes.is_secret(type(field.original)):
            raise Invalid(f"JSON masks {field.label}: switch first, and then type over the mask")
    amendment = amendments.amended(task.proposal, visit.form, as_json=False)
    [whole] = amendments.fields(task.proposal if amendment is None else amendment, as_json=True)
    visit.form = {name: text for name, text in visit.form.items() if not name.startswith("field-")}
    visit.form["proposal"] = whole.text
    return Stay()


async def _claim(visit: Visit, _: Task) -> Stay:
    await visit.app.tasks.claim(visit.id, visit.token.actor)
    return Stay("Claimed. It has left other people's queues, and what you typed is kept with it.")


async def _release(visit: Visit, _: Task) -> Stay:
    await visit.app.tasks.release(visit.id, visit.token.actor)
    return Stay("Released. It is back in the queue.")


async def _take_over(visit: Visit, _: Task) -> Stay:
    await visit.app.tasks.take_over(visit.id, visit.token.actor, holder=visit.about("holder"))
    return Stay("Taken over.")


routes = [
    page(
        "/tasks/{id}",
        _show,
        approve=_keeping(_approve),
        deny=_keeping(_deny),
        edit=_keeping(_edit),
        as_json=_keeping(_edit_as_json),
        claim=_keeping(_claim),
        release=_keeping(_release),
        take_over=_keeping(_take_over),
    )
]
