"""Which worker owns which run.

A worker holds one lease for all its runs. A run's generation rises with each claim, and acts as a
fencing token against commits from an earlier owner.
"""

import logging
from collections.abc import Collection
from contextlib import suppress

from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.errors import Corrupt
from casework.journal import ledger, mailbox, rows
from casework.journal.records import Doubted
from casework.journal.rows import Claim, Deaths, RunKey, RunRow
from casework.runs import locks, quarantine
from casework.runs.workers import SERVED

logger = logging.getLogger("casework.worker")

_QUEUES = Table.of("worker_queues", "worker queue code")


class Lost(Exception):
    """The run is no longer this worker's."""


def enlist(tx: Transaction, worker: str, lease: int) -> None:
    tx.execute(
        "INSERT INTO workers (id, expires_at) VALUES (?, ?)", worker, tx.lease_time() + lease
    )


def renew(tx: Transaction, worker: str, lease: int) -> bool:
    """Extends the lease. False if the worker has been dismissed, and has lost its runs."""
    sql = "UPDATE workers SET expires_at = ? WHERE id = ? RETURNING id"
    return tx.one(sql, tx.lease_time() + lease, worker) is not None


def advertise(tx: Transaction, worker: str, queues: Collection[str], code: str) -> None:
    if hold_worker(tx, worker, "FOR KEY SHARE"):
        tx.execute("DELETE FROM worker_queues WHERE worker = ?", worker)
        for queue in queues:
            tx.insert(_QUEUES, (worker, queue, code))


def hold_worker(tx: Transaction, worker: str, lock: str) -> Row | None:
    return tx.one(f"SELECT expires_at FROM workers WHERE id = ? {lock}", worker)


def readable(tx: Transaction, found: list[Row]) -> list[RunRow]:
    """Parses run rows. A corrupt one is taken off its queue, or it would block every claim."""
    whole = []
    for columns in found:
        try:
            whole.append(rows.hold(tx, columns))
        except Corrupt as damage:
            logger.error("%s; no worker will take it", damage)
            sql = "UPDATE runs SET ready = 0, wake_at = NULL, owner = NULL"
            tx.execute(f"{sql} WHERE tenant = ? AND id = ?", *columns[:2])
    return whole


def reclaim(tx: Transaction, held: Claim) -> RunRow:
    """Raises the run's generation, which fences off any earlier commit still in flight."""
    row = rows.lock(tx, held.tenant, held.run_id)
    if row.owner != held.worker:
        raise Lost
    row.generation, row.unread = row.generation + 1, 0
    rows.save(tx, row)
    return row


def halt(tx: Transaction, held: Claim, problem: str) -> None:
    """Stops a run for repair without touching its journal, which may be what is broken."""
    row = rows.lock(tx, held.tenant, held.run_id)
    if held.holds(row):
        row.owner, row.problem, row.unread = None, problem, 1
        row.stranded_at = row.tried = None
        rows.save(tx, row)


def roster(tx: Transaction) -> dict[str, bool]:
    """Maps each worker to whether its lease has expired."""
    now = tx.lease_time()
    return {worker: until < now for worker, until in tx.all("SELECT id, expires_at FROM workers")}


def dismiss(
    tx: Transaction, worker: str, now: int, *, died: bool, if_expired: bool, blame: bool = False
) -> int | None:
    """Ends a lease and frees its runs. Returns how many, or `None` if it ended no lease.

    With `blame`, one of those runs may be why the worker is gone.
    """
    lease = hold_worker(tx, worker, "FOR UPDATE")
    if lease is None or (if_expired and lease[0] >= tx.lease_time()):
        return None
    tx.execute("DELETE FROM worker_queues WHERE worker = ?", worker)
    tx.execute("DELETE FROM workers WHERE id = ?", worker)
    owned = _lock_owned(tx, worker)
    last = max(owned, key=lambda row: Deaths.of(row).tried_at, default=None)
    for row in owned if blame else ():
        with suppress(Corrupt):
            progress = ledger.load(tx, row, payloads=False)[0].progress
            tried_last = row is last and Deaths.of(row).tried_at > 0
            quarantine.count_death(row, progress, alone=len(owned) == 1, tried_last=tried_last)
    for row in owned:
        set_free(tx, row, now, died=died)
    return len(owned)


def free_orphans(tx: Transaction, worker: str, now: int, keep: Collection[RunKey]) -> None:
    """Frees runs that the worker owns without knowing, as when the answer to a claim was lost."""
    if hold_worker(tx, worker, "FOR UPDATE"):
        for row in _lock_owned(tx, worker):
            if (row.tenant, row.id) not in keep:
                set_free(tx, row, now, died=False)


def hand_over(tx: Transaction, worker: str, but: str | None, now: int) -> int:
    """Frees the runs of a blocked worker that another can take. Returns how many.

    One with an effect at work stays, since that effect goes on when the worker does.
    """
    sql = f"SELECT queue FROM ({SERVED}) served WHERE id != ?"
    served, freed = {queue for (queue,) in tx.all(sql, tx.lease_time(), worker)}, 0
    for row in _lock_owned(tx, worker):
        if row.id != but and row.queue in served:
            interrupted = ledger.load(tx, row, payloads=False)[0].interrupted(now, died=False)
            if not any(isinstance(record, Doubted) for record in interrupted):
                set_free(tx, row, now, died=False)
                freed += 1
    return freed


def _lock_owned(tx: Transaction, worker: str) -> list[RunRow]:
    sql = f"SELECT {rows.COLUMNS} FROM runs WHERE owner = ? ORDER BY created_at, id FOR UPDATE"
    return readable(tx, tx.all(sql, worker))


def set_free(tx: Transaction, row: RunRow, now: int, *, died: bool) -> None:
    row.owner, row.unread = None, 1
    row.wake(now)
    rows.save(tx, row)
    locks.free_steps(tx, row)
    with suppress(Corrupt):  # the next owner finds the damage too, and stops the run
        for entry in ledger.load(tx, row, payloads=False)[0].interrupted(now, died=died):
            mailbox.post(tx, row, entry)
