"""Listing runs, and acting on many at once."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from starlette.responses import Response

from casework.clock import from_datetime
from casework.console import lists, mentions, wording
from casework.console.forms import read_json, whole_number
from casework.console.visits import PAGE_SIZE, Action, Stay, Visit, page
from casework.errors import Invalid, NotFound
from casework.journal.records import Verdict
from casework.journal.rows import RunRow, RunStatus
from casework.names import check_choice
from casework.paging import Page
from casework.runs import figures, listing, tags
from casework.runs.bulk import Matching
from casework.runs.figures import Standing
from casework.runs.records import Run

_STATUSES = ("active", "needs_attention", "stalled", *RunStatus)
_FILTERS = ("status", "workflow", "case", "parent", "error")
_MOST_SHOWN = 20

#: The actions on many runs, and the runs for which each would do something.
_APPLIES: dict[str, Callable[[Standing], Any]] = {
    "retry": lambda run: run.ended_as == RunStatus.FAILED,
    "resume": lambda run: run.flag or (not run.ended_as and (run.paused_by or run.problem)),
    "repair": lambda run: not run.ended_as and run.doubt,
    "cancel": lambda run: not run.ended_as,
}


class Preview(NamedTuple):
    action: str
    runs: int
    left_out: int
    samples: list[Run]
    #: What the confirmation must carry: which runs, as of when, and in what state.
    about: dict[str, Any]
    changed: bool


class Report(NamedTuple):
    action: str
    done: int
    refused: int
    reasons: list[tuple[Run, list[mentions.Part]]]


def _filters(visit: Visit) -> dict[str, Any]:
    tag = visit.query("tag")
    return {
        **{name: visit.query(name) for name in _FILTERS},
        **lists.span(visit)._asdict(),
        "search": visit.query("search"),
        "tags": tags.from_pairs([tag.strip()] if tag else None),
    }


def _filter(visit: Visit) -> listing.Filter:
    return listing.Filter.of(from_datetime(visit.now, "now"), **_filters(visit))


async def _show(visit: Visit) -> Response:
    if visit.stay:
        shown = visit.stay.shown
        return visit.show(f"runs_{type(shown).__name__.lower()}.html", shown=shown)
    filters, wanted = _filters(visit), _filter(visit)
    search, exact = wanted.search or "", None
    if search and not visit.query("partly") and wanted == listing.Filter(search=search):
        exact = await _named(visit, search)
    total = None
    if exact:
        runs = Page((exact,))
    else:
        runs = await visit.app.runs.list(**filters, limit=PAGE_SIZE, after=visit.query("after"))
        count = len(runs)
        if runs.next or visit.query("after"):
            count = await visit.read(partial(listing.count, wanted=wanted))
        total = wording.counted(count, "run")
    return visit.show(
        "runs.html",
        live=not search,
        runs=runs,
        exact=exact,
        total=total,
        search=search,
        narrowed={name: filters[name] for name in _FILTERS},
        filtered=wanted != listing.Filter(),
        statuses=_STATUSES,
        actions=_APPLIES,
    )


async def _named(visit: Visit, name: str) -> Run | None:
    """A whole id or key is found in an index. Part of one means reading through the runs."""
    with suppress(NotFound):
        return await visit.app.runs.get(name)
    return await visit.app.runs.find(key=name)


async def _select(visit: Visit, ids: list[str], as_of: int) -> list[Standing]:
    if ids:
        return await visit.read(partial(figures.standings, wanted=ids))
    if (wanted := _filter(visit)) == listing.Filter():
        raise Invalid("narrow the list before you take all that match")
    earlier = replace(wanted, until=min(wanted.until or as_of + 1, as_of + 1))
    return await visit.read(partial(figures.standings, wanted=earlier))


async def _act(name: str, visit: Visit) -> Stay:
    """Asks first, and acts only if the runs are still those that were counted, as they were."""
    as_of = whole_number(visit.about("as_of") or None, "the time")
    ticked = [field.removeprefix("run:") for field in visit.form if field.startswith("run:")]
    ids = [] if "all" in visit.form else ticked or visit.about("ids").split()
    if not (ids or "all" in visit.form or as_of):
        raise Invalid("tick some runs first, or take all that match")
    as_of = as_of or from_datetime(visit.now, "now")
    selected = await _select(visit, ids, as_of)
    runs = [run for run in selected if _APPLIES[name](run)]
    # A cancel holds whatever a live run has gone on to. The others are about its present state.
    seen = hashlib.sha256(ascii([run.id if name == "cancel" else run for run in runs]).encode())
    if visit.about("seen") == seen.hexdigest():
        try:
            return Stay(shown=await _perform(visit, name, runs))
        except Invalid as refusal:
            visit.refusal = refusal
    about = {"ids": " ".join(ids), "as_of": as_of, "seen": seen.hexdigest()}
    samples = [await visit.app.runs.get(run.id) for run in runs[:_MOST_SHOWN]]
    changed = visit.about("seen") not in ("", seen.hexdigest())
    return Stay(shown=Preview(name, len(runs), len(selected) - len(runs), samples, about, changed))


async def _perform(visit: Visit, name: str, runs: list[Standing]) -> Report:
    service, arguments = visit.app.runs, dict[str, Any]()
    if name == "cancel":
        arguments["force"] = "force" in visit.form
    elif name == "repair":
        arguments["verdict"] = check_choice(visit.typed("verdict"), Verdict, "what happened")
        arguments["result"] = read_json(visit.typed("result") or "null", "the result")
    matches = {run.id: run.doubt for run in runs}
    shown = set(runs)

    def as_shown(row: RunRow) -> bool:
        return name == "cancel" or Standing.of(row) in shown

    matching = Matching(
        service._session, service._annotations.call_result, listing.Filter(), matches, as_shown
    )
    report = await getattr(matching, name)(by=visit.name, reason=visit.typed("reason"), **arguments)
    reasons = [
        (await service.get(run_id), await mentions.linked(visit.request, visit.app, why))
        for run_id, why in list(report.refused.items())[:PAGE_SIZE]
    ]
    return Report(name, report.done, len(report.refused), reasons)


routes = [
    page("/runs", _show, **{name: Action("operate", partial(_act, name)) for name in _APPLIES})
]
