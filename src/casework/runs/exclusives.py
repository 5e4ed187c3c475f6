"""Exclusive names: one live run has each, and at most one more is queued behind it."""

from casework.db import Transaction
from casework.journal import rows
from casework.journal.rows import UNFINISHED, Naming, RunKey, RunRow

_RECENT_HOLDERS = 20
_CLAIMS = f"naming = {Naming.CLAIMS}"
_AT_WORK = (
    "WITH RECURSIVE tree AS (SELECT tenant, id, status FROM runs"
    f" WHERE tenant = ? AND id = ? AND naming <> {Naming.DETACHED}"
    " UNION ALL SELECT r.tenant, r.id, r.status FROM tree CROSS JOIN runs r"
    " WHERE r.tenant = tree.tenant AND r.parent_id = tree.id)"
    f" SELECT 1 FROM tree WHERE {UNFINISHED} LIMIT 1"
)


def guard(tx: Transaction, tenant: str, name: str) -> None:
    tx.lock_names([f"exclusive\0{tenant}\0{name}"])


def claimants(tx: Transaction, tenant: str, name: str) -> list[str]:
    """Returns the name's holder, and then the run queued behind it."""
    sql = f"SELECT behind, id FROM runs WHERE tenant = ? AND exclusive = ? AND {_CLAIMS}"
    found = sorted(tx.all(sql, tenant, name), key=lambda each: each[0] is not None)
    return [run_id for _, run_id in found]


def lock_claimants(tx: Transaction, tenant: str, name: str) -> list[RunRow]:
    """Locks the claimants, under `guard`. Retries if one ends or restarts meanwhile."""
    while True:
        found = [rows.lock(tx, tenant, run_id) for run_id in claimants(tx, tenant, name)]
        if all(row.naming == Naming.CLAIMS for row in found):
            return found


def is_at_work(tx: Transaction, tenant: str, run_id: str) -> bool:
    """Whether the run or any descendant is live. A detached run does not count."""
    return tx.one(_AT_WORK, tenant, run_id) is not None


def newest(tx: Transaction, tenant: str, name: str, limit: int) -> list[str]:
    """The runs that were started with this name, live or not, the newest first."""
    found = tx.all(
        "SELECT id FROM runs WHERE tenant = ? AND exclusive = ?"
        " ORDER BY created_at DESC, id DESC LIMIT ?",
        *(tenant, name, limit),
    )
    return [run_id for (run_id,) in found]


def still_at_work(tx: Transaction, tenant: str, name: str) -> str | None:
    """Finds a recent holder that has ended, but still has live descendants."""
    recent = newest(tx, tenant, name, _RECENT_HOLDERS)
    return next((run_id for run_id in recent if is_at_work(tx, tenant, run_id)), None)


def let_in_next(tx: Transaction, gone: RunRow, now: int) -> None:
    for run_id in claimants(tx, gone.tenant, gone.exclusive or ""):
        admit_queued(tx, (gone.tenant, run_id), now)


def admit_queued(tx: Transaction, key: RunKey, now: int) -> None:
    """Wakes a queued run whose predecessor is done. If it is locked, the sweep does so later."""
    for row in rows.lock_those_free(tx, [key]).values():
        if row.behind and not row.is_final and not is_at_work(tx, row.tenant, row.behind):
            row.behind = row.waiting_for = None
            row.wake(now)
            rows.save(tx, row)


def overlooked(tx: Transaction) -> list[RunKey]:
    """Finds queued runs that can start now, as when a descendant was the last to end."""
    queued = tx.all(
        "SELECT q.tenant, q.id, q.behind FROM runs q WHERE q.behind IS NOT NULL AND NOT EXISTS"
        f" (SELECT 1 FROM runs h WHERE h.tenant = q.tenant AND h.id = q.behind AND h.{_CLAIMS})"
    )
    return [(tenant, id) for tenant, id, behind in queued if not is_at_work(tx, tenant, behind)]
