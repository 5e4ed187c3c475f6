"""Pausing, resuming and cancelling. Each is recorded with who and why, and harmless to repeat."""

from collections import deque
from contextlib import suppress
from itertools import islice, takewhile

from casework.db import Table, Transaction
from casework.errors import AlreadyFinal, Conflict, Corrupt, Forgotten, NotFound
from casework.journal import ledger, mailbox, rows
from casework.journal.ledger import SPOILED
from casework.journal.records import CancelRequested, Detached, Paused, Resumed
from casework.journal.rows import UNFINISHED, Cancel, Naming, RunRow, RunStatus
from casework.runs import ending, exclusives, operations
from casework.runs.audit import AuditStamp
from casework.session import Scope
from casework.tasks import store as tasks

#: The most runs that one transaction cancels. Each stays locked until it commits.
PORTION = 10

_PENDING = Table.of("cancellations", "tenant origin run_id forced actor reason")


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
    elif _repeats_a_pause(tx, row, stamp):
        return
    mailbox.post(tx, row, stamp.record(Paused), wake=False)


def _repeats_a_pause(tx: Transaction, row: RunRow, stamp: AuditStamp) -> bool:
    """Another person's pause, or another reason, is recorded beside the first."""
    if (row.paused_by, row.pause_reason) == (stamp.by, stamp.reason):
        return True
    try:
        _, records = ledger.load(tx, row, payloads=True)
    except Corrupt:  # which must not keep a copy from being marked
        return True
    in_force = takewhile(lambda record: not isinstance(record, Resumed), reversed(records))
    said = stamp.by, stamp.record(Paused).body
    return any(isinstance(each, Paused) and (each.by, each.body) == said for each in in_force)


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
    row.stranded_at = row.tried = None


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
    """Cancels the run and a portion of its descendants, and stores the rest as pending.

    `facts` go into the record of the top run alone.
    """
    children = _cancel_run(tx, top, stamp, force, facts)
    _cancel_or_defer(tx, top.tenant, top.id, children, stamp, force)


def cancel_child(tx: Transaction, parent: RunRow, child_id: str, stamp: AuditStamp) -> None:
    """Like `cancel_tree`, but the child may be left pending too: one turn can drop thousands."""
    _cancel_or_defer(tx, parent.tenant, parent.id, [child_id], stamp, force=False)


def _cancel_run(
    tx: Transaction, row: RunRow, stamp: AuditStamp, force: bool, facts: dict[str, bool]
) -> list[str]:
    """Returns the children that the cancel must reach."""
    level = Cancel.FORCED if force else Cancel.ASKED
    # What a run starts after it was cancelled is its compensation, and must be left alone.
    if row.cancel >= level or row.is_final:
        return []
    row.cancel = int(Cancel.FORCED if row.spoiled else level)  # its code cannot be replayed
    _unblock(row)
    mailbox.post(tx, row, stamp.record(CancelRequested, force=force, **facts))
    if row.cancel == Cancel.FORCED:  # its jobs must stop, even if no worker has its workflow
        operations.request_cancel(tx, row, None, stamp.now)
    tasks.cancel_for_run(tx, Scope.at(row.tenant, stamp.now), row.id, stamp.by)
    # The run's lock is held, so no child can be added that this does not see.
    children = tx.all(
        f"SELECT id FROM runs WHERE tenant = ? AND parent_id = ? AND {UNFINISHED}"
        " ORDER BY created_at, id",
        *(row.tenant, row.id),
    )
    with suppress(Corrupt):  # a worker will find the damage too, and stop the run for repair
        ending.end_without_a_worker(tx, row, stamp.now)
    return [child_id for (child_id,) in children]


def _cancel_or_defer(
    tx: Transaction, tenant: str, origin: str, ids: list[str], stamp: AuditStamp, force: bool
) -> None:
    remaining = deque(ids)
    while remaining and not _is_full(tx):
        remaining += _cancel_descendant(tx, tenant, remaining.popleft(), stamp, force)
    for run_id in remaining:
        tx.insert(_PENDING, (tenant, origin, run_id, int(force), stamp.by, stamp.reason))


def _is_full(tx: Transaction) -> bool:
    """Whether the transaction holds a portion of cancelled runs, whichever calls locked them."""
    cancelled = (row for row in tx.locked.values() if isinstance(row, RunRow) and row.cancel)
    return len(list(islice(cancelled, PORTION))) == PORTION


def _cancel_descendant(
    tx: Transaction, tenant: str, run_id: str, stamp: AuditStamp, force: bool
) -> list[str]:
    try:
        row = rows.lock_latest(tx, tenant, run_id)
    except NotFound:  # a limit kept it from starting, or it has ended and been pruned
        return []
    return _cancel_run(tx, row, stamp, force, {})


def pending_cancels(tx: Transaction) -> list[tuple[str, str]]:
    """The tenant and origin of cancels that have descendants still to reach."""
    found = tx.all("SELECT DISTINCT tenant, origin FROM cancellations LIMIT 100")
    return [(tenant, origin) for tenant, origin in found]


def continue_cancel(tx: Transaction, tenant: str, origin: str, now: int) -> bool:
    """Cancels the next portion of what is pending. Returns whether there was any."""
    tx.lock_names([f"cancel\0{tenant}\0{origin}"])
    portion = tx.all(
        "SELECT position, run_id, forced, actor, reason FROM cancellations"
        " WHERE tenant = ? AND origin = ? ORDER BY position LIMIT ?",
        *(tenant, origin, PORTION),
    )
    # A run that ends on the spot writes to its parent, which must be locked before it.
    parents = tx.among(
        "SELECT parent_id FROM runs WHERE tenant = ? AND (length = 1 OR spoiled = 1 OR ? = 1)"
        " AND id IN ({}) GROUP BY parent_id ORDER BY min(created_at)",
        (tenant, max((forced for _, _, forced, _, _ in portion), default=0)),
        [run_id for _, run_id, *_ in portion],
    )
    for (parent_id,) in parents:
        rows.lock(tx, tenant, parent_id)
    for _, run_id, forced, actor, reason in portion:
        stamp = AuditStamp(actor, reason, now)
        for child_id in _cancel_descendant(tx, tenant, run_id, stamp, bool(forced)):
            tx.insert(_PENDING, (tenant, origin, child_id, forced, actor, reason))
    sql = "DELETE FROM cancellations WHERE position IN ({})"
    tx.among(sql, (), [position for position, *_ in portion])
    return bool(portion)


def has_pending_cancel(tx: Transaction, tenant: str, origin: str) -> bool:
    sql = "SELECT 1 FROM cancellations WHERE tenant = ? AND origin = ? LIMIT 1"
    return tx.one(sql, tenant, origin) is not None


def exhausted_descendants(tx: Transaction, top: RunRow, limit: str) -> list[RunRow]:
    """Locks the descendants that this limit has paused, and no others: the tree may be huge."""
    found = tx.all(
        "WITH RECURSIVE below AS (SELECT id, exhausted, 0 AS depth FROM runs"
        " WHERE tenant = ? AND id = ? UNION ALL"
        " SELECT r.id, r.exhausted, depth + 1 FROM below CROSS JOIN runs r"
        f" WHERE r.tenant = ? AND r.parent_id = below.id AND {UNFINISHED})"
        " SELECT id FROM below WHERE exhausted = ? AND depth > 0 ORDER BY depth, id",
        *(top.tenant, top.id, top.tenant, limit),
    )
    return [rows.lock(tx, top.tenant, run_id) for (run_id,) in found]
