"""Marking and releasing live runs that came from another store, or from a backup."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from casework.clock import to_datetime
from casework.db import Database, Transaction, home
from casework.db.raw import RawStore
from casework.errors import Corrupt, Forgotten
from casework.journal import mailbox, rows
from casework.journal.records import Copied, Record, Trusted
from casework.journal.rows import LIVE, RunRow, RunStatus
from casework.names import new_id
from casework.paging import LOWEST
from casework.runs import control, copies, ownership
from casework.runs.audit import AuditStamp
from casework.upkeep import tables
from casework.upkeep.records import CopyStatus

logger = logging.getLogger("casework.upkeep")

#: Who pauses the runs of a copy. Pauses by anyone else are not lifted along with these, so it is
#: no name that a system user can have.
PAUSER = "casework db"

# The paused ones first, since the others join them. A failed run can be retried, as its original
# may have been.
_MAY_ACT = (*sorted(LIVE, key=lambda status: status is not RunStatus.PAUSED), RunStatus.FAILED)

_RUNS_A_PAGE = 200
_Place = tuple[int, str]
_START = (LOWEST, "")


def free_runs(tx: Transaction, names: Iterable[str], now: int) -> None:
    """Frees runs owned by another store's workers. Their calls in flight become in doubt."""
    stranger = f"elsewhere:{new_id()}"
    sql = "UPDATE runs SET owner = ? WHERE owner IS NOT NULL AND tenant IN ({})"
    tx.among(sql, (stranger,), list(names))
    ownership.enlist(tx, stranger, 0)
    ownership.dismiss(tx, stranger, now, died=False, if_expired=False)


def mark_store(tx: Transaction, reason: str, now: int, taken_at: int | None) -> int:
    """Makes a copy of the whole store, and dismisses its workers."""
    for table in ("worker_queues", "workers"):
        tx.execute(f"DELETE FROM {table}")
    scheduled = [tenant for (tenant,) in tx.all("SELECT DISTINCT tenant FROM schedules")]
    names = sorted({*tables.tenants(tx), *scheduled, *copies.held(tx)}) or ["default"]
    return mark(tx, names, reason, now, taken_at)


def mark_noticed(tx: Transaction, why: str, now: int) -> None:
    mark_store(tx, noticed(why), now, None)


def noticed(why: str) -> str:
    return f"this store is a copy, since {why}"


def notice(store: RawStore, now: int) -> None:
    """Checks whether the store is a copy, so that upkeep cannot pass one off as the original."""
    home.decide(store.tx, store.detector, partial(mark_noticed, now=now), wait=False)


def mark(tx: Transaction, names: list[str], reason: str, now: int, taken_at: int | None) -> int:
    """Marks these tenants' live and failed runs as copies, and counts the live ones."""
    if taken_at is None:  # the copy is no older than its last record
        sql = "SELECT max(updated_at) FROM runs WHERE tenant = ?"
        taken_at = max((tx.all(sql, tenant)[0][0] or 0 for tenant in names), default=0)
    # The next slot must not wait for a run that is paused as a copy.
    tx.among("UPDATE schedules SET last_run = NULL WHERE tenant IN ({})", (), names)
    free_runs(tx, names, now)
    marked, stamp = 0, AuditStamp(PAUSER, reason, now)
    for tenant in names:
        copies.hold(tx, tenant, stamp)
        for status in _MAY_ACT:
            after = _START
            while page := _page(tx, tenant, status, after):
                tx.locked.clear()
                for _, run_id in page:
                    try:
                        marked += _mark_one(tx, rows.lock(tx, tenant, run_id), stamp, taken_at)
                    except Corrupt as damage:
                        logger.error("%s, so it can neither be marked as a copy nor run", damage)
                after = page[-1]
    return marked


def _mark_one(tx: Transaction, row: RunRow, stamp: AuditStamp, taken_at: int) -> bool:
    if not row.is_final:
        copies.mark(tx, row, stamp, taken_at)
    elif not (row.copied or row.erased):
        row.copied = 1
        _leave_for_a_retry(tx, row, stamp.record(Copied, taken_at=taken_at))
    return not row.is_final


def _leave_for_a_retry(tx: Transaction, row: RunRow, record: Record) -> None:
    """Marks a failed run in case it is retried. Keeps its age, which pruning goes by."""
    ended_at = row.updated_at
    mailbox.post(tx, row, record, wake=False)
    row.updated_at = ended_at
    rows.store(tx, row)


def _page(tx: Transaction, tenant: str, status: RunStatus, after: _Place) -> list[_Place]:
    return tx.all(
        "SELECT created_at, id FROM runs WHERE tenant = ? AND status = ?"
        " AND (created_at, id) > (?, ?) ORDER BY created_at, id LIMIT ?",
        *(tenant, str(status), *after, _RUNS_A_PAGE),
    )


async def status(database: Database, tenant: str) -> CopyStatus | None:
    if suspicion := await database.examine():
        return CopyStatus(noticed(suspicion.reason), None)
    found = (await database.read(partial(copies.held, tenant=tenant))).get(tenant)
    return CopyStatus(found[0], to_datetime(found[1])) if found else None


async def release(database: Database, tenant: str, stamp: AuditStamp, *, trusted: bool) -> int:
    """Lifts the pauses of copies, and if they are `trusted` their doubt. Counts live runs."""

    def resumable(row: RunRow) -> bool:
        # Resuming would acknowledge a flag, which takes a person who has seen it.
        return row.paused_by == PAUSER and not row.flag

    def wanted(row: RunRow) -> bool:
        return resumable(row) or (trusted and bool(row.copied))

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
        if not wanted(row):
            return False
        if row.is_final:
            row.copied = 0
            _leave_for_a_retry(tx, row, stamp.record(Trusted))
            return False
        if trusted:
            copies.clear(tx, row, stamp)
        if resumable(row):
            control.resume(tx, row, stamp)
        return True

    total, before = 0, -1
    while total > before:  # a run at work can slip into a status that has been passed
        before = total
        for status in _MAY_ACT if trusted else LIVE:
            page = [_START]
            while page:
                count, page = await database.write(partial(release_page, status, page[-1]))
                total += count
    await database.write(partial(copies.answer, tenant=tenant, now=stamp.now))
    return total
