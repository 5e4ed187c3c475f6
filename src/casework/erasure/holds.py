"""Legal holds. To place, lift or check one, the caller must lock the thing that is held."""

from typing import Literal

from casework.clock import is_instant, to_datetime
from casework.db import Transaction
from casework.db.transaction import Row
from casework.erasure.records import Hold
from casework.errors import Corrupt, OnHold
from casework.paging import Page, make_page, start_after
from casework.runs.audit import AuditStamp

Kind = Literal["memory", "run", "case"]

_SELECT = (
    "SELECT position, kind, id, held_by, reason, held_at, released_by, release_reason,"
    " released_at FROM holds WHERE tenant = ?"
)


def place(tx: Transaction, tenant: str, kind: Kind, thing: str, stamp: AuditStamp) -> bool:
    placed = tx.one(
        "INSERT INTO holds (tenant, kind, id, held_by, reason, held_at) VALUES (?, ?, ?, ?, ?, ?)"
        " ON CONFLICT DO NOTHING RETURNING position",
        *(tenant, kind, thing, stamp.by, stamp.reason, stamp.now),
    )
    return placed is not None


def lift(tx: Transaction, tenant: str, kind: Kind, thing: str, stamp: AuditStamp) -> bool:
    lifted = tx.one(
        "UPDATE holds SET released_by = ?, release_reason = ?, released_at = ?"
        " WHERE tenant = ? AND kind = ? AND id = ? AND released_at IS NULL RETURNING position",
        *(stamp.by, stamp.reason, stamp.now, tenant, kind, thing),
    )
    return lifted is not None


def among(tx: Transaction, tenant: str, kind: Kind, things: list[str]) -> list[Row]:
    return tx.among(
        "SELECT id, held_by FROM holds"
        " WHERE tenant = ? AND kind = ? AND released_at IS NULL AND id IN ({})",
        (tenant, kind),
        things,
    )


def refuse_if_held(tx: Transaction, tenant: str, kind: Kind, things: list[str]) -> None:
    for thing, _ in sorted(among(tx, tenant, kind, things)):
        if (hold := in_force(tx, tenant, kind, thing)) is None:
            continue
        problem = f"{kind} {hold.id!r} is on legal hold, placed by {hold.by} ({hold.reason})"
        raise OnHold(f"{problem}: nothing was erased", what=kind, id=hold.id)


def in_force(tx: Transaction, tenant: str, kind: str, thing: str) -> Hold | None:
    sql = f"{_SELECT} AND kind = ? AND id = ? AND released_at IS NULL"
    found = tx.one(sql, tenant, kind, thing)
    return None if found is None else _read(found)


def page(
    tx: Transaction, tenant: str, limit: int, after: str | None, *, released: bool
) -> Page[Hold]:
    found = tx.all(
        f"{_SELECT} AND position > ?"
        f"{'' if released else ' AND released_at IS NULL'} ORDER BY position LIMIT ?",
        *(tenant, *start_after(after, 0), limit + 1),
    )
    return make_page(found, limit, _read, lambda columns: columns[:1])


def count(tx: Transaction, tenant: str, *, released: bool) -> int:
    among = "" if released else " AND released_at IS NULL"
    return int(tx.all(f"SELECT count(*) FROM holds WHERE tenant = ?{among}", tenant)[0][0])


def _read(columns: Row) -> Hold:
    _, kind, thing, by, reason, at, lifted_by, why, lifted_at = columns
    if not is_instant(at) or not (lifted_at is None or is_instant(lifted_at)):
        name = f"a hold on {kind} {thing!r}"
        raise Corrupt(f"{name} has an unreadable time", row=name)
    lifted = None if lifted_at is None else to_datetime(lifted_at)
    return Hold(kind, thing, by, reason, to_datetime(at), lifted_by, why, lifted)
