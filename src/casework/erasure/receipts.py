"""Erasure receipts, and scrubbing deleted rows out of SQLite's files."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from casework import codec
from casework.clock import is_instant, to_datetime
from casework.db import Database, Transaction
from casework.db.transaction import Row
from casework.erasure import keys
from casework.erasure.records import Erased, Erasure, Reach
from casework.errors import Corrupt, NotFound, Unavailable
from casework.feed import log as feed
from casework.names import new_id
from casework.paging import HIGHEST, Page, make_page, start_after
from casework.runs.audit import AuditStamp
from casework.session import AppSession, Session

_IN_FILE, _IN_LOG, _NOWHERE = 2, 1, 0
_COLUMNS = "position, id, at, erased_by, reason, items, traces, origin"

#: Each reach in words, for the CLI and the console.
WORDS = {
    "tables": "Gone from the tables. The database's files, its log and backups may still hold it.",
    "files": "Gone from the database's files. Earlier backups and exports still hold it.",
    "backups": "Its keys are destroyed, so no backup or log gives more than names for look-ups.",
}
_KEYS_REMAIN = (
    "EXISTS (SELECT 1 FROM doomed_keys d WHERE d.tenant = erasures.tenant"
    " AND d.erasure_id = erasures.id)"
)


def issue(tx: Transaction, tenant: str, stamp: AuditStamp, erased: Erased) -> Erasure:
    origin = keys.claim(tx, tenant, receipt_id := new_id())
    what = _items(erased), _traces(tx, erased, origin), origin
    columns = (receipt_id, stamp.now, stamp.by, stamp.reason, *what)
    tx.execute(
        "INSERT INTO erasures (tenant, id, at, erased_by, reason, items, traces, origin)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        *(tenant, *columns),
    )
    if not erased.pending:
        feed.note(tx, tenant, "erasure.done", columns[0], stamp.now)
    return _receipt(tx, (0, *columns))


def _items(erased: Erased) -> str:
    return codec.dump(vars(erased)).decode()


def _traces(tx: Transaction, erased: Erased, origin: int) -> int:
    anything = origin or replace(erased, pending=()) != Erased()
    if anything and tx.is_encrypted:  # the file holds nothing that can be read without the keys
        return _IN_LOG
    if anything and tx.leaves_traces:
        return _IN_FILE
    # A repeat that finds nothing left is no more finished than the erasure before it.
    return tx.all("SELECT max(traces) FROM erasures WHERE traces > 0")[0][0] or _NOWHERE


def wait_for(
    tx: Transaction, tenant: str, receipt_id: str, reasons: dict[str, str], digests: list[str]
) -> None:
    """Keeps the erasure open until these runs have ended."""
    for run_id, why in reasons.items():
        tx.execute(
            "INSERT INTO erasure_waits (tenant, erasure_id, run_id, digests, why)"
            " VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            *(tenant, receipt_id, run_id, " ".join(digests), why),
        )


def extend(
    tx: Transaction, tenant: str, receipt: Erasure, more: Erased, ended: list[str], now: int
) -> None:
    """Adds to an open erasure's receipt, which no longer waits for the `ended` runs."""

    def both(part: str, without: Iterable[str] = ()) -> Any:
        return tuple(sorted({*getattr(receipt, part), *getattr(more, part)}.difference(without)))

    gone = [*ended, *more.runs]
    whole = Erased(
        memories=receipt.memories | more.memories,
        reasons=more.reasons | receipt.reasons,
        runs=tuple(sorted({*both("runs"), *ended})),
        **{part: both(part) for part in ("cases", "attachments", "events", "tasks", "threads")},
        **{part: both(part, gone) for part in ("pending", "blocking")},
    )
    sql = "DELETE FROM erasure_waits WHERE tenant = ? AND erasure_id = ? AND run_id IN ({})"
    tx.among(sql, (tenant, receipt.id), gone)
    origin = keys.claim(tx, tenant, receipt.id)
    tx.execute(
        "UPDATE erasures SET items = ?, traces = ?, parts = parts + 1,"
        " origin = CASE WHEN origin < ? THEN ? ELSE origin END WHERE tenant = ? AND id = ?",
        *(_items(whole), _traces(tx, more, origin), origin, origin, tenant, receipt.id),
    )
    if not whole.pending:
        feed.note(tx, tenant, "erasure.done", receipt.id, now)


def _receipt(tx: Transaction, columns: Row) -> Erasure:
    _, receipt_id, at, by, reason, items, traces, origin = columns
    name = f"erasure {receipt_id}"
    if not is_instant(at) or traces not in (_IN_FILE, _IN_LOG, _NOWHERE):
        raise Corrupt(f"{name} is unreadable", row=name)
    erased = codec.typed(items, Erased, name)
    reach: Reach = "files" if tx.leaves_traces and not traces else "tables"
    if origin == keys.ALWAYS_ENCRYPTED and not traces:
        reach = "backups"
    return Erasure(
        **vars(erased),
        id=receipt_id,
        at=to_datetime(at),
        by=by,
        reason=reason,
        scrubbed=not traces,
        reach=reach,
        open=bool(erased.pending),
    )


def get(tx: Transaction, tenant: str, receipt_id: str, lock: str = "") -> Erasure:
    sql = f"SELECT {_COLUMNS} FROM erasures WHERE tenant = ? AND id = ? {lock}"
    if found := tx.one(sql, tenant, receipt_id):
        return _receipt(tx, found)
    raise NotFound(f"there is no erasure {receipt_id!r}", what="erasure", id=receipt_id)


def page(tx: Transaction, tenant: str, limit: int, after: str | None) -> Page[Erasure]:
    found = tx.all(
        f"SELECT {_COLUMNS} FROM erasures WHERE tenant = ? AND position < ?"
        " ORDER BY position DESC LIMIT ?",
        *(tenant, *start_after(after, HIGHEST), limit + 1),
    )
    return make_page(found, limit, partial(_receipt, tx), lambda columns: columns[:1])


async def scrub(database: Database) -> bool:
    """Finishes every erasure so far, of any tenant. False if a reader elsewhere prevents it."""
    if database.keys:
        await keys.destroy(database)
    sql = f"SELECT traces, position, parts FROM erasures WHERE traces > 0 AND NOT {_KEYS_REMAIN}"
    unfinished = await database.read(lambda tx: tx.all(sql))
    traces = max((each[0] for each in unfinished), default=_NOWHERE)

    def note(tx: Transaction, stage: int) -> None:
        # An open erasure that has taken more in the meantime has left new traces.
        sql = "UPDATE erasures SET traces = ? WHERE traces > ? AND position = ? AND parts = ?"
        for _, position, parts in unfinished:
            tx.execute(sql, stage, stage, position, parts)

    if traces == _IN_FILE:
        await database.rebuild_file()
        await database.write(partial(note, stage=_IN_LOG))
    if traces:
        if not await database.empty_log():
            return False
        await database.write(partial(note, stage=_NOWHERE))
    return True


async def scrubbed(session: Session, receipt: Erasure) -> Erasure:
    """Scrubs after an erasure. That has committed, so a failure here must not be raised."""
    if receipt.scrubbed or not isinstance(session, AppSession):  # a run leaves it to its worker
        return receipt
    try:
        await scrub(session.database)
        now = await session.query(lambda tx, scope: get(tx, scope.tenant, receipt.id))
    except Unavailable:
        return receipt
    return replace(receipt, scrubbed=now.scrubbed, reach=now.reach)
