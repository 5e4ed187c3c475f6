"""Runs that are kept out of the ordinary queue, so that they heal or harm no other.

A *stranded* run is one that a worker could not replay: it goes to workers with other code.
A *suspect* was on several workers that died: it is tried with no other run beside it.
"""

from collections.abc import Collection

from casework.clock import SECOND
from casework.db import Transaction
from casework.db.transaction import Row
from casework.journal import rows
from casework.journal.rows import SUSPECT_AFTER, Deaths, RunRow

# After this, a person may have finished the run's work by hand.
_HEALS_WITHIN = 86_400 * SECOND
# If the worker that a run waits for has gone by then, any other finds that out.
_HANDOVER = 5 * SECOND
_CONDEMNED_AFTER = 5

_STRANDED = (
    "FROM worker_queues w CROSS JOIN runs r WHERE w.worker = ? AND r.queue = w.queue"
    " AND r.stranded_at > ? AND r.owner IS NULL AND r.spoiled = 0"
    " AND r.tried NOT LIKE '%' || w.code || '%'"
)
_SUSPECTS = (
    "FROM worker_queues w CROSS JOIN runs r"
    " WHERE w.worker = ? AND r.queue = w.queue AND r.ready = 2"
)


def other_code_is_live(tx: Transaction, row: RunRow) -> bool:
    """Whether a live worker has code that the run's owner lacks, and that has not failed it."""
    found = tx.all(
        "SELECT q.worker, q.code FROM workers w JOIN worker_queues q ON q.worker = w.id"
        " WHERE q.queue = ? AND w.expires_at >= ?",
        *(row.queue, tx.lease_time()),
    )
    tried = {*(row.tried or "").split(), *(code for worker, code in found if worker == row.owner)}
    return any(code and code not in tried for _, code in found)


def strand(tx: Transaction, row: RunRow, now: int) -> bool:
    """Notes that its owner cannot replay the run. Returns whether it now waits for another."""
    sql = "SELECT code FROM worker_queues WHERE worker = ? AND queue = ?"
    own = [code for (code,) in tx.all(sql, row.owner, row.queue) if code]
    row.stranded_at = row.stranded_at or now
    is_handed_over = row.stranded_at > now - _HEALS_WITHIN and other_code_is_live(tx, row)
    row.tried = " ".join(dict.fromkeys([*(row.tried or "").split(), *own]))
    if is_handed_over:
        row.waiting_for = "waiting for a worker whose code can replay it"
        row.wake_at = now + _HANDOVER
    return is_handed_over


def count_death(row: RunRow, progress: int, *, alone: bool) -> None:
    """A death counts against a run only if it was being tried alone."""
    before = Deaths.of(row)
    if before.progress != progress:
        before = Deaths(progress)
    counts = alone and before.witnessed >= SUSPECT_AFTER
    deaths = Deaths(progress, before.witnessed + 1, before.alone + counts)
    if deaths.alone >= _CONDEMNED_AFTER:
        row.problem = (
            f"{deaths.alone} workers have died while it was their only run, so its code or one of"
            " its calls kills the process. Mend that and resume it, or cancel it by force"
        )
        deaths, row.stranded_at, row.tried = deaths._replace(alone=0), None, None
    row.deaths = str(deaths)


def look(tx: Transaction, worker: str, now: int) -> tuple[bool, bool]:
    """Whether the worker has stranded runs to try, and whether it has suspects."""
    [(stranded, suspects)] = tx.all(
        f"SELECT EXISTS (SELECT 1 {_STRANDED}), EXISTS (SELECT 1 {_SUSPECTS})",
        *(worker, now - _HEALS_WITHIN, worker),
    )
    return bool(stranded), bool(suspects)


def lock_stranded(tx: Transaction, worker: str, now: int, limit: int) -> list[Row]:
    keys = tx.all(f"SELECT r.tenant, r.id {_STRANDED} LIMIT ?", worker, now - _HEALS_WITHIN, limit)
    return _lock(tx, keys)


def lock_suspect(tx: Transaction, worker: str) -> list[Row]:
    return _lock(
        tx, tx.all(f"SELECT r.tenant, r.id {_SUSPECTS} ORDER BY r.wake_at LIMIT 1", worker)
    )


def _lock(tx: Transaction, keys: Collection[Row]) -> list[Row]:
    return tx.fetch(rows.WHOLE, list(keys), "FOR UPDATE SKIP LOCKED")
