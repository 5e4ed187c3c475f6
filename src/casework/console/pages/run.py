"""One run: its calls to scale, and what an operator can do to it."""

from typing import Any

from starlette.responses import Response

from casework.console import conversations
from casework.console.forms import read_json, read_number, whole_number
from casework.console.pages import graphs
from casework.console.timescale import Timescale
from casework.console.visits import Action, Done, Visit, page
from casework.errors import Corrupt, Invalid, RunFailed, TimedOut
from casework.journal.calls import CallStatus
from casework.journal.rows import FINAL, RunStatus
from casework.names import check_choice
from casework.runs.records import Call, Run

_CALLS_A_PAGE = 100
_RELATED = 10
_SPENDABLE = ("spend", "tree_spend", "attempts", "tree_attempts")


async def _show(visit: Visit) -> Response:
    runs = visit.app.runs
    run = await runs.get(visit.id)
    live = run.status not in FINAL
    try:
        calls = await runs.history(run.id)
        journal = {
            "interventions": await runs.interventions(run.id),
            "input": None if run.erased else await runs.input(run.id),
            "graph": await graphs.progress(visit, run),
            "limits": await _limits(visit, run),
            **await _ending(visit, run),
        }
    except Corrupt as damage:  # its row is whole, so it can still be seen and cancelled
        return visit.show("run.html", run=run, live=live, damage=str(damage), limits={})
    skipped = whole_number(visit.asked("after"), "after") or 0
    shown = calls[skipped : skipped + _CALLS_A_PAGE]
    goes_on = len(calls) > skipped + _CALLS_A_PAGE
    return visit.show(
        "run.html",
        run=run,
        live=live,
        damage=None,
        calls=shown,
        skipped=skipped,
        total=len(calls),
        later=skipped + _CALLS_A_PAGE if goes_on else None,
        scales=_scales(visit, run, shown, from_start=not skipped),
        doubted=[call for call in calls if call.status is CallStatus.IN_DOUBT],
        conversation=await conversations.of(visit.app, run, shown),
        children=await runs.list(parent=run.id, limit=_RELATED),
        tasks=await visit.app.tasks.list(run=run.id, state="pending", limit=_RELATED),
        **journal,
    )


async def _limits(visit: Visit, run: Run) -> dict[str, Any]:
    """Those that can have paused the run."""
    if run.status is not RunStatus.PAUSED:
        return {}
    limits = vars(await visit.app.runs.limits(run.id))
    return {name: limits[name] for name in _SPENDABLE if limits[name] is not None}


async def _ending(visit: Visit, run: Run) -> dict[str, Any]:
    ending: dict[str, Any] = {"result": None, "failure": None}
    ended = run.status in (RunStatus.COMPLETED, RunStatus.FAILED)
    if ended and not (run.erased or run.successor_id):
        try:
            ending["result"] = await visit.app.runs.result(run.id, timeout=0)
        except RunFailed as failure:
            ending["failure"] = failure
        except TimedOut:
            pass  # somebody has just retried it
    return ending


def _scales(visit: Visit, run: Run, calls: list[Call], *, from_start: bool) -> dict[str, Timescale]:
    """All the time, and if waiting dwarfs the work, also the time spent in attempts alone."""
    start = run.created_at if from_start or not calls else calls[0].started_at
    latest = run.updated_at if run.status in FINAL else visit.now
    whole = Timescale((start, call.ended_at or latest) for call in calls)
    attempts = [
        (attempt.started_at, attempt.ended_at or call.ended_at or latest)
        for call in calls
        for attempt in call.attempts
    ]
    work = Timescale(attempts)
    return (
        {"whole": whole, "work": work}
        if attempts and work.span * 2 < whole.span
        else {"whole": whole}
    )


def _account(visit: Visit) -> dict[str, Any]:
    return {"by": visit.name, "reason": visit.typed("reason")}


async def _pause(visit: Visit) -> Done:
    await visit.app.runs.pause(visit.id, **_account(visit))
    return Done("Paused. It starts nothing new until it is resumed.")


async def _resume(visit: Visit) -> Done:
    await visit.app.runs.resume(visit.id, **_account(visit))
    return Done("Resumed.")


async def _cancel(visit: Visit) -> Done:
    run = await visit.app.runs.cancel(visit.id, force="force" in visit.form, **_account(visit))
    ending = "Cancelling. It ends once its effects are settled and it has cleaned up."
    return Done("Cancelled." if run.status is RunStatus.CANCELLED else ending)


async def _retry(visit: Visit) -> Done:
    await visit.app.runs.retry(visit.id, **_account(visit))
    return Done("Retrying from where it failed.")


async def _raise_limit(visit: Visit) -> Done:
    name = check_choice(visit.about("name"), _SPENDABLE, "the limit")
    read = read_number if name.endswith("spend") else whole_number
    old = read_json(visit.about("old"), "the old limit")  # as Python wrote it: 1E+3
    new = read(visit.typed("new") or "", "the limit")
    await visit.app.runs.raise_limit(visit.id, name, old=old, new=new, **_account(visit))
    return Done("The limit is raised.")


async def _repair(visit: Visit) -> Done:
    verdict, typed = visit.typed("verdict"), visit.typed("result")
    if verdict is None:
        raise Invalid("choose what happened to the call")
    await visit.app.runs.repair(
        visit.id,
        verdict,
        call=whole_number(visit.about("call"), "the call"),
        attempt=whole_number(visit.about("attempt"), "the attempt") or None,
        doubt=visit.about("doubt") or None,
        result=read_json(typed, "the result") if typed else None,
        **_account(visit),
    )
    return Done("Repaired.")


routes = [
    page(
        "/runs/{id}",
        _show,
        pause=Action("operate", _pause),
        resume=Action("operate", _resume),
        cancel=Action("operate", _cancel),
        retry=Action("operate", _retry),
        raise_limit=Action("operate", _raise_limit),
        repair=Action("operate", _repair),
    )
]
