"""Taking in live runs whose rows were written in another store, or at another time."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from casework.db import Database, Transaction
from casework.errors import Corrupt, Forgotten
from casework.journal import rows
from casework.journal.rows import LIVE, RunRow, RunStatus
from casework.names import new_id
from casework.runs import control, copies, ownership
from casework.runs.control import Order
from casework.upkeep import tenants

logger = logging.getLogger("casework.upkeep")

#: Who pauses the runs of a copy. Pauses by anyone else are not lifted along with these.
PAUSER = "casework"

_RUNS_A_PAGE = 200
_Place = tuple[int, str]
_START = (-(2**62), "")


def free_runs(tx: Transaction, names: Iterable[str], now: int) -> None:
    """Their workers do not know this store. What those had in flight is in doubt."""
    stranger = f"elsewhere:{new_id()}"
    sql = "UPDATE runs SET owner = ? WHERE owner IS NOT NULL AND tenant IN ({})"
    tx.among(sql, (stranger,), list(names))
    ownership.enlist(tx, stranger, 0)
    ownership.dismiss(tx, stranger, now, died=False, if_expired=False)


def mark_store(tx: Transaction, reason: str, now: int, taken_at: int | None) -> int:
    """Makes a copy of the whole store, which nobody else is using."""
    for table in ("worker_queues", "workers", "schedules"):
        tx.execute(f"DELETE FROM {table}")
    return mark(tx, list(tenants.every(tx)), reason, now, taken_at)


def mark(tx: Transaction, names: list[str], reason: str, now: int, taken_at: int | None) -> int:
    """Marks these tenants' live runs as copies, and counts them."""
    if taken_at is None:  # the copy is no older than its last record
        sql = "SELECT max(updated_at) FROM runs WHERE tenant = ?"
        taken_at = max((tx.all(sql, tenant)[0][0] or 0 for tenant in names), default=0)
    # They begin afresh: a slot that looks missed may have been run by the original.
    tx.among("DELETE FROM schedules WHERE tenant IN ({})", (), names)
    free_runs(tx, names, now)
    marked, order = 0, Order(PAUSER, reason, now)
    for tenant in names:
        # The paused ones first, since the others join them.
        for status in sorted(LIVE, key=lambda status: status is not RunStatus.PAUSED):
            after = _START
            while page := _page(tx, tenant, status, after):
                tx.locked.clear()
                for _, run_id in page:
                    try:
                        copies.mark(tx, rows.lock(tx, tenant, run_id), order, taken_at)
                        marked += 1
                    except Corrupt as damage:
                        logger.error("%s, so it can neither be marked as a copy nor run", damage)
                after = page[-1]
    return marked


def _page(tx: Transaction, tenant: str, status: RunStatus, after: _Place) -> list[_Place]:
    return tx.all(
        "SELECT created_at, id FROM runs WHERE tenant = ? AND status = ?"
        " AND (created_at, id) > (?, ?) ORDER BY created_at, id LIMIT ?",
        *(tenant, str(status), *after, _RUNS_A_PAGE),
    )


async def release(database: Database, tenant: str, order: Order, *, trusted: bool) -> int:
    """Lifts the pauses of copies, and if they are `trusted` their doubt. Counts those changed."""

    def wanted(row: RunRow) -> bool:
        return not row.is_final and (row.paused_by == PAUSER or (trusted and bool(row.copied)))

    def release_page(status: RunStatus, after: _Place, tx: Transaction) -> tuple[int, list[_Place]]:
        page, count = _page(tx, tenant, status, after), 0
        for _, run_id in page:
            # One that is damaged, or needs an erased memory, must not hold up the others.
            with suppress(Corrupt, Forgotten):
                if wanted(rows.get(tx, tenant, run_id)):
                    with tx.savepoint():
                        count += release_one(tx, rows.lock(tx, tenant, run_id))
        return count, page

    def release_one(tx: Transaction, row: RunRow) -> bool:
        if still := wanted(row):
            if trusted:
                copies.clear(tx, row, order)
            if row.paused_by == PAUSER:
                control.resume(tx, row, order)
        return still

    total, before = 0, -1
    while total > before:  # a run at work can slip into a status that has been passed
        before = total
        for status in LIVE:
            page = [_START]
            while page:
                count, page = await database.write(partial(release_page, status, page[-1]))
                total += count
    return total
