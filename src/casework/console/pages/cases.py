"""Listing cases, and one case's timeline and deadlines."""

from datetime import datetime
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from starlette.responses import Response

from casework.cases import listing
from casework.cases.records import CaseStatus
from casework.console import changes, lists, outlines, wording
from casework.console.pages import holds
from casework.console.pages.deadlines import ACKNOWLEDGE
from casework.console.visits import PAGE_SIZE, Visit, page
from casework.names import check_choice, check_optional_name
from casework.paging import HIGHEST, Page, make_page, start_after
from casework.runs import case_timeline, searching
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
    key, status = check_optional_name(visit.query("key"), "the key"), visit.query("status")
    if status is not None:
        check_choice(status, CaseStatus, "the status")
    opened, after = lists.span(visit).bounds, visit.query("after")
    if key:
        keyed = await visit.read(
            partial(searching.cases_with_key, text=key.strip(), status=status, opened=opened)
        )
        start = start_after(after, HIGHEST, "")
        places = make_page(
            [each for each in keyed if each < start], PAGE_SIZE, itemgetter(1), itemgetter(0, 1)
        )
        found = Page(tuple([await visit.app.cases.get(each) for each in places]), places.next)
        count = len(keyed)
    else:
        found, count = await visit.read(
            lambda tx, scope: (
                listing.page(tx, scope, status, "newest", PAGE_SIZE, after, opened),
                listing.count(tx, scope.tenant, status, opened),
            )
        )
    total = wording.counted(count, "case")
    return visit.show(
        "cases.html", cases=found, total=total, key=key, status=status, statuses=CaseStatus
    )


async def _show(visit: Visit) -> Response:
    case = await visit.app.cases.get(visit.id)
    found = await case_timeline.of_case(
        visit.app, case, abridge=True, deadlines_after=visit.query("after")
    )
    return visit.show(
        "case.html",
        case=case,
        live=True,
        hold=await holds.on(visit, "case", case.id),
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
        case "call", _:
            detail = outlines.gist(moment.value) if moment.value else note
            status = "" if by else "in_doubt"
            return Line(at, f"{name} {verb} {by or ''}".rstrip(), status, detail, address)
        case "task", "escalated" | "cancelled" | "reopened":
            what = " ".join(filter(None, [verb.capitalize(), by]))
            return Line(at, f"{what}: {name}", verb, note, address)
        case "task", "approved" if moment.value is not None:
            what = f"Approved as amended {by}: {changes.gist(of.proposal, moment.value)}"
            detail = " · ".join(filter(None, [f"In answer to “{name}”", note]))
            return Line(at, what, "approved", detail, address)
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


routes = [
    page("/cases", _list),
    page("/cases/{id:path}", _show, acknowledge=ACKNOWLEDGE, **holds.ACTIONS),
]
