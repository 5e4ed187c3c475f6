"""`app.tasks` and `ctx.tasks`."""

import builtins
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, Unpack

from casework import codec
from casework.db import Transaction
from casework.errors import Invalid
from casework.names import (
    MAX_NOTE_BYTES,
    check_choice,
    check_count,
    check_name,
    check_optional_name,
    new_id,
)
from casework.paging import Page, check_limit
from casework.session import Operation, Scope, Session
from casework.subjects import Thing
from casework.sweeping import sweep_all
from casework.tasks import listing, rows, store
from casework.tasks.drafts import Draft, TaskOptions
from casework.tasks.records import Actor, Task, TaskChange, TaskState, TaskSweep
from casework.tasks.rows import TaskRow

_RECORDS = codec.Shape(Page[Task] | TaskChange)


def _on_task(
    name: str,
    task_id: str,
    work: Callable[[Transaction, Scope, str], TaskRow],
    at: datetime | None,
    **arguments: Any,
) -> Operation[Task]:
    return Operation(
        f"tasks.{name}",
        {"id": check_name(task_id, "the task id"), **arguments},
        _RECORDS,
        lambda tx, scope: rows.describe(work(tx, scope, task_id)),
        at=at,
        quotes=_quoted,
    )


def _quoted(*tasks: Task) -> list[Thing]:
    cases: list[Thing] = [("case", task.case_id) for task in tasks if task.case_id]
    return [*cases, *(("task", task.id) for task in tasks)]


def check_actor(actor: Actor) -> Actor:
    if not isinstance(actor, Actor):
        raise Invalid(f"the actor must be an Actor(name, roles=[...]), not {type(actor).__name__}")
    return actor


class Tasks:
    """Decisions by people. A task past its due instant counts as expired, swept or not."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def open(
        self,
        summary: str,
        *,
        proposal: Any = None,
        at: datetime | None = None,
        **options: Unpack[TaskOptions],
    ) -> Task:
        """Opens a task for a person, and does not wait for the decision.

        Args:
            summary: The question, as the worklist shows it.
            proposal: What is to be approved. The person may amend it.
            at: The instant to take as now, in place of the clock's.
            kind: A name by which tasks are listed, `"approval"` by default.
            evidence: Any storable value that helps the person to decide.
            confidence: How sure the proposer is, from 0 to 1.
            cost: What the proposal would cost, in a unit of your own.
            roles: A person needs one of these to act. With none, anyone may.
            exclude: Names of people who may never act, such as the one who asked.
            count: How many different people must approve, 1 by default. With more, the run's
                starter is excluded, one denial ends it, and an amendment voids earlier approvals.
            amendable: Whether a person may change the proposal, which by default they may.
            priority: A `Priority`, by which the worklist is ordered.
            due: When the task expires, as an instant or a duration from now.
            on_expiry: What happens then: `"deny"` (the default), `"escalate"` or `"proceed"`.
            escalate_to: The roles that `"escalate"` adds.
            unattended: Must be true for `"proceed"`, which approves with nobody looking.
            case: The id of the case that the task belongs to.
            subject: Whom the task is about, so that erasing that subject reaches it.

        Returns:
            The task.

        Raises:
            Invalid: The options contradict each other, or the proposal cannot be stored.
        """
        draft = Draft(summary, proposal, **options)
        return await self._session.write(
            Operation(
                "tasks.open",
                draft.identity,
                _RECORDS,
                lambda tx, scope: rows.describe(draft.open(tx, scope, new_id())),
                at=at,
            )
        )

    async def get(self, id: str, *, at: datetime | None = None) -> Task:
        """Reads a task.

        Args:
            id: The task's id.
            at: The instant to take as now, in place of the clock's.

        Returns:
            The task, with its decision if it has one.

        Raises:
            NotFound: There is no such task.
        """

        def work(tx: Transaction, scope: Scope, task_id: str) -> TaskRow:
            return rows.get(tx, scope.tenant, task_id).as_of(scope.now)

        return await self._session.read(_on_task("get", id, work, at))

    async def claim(self, id: str, actor: Actor, *, at: datetime | None = None) -> Task:
        """Reserves a task for one person, so that no colleague works on it too.

        Args:
            id: The task's id.
            actor: The person who acts.
            at: The instant to take as now, in place of the clock's.

        Returns:
            The task as it is now.

        Raises:
            NotFound: There is no such task.
            Excluded: This person may never act on the task.
            WrongRole: This person has none of the task's roles.
            NotPending: The task has been decided, has expired or was cancelled.
            AlreadyClaimed: Somebody else holds it.
        """
        work = partial(store.claim, actor=check_actor(actor))
        return await self._session.write(_on_task("claim", id, work, at, actor=actor))

    async def release(self, id: str, actor: Actor, *, at: datetime | None = None) -> Task:
        """Puts a claimed task back in the queue.

        Args:
            id: The task's id.
            actor: The person who acts.
            at: The instant to take as now, in place of the clock's.

        Returns:
            The task as it is now.

        Raises:
            NotFound: There is no such task.
            NotHolder: This person does not hold it.
        """
        work = partial(store.release, actor=check_actor(actor))
        return await self._session.write(_on_task("release", id, work, at, actor=actor))

    async def take_over(
        self, id: str, actor: Actor, *, holder: str, at: datetime | None = None
    ) -> Task:
        """Takes a task from the person who holds it.

        Args:
            id: The task's id.
            actor: The person who acts.
            holder: The name of that person, as you read it.
            at: The instant to take as now, in place of the clock's.

        Returns:
            The task as it is now.

        Raises:
            NotFound: There is no such task.
            Excluded: This person may never act on the task.
            WrongRole: This person has none of the task's roles.
            NotPending: The task has been decided, has expired or was cancelled.
            Conflict: That person no longer has it.
        """
        displacing = check_name(holder, "the holder")
        work = partial(store.claim, actor=check_actor(actor), displacing=displacing)
        operation = _on_task("take_over", id, work, at, actor=actor, holder=holder)
        return await self._session.write(operation)

    async def decide(
        self,
        id: str,
        actor: Actor,
        *,
        approved: bool,
        reason: str | None = None,
        amendment: Any = None,
        revision: int = 0,
        at: datetime | None = None,
    ) -> Task:
        """Decides the task, and wakes the run that asked.

        Args:
            id: The task.
            actor: Who decides.
            approved: The verdict.
            reason: Why, for the record.
            amendment: A change to the proposal. A mapping patches an object's fields, at any
                depth; a list, a plain dict or a whole instance replaces what was there.
            revision: The task's `revision` as this person read it. It is needed once another of
                several approvers has amended it, so that nobody approves what they have not seen.
            at: The instant of the decision, if it is not now.

        Returns:
            The task: decided, or still pending if it needs more approvers. If only the run's worker
            has the proposal's classes, and they refuse the amendment, the task opens again with the
            cause in its `refusal`.

        Raises:
            Invalid: The amendment does not fit, or the task is not amendable.
            Excluded: The actor is excluded from the task.
            WrongRole: The actor has none of its roles.
            AlreadyClaimed: Someone else holds it.
            Conflict: Its proposal has changed since `revision`.
            NotPending: It has ended, and not by this same decision.
        """
        if not isinstance(approved, bool):  # the text "no" would count as true
            raise Invalid(f"approved must be True or False, not {approved!r:.40}")
        verdict: dict[str, Any] = {
            "approved": approved,
            "reason": check_optional_name(reason or None, "the reason", MAX_NOTE_BYTES),
        }
        arguments = dict(verdict)
        if amendment is not None:
            verdict["amendment"] = codec.Snapshot(amendment, "the amendment")
            arguments["amendment"] = verdict["amendment"].copy()
        if check_count(revision, "revision", 0, 10**9):
            arguments["revision"] = revision
        work = partial(store.decide, actor=check_actor(actor), verdict=verdict, revision=revision)
        return await self._session.write(_on_task("decide", id, work, at, actor=actor, **arguments))

    async def cancel(self, id: str, *, by: str | None = None, at: datetime | None = None) -> Task:
        """Withdraws the question. A run that waits for the answer gets `NotPending`.

        Args:
            id: The task's id.
            by: Who withdraws it, for the record.
            at: The instant to take as now, in place of the clock's.

        Returns:
            The task as it is now.

        Raises:
            NotFound: There is no such task.
            NotPending: The task has been decided or has expired.
        """
        work = partial(store.cancel, by=check_optional_name(by, "by"))
        return await self._session.write(_on_task("cancel", id, work, at, by=by))

    async def list(
        self,
        *,
        actor: Actor | None = None,
        run: str | None = None,
        case: str | None = None,
        state: str | None = None,
        limit: int = 100,
        after: str | None = None,
        at: datetime | None = None,
    ) -> Page[Task]:
        """Lists the pending tasks, or those that you name.

        Args:
            actor: Only those that this person may decide.
            run: Those of the run with this id, in any state.
            case: Those of the case with this id, in any state.
            state: Those in this `TaskState`, or `"pending"`.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.
            at: The instant to take as now, in place of the clock's.

        Returns:
            A page of tasks. Pending ones come by priority, due instant and age. A run's or a
            case's, and those in a final state, come oldest first.
        """
        if state is not None:
            state = str(check_choice(state, [*TaskState, "pending"], "the state"))
        elif actor is not None or (run is None and case is None):
            state = "pending"
        wanted = listing.Filter(
            None if actor is None else check_actor(actor),
            check_optional_name(run, "the run id"),
            check_optional_name(case, "the case id"),
            state,
        )
        return await self._session.read(
            Operation(
                "tasks.list",
                {**vars(wanted), "limit": check_limit(limit), "after": after},
                _RECORDS,
                lambda tx, scope: listing.page(tx, scope, wanted, limit, after),
                quotes=lambda page: _quoted(*page),
                at=at,
            )
        )

    async def backlog(self, *, at: datetime | None = None) -> int:
        """Counts the tasks that wait for a person.

        Args:
            at: The instant to take as now, in place of the clock's.

        Returns:
            How many are open, claimed or escalated.
        """
        operation = Operation("tasks.backlog", {}, codec.ANY, listing.backlog, at=at)
        return await self._session.read(operation)

    async def history(self, id: str) -> builtins.list[TaskChange]:
        """Reads what has been done to a task.

        Args:
            id: The task's id.

        Returns:
            Who claimed, released, took over and decided it, and when it escalated.

        Raises:
            NotFound: There is no such task.
        """
        work = partial(listing.history, task_id=check_name(id, "the task id"))
        return await self._session.read(Operation("tasks.history", {"id": id}, _RECORDS, work))

    async def sweep(self, *, at: datetime | None = None) -> TaskSweep:
        """Records every expiry that is due and wakes its run, in small transactions.

        Args:
            at: The instant to take as now, in place of the clock's.

        Returns:
            What this sweep did. Workers sweep by themselves.
        """
        return await sweep_all(self._session, "tasks.sweep", store.sweep, TaskSweep, at)
