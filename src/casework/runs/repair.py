"""An operator's verdict on a call in doubt."""

from collections.abc import Callable
from typing import Any

from casework import codec
from casework.codec import fitting
from casework.db import Transaction
from casework.errors import Conflict, Invalid, NotFound
from casework.journal import ledger, rows
from casework.journal.calls import CallState, CallStatus
from casework.journal.entries import Entry, Kind, Seen, Verdict
from casework.journal.ledger import Ledger
from casework.journal.rows import RunRow
from casework.runs import control, ending, operations, reports
from casework.runs.orders import Order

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
    reports.post(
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
