"""Carries out a turn's commands, in the transaction that commits it."""

from casework.db import Transaction
from casework.engine.core import turns
from casework.journal.records import CallKind, Failed, Gated, Record, Throttled
from casework.journal.rows import RunRow
from casework.runs import control, limits, locks, once, operations, outputs, rates, tallies
from casework.runs.audit import AuditStamp


def carry_out(
    command: turns.Command, tx: Transaction, row: RunRow, turn: turns.Turn
) -> Record | None:
    """Returns a further record for the journal, if there is one."""
    now = turn.now
    match command:
        case turns.Perform(action):
            return action(tx, row, now)
        case turns.Admit():
            return _admit(command, tx, row, turn)
        case turns.Refuse(call, failure):
            return Failed(now, call, failure)
        case turns.FreeLocks(call):
            locks.free(tx, row, call, now)
        case turns.AddSpend(trees, amount):
            tallies.add(tx, row.tenant, trees, 0, amount)
        case turns.FollowJob(state):
            operations.follow(tx, operations.describe(row.tenant, row.id, state, now))
        case turns.CancelJob(call):
            operations.request_cancel(tx, row, call, now)
        case turns.CancelChild(run_id):
            stamp = AuditStamp(f"run {row.id}", "its parent no longer waits for it", now)
            control.cancel_child(tx, row, run_id, stamp)
        case turns.CancelAsOverdue():
            control.cancel_tree(
                tx, row, AuditStamp("its deadline", None, now), force=False, overdue=True
            )
        case turns.SettleOnce(call, effect):
            once.settle(tx, row, call, effect, now)
        case turns.Emit(chunks):
            delivery = outputs.Delivery("", [(now, chunk) for chunk in chunks], None, now)
            outputs.deliver(tx, outputs.Origin(row.tenant, row.id, 0, 0), delivery, again=False)
        case turns.Exhaust(limit):
            limits.exhaust(tx, row, now, limit)
    return None


def _admit(command: turns.Admit, tx: Transaction, row: RunRow, turn: turns.Turn) -> Record | None:
    call, trees, now, meter = command.call, command.trees, turn.now, None
    if call.made.once and not (call.doubted or once.holds(tx, row, call.made.once)):
        return Failed(now, call.id, name_lost=True)
    if trees is not None and (name := tallies.spent_limit(tx, row.tenant, trees)):
        limits.exhaust(tx, row, now, name)
        return None
    if rate := command.rate:
        at = turn.clock() if turn.clock else now
        meter = rates.Meter(tx, row.tenant, rate.name or call.name, rate, at)
        if (due := meter.wait_until(call.queued_for)) is not None:
            return Throttled(now, call.id, due=due)
        command.attempt.at = at  # so that the history shows the time that was counted
    is_step = call.kind is CallKind.STEP
    if command.locks and not locks.take(tx, row, call.id, command.locks, for_step=is_step):
        return Gated(now, call.id)
    if meter:
        meter.count_attempt()
    if trees is not None:
        tallies.add(tx, row.tenant, trees, 1, "0")
    return command.attempt
