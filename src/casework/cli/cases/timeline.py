"""`casework cases show`: a case's facts and its timeline."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from casework.cli.commands import Invocation
from casework.cli.output import Aside, inline, shown
from casework.cli.runs.timeline import Spelling, abridged, by_day
from casework.codec import values
from casework.runs import case_timeline
from casework.runs.case_timeline import Moment


@dataclass(frozen=True)
class Line:
    at: datetime
    kind: str
    what: str
    details: tuple[str, ...]


def spelled(keys: Iterable[tuple[str, str]]) -> str:
    return " ".join(map("=".join, keys))


async def show(cli: Invocation, case_id: str) -> None:
    out = cli.out
    value = abridged if out.for_people else inline
    case = await cli.app.cases.get(case_id)
    whole = await case_timeline.of_case(cli.app, case)
    lines = [_line(moment, value) for moment in whole.moments if moment.verb != "done"]
    if out.as_json:
        lists = {"deadlines": list(whole.deadlines), "tasks": whole.tasks, "timeline": lines}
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
        rows = by_day((line.at, [Aside(line.kind), line.what], line.details) for line in lines)
        out.table(rows, header=["time (UTC)", "kind", "what"])
    else:
        out.table([line.at, line.kind, line.what, *line.details] for line in lines)


def _line(moment: Moment, value: Spelling) -> Line:
    name, verb, of, note = moment.name, moment.verb, moment.of, moment.note
    by = f" by {moment.by}" if moment.by else ""
    payload = None if moment.value is None else value(moment.value)
    what, details = f"{name} {verb}{by}".lstrip(), [note]
    match moment.kind, verb:
        case _, "logged" | "unreadable":
            what = name + by
        case "run", "started":
            details = [f"run {of.id}"]
        case "run", _:
            what = f"{name} {'is ' if verb == 'live' else ''}{of.status}"
            details = [f"run {of.id}", note, of.flag]
        case "event", _:
            what, details = (
                f"{name} {verb} by {of.workflow}{f': {note}' if note else ''}",
                [payload],
            )
        case "task", _:
            what = f"{verb.replace('_', ' ')}{by}: {name}"
            details = [note, payload and f"amended to {payload}"]
            if verb == "asked":
                details = [f"task {of.id}", of.due and f"due {shown(of.due)}"]
        case "deadline", "breached":
            details = [of.ended_at and f"recorded as of {shown(of.ended_at)}"]
        case "deadline", "met" | "cancelled":
            details = [f"due {shown(of.due)}"]
    return Line(moment.at, moment.kind, what, tuple(filter(None, details)))
