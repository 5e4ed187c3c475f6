"""`casework runs show`: a run's facts, and all that happened to it in order."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from casework.cli.commands import Invocation
from casework.cli.output import Aside, Output, inline, shown
from casework.cli.runs import advice
from casework.codec import values
from casework.journal.calls import CallStatus
from casework.journal.records import CallKind, Gate
from casework.journal.rows import FINAL
from casework.runs.case_timeline import every
from casework.runs.records import Call, Intervention, Run

Spelling = Callable[[Any], str]

_LONGEST_VALUE = 240
_WATCHES = (CallKind.TASK, CallKind.DEADLINE)


class Moment(NamedTuple):
    at: datetime
    what: str
    status: str | None = None
    call: int | None = None
    details: tuple[str, ...] = ()


async def show(cli: Invocation, run_id: str) -> None:
    out, run = cli.out, await cli.app.runs.get(run_id)
    if not out.as_json:  # first, so that a run whose journal is damaged still shows this much
        _print_facts(out, run)
    calls = await cli.app.runs.history(run_id)
    interventions = await cli.app.runs.interventions(run_id)
    children = [*reversed(await every(partial(cli.app.runs.list, parent=run.id)))]
    result, failure = await cli.app.runs._ending(run)
    traceback = failure.traceback if failure else None
    doubted = [call for call in calls if call.status is CallStatus.IN_DOUBT]
    raises = await advice.raises(cli, run)
    if out.as_json:
        repair = [{"call": c.id, "commands": advice.commands(cli, run, c)} for c in doubted]
        ending = {"result": result, "traceback": traceback}
        lists = {"calls": calls, "interventions": interventions, "children": children}
        out.json({**values.fields(run), **ending, **lists, "repairs": repair, "raises": raises})
        return
    out.text()
    value = abridged if out.for_people else inline
    _print_moments(out, _moments(run, calls, interventions, result, value))
    if children:
        out.text()
        rows = [[child.id, child.workflow, child.status, child.reason] for child in children]
        out.table(rows, header=["child", "workflow", "status", "reason"])
    if traceback:
        out.text()
        for line in traceback.splitlines():
            out.verbatim(line, style="")
    for call in doubted:
        advice.explain(cli, run, call)
    if raises:
        advice.explain_limit(cli, run, raises)


def abridged(value: Any) -> str:
    text = inline(value)
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[:_LONGEST_VALUE]}... (--json has all of it)"


def _moments(
    run: Run, calls: list[Call], interventions: list[Intervention], result: Any, value: Spelling
) -> Iterator[Moment]:
    yield Moment(run.created_at, f"started by {run.started_by}" if run.started_by else "started")
    yield from sorted(
        [*(_call(call, value) for call in calls), *map(_intervention, interventions)],
        key=lambda moment: moment.at,
    )
    if run.status in FINAL:
        details = () if result is None else (f"returned {value(result)}",)
        what = f"restarted as run {run.successor_id}" if run.successor_id else "ended"
        yield Moment(run.updated_at, what, run.status, details=details)


def _call(call: Call, value: Spelling) -> Moment:
    what = call.name if call.kind in (CallKind.DATA, CallKind.TIMER) else f"{call.kind} {call.name}"
    what += "" if call.label is None else f" ({call.label})"
    return Moment(call.started_at, what, call.status, call.id, tuple(_details(call, value)))


def _details(call: Call, value: Spelling) -> Iterator[str]:
    if call.kind in _WATCHES:
        yield from _watched(call, value)
        return
    if call.arguments:
        yield f"given {value(call.arguments)}"
    if call.child_id:
        yield f"run {call.child_id}"
    yield from _permissions(call)
    yield from _attempts(call)
    if call.receipt is not None:
        yield f"receipt {value(call.receipt)}"
    if call.due and call.status is CallStatus.WAITING:
        yield f"until {shown(call.due)}"
    if call.settled_by:
        yield f"doubt settled by {call.settled_by}"
    if call.contradicted:
        yield "an attempt reported late, and contradicts how the doubt was settled"
    if call.kind is CallKind.DATA and isinstance(call.result, dict):  # one of casework's records
        filled = {name: field for name, field in call.result.items() if field is not None}
        yield f"returned {value(filled)}"
    elif call.result is not None:
        yield f"returned {value(call.result)}"


def _permissions(call: Call) -> Iterator[str]:
    if call.approved_by:
        how = f"in task {call.task_id}" if call.task_id else "with a grant"
        yield f"approved by {call.approved_by} {how}"
    elif call.task_id:
        yield f"{'waiting' if call.waits_for else 'asked'} for approval in task {call.task_id}"
    if call.waits_for == Gate.LOCKS:
        yield "waiting for a lock"


def _attempts(call: Call) -> Iterator[str]:
    errors = [attempt.error for attempt in call.attempts]
    each_shown = len(errors) > 1 or any(error not in (None, call.error) for error in errors)
    for attempt in call.attempts:
        if each_shown:
            outcome = ": ".join(filter(None, [attempt.status, attempt.error]))
            yield f"attempt {attempt.number} at {attempt.started_at:%H:%M:%S} {outcome}"
        if attempt.external_id:
            yield f"external id {attempt.external_id}"
    if spent := sum(attempt.spent for attempt in call.attempts):
        yield f"spent {spent}"
    if call.error and not (each_shown and call.error in errors):
        yield call.error


def _watched(call: Call, value: Spelling) -> Iterator[str]:
    """What a call asked of a person or a deadline, and the answer."""
    asked, answer = call.arguments or {}, call.result or {}
    if call.task_id:
        yield f"task {call.task_id}"
    if asked.get("proposal") is not None:
        yield f"proposed {value(asked['proposal'])}"
    if "case_id" in asked:
        yield f"of case {asked['case_id']}" + (", or its warning" if asked["warning"] else "")
    if call.error:
        yield call.error
    if "state" in answer:
        yield f"{answer['state']}, due {shown(answer['due'])}"
    if "approved" in answer:
        how = f"by {answer['by']}" if answer["by"] else "on expiry"
        verdict = f"{'approved' if answer['approved'] else 'denied'} {how}"
        yield ": ".join(filter(None, [verdict, answer["reason"]]))
    if "amendment" in answer:
        yield f"amended to {value(answer['amendment'])}"


def _intervention(act: Intervention) -> Moment:
    action = f"{act.action} as {act.verdict}" if act.verdict else act.action.replace("_", " ")
    details = [act.detail, act.reason, act.rejected and f"turned down: {act.rejected}"]
    what = f"{'forced ' if act.force else ''}{action} by {act.by}"
    return Moment(act.at, what, None, act.call, tuple(filter(None, details)))


def _print_facts(out: Output, run: Run) -> None:
    out.facts(
        {
            "run": run.id,
            "workflow": run.workflow,
            "version": run.version,
            "status": run.status,
            "reason": run.reason,
            "flag": run.flag,
            "progress": None if run.progress is None else abridged(run.progress),
            "key": run.key,
            "label": run.label,
            "tags": " ".join(map("=".join, run.tags.items())) or None,
            "exclusive": run.exclusive,
            "priority": run.priority or None,
            "case": run.case_id,
            "spent": run.spent or None,
            "parent": run.parent_id,
            "successor": run.successor_id,
            "payloads": "erased" if run.erased else None,
        }
    )


def _print_moments(out: Output, moments: Iterator[Moment]) -> None:
    if not out.for_people:
        out.table([m.at, m.call, m.status, m.what, *m.details] for m in moments)
        return
    lines = [(m.at, [m.call, m.status, m.what], m.details) for m in moments]
    out.table(by_day(lines), header=["time (UTC)", "call", "status", "what"])


def by_day(lines: Iterable[tuple[datetime, list[Any], tuple[str, ...]]]) -> Iterator[list[Any]]:
    """Rows for people: each date once, and a line's details under its last cell."""
    day = None
    for at, cells, details in lines:
        blank = [None] * len(cells)
        if at.date() != day:
            day = at.date()
            yield [day, *blank]
        yield [f"  {at:%H:%M:%S}", *cells]
        yield from ([*blank, Aside(detail)] for detail in details)
