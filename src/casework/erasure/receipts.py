"""Erasure receipts, and scrubbing deleted rows out of SQLite's files."""

from dataclasses import replace

from casework import codec
from casework.clock import is_instant, to_datetime
from casework.db import Database, Transaction
from casework.db.transaction import Row
from casework.erasure.records import Erased, Erasure
from casework.errors import Corrupt, NotFound, Unavailable
from casework.feed import log as feed
from casework.names import new_id
from casework.paging import HIGHEST, Page, make_page, start_after
from casework.runs.audit import AuditStamp
from casework.session import AppSession, Session

_IN_FILE, _IN_LOG, _NOWHERE = 2, 1, 0
_COLUMNS = "position, id, at, erased_by, reason, items, traces"


def issue(tx: Transaction, tenant: str, stamp: AuditStamp, erased: Erased) -> Erasure:
    anything = replace(erased, pending=()) != Erased()
    items = codec.dump(vars(erased)).decode()
    columns = (new_id(), stamp.now, stamp.by, stamp.reason, items)
    # A repeat that finds nothing left is no more finished than the erasure before it.
    [(unfinished,)] = tx.all("SELECT max(traces) FROM erasures WHERE traces > 0")
    traces = _IN_FILE if anything and tx.leaves_traces else unfinished or _NOWHERE
    tx.execute(
        "INSERT INTO erasures (tenant, id, at, erased_by, reason, items, traces)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        *(tenant, *columns, traces),
    )
    feed.note(tx, tenant, "erasure.done", columns[0], stamp.now)
    return _receipt((0, *columns, traces))


def _receipt(columns: Row) -> Erasure:
    _, receipt_id, at, by, reason, items, traces = columns
    name = f"erasure {receipt_id}"
    if not is_instant(at) or traces not in (_IN_FILE, _IN_LOG, _NOWHERE):
        raise Corrupt(f"{name} is unreadable", row=name)
    erased = codec.typed(items, Erased, name)
    return Erasure(
        **vars(erased), id=receipt_id, at=to_datetime(at), by=by, reason=reason, scrubbed=not traces
    )


def get(tx: Transaction, tenant: str, receipt_id: str) -> Erasure:
    sql = f"SELECT {_COLUMNS} FROM erasures WHERE tenant = ? AND id = ?"
    if found := tx.one(sql, tenant, receipt_id):
        return _receipt(found)
    raise NotFound(f"there is no erasure {receipt_id!r}", what="erasure", id=receipt_id)


def page(tx: Transaction, tenant: str, limit: int, after: str | None) -> Page[Erasure]:
    found = tx.all(
        f"SELECT {_COLUMNS} FROM erasures WHERE tenant = ? AND position < ?"
        " ORDER BY position DESC LIMIT ?",
        *(tenant, *start_after(after, HIGHEST), limit + 1),
    )
    return make_page(found, limit, _receipt, lambda columns: columns[:1])


async def scrub(database: Database) -> bool:
    """Finishes every erasure so far, of any tenant. False if a reader elsewhere prevents it."""
    sql = "SELECT max(position), max(traces) FROM erasures WHERE traces > 0"
    [(last, traces)] = await database.read(lambda tx: tx.all(sql))

    async def reached(stage: int) -> None:
        sql = "UPDATE erasures SET traces = ? WHERE traces > 0 AND traces > ? AND position <= ?"
        await database.write(lambda tx: tx.execute(sql, stage, stage, last))

    if traces == _IN_FILE:
        await database.rebuild_file()
        await reached(_IN_LOG)
    if traces:
        if not await database.empty_log():
            return False
        await reached(_NOWHERE)
    return True


async def scrubbed(session: Session, receipt: Erasure) -> Erasure:
    """Scrubs after an erasure. That has committed, so a failure here must not be raised."""
    if receipt.scrubbed or not isinstance(session, AppSession):  # a run leaves it to its worker
        return receipt
    try:
        return replace(receipt, scrubbed=await scrub(session.database))
    except Unavailable:
        return receipt
