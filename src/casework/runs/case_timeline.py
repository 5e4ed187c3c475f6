"""A case's timeline: what happened in its runs, tasks and deadlines, in order.

The command line and the console both show it, each in its own words.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from casework.cases.deadlines.records import Deadline, DeadlineState
from casework.cases.deadlines.service import Deadlines
from casework.cases.records import Case
from casework.cases.service import Cases
from casework.errors import Corrupt, NotFound
from casework.journal.calls import CallStatus
from casework.journal.records import MUTATING, CallKind
from casework.journal.rows import FINAL
from casework.paging import MAX_PAGE, Page
from casework.runs.records import Call, Intervention, Run
from casework.runs.steering import Runs
from casework.tasks.records import Task, TaskChange
from casework.tasks.service import Tasks

T = TypeVar("T")

_ABRIDGED_RUNS = 20
_ABRIDGED_ROWS = 200


class Services(Protocol):
    """What it reads through: an `App`."""

    @property
    def cases(self) -> Cases: ...
    @property
    def deadlines(self) -> Deadlines: ...
    @property
    def tasks(self) -> Tasks: ...
    @property
    def runs(self) -> Runs: ...


class Moment(NamedTuple):
    at: datetime
    #: case, run, call, event, task or deadline.
    kind: str
    #: What happened, such as "started", "received" or "breached".
    verb: str
    #: Of the workflow, event, call or deadline, or a task's summary.
    name: str = ""
    by: str | None = None
    #: A reason, or a person's note.
    note: str | None = None
    #: An event's payload, a call's result, or what a proposal was amended to.
    value: Any = None
    #: The record that it is part of.
    of: Any = None


class Timeline(NamedTuple):
    moments: list[Moment]
    runs: Page[Run]
    tasks: list[Task]
    deadlines: Page[Deadline]
    #: Whether anything was left out.
    abridged: bool


async def every(listing: Callable[..., Awaitable[Page[T]]]) -> Page[T]:
    """All pages of a listing as one."""
    items = list(page := await listing(limit=MAX_PAGE))
    while page.next:
        items += (page := await listing(limit=MAX_PAGE, after=page.next))
    return Page(tuple(items))


async def of_case(
    app: Services, case: Case, *, abridge: bool = False, deadlines_after: str | None = None
) -> Timeline:
    """With `abridge`, it reads one page of each listing, so its cost is bounded."""

    def read(listing: Callable[..., Awaitable[Page[T]]]) -> Awaitable[Page[T]]:
        return listing(limit=_ABRIDGED_ROWS) if abridge else every(listing)

    logged, deadlines, of_the_case = await asyncio.gather(
        read(partial(app.cases.history, case.id)),
        read(partial(app.deadlines.list, case.id, after=deadlines_after)),
        read(partial(app.tasks.list, case=case.id)),
    )
    tasks = {task.id: task for task in of_the_case}
    runs = await app.runs.list(case=case.id, limit=_ABRIDGED_RUNS) if abridge else Page[Run](())
    moments = [Moment(case.opened_at, "case", "opened")]
    moments += (Moment(each.at, "event", "logged", each.activity, each.actor) for each in logged)
    for run_id in [run.id for run in reversed(runs)] if abridge else case.runs or ():
        first, *rest = await _run(app, case, run_id)
        moments += [first, *(rest[-_ABRIDGED_ROWS:] if abridge else rest)]
        if not abridge:
            tasks |= {task.id: task for task in await every(partial(app.tasks.list, run=run_id))}
    for task in tasks.values():
        moments += _task(task, await app.tasks.history(task.id))
    for deadline in deadlines:
        moments += _deadline(deadline)
    moments.sort(key=lambda moment: (moment.at, moment.verb == "ended"))
    abridged = any(each.next for each in (logged, deadlines, of_the_case, runs))
    return Timeline(moments, runs, list(tasks.values()), deadlines, abridged)


async def _run(app: Services, case: Case, run_id: str) -> list[Moment]:
    try:
        run = await app.runs.get(run_id)
    except (NotFound, Corrupt) as problem:  # a restored case names runs that are elsewhere
        return [Moment(case.opened_at, "run", "unreadable", str(problem))]
    started = Moment(run.created_at, "run", "started", run.workflow, run.started_by, of=run)
    try:
        calls = await app.runs.history(run_id)
        repairs = [act for act in await app.runs.interventions(run_id) if act.verdict]
    except (NotFound, Corrupt) as problem:
        return [started, Moment(run.updated_at, "run", "unreadable", str(problem), of=run)]
    verb = "ended" if run.status in FINAL else "live"
    last = Moment(run.updated_at, "run", verb, run.workflow, note=run.reason, of=run)
    doubts = [moment for call in calls for moment in _doubts(run, call, repairs)]
    return [started, *doubts, *filter(None, (_call(run, call) for call in calls)), last]


def _doubts(run: Run, call: Call, repairs: list[Intervention]) -> Iterator[Moment]:
    """An effect whose outcome is not known, and what people have ruled on it."""
    if call.kind in MUTATING and call.status in (CallStatus.IN_DOUBT, CallStatus.UNKNOWN):
        tried = call.attempts[-1] if call.attempts else call
        verb = "is in doubt" if call.status is CallStatus.IN_DOUBT else "has an unknown outcome"
        at = tried.ended_at or tried.started_at
        yield Moment(at, "call", verb, call.name, note=call.error, value=call.arguments, of=run)
    for act in repairs:
        if act.call == call.id and not act.rejected:
            verb = f"was in doubt, and was repaired as {act.verdict}"
            yield Moment(act.at, "call", verb, call.name, act.by, act.reason, of=run)


def _call(run: Run, call: Call) -> Moment | None:
    if call.status is not CallStatus.SUCCEEDED or call.ended_at is None:
        return None
    if call.kind is CallKind.WAIT:
        return Moment(call.ended_at, "event", "received", call.name, value=call.result, of=run)
    if call.kind in MUTATING:
        return Moment(call.ended_at, "run", "done", call.name, value=call.result, of=run)
    if call.kind is CallKind.DATA and call.name == "events.send":
        sent, delivery = call.arguments or {}, call.result or "erased"
        kind, payload = sent.get("kind", "an event"), sent.get("payload")
        return Moment(call.ended_at, "event", "sent", kind, note=delivery, value=payload, of=run)
    return None


def _task(task: Task, changes: list[TaskChange]) -> Iterator[Moment]:
    yield Moment(task.opened_at, "task", "asked", task.summary, of=task)
    decision = task.decision
    for change in changes:
        if change.action != "opened":
            note = change.displaced and f"{change.displaced} had held it"
            value = None
            if decision is not None and change is changes[-1]:
                note = decision.reason or note
                if decision.approved and decision.amended and task.answer_schema is None:
                    value = decision.proposal
            yield Moment(
                change.at, "task", change.action, task.summary, change.by, note, value, task
            )
    is_swept = any(change.action == "expired" for change in changes)
    if decision is not None and decision.expired and not is_swept:
        yield Moment(decision.at, "task", "expired", task.summary, of=task)


def _deadline(deadline: Deadline) -> Iterator[Moment]:
    name, state = deadline.name, deadline.state
    if state is DeadlineState.BREACHED:
        yield Moment(deadline.due, "deadline", state, name, of=deadline)
    elif deadline.ended_at:
        yield Moment(deadline.ended_at, "deadline", state, name, of=deadline)
    else:
        if state is DeadlineState.WARNED and deadline.warn_at:
            yield Moment(deadline.warn_at, "deadline", state, name, of=deadline)
        yield Moment(deadline.due, "deadline", "is due", name, of=deadline)
    for account in filter(None, [deadline.acknowledgement, *deadline.later_acknowledgements]):
        yield Moment(account.at, "deadline", "acknowledged", name, account.by, account.note)
