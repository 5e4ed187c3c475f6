"""Listing cases, and one case's timeline and deadlines."""

from datetime import datetime
from typing import NamedTuple

from starlette.responses import Response

from casework.cases.records import Case, CaseStatus
from casework.console import outlines
from casework.console.pages.deadlines import ACKNOWLEDGE
from casework.console.visits import PAGE_SIZE, Visit, page
from casework.errors import Invalid
from casework.paging import Page
from casework.runs import case_timeline
from casework.runs.case_timeline import Moment
from casework.runs.records import Run
from casework.tasks.records import Task


class Line(NamedTuple):
    at: datetime
    what: str
    status: str = ""
    detail: str | None = None
    address: str | None = None


async def _list(visit: Visit) -> Response:
    cases, key, status = visit.app.cases, (visit.query("key") or "").strip(), visit.query("status")
    found: Page[Case] = Page(())
    namespace, equals, value = (part.strip() for part in key.partition("="))
    if not key:
        found = await cases.list(status=status, limit=PAGE_SIZE, after=visit.query("after"))
    elif not (namespace and equals and value):
        visit.refusal = Invalid("write a key as name=value, such as invoice=INV-7")
    elif case := await cases.find({namespace: value}):
        found = Page((case,))
    return visit.show("cases.html", cases=found, key=key, status=status, statuses=CaseStatus)


async def _show(visit: Visit) -> Response:
    case = await visit.app.cases.get(visit.id)
    found = await case_timeline.of_case(
        visit.app, case, abridge=True, deadlines_after=visit.query("after")
    )
    return visit.show(
        "case.html",
        case=case,
        runs=found.runs,
        deadlines=found.deadlines,
        moments=[line for moment in found.moments if (line := _line(visit, moment))],
        abridged=found.abridged,
    )


def _line(visit: Visit, moment: Moment) -> Line | None:
    """`None` for what the page leaves out, such as who claimed a task."""
    at, name, verb, of, note = moment.at, moment.name, moment.verb, moment.of, moment.note
    by = moment.by and f"by {moment.by}"
    path = {Run: "/runs/", Task: "/tasks/"}.get(type(of))
    address = path and visit.link(path, of.id)
    match moment.kind, verb:
        case "case", _:
            return Line(at, "Case opened")
        case "event", "logged":
            return Line(at, name, "", by)
        case "run", "started":
            return Line(at, f"{name} started", "", by, address)
        case "run", "unreadable":
            return Line(at, name, "failed", None, address)
        case "run", "ended":
            return Line(at, f"{name} {of.status}", of.status, note, address)
        case _, "received" | "done":
            detail = None if moment.value is None else outlines.gist(moment.value)
            return Line(
                at, f"{name} {'done' if verb == 'done' else 'arrived'}", "", detail, address
            )
        case "task", "asked":
            return Line(at, f"Asked: {name}", "waiting", None, address)
        case "task", "approved" | "denied" | "expired" if (
            of.decision is not None and at >= of.decision.at
        ):
            if verb == "expired":
                verb = "approved" if of.decision.approved else "denied"
            return Line(at, f"{verb.capitalize()} {by or 'on expiry'}: {name}", verb, note, address)
        case "deadline", _:
            status = "" if verb in ("is due", "acknowledged") else verb
            return Line(at, f"Deadline “{name}” {verb} {by or ''}".rstrip(), status, note)
    return None


routes = [page("/cases", _list), page("/cases/{id:path}", _show, acknowledge=ACKNOWLEDGE)]
