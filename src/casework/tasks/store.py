"""Claiming, deciding, expiring and cancelling tasks, each under the task's lock."""

from dataclasses import replace
from typing import Any

from casework import codec, subjects
from casework.codec import failures
from casework.db import Transaction
from casework.db.transaction import Pending
from casework.errors import (
    AlreadyClaimed,
    Conflict,
    Corrupt,
    Excluded,
    Invalid,
    NotHolder,
    NotPending,
    WrongRole,
)
from casework.feed import log as feed
from casework.journal import watches
from casework.journal.records import Failed, Succeeded
from casework.paging import LOWEST
from casework.session import Scope
from casework.sweeping import Portion
from casework.tasks import amending, approvers, rows
from casework.tasks.records import INTERRUPT, TOOL_APPROVAL, Actor, OnExpiry, TaskState, TaskSweep
from casework.tasks.rows import TaskRow

_SWEEP_BATCH = 200
_TOPIC = "task "


def topic(task_id: str) -> str:
    return _TOPIC + task_id


def log(
    tx: Transaction,
    scope: Scope,
    row: TaskRow,
    action: str,
    by: str | None = None,
    displaced: str | None = None,
) -> Pending:
    """Gives the entry's position, if asked."""
    position = tx.soon(
        "INSERT INTO task_log (tenant, task_id, action, at, recorded_at, actor, displaced)"
        " VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING position",
        *(row.tenant, row.id, action, scope.now, scope.real_now, by, displaced),
    )
    feed.note(tx, row.tenant, f"task.{action}", row.id, scope.now)
    return position


def _lock(tx: Transaction, scope: Scope, task_id: str) -> tuple[TaskRow, bool]:
    """The task with its expiry applied, and whether that has just happened.

    A refusal rolls the expiry back with all else, and leaves it to the sweep.
    """
    locking = watches.lock_watchers_soon(tx, scope.tenant, [topic(task_id)])
    stored = rows.get(tx, scope.tenant, task_id, "FOR UPDATE")
    locking()
    row = stored.as_of(scope.now)
    if row is stored:
        return row, False
    position = log(tx, scope._replace(now=row.due or 0), row, str(row.state), None, stored.holder)
    if row.is_pending:
        row = replace(row, escalation=position()[0][0])
    return _save(tx, row, min(row.due or 0, scope.real_now)), True


def _save(tx: Transaction, row: TaskRow, at: int) -> TaskRow:
    rows.save(tx, row)
    if row.decision is not None:
        decision = rows.describe(row).decision
        approved_by = None
        if decision is not None and decision.approved:
            approved_by = ", ".join(decision.approvers) or None
        watches.tell(tx, row.tenant, topic(row.id), Succeeded, row.decision, at, approved_by)
    elif not row.is_pending:
        failure = failures.capture(_not_pending(row))
        watches.tell(tx, row.tenant, topic(row.id), Failed, failure, at)
    return row


def _not_pending(row: TaskRow) -> NotPending:
    return NotPending(f"{row.name} is {row.state}", task_id=row.id, state=str(row.state))


def _lock_for(tx: Transaction, scope: Scope, task_id: str, actor: Actor) -> TaskRow:
    """Refuses first whoever can never act, so that they learn nothing of the task's state."""
    is_subject = subjects.is_run_of_task_about(tx, scope.tenant, task_id, actor.name)
    row, _ = _lock(tx, scope, task_id)
    if row.excludes(actor):
        problem = f"{actor.name} is excluded from {row.name}: it needs a second person"
        raise Excluded(problem, task_id=row.id, actor=actor.name)
    if is_subject() and _is_from_agent(tx, row):
        problem = f"{actor.name} is excluded from {row.name}: its run is about them"
        raise Excluded(problem, task_id=row.id, actor=actor.name)
    if not row.suits(actor):
        problem = f"{row.name} needs one of the roles {', '.join(row.roles)}"
        raise WrongRole(problem, task_id=row.id, roles=row.roles)
    return row


def _is_from_agent(tx: Transaction, row: TaskRow) -> bool:
    """Whoever talks to an agent can make it ask for anything, so they must not also approve it."""
    if row.kind in (TOOL_APPROVAL, INTERRUPT):
        return True
    sql = "SELECT facts FROM journal WHERE tenant = ? AND run_id = ? AND facts LIKE ?"
    found = tx.all(sql, row.tenant, row.run_id, f"%{row.id}%")
    calls = (codec.parse(facts, row.name) for (facts,) in found)
    return any("gate" in each and each.get("label", "").startswith("agent:") for each in calls)


def _require_free(row: TaskRow, *acceptable: str | None) -> None:
    if not row.is_pending:
        raise _not_pending(row)
    if row.holder not in acceptable and row.holder is not None:
        raise AlreadyClaimed(f"{row.holder} holds {row.name}", task_id=row.id, holder=row.holder)


def claim(
    tx: Transaction, scope: Scope, task_id: str, actor: Actor, displacing: str | None = None
) -> TaskRow:
    row = _lock_for(tx, scope, task_id, actor)
    _require_free(row, actor.name, displacing)
    if row.holder == actor.name:
        return row
    if actor.name in row.approvers:
        raise Conflict(f"{actor.name} has approved {row.name}: it needs others", task_id=row.id)
    if row.holder != displacing:
        raise Conflict(f"{displacing} no longer holds {row.name}: claim it", task_id=row.id)
    log(tx, scope, row, "taken_over" if displacing else "claimed", actor.name, displacing)
    return _save(tx, replace(row, state=TaskState.CLAIMED, holder=actor.name), scope.real_now)


def release(tx: Transaction, scope: Scope, task_id: str, actor: Actor) -> TaskRow:
    row, _ = _lock(tx, scope, task_id)
    if row.holder != actor.name:
        raise NotHolder(f"{actor.name} does not hold {row.name}", task_id=row.id)
    _require_free(row, actor.name)
    log(tx, scope, row, "released", actor.name)
    return _requeue(tx, scope, row)


def _requeue(tx: Transaction, scope: Scope, row: TaskRow) -> TaskRow:
    state = TaskState.OPEN if row.escalation is None else TaskState.ESCALATED
    return _save(tx, replace(row, state=state, holder=None), scope.real_now)


def decide(
    tx: Transaction,
    scope: Scope,
    task_id: str,
    actor: Actor,
    verdict: dict[str, Any],
    revision: int = 0,
) -> TaskRow:
    """`verdict` has `approved` and `reason`, and perhaps the snapshot of an `amendment`."""
    row = _lock_for(tx, scope, task_id, actor)
    if row.state == TaskState.DECIDED and _repeats(row, actor, verdict):
        return row
    is_shared = codec.parse(row.content, row.name).get("count", 1) > 1
    if is_shared and verdict["approved"]:
        return _approve_as_one_of_several(tx, scope, row, actor, verdict, revision)
    _require_free(row, actor.name)
    approved_by = {"approvers": [actor.name]} if verdict["approved"] else {}
    fitted = {**_fitted(row, actor, verdict), "at": scope.now, **approved_by}
    decision = codec.dump(fitted, "the decision")
    log(tx, scope, row, "approved" if verdict["approved"] else "denied", actor.name)
    decided = replace(row, state=TaskState.DECIDED, holder=actor.name, decision=decision)
    if amendment := verdict.get("amendment"):
        content = {**codec.parse(row.content, row.name), "given": codec.digest(amendment.tree)}
        decided = replace(decided, content=codec.dump(content))
        rows.save_terms(tx, decided)
    return _save(tx, decided, scope.real_now)


def _approve_as_one_of_several(
    tx: Transaction,
    scope: Scope,
    row: TaskRow,
    actor: Actor,
    verdict: dict[str, Any],
    revision: int,
) -> TaskRow:
    may_repeat = row.is_pending or actor.name in codec.parse(row.decision or b"{}", row.name).get(
        "approvers", ()
    )
    if not may_repeat:
        raise _not_pending(row)
    approved = approvers.approve(row, actor, verdict.get("amendment"))
    if approved is row:
        return row
    _require_free(row, actor.name)
    approvers.require_revision(row, revision)
    content = codec.parse(approved.content, row.name)
    needs_more = len(approved.approvers) < content["count"]
    if needs_more:
        approved = approvers.remarked(approved, actor.name, verdict["reason"])
    rows.save_terms(tx, approved)
    if needs_more:
        is_amended = content.get("revision") != codec.parse(row.content, row.name).get("revision")
        log(tx, scope, row, "amended" if is_amended else "endorsed", actor.name)
        return _requeue(tx, scope, approved)
    ending = {"approved": True, "reason": verdict["reason"], "by": actor.name, "at": scope.now}
    ending |= {"amendment": content["amendment"]} if "amendment" in content else {}
    decision = codec.dump({**ending, "approvers": list(approved.approvers)}, "the decision")
    log(tx, scope, row, "approved", actor.name)
    decided = replace(approved, state=TaskState.DECIDED, holder=actor.name, decision=decision)
    return _save(tx, decided, scope.real_now)


def _fitted(row: TaskRow, actor: Actor, verdict: dict[str, Any]) -> dict[str, Any]:
    amendment = verdict.get("amendment")
    tree = amending.outcome(row, amendment, approved=verdict["approved"])
    return {**verdict, "by": actor.name} | ({"amendment": tree} if amendment else {})


def reopen(tx: Transaction, scope: Scope, task_id: str, cause: str) -> bool:
    """Takes back a decision that its run cannot accept. False if the task has been erased."""
    row = rows.get(tx, scope.tenant, task_id, "FOR UPDATE")
    content = codec.parse(row.content, row.name)
    if content["type"] is None:
        return False
    reopened = replace(
        row,
        content=codec.dump({**content, "refusal": cause}),
        state=TaskState.OPEN if row.escalation is None else TaskState.ESCALATED,
        holder=None,
        decision=None,
        # Someone has objected to the proposal as it stands, so it must not go ahead by itself.
        on_expiry=OnExpiry.DENY if row.on_expiry == OnExpiry.PROCEED else row.on_expiry,
    )
    refused = codec.parse(row.decision or b"{}", row.name)
    reopened = approvers.remarked(reopened, refused.get("by"), refused.get("reason"))
    reopened = approvers.start_again(reopened)
    rows.save(tx, reopened)
    rows.save_terms(tx, reopened)
    log(tx, scope, row, "reopened", None, row.holder)
    return True


def _repeats(row: TaskRow, actor: Actor, verdict: dict[str, Any]) -> bool:
    stored, amendment = codec.parse(row.decision, row.name), verdict.get("amendment")
    stored.pop("approvers", None)
    given = codec.parse(row.content, row.name).get("given")
    if amendment and codec.digest(amendment.tree) == given:
        # It is not applied again, since a new object in it would draw its defaults anew.
        outcome = {"amendment": stored.get("amendment"), "at": stored["at"]}
        return bool({**verdict, "by": actor.name, **outcome} == stored)
    try:
        return bool({**_fitted(row, actor, verdict), "at": stored["at"]} == stored)
    except Invalid:
        return False


def cancel(tx: Transaction, scope: Scope, task_id: str, by: str | None) -> TaskRow:
    row, _ = _lock(tx, scope, task_id)
    if not row.is_pending and row.state != TaskState.CANCELLED:
        raise _not_pending(row)
    return _cancel(tx, scope, row, by)


def _cancel(tx: Transaction, scope: Scope, row: TaskRow, by: str | None) -> TaskRow:
    if not row.is_pending:
        return row
    log(tx, scope, row, "cancelled", by, row.holder)
    return _save(tx, replace(row, state=TaskState.CANCELLED, holder=None), scope.real_now)


def cancel_for_run(tx: Transaction, scope: Scope, run_id: str, by: str) -> None:
    sql = "SELECT id FROM tasks WHERE tenant = ? AND run_id = ? AND queue_due + 0 IS NOT NULL"
    cancel_all(tx, scope, [task_id for (task_id,) in tx.all(sql, scope.tenant, run_id)], by)


def cancel_unwatched(tx: Transaction, scope: Scope, topics: list[str]) -> None:
    """Cancels the tasks whose runs have stopped waiting for them."""
    ids = [each.removeprefix(_TOPIC) for each in topics if each.startswith(_TOPIC)]
    cancel_all(tx, scope, ids, None)


def cancel_all(tx: Transaction, scope: Scope, ids: list[str], by: str | None) -> None:
    for task_id in sorted(ids):
        try:
            _cancel(tx, scope, _lock(tx, scope, task_id)[0], by)
        except Corrupt:
            continue  # nobody can decide it either, and it must not hold up its run


def sweep(tx: Transaction, scope: Scope, after: tuple[int, int] | None) -> Portion[TaskSweep]:
    found = tx.all(
        "SELECT sweep_at, position, id FROM tasks WHERE tenant = ? AND sweep_at <= ?"
        " AND (sweep_at, position) > (?, ?) ORDER BY sweep_at, position LIMIT ?",
        *(scope.tenant, scope.now, *(after or (LOWEST, 0)), _SWEEP_BATCH),
    )
    ids = sorted(task_id for _, _, task_id in found)
    watches.lock_watchers(tx, scope.tenant, [topic(task_id) for task_id in ids])
    states, unreadable = [], []
    for task_id in ids:
        try:
            row, changed = _lock(tx, scope, task_id)
            states += [row.state] if changed else []
        except Corrupt as damage:
            unreadable.append(damage.row)
    swept = TaskSweep(
        states.count(TaskState.EXPIRED), states.count(TaskState.ESCALATED), tuple(unreadable)
    )
    return Portion(swept, found[-1][:2] if len(found) == _SWEEP_BATCH else None)
