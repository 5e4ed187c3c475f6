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
    if held := among(tx, tenant, kind, things):
        thing, by = min(held)
        problem = f"{kind} {thing!r} is on legal hold, placed by {by}: nothing was erased"
        raise OnHold(problem, what=kind, id=thing)


def page(
    tx: Transaction, tenant: str, limit: int, after: str | None, *, released: bool
) -> Page[Hold]:
    found = tx.all(
        "SELECT position, kind, id, held_by, reason, held_at, released_by, release_reason,"
        " released_at FROM holds WHERE tenant = ? AND position > ?"
        f"{'' if released else ' AND released_at IS NULL'} ORDER BY position LIMIT ?",
        *(tenant, *start_after(after, 0), limit + 1),
    )

    def hold(columns: Row) -> Hold:
        _, kind, thing, by, reason, at, lifted_by, why, lifted_at = columns
        if not is_instant(at) or not (lifted_at is None or is_instant(lifted_at)):
            name = f"a hold on {kind} {thing!r}"
            raise Corrupt(f"{name} has an unreadable time", row=name)
        lifted = None if lifted_at is None else to_datetime(lifted_at)
        return Hold(kind, thing, by, reason, to_datetime(at), lifted_by, why, lifted)

    return make_page(found, limit, hold, lambda columns: columns[:1])
