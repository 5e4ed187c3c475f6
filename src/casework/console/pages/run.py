"""One run: its calls to scale, and what an operator can do to it."""

from functools import partial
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
from casework.runs import actions
from casework.runs.actions import Button, LimitValue, Parameter
from casework.runs.records import Call, Run
from casework.runs.steering import ACTIONS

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
        offered = _offered(run, in_doubt=False)
        return visit.show("run.html", run=run, live=live, damage=str(damage), limits={}, **offered)
    skipped = whole_number(visit.query("after"), "after") or 0
    shown = calls[skipped : skipped + _CALLS_A_PAGE]
    doubted = [call for call in calls if call.status is CallStatus.IN_DOUBT]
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
        doubted=doubted,
        conversation=await conversations.of(visit.app, run, shown),
        children=await runs.list(parent=run.id, limit=_RELATED),
        tasks=await visit.app.tasks.list(run=run.id, state="pending", limit=_RELATED),
        **journal,
        **_offered(run, in_doubt=bool(doubted)),
    )


async def _limits(visit: Visit, run: Run) -> dict[str, Any]:
    """For a paused run, the limits that may be the cause."""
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


def _offered(run: Run, *, in_doubt: bool) -> dict[str, Any]:
    """Actions that take only a reason share one form. Each of the others has its own."""
    shown = [each for each in ACTIONS if each.button and each.button.shown(run, in_doubt)]
    return {
        "buttons": [each for each in reversed(shown) if not _fields(each)],
        "forms": {each.name: (each, _fields(each)) for each in reversed(shown) if _fields(each)},
    }


def _fields(action: actions.Action) -> list[Parameter]:
    return [each for each in action.parameters if each.name not in ("by", "actor", "reason")]


def _argument(visit: Visit, parameter: Parameter) -> Any:
    """Reads one argument from the form's hidden fields, or else from its visible ones."""
    name = parameter.name
    if name in ("by", "actor"):
        return visit.name if name == "by" else visit.token.actor
    if parameter.type is bool:
        return name in visit.form
    stated, what = visit.about(name), f"the {name}"
    if parameter.type is LimitValue:
        limit = check_choice(visit.about("name"), _SPENDABLE, "the limit")
        if stated:
            return read_json(stated, f"{what} limit")  # a Decimal may be written as 1E+3
        read = read_number if limit.endswith("spend") else whole_number
        return read(visit.typed(name) or "", "the limit")
    if (text := stated or visit.typed(name)) is None:
        if parameter.required and parameter.positional:
            verdict = name == "verdict"
            raise Invalid("choose what happened to the call" if verdict else f"fill in {what}")
        return parameter.default
    if parameter.type is int:
        return whole_number(text, what)
    return read_json(text, what) if parameter.type is Any else text


async def _perform(action: actions.Action, button: Button, visit: Visit) -> Done:
    arguments = {each.name: _argument(visit, each) for each in action.parameters}
    return Done(button.notice(await action.method(visit.app.runs, visit.id, **arguments)))


_ACTIONS = {
    each.name: Action(each.scope, partial(_perform, each, each.button))
    for each in ACTIONS
    if each.button
}
routes = [page("/runs/{id}", _show, **_ACTIONS)]
