"""Listing cases, and one case's timeline and deadlines."""

import asyncio
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from starlette.responses import Response

from casework.cases.deadlines.records import Deadline, DeadlineState
from casework.cases.records import Case, CaseStatus
from casework.console import outlines
from casework.console.pages.deadlines import ACKNOWLEDGE
from casework.console.visits import PAGE_SIZE, Visit, page
from casework.errors import Corrupt, Invalid
from casework.journal.calls import CallStatus
from casework.journal.entries import CallKind
from casework.journal.rows import FINAL
from casework.paging import Page
from casework.runs.records import Run
from casework.tasks.records import Task

_MOST_RUNS = 20
_MOST_ROWS = 200
_TOLD = {CallKind.WAIT: "arrived", CallKind.EFFECT: "done", CallKind.OPERATION: "done"}


class Moment(NamedTuple):
    at: datetime
    what: str
    status: str = ""
    detail: str | None = None
    address: str | None = None


async def _list(visit: Visit) -> Response:
    cases, key, status = visit.app.cases, (visit.asked("key") or "").strip(), visit.asked("status")
    found: Page[Case] = Page(())
    namespace, equals, value = (part.strip() for part in key.partition("="))
    if not key:
        found = await cases.list(status=status, limit=PAGE_SIZE, after=visit.asked("after"))
    elif not (namespace and equals and value):
        visit.refusal = Invalid("write a key as name=value, such as invoice=INV-7")
    elif case := await cases.find({namespace: value}):
        found = Page((case,))
    return visit.show("cases.html", cases=found, key=key, status=status, statuses=CaseStatus)


async def _show(visit: Visit) -> Response:
    app = visit.app
    case = await app.cases.get(visit.id)
    runs, deadlines, tasks, logged = await asyncio.gather(
        app.runs.list(case=case.id, limit=_MOST_RUNS),
        app.deadlines.list(case.id, limit=_MOST_ROWS, after=visit.asked("after")),
        app.tasks.list(case=case.id, limit=_MOST_ROWS),
        app.cases.history(case.id, limit=_MOST_ROWS),
    )
    moments = [Moment(case.opened_at, "Case opened")]
    moments += (Moment(event.at, event.activity, detail=_by(event.actor)) for event in logged)
    for of_run in await asyncio.gather(*(_run(visit, run) for run in reversed(runs))):
        moments += of_run
    moments += (moment for task in tasks for moment in _task(visit, task))
    moments += (moment for deadline in deadlines for moment in _deadline(deadline))
    return visit.show(
        "case.html",
        case=case,
        runs=runs,
        deadlines=deadlines,
        moments=sorted(moments, key=lambda moment: (moment.at, moment.status in FINAL)),
        abridged=any(each.next for each in (runs, deadlines, tasks, logged)),
    )


def _by(name: str | None) -> str | None:
    return name and f"by {name}"


async def _run(visit: Visit, run: Run) -> list[Moment]:
    address = visit.link("/runs/", run.id)
    moments = [Moment(run.created_at, f"{run.workflow} started", "", _by(run.started_by), address)]
    try:
        calls = await visit.app.runs.history(run.id)
    except Corrupt as damage:
        return [*moments, Moment(run.updated_at, str(damage), "failed", None, address)]
    for call in calls:
        if call.status is CallStatus.SUCCEEDED and call.ended_at and call.kind in _TOLD:
            detail = None if call.result is None else outlines.gist(call.result)
            what = f"{call.name} {_TOLD[call.kind]}"
            moments.append(Moment(call.ended_at, what, "", detail, address))
    if run.status in FINAL:
        what = f"{run.workflow} {run.status}"
        moments.append(Moment(run.updated_at, what, run.status, run.reason, address))
    return moments[:1] + moments[1:][-_MOST_ROWS:]


def _task(visit: Visit, task: Task) -> Iterator[Moment]:
    address = visit.link("/tasks/", task.id)
    yield Moment(task.opened_at, f"Asked: {task.summary}", "waiting", None, address)
    if (decision := task.decision) is not None:
        verdict = "approved" if decision.approved else "denied"
        what = f"{verdict.capitalize()} {_by(decision.by) or 'on expiry'}: {task.summary}"
        yield Moment(decision.at, what, verdict, decision.reason, address)


def _deadline(deadline: Deadline) -> Iterator[Moment]:
    name, state = f"Deadline “{deadline.name}”", deadline.state
    if state is DeadlineState.BREACHED:
        yield Moment(deadline.due, f"{name} breached", state)
    elif deadline.ended_at:
        yield Moment(deadline.ended_at, f"{name} {state}", state)
    else:
        if state is DeadlineState.WARNED and deadline.warn_at:
            yield Moment(deadline.warn_at, f"{name} warned", state)
        yield Moment(deadline.due, f"{name} is due")
    if account := deadline.acknowledgement:
        yield Moment(account.at, f"{name} acknowledged by {account.by}", "", account.note)


routes = [page("/cases", _list), page("/cases/{id:path}", _show, acknowledge=ACKNOWLEDGE)]
