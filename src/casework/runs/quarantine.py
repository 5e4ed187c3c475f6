"""Runs that are kept out of the ordinary queue, so that they heal or harm no other.

A *stranded* run is one that a worker could not replay: it goes to workers with other code.
A *suspect* was on several workers that died: it is tried with no other run beside it. Since
other runs' calls may be long, it is soon tried among them, unless it is the *prime* suspect.
"""

import logging
from collections.abc import Collection

from casework.clock import SECOND
from casework.db import Transaction
from casework.db.transaction import Row
from casework.journal import rows
from casework.journal.rows import SUSPECT_AFTER, Deaths, RunRow

logger = logging.getLogger("casework.worker")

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
_IS_PRIME = "r.deaths LIKE '% 1'"


def other_code_is_live(tx: Transaction, row: RunRow) -> bool:
    """Whether a live worker has code that the run's owner lacks, and that has not failed it."""
    found = tx.all(
        "SELECT q.worker, q.code FROM workers w JOIN worker_queues q ON q.worker = w.id"
        " WHERE q.queue = ? AND w.expires_at >= ?",
        *(row.queue, tx.lease_time()),
    )
    tried = {*(row.tried or "").split(), *(code for worker, code in found if worker == row.owner)}
    return any(code and code not in tried for _, code in found)


def heals(row: RunRow, now: int) -> bool:
    """Whether the run is stranded, and other code would try it unasked."""
    return row.stranded_at is not None and row.stranded_at > now - _HEALS_WITHIN


def strand(tx: Transaction, row: RunRow, now: int) -> bool:
    """Notes that its owner cannot replay the run. Returns whether it now waits for another."""
    sql = "SELECT code FROM worker_queues WHERE worker = ? AND queue = ?"
    own = [code for (code,) in tx.all(sql, row.owner, row.queue) if code]
    row.stranded_at = row.stranded_at or now
    is_handed_over = heals(row, now) and other_code_is_live(tx, row)
    row.tried = " ".join(dict.fromkeys([*(row.tried or "").split(), *own]))
    if is_handed_over:
        row.waiting_for = "waiting for a worker whose code can replay it"
        row.wake_at = now + _HANDOVER
    return is_handed_over


def put_on_trial(row: RunRow, now: int) -> None:
    row.deaths = str(Deaths.of(row)._replace(tried_at=now))


def count_death(row: RunRow, progress: int, *, alone: bool, tried_last: bool) -> None:
    """A death counts against a run only if it was being tried alone."""
    before = Deaths.of(row)
    if before.progress != progress:
        before = Deaths(progress)
    counts = alone and before.witnessed >= SUSPECT_AFTER
    is_prime = int(tried_last and before.witnessed >= SUSPECT_AFTER)
    deaths = Deaths(progress, before.witnessed + 1, before.alone + counts, is_prime=is_prime)
    if deaths.alone >= _CONDEMNED_AFTER:
        row.problem = (
            f"{deaths.alone} workers have died while it was their only run, so its code or one of"
            " its calls kills the process. Mend that and resume it, or cancel it by force"
        )
        deaths, row.stranded_at, row.tried = deaths._replace(alone=0), None, None
        about = {"tenant": row.tenant, "run_id": row.id}
        logger.error("run %s needs repair: %s", row.id, row.problem, extra=about)
    row.deaths = str(deaths)


def look(tx: Transaction, worker: str, now: int) -> tuple[bool, bool, bool]:
    """Whether the worker has stranded runs to try, suspects, and a prime suspect."""
    [(stranded, suspects, prime)] = tx.all(
        f"SELECT EXISTS (SELECT 1 {_STRANDED}), EXISTS (SELECT 1 {_SUSPECTS}),"
        f" EXISTS (SELECT 1 {_SUSPECTS} AND {_IS_PRIME})",
        *(worker, now - _HEALS_WITHIN, worker, worker),
    )
    return bool(stranded), bool(suspects), bool(prime)


def lock_stranded(tx: Transaction, worker: str, now: int, limit: int) -> list[Row]:
    keys = tx.all(f"SELECT r.tenant, r.id {_STRANDED} LIMIT ?", worker, now - _HEALS_WITHIN, limit)
    return _lock(tx, keys)


def lock_suspect(tx: Transaction, worker: str) -> list[Row]:
    order = f"{_IS_PRIME} DESC, r.wake_at, r.created_at"
    sql = f"SELECT r.tenant, r.id {_SUSPECTS} ORDER BY {order} LIMIT 1"
    return _lock(tx, tx.all(sql, worker))


def _lock(tx: Transaction, keys: Collection[Row]) -> list[Row]:
    return tx.fetch(rows.WHOLE, list(keys), "FOR UPDATE SKIP LOCKED")
