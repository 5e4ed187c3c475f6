"""An operator's verdict on a call in doubt.

What the operator found out holds for the doubt that they looked at, and for no later one.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

from casework import codec
from casework.codec import fitting
from casework.db import Transaction
from casework.errors import Conflict, Invalid, NotFound
from casework.journal import ledger, rows
from casework.journal.calls import CallState, CallStatus
from casework.journal.ledger import Ledger
from casework.journal.records import Repaired, Seen, Verdict
from casework.journal.rows import RunRow
from casework.names import check_choice
from casework.runs import control, ending, operations, reports
from casework.runs.audit import AuditStamp

#: The annotation that a call's result must fit, if this process has it.
ShapeOf = Callable[[str, bool], codec.Shape | None]


class About(NamedTuple):
    """The attempt and the doubt that a verdict refers to."""

    run_id: str
    call: int | None
    attempt: int | None
    doubt: str | None


def doubt_of(row: RunRow, state: Ledger, call: CallState) -> str | None:
    """Identifies a doubt. One attempt can have several: submit and job, or store and copy."""
    if not is_open_to_repair(call, state):
        return None
    began = [attempt.start.at for attempt in call.attempts]
    facts = f"{row.id} {call.id} {began} {call.receipts} {state.copied_at}"
    return sha256(facts.encode()).hexdigest()[:8]


def check_verdict(verdict: str, reason: str | None, result: Any) -> Verdict:
    chosen = check_choice(verdict, Verdict, "the verdict")
    if reason is None:
        raise Invalid("a repair needs a reason: say how you know")
    if result is not None and chosen is not Verdict.SUCCEEDED:
        raise Invalid(f"only the verdict 'succeeded' takes a result, not '{verdict}'")
    return chosen


def repair(
    tx: Transaction,
    row: RunRow,
    stamp: AuditStamp,
    verdict: Verdict,
    *,
    about: About,
    result: Any,
    shape_of: ShapeOf,
) -> None:
    if row.erased:
        raise rows.forgotten(row.id)
    if about.attempt is not None and row.id != about.run_id:
        problem = f"run {about.run_id} has restarted as run {row.id}, whose attempts are others"
        raise Conflict(f"{problem}: look at that run, and name it", run_id=row.id)
    state, _ = ledger.load(tx, row, payloads=True)
    call = _choose(row, state, about.call)
    body = {"reason": stamp.reason}
    is_open = is_open_to_repair(call, state)
    if is_open:
        require_current(row, state, call, about)
    if verdict is Verdict.RETRY and call.unstorable:
        problem = f"{call} of run {row.id} did happen, though its result could not be stored"
        raise Conflict(f"{problem}: repair it as succeeded", run_id=row.id, call=call.id)
    if verdict is Verdict.SUCCEEDED and (is_open or _ruled(call, verdict)):
        observed = call.receipt is not None and (is_open or call.repair is not call.receipt)
        body["result"] = _fitting(call, result, shape_of(call.name, observed))
    if not is_open:
        _require_repeat(row, call, verdict, body.get("result"), about.attempt)
        return
    if call.receipt:
        operations.forget(tx, (row.tenant, row.id, call.id))
    stored, attempt = codec.dump(body, "result"), len(call.attempts)
    record = Repaired(stamp.now, call.id, stored, verdict=verdict, by=stamp.by, on_attempt=attempt)
    reports.post(tx, row, state, record)
    if verdict is Verdict.CANCEL:
        control.cancel_tree(tx, row, stamp, force=True)
    if not row.is_final:
        ending.end_without_a_worker(tx, row, stamp.now)


def is_open_to_repair(call: CallState, state: Ledger) -> bool:
    """True for a call in doubt, and for a job that is unobservable or blocks a forced cancel."""
    if call.receipt and not call.ending:
        unobservable = call.seen is not None and call.seen.state == Seen.ERROR
        return bool(call.stuck) or unobservable or state.forced
    return call.status is CallStatus.IN_DOUBT


def _choose(row: RunRow, state: Ledger, call_id: int | None) -> CallState:
    if call_id is not None:
        if call_id not in state.calls:
            raise NotFound(f"run {row.id} has no call {call_id}", what="call", id=str(call_id))
        return state.calls[call_id]
    doubted = [call for call in state.open.values() if is_open_to_repair(call, state)]
    if len(doubted) > 1:
        raise Invalid(
            f"run {row.id} has {len(doubted)} calls in doubt, so name one:"
            f" {', '.join(map(str, doubted[:10]))}",
            calls=[call.id for call in doubted],
        )
    if chosen := doubted[0] if doubted else state.last_repaired:
        return chosen
    raise Conflict(f"run {row.id} has no call in doubt: it is {row.status}", run_id=row.id)


def _ruled(call: CallState, verdict: Verdict) -> bool:
    return call.repair is not None and call.repair.verdict == verdict


def require_current(row: RunRow, state: Ledger, call: CallState, about: About) -> None:
    latest, earlier = len(call.attempts), call.repair
    if about.attempt not in (None, latest):
        why = f"the verdict is about attempt {about.attempt}"
    elif about.doubt is not None:
        if about.doubt == doubt_of(row, state, call):
            return
        why = "the verdict is about an earlier doubt"
    elif about.call is None and _is_made_again(call, state):
        why = "the same call has had a verdict before, so the next must name its call"
    elif earlier and about.attempt is None:
        why = "it has had a verdict before, so the next must name its attempt"
    elif earlier and earlier is call.receipt:
        why = "its submit has had a verdict, so one on its job must name the call's `doubt` too"
    else:
        return
    raise Conflict(
        f"{call} of run {row.id} is now in doubt about attempt {latest}, and {why}."
        " Look at the run again, and find out what happened this time",
        run_id=row.id,
        call=call.id,
        expected=about.attempt,
        actual=latest,
    )


def _is_made_again(call: CallState, state: Ledger) -> bool:
    """As after a retry of the run, when its attempts are numbered from 1 again."""

    def identity(each: CallState) -> tuple[str, str]:
        return each.name, codec.parse(each.made.body, each)["digest"]

    earlier = (each for each in state.calls.values() if each.repair and not each.succeeded)
    return any(each is not call and identity(each) == identity(call) for each in earlier)


def _require_repeat(
    row: RunRow, call: CallState, verdict: Verdict, result: Any, attempt: int | None
) -> None:
    if call.repair is None:
        problem = f"{call} of run {row.id} is not in doubt: its status is {call.status}"
        raise Conflict(problem, run_id=row.id, call=call.id)
    earlier, by = call.repair.verdict, call.repair.by
    ruled_on = call.repair.on_attempt or attempt  # format 1 did not say
    if attempt not in (None, ruled_on):
        raise Conflict(
            f"attempt {attempt} of {call} of run {row.id} is not in doubt:"
            f" attempt {ruled_on} was repaired as {earlier} by {by}",
            run_id=row.id,
            call=call.id,
            verdict=earlier,
            expected=attempt,
            actual=ruled_on,
        )
    if earlier != verdict or codec.parse(call.repair.body, str(call)).get("result") != result:
        raise Conflict(
            f"{call} of run {row.id} was already repaired as {earlier} by {by}"
            + (", with another result" if earlier == verdict else ""),
            run_id=row.id,
            call=call.id,
            verdict=earlier,
        )


def _fitting(call: CallState, result: Any, shape: codec.Shape | None) -> Any:
    # Without the code at hand, as on the command line, the schema left by the worker must do.
    schema = codec.parse(call.stuck.body, str(call))["schema"] if call.stuck else None
    return fitting.fit(result, shape, schema, f"the result for {call.name}")
