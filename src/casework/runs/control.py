"""Pausing, resuming and cancelling. Each is recorded with who and why, and harmless to repeat."""

from contextlib import suppress

from casework.db import Transaction
from casework.errors import AlreadyFinal, Conflict, Corrupt, Forgotten
from casework.journal import mailbox, rows
from casework.journal.ledger import SPOILED
from casework.journal.records import CancelRequested, Detached, Paused, Resumed
from casework.journal.rows import UNFINISHED, Cancel, Naming, RunRow, RunStatus
from casework.runs import ending, exclusives, operations
from casework.runs.audit import AuditStamp
from casework.session import Scope
from casework.tasks import store as tasks


def _already_final(row: RunRow, verb: str) -> AlreadyFinal:
    how = f"restarted as run {row.successor_id}" if row.successor_id else f"ended as {row.status}"
    return AlreadyFinal(f"run {row.id} cannot be {verb}: it has {how}", status=row.status)


def require_live(row: RunRow, verb: str) -> None:
    if row.is_final:
        raise _already_final(row, verb)


def pause(tx: Transaction, row: RunRow, stamp: AuditStamp) -> None:
    require_live(row, "paused")
    if row.paused_by is None or row.exhausted:
        row.paused_by, row.pause_reason, row.exhausted = stamp.by, stamp.reason, None
        mailbox.post(tx, row, stamp.record(Paused), wake=False)


def resume(tx: Transaction, row: RunRow, stamp: AuditStamp) -> None:
    """Lifts a pause, lets a run that could not be replayed try again, and acknowledges a flag."""
    if row.spoiled and not (row.is_final or row.cancel):
        raise Forgotten(f"run {row.id} cannot go on: {SPOILED}", what="run", id=row.id)
    if row.flag or (not row.is_final and (row.paused_by or row.problem)):
        row.flag = None
        if not row.is_final:
            _unblock(row)
        mailbox.post(tx, row, stamp.record(Resumed))


def _unblock(row: RunRow) -> None:
    row.paused_by = row.pause_reason = row.problem = row.detail = row.exhausted = None


def detach(tx: Transaction, row: RunRow, stamp: AuditStamp) -> None:
    if row.naming == Naming.DETACHED:
        return
    if row.exclusive is None or row.status is not RunStatus.NEEDS_REPAIR:
        why = f"it is {row.status}, and needs no repair" if row.exclusive else "it has no name"
        raise Conflict(f"run {row.id} cannot give up an exclusive name: {why}", run_id=row.id)
    row.naming = int(Naming.DETACHED)
    mailbox.post(tx, row, stamp.record(Detached), wake=False)
    exclusives.let_in_next(tx, row, stamp.now)


def cancel(tx: Transaction, row: RunRow, stamp: AuditStamp, *, force: bool) -> None:
    if row.is_final and not row.cancel and row.status is not RunStatus.CANCELLED:
        raise _already_final(row, "cancelled")
    cancel_tree(tx, row, stamp, force=force)


def cancel_tree(
    tx: Transaction, top: RunRow, stamp: AuditStamp, *, force: bool, **facts: bool
) -> None:
    """`facts` go into the record of the top run alone."""
    level = Cancel.FORCED if force else Cancel.ASKED
    remaining = [top]
    while remaining:
        row = remaining.pop()
        # What a run starts after it was cancelled is its compensation, and must be left alone.
        if row.cancel >= level or row.is_final:
            continue
        row.cancel = int(Cancel.FORCED if row.spoiled else level)  # its code cannot be replayed
        _unblock(row)
        mailbox.post(tx, row, stamp.record(CancelRequested, force=force, **facts))
        facts = {}
        if row.cancel == Cancel.FORCED:  # its jobs must stop, even if no worker has its workflow
            operations.request_cancel(tx, row, None, stamp.now)
        tasks.cancel_for_run(tx, Scope.at(row.tenant, stamp.now), row.id, stamp.by)
        remaining += _live_children(tx, row)
        with suppress(Corrupt):  # a worker will find the damage too, and stop the run for repair
            ending.end_without_a_worker(tx, row, stamp.now)


def _live_children(tx: Transaction, row: RunRow) -> list[RunRow]:
    # The run's lock is held, so no child can be added that this does not see.
    children = tx.all(
        f"SELECT {rows.COLUMNS} FROM runs WHERE tenant = ? AND parent_id = ?"
        f" AND {UNFINISHED} ORDER BY created_at, id FOR UPDATE",
        *(row.tenant, row.id),
    )
    return [rows.hold(tx, columns) for columns in children]


def live_descendants(tx: Transaction, top: RunRow) -> list[RunRow]:
    found = _live_children(tx, top)
    for row in found:
        found += _live_children(tx, row)
    return found
