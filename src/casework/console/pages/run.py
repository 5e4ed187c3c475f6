"""One run: its calls to scale, and what an operator can do to it."""

from functools import partial
from typing import Any

from starlette.responses import Response

from casework import codec
from casework.console import answers, conversations
from casework.console.forms import read_json, read_number, whole_number
from casework.console.pages import graphs, holds
from casework.console.timescale import Timescale
from casework.console.visits import Action, Done, Visit, page
from casework.db import Transaction
from casework.errors import Conflict, Corrupt, Invalid
from casework.journal import ledger, rows
from casework.journal.calls import CallStatus
from casework.journal.rows import FINAL, RunStatus
from casework.names import check_choice
from casework.runs import actions, limits
from casework.runs.actions import Button, LimitValue, Parameter
from casework.runs.records import Call, Run
from casework.runs.steering import ACTIONS
from casework.session import Scope

_CALLS_A_PAGE = 100
_RELATED = 10
_SPENDABLE = ("spend", "tree_spend", "attempts", "tree_attempts")


async def _show(visit: Visit) -> Response:
    runs = visit.app.runs
    run = await runs.get(visit.id)
    live, hold = run.status not in FINAL, await holds.on(visit, "run", run.id)
    try:
        interventions = await runs.interventions(run.id)
        # Read again, so that the page shows no older a state than its forms say was seen.
        run, calls = await runs.get(run.id), await runs.history(run.id)
        journal = {
            "interventions": interventions,
            "seen": {"seen": len(interventions), "flag": run.flag or ""},
            "input": None if run.erased else await runs.input(run.id),
            "graph": await graphs.progress(visit, run),
            "limits": await _limits(visit, run),
        }
        journal["result"], journal["failure"] = await runs._ending(run)
    except Corrupt as damage:  # its row is whole, so it can still be seen and cancelled
        offered = _offered(run, in_doubt=False)
        return visit.show(
            "run.html",
            run=run,
            live=live,
            damage=str(damage),
            limits={},
            seen={},
            hold=hold,
            **offered,
        )
    skipped = whole_number(visit.query("after"), "after")
    if skipped is None:  # a conversation opens at its latest turn
        talks = any((call.label or "").startswith("agent:") for call in calls)
        skipped = max(len(calls) - _CALLS_A_PAGE, 0) if talks else 0
    shown = calls[skipped : skipped + _CALLS_A_PAGE]
    doubted = [call for call in calls if call.status is CallStatus.IN_DOUBT]
    goes_on = len(calls) > skipped + _CALLS_A_PAGE
    return visit.show(
        "run.html",
        run=run,
        live=live,
        damage=None,
        hold=hold,
        earlier=str(max(skipped - _CALLS_A_PAGE, 0)) if skipped else None,
        calls=shown,
        skipped=skipped,
        total=len(calls),
        later=skipped + _CALLS_A_PAGE if goes_on else None,
        scales=_scales(visit, run, shown, from_start=not skipped),
        doubted=doubted,
        asked={
            call_id: answers.questions(schema, "Result")
            for call_id, schema in (await _schemas(visit, run.id) if doubted else {}).items()
        },
        conversation=await conversations.of(visit.app, run, shown),
        children=await runs.list(parent=run.id, limit=_RELATED),
        tasks=await visit.app.tasks.list(run=run.id, state="pending", limit=_RELATED),
        **journal,
        **_offered(run, in_doubt=bool(doubted)),
    )


async def _limits(visit: Visit, run: Run) -> dict[str, Any]:
    """For a paused run, the limits that may be the cause, each with the run that has it."""
    if run.status is not RunStatus.PAUSED:
        return {}
    runs, found = visit.app.runs, {}
    in_force = vars(await runs.limits(run.id))
    for name in sorted(_SPENDABLE, key=lambda name: name != run.exhausted):
        if (value := in_force[name]) is not None:
            owner = await runs.get(await runs._read(run.id, partial(limits.set_on, name=name)))
            seen = len(await runs.interventions(owner.id))
            found[name] = owner, {"name": name, "old": value, "run": owner.id, "seen": seen}
    return found


async def _schemas(visit: Visit, run_id: str) -> dict[int, dict[str, Any]]:
    """What each call in doubt would have returned, where its worker could say."""

    def read(tx: Transaction, scope: Scope) -> dict[int, dict[str, Any]]:
        state, _ = ledger.load(tx, rows.get(tx, scope.tenant, run_id), payloads=True)
        stuck = {each.id: each.stuck.body for each in state.open.values() if each.stuck}
        return {
            call_id: schema
            for call_id, body in stuck.items()
            if body and (schema := codec.parse(body, f"call {call_id}")["schema"])
        }

    return await visit.read(read)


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
    return [
        each for each in action.parameters if each.name not in ("by", "actor", "reason", "seen")
    ]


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
    runs, run_id = visit.app.runs, visit.about("run") or visit.id
    if action.name == "resume":
        _require_as_shown(visit, await runs.get(run_id))
    if arguments.get("verdict") == "succeeded" and visit.typed("result") is None:
        schema = (await _schemas(visit, run_id)).get(arguments["call"])
        arguments["result"] = schema and answers.answer(schema, visit.form, "Result")
    run = await action.method(runs, run_id, **arguments)
    return Done(button.notice(run), None if run.status is RunStatus.NEEDS_REPAIR else visit.back)


def _require_as_shown(visit: Visit, run: Run) -> None:
    """What a resume depends on, and no operator's action changes."""
    if run.flag and run.flag != visit.about("flag"):
        raise Conflict(f"since you looked, run {run.id} has been flagged: {run.flag}")
    if run.status in FINAL and not (run.flag or run.successor_id):
        raise Conflict(f"since you looked, run {run.id} has ended as {run.status}")


_ACTIONS = {
    each.name: Action(each.scope, partial(_perform, each, each.button))
    for each in ACTIONS
    if each.button
}
routes = [page("/runs/{id}", _show, **_ACTIONS, **holds.ACTIONS)]
