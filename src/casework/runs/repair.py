"""Settling a call in doubt from outside the run: by an operator, or by a worker that has news."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from casework import codec
from casework.codec import fitting
from casework.db import Transaction
from casework.errors import Conflict, Invalid, NotFound
from casework.journal import ledger, mailbox, rows
from casework.journal.calls import CallState, CallStatus
from casework.journal.entries import MUTATING, NO_VERDICT, Entry, Kind, Seen, Verdict
from casework.journal.ledger import Ledger
from casework.journal.rows import RunRow
from casework.runs import control, ending, locks, operations
from casework.runs.control import Order

#: The annotation that a call's result must fit, if this process has it.
ShapeOf = Callable[[str, bool], codec.Shape | None]


def repair(
    tx: Transaction,
    row: RunRow,
    order: Order,
    verdict: Verdict,
    *,
    call_id: int | None,
    result: Any,
    shape_of: ShapeOf,
) -> None:
    if row.erased:
        raise rows.forgotten(row.id)
    state, _ = ledger.load(tx, row, payloads=True)
    call = _choose(row, state, call_id)
    body = {"reason": order.reason}
    is_open = _is_open_to_repair(call, state)
    if verdict is Verdict.SUCCEEDED and (is_open or _ruled(call, verdict)):
        observed = call.receipt is not None and (is_open or call.repair is not call.receipt)
        body["result"] = _fitting(call, result, shape_of(call.name, observed))
    if not is_open:
        _require_repeat(row, call, verdict, body.get("result"))
        return
    if call.receipt:
        operations.forget(tx, (row.tenant, row.id, call.id))
    facts = {"verdict": verdict, "by": order.by}
    post(
        tx, row, state, Entry(Kind.REPAIRED, order.now, call.id, facts, codec.dump(body, "result"))
    )
    if verdict is Verdict.CANCEL:
        control.cancel_tree(tx, row, order, force=True)
    if not row.is_final:
        ending.end_without_a_worker(tx, row, order.now)


def _is_open_to_repair(call: CallState, state: Ledger) -> bool:
    """Besides doubt: a job that cannot be observed, or that a cancel by force still waits for."""
    if call.receipt and not call.ending:
        unobservable = call.seen is not None and call.seen.facts["state"] == Seen.ERROR
        return bool(call.stuck) or unobservable or state.forced
    return call.status is CallStatus.IN_DOUBT


def _choose(row: RunRow, state: Ledger, call_id: int | None) -> CallState:
    if call_id is not None:
        if call_id not in state.calls:
            raise NotFound(f"run {row.id} has no call {call_id}", what="call", id=str(call_id))
        return state.calls[call_id]
    doubted = [call for call in state.open.values() if _is_open_to_repair(call, state)]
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
    return call.repair is not None and call.repair.facts["verdict"] == verdict


def _require_repeat(row: RunRow, call: CallState, verdict: Verdict, result: Any) -> None:
    if call.repair is None:
        problem = f"{call} of run {row.id} is not in doubt: its status is {call.status}"
        raise Conflict(problem, run_id=row.id, call=call.id)
    if (
        not _ruled(call, verdict)
        or codec.parse(call.repair.body, str(call)).get("result") != result
    ):
        earlier, by = call.repair.facts["verdict"], call.repair.facts["by"]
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


def report_late(tx: Transaction, tenant: str, run_id: str, entry: Entry) -> str | None:
    """How an effect ended, from a worker that no longer owns the run. Returns a flag it raised."""
    row = rows.lock(tx, tenant, run_id)
    state, _ = ledger.load(tx, row, payloads=False)
    if not state.accepts(entry) or state.calls[entry.call or 0].kind not in MUTATING:
        return None
    if entry.kind is Kind.DOUBTED and "quiet" not in entry.facts:
        # Its thread still runs, and if its process dies no dismissal will speak for it.
        attempt = state.calls[entry.call or 0].attempts[entry.facts["attempt"] - 1]
        entry = replace(entry, facts={**entry.facts, "quiet": entry.at + attempt.timeout})
    before = state.flag
    post(tx, row, state, entry)
    return row.flag if row.flag != before else None


def report_look(tx: Transaction, job: operations.Job, entry: Entry, look_at: int | None) -> None:
    """What a worker saw of an operation's job. The first verdict stands."""
    row = rows.lock_with_parent(tx, job.tenant, job.run_id)
    stored, seen = operations.current(tx, job), str(entry.facts["state"])
    if stored is None:
        return
    if seen in NO_VERDICT:
        if stored.cancel and not job.cancel:  # the wish came during this look
            look_at = entry.at
        operations.save(tx, stored._replace(state=seen, look_at=look_at or stored.look_at))
        if seen == stored.state and "spent" not in entry.facts:
            return
    else:
        operations.forget(tx, job[:3])
    if stored.cancel and seen == Seen.CANCELLED:
        entry = replace(entry, facts={**entry.facts, "wished": True})
    state, _ = ledger.load(tx, row, payloads=False)
    if state.accepts(entry):
        post(tx, row, state, entry)
        ending.end_without_a_worker(tx, row, entry.at)


def post(tx: Transaction, row: RunRow, state: Ledger, entry: Entry) -> None:
    state.apply(entry)
    row.doubt, row.flag, row.spent = state.standing
    mailbox.post(tx, row, entry)
    call = state.calls.get(entry.call or 0)
    if call and call.locks and not (call.engaged or call.gate):  # no worker may ever read the mail
        locks.free(tx, row, call.id, entry.at)
