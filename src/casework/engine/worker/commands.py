"""Carries out a turn's commands, in the transaction that commits it."""

from casework.db import Transaction
from casework.engine.core import turns
from casework.journal.records import Failed, Gated, Record
from casework.journal.rows import RunRow
from casework.runs import control, limits, locks, operations, tallies
from casework.runs.audit import AuditStamp


def carry_out(command: turns.Command, tx: Transaction, row: RunRow, now: int) -> Record | None:
    """Returns a further record for the journal, if there is one."""
    match command:
        case turns.Perform(action):
            return action(tx, row, now)
        case turns.Admit():
            return _admit(command, tx, row, now)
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
        case turns.Exhaust(limit):
            limits.exhaust(tx, row, now, limit)
    return None


def _admit(command: turns.Admit, tx: Transaction, row: RunRow, now: int) -> Record | None:
    call, trees = command.attempt.call, command.trees
    if trees is not None and (name := tallies.spent_limit(tx, row.tenant, trees)):
        limits.exhaust(tx, row, now, name)
        return None
    if command.locks and not locks.take(tx, row, call, command.locks, for_step=command.is_step):
        return Gated(now, call)
    if trees is not None:
        tallies.add(tx, row.tenant, trees, 1, "0")
    return command.attempt
