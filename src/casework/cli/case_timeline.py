"""`casework cases show`: a case's facts, and all that happened around it in order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from casework.cases.deadlines.records import Deadline, DeadlineState
from casework.cases.records import Case, LoggedEvent
from casework.cli import timeline
from casework.cli.commands import Invocation
from casework.cli.output import Aside, inline, shown
from casework.cli.timeline import Spelling, every
from casework.codec import values
from casework.errors import Corrupt, NotFound
from casework.journal.calls import CallStatus
from casework.journal.entries import CallKind
from casework.journal.rows import FINAL
from casework.runs.records import Call
from casework.tasks.records import Task, TaskChange


@dataclass(frozen=True)
class Moment:
    at: datetime
    #: case, run, event, task or deadline.
    kind: str
    what: str
    details: tuple[str, ...] = ()


def spelled(keys: Iterable[tuple[str, str]]) -> str:
    return " ".join(map("=".join, keys))


async def show(cli: Invocation, case_id: str) -> None:
    app, out = cli.app, cli.out
    value = timeline.abridged if out.for_people else inline
    case = await app.cases.get(case_id)
    history = await every(partial(app.cases.history, case_id))
    deadlines = await every(partial(app.deadlines.list, case_id))
    tasks = {task.id: task for task in await every(partial(app.tasks.list, case=case_id))}
    moments = [Moment(case.opened_at, "case", "opened"), *map(_logged, history)]
    for run_id in case.runs:
        moments += await _run(cli, case, run_id, value)
        tasks |= {task.id: task for task in await every(partial(app.tasks.list, run=run_id))}
    for task in tasks.values():
        moments += _task(task, await app.tasks.history(task.id))
    for deadline in deadlines:
        moments += _deadline(deadline)
    moments.sort(key=lambda moment: moment.at)
    if out.as_json:
        lists = {"deadlines": deadlines, "tasks": list(tasks.values()), "timeline": moments}
        out.json({**values.fields(case), **lists})
        return
    out.facts(
        {
            "case": case.id,
            "kind": case.kind,
            "status": case.status,
            "keys": spelled(case.keys) or None,
            "state": None if case.state is None else value(case.state),
            "version": case.version,
        }
    )
    out.text()
    if out.for_people:
        lines = [(m.at, [Aside(m.kind), m.what], m.details) for m in moments]
        out.table(timeline.by_day(lines), header=["time (UTC)", "kind", "what"])
    else:
        out.table([m.at, m.kind, m.what, *m.details] for m in moments)


def _some(*details: str | None) -> tuple[str, ...]:
    return tuple(filter(None, details))


def _by(name: str | None) -> str:
    return f" by {name}" if name else ""


def _logged(event: LoggedEvent) -> Moment:
    return Moment(event.at, "event", event.activity + _by(event.actor))


async def _run(cli: Invocation, case: Case, run_id: str, value: Spelling) -> list[Moment]:
    try:
        run = await cli.app.runs.get(run_id)
        calls = await cli.app.runs.history(run_id)
    except (NotFound, Corrupt) as problem:  # a restored case names runs that are elsewhere
        return [Moment(case.opened_at, "run", str(problem))]
    named = f"run {run.id}"
    moments = [
        Moment(run.created_at, "run", f"{run.workflow} started{_by(run.started_by)}", (named,))
    ]
    moments += filter(None, (_event(call, run.workflow, value) for call in calls))
    standing = f"{run.workflow} {'' if run.status in FINAL else 'is '}{run.status}"
    return [*moments, Moment(run.updated_at, "run", standing, _some(named, run.reason, run.flag))]


def _event(call: Call, workflow: str, value: Spelling) -> Moment | None:
    if call.status is not CallStatus.SUCCEEDED or call.ended_at is None:
        return None
    if call.kind is CallKind.WAIT:
        what, payload = f"{call.name} received by {workflow}", call.result
    elif call.kind is CallKind.DATA and call.name == "events.send":
        sent = call.arguments or {}
        what = f"{sent.get('kind', 'an event')} sent by {workflow}: {call.result or 'erased'}"
        payload = sent.get("payload")
    else:
        return None
    return Moment(call.ended_at, "event", what, () if payload is None else (value(payload),))


def _task(task: Task, changes: list[TaskChange]) -> Iterator[Moment]:
    due = f"due {shown(task.due)}" if task.due else None
    yield Moment(task.opened_at, "task", f"asked: {task.summary}", _some(f"task {task.id}", due))
    decision = task.decision
    for change in changes:
        if change.action != "opened":
            reason = decision.reason if decision is not None and change is changes[-1] else None
            lost = change.displaced and f"{change.displaced} had held it"
            what = f"{change.action.replace('_', ' ')}{_by(change.by)}: {task.summary}"
            yield Moment(change.at, "task", what, _some(reason, lost))
    if (
        decision is not None
        and decision.expired
        and all(each.action != "expired" for each in changes)
    ):
        yield Moment(decision.at, "task", f"expired: {task.summary}")  # no sweep has come by yet


def _deadline(deadline: Deadline) -> Iterator[Moment]:
    name, state = deadline.name, deadline.state
    if state is DeadlineState.BREACHED:
        found = f"recorded as of {shown(deadline.ended_at)}" if deadline.ended_at else None
        yield Moment(deadline.due, "deadline", f"{name} breached", _some(found))
    elif deadline.ended_at:
        yield Moment(
            deadline.ended_at, "deadline", f"{name} {state}", (f"due {shown(deadline.due)}",)
        )
    else:
        if state is DeadlineState.WARNED and deadline.warn_at:
            yield Moment(deadline.warn_at, "deadline", f"{name} warned")
        yield Moment(deadline.due, "deadline", f"{name} is due")
    if account := deadline.acknowledgement:
        yield Moment(
            account.at, "deadline", f"{name} acknowledged by {account.by}", _some(account.note)
        )
