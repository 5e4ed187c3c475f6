"""Finding and listing runs."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from casework.clock import to_datetime
from casework.codec.secrets import masked
from casework.db import Transaction
from casework.journal import rows
from casework.journal.rows import LIVE, RunRow, RunStatus
from casework.names import check_choice
from casework.paging import Page, make_page, read_cursor
from casework.runs import descendants, exclusives
from casework.runs.records import Run
from casework.runs.workers import SERVED, LiveWorkers, delay
from casework.session import Scope

Order = Literal["newest", "updated"]
Condition = tuple[str, tuple[Any, ...]]

# When a run was last updated before a given time, which later writes do not change.
_UPDATED_AS_OF = (
    "(SELECT max(at) FROM ("
    "SELECT at FROM journal j WHERE j.tenant = runs.tenant AND j.run_id = runs.id UNION ALL "
    "SELECT at FROM mailbox m WHERE m.tenant = runs.tenant AND m.run_id = runs.id"
    ") records WHERE at <= {})"
)

_UNOBSERVABLE = (
    "EXISTS (SELECT 1 FROM operations o"
    " WHERE o.tenant = runs.tenant AND o.run_id = runs.id AND o.state = 'error')"
)
_DESCENDANTS = (
    "(WITH RECURSIVE below AS (SELECT * FROM runs WHERE tenant = ? AND parent_id = ? UNION ALL"
    " SELECT r.* FROM below CROSS JOIN runs r"
    " WHERE r.tenant = below.tenant AND r.parent_id = below.id) SELECT * FROM below) runs"
)


@dataclass(frozen=True)
class Filter:
    status: str | None = None
    workflow: str | None = None
    case: str | None = None
    parent: str | None = None
    ancestor: str | None = None
    search: str | None = None


def get(tx: Transaction, scope: Scope, run_id: str) -> Run:
    row = rows.get(tx, scope.tenant, run_id)
    below = descendants.halted(tx, scope.tenant, [] if row.is_final else [row.id])
    return describe(row, below.get(row.id), LiveWorkers(tx), scope.now, detailed=True)


def find(tx: Transaction, scope: Scope, key: str) -> Run | None:
    found = tx.one(
        "SELECT r.id FROM run_keys k JOIN runs r ON r.tenant = k.tenant AND r.id = k.run_id"
        " WHERE k.tenant = ? AND k.key = ?",
        scope.tenant,
        key,
    )
    return _latest(tx, scope, found[0]) if found else None


def find_by_name(tx: Transaction, scope: Scope, name: str) -> Run | None:
    tenant = scope.tenant
    found = exclusives.claimants(tx, tenant, name)[-1:] or exclusives.newest(tx, tenant, name, 1)
    return _latest(tx, scope, found[0]) if found else None


def _latest(tx: Transaction, scope: Scope, run_id: str) -> Run:
    return get(tx, scope, rows.latest(tx, rows.get(tx, scope.tenant, run_id)).id)


def describe(
    row: RunRow, below: RunRow | None, live_workers: LiveWorkers, now: int, *, detailed: bool
) -> Run:
    """`below` is a descendant that needs repair."""
    held_up = held_up_by(below, detailed=detailed) if below else None
    reasons = [trouble(row, detailed=detailed), held_up]
    return Run(
        id=row.id,
        workflow=row.workflow,
        status=row.status,
        reason="; ".join(filter(None, reasons)) or delay(row, live_workers, now),
        key=row.key,
        label=row.label,
        case_id=row.case_id,
        parent_id=row.parent_id,
        started_by=row.started_by,
        created_at=to_datetime(row.created_at),
        updated_at=to_datetime(row.updated_at),
        flag=row.flag,
        spent=Decimal(row.spent),
        erased=bool(row.erased),
        version=row.version,
        priority=row.priority,
        exclusive=row.exclusive,
        successor_id=row.successor_id,
        exhausted=row.exhausted,
    )


def trouble(row: RunRow, *, detailed: bool) -> str | None:
    """Details can quote content, so a listing leaves them out."""

    def told(what: str | None, detail: str | None) -> str | None:
        return f"{what}: {masked(detail)}" if what and detail and detailed else what

    problem = told(row.problem, row.detail)
    pause = told(row.paused_by and f"paused by {row.paused_by}", row.pause_reason)
    return "; ".join(filter(None, [problem, row.doubt, pause])) or None


def held_up_by(descendant: RunRow, *, detailed: bool) -> str:
    why = trouble(descendant, detailed=detailed)
    return f"waiting for run {descendant.id} of {descendant.workflow}, which needs repair: {why}"


def page(
    tx: Transaction, scope: Scope, wanted: Filter, order: Order, limit: int, after: str | None
) -> Page[Run]:
    check_choice(order, ("newest", "updated"), "order")
    cursor = read_cursor(after, int, str, int) if after is not None else None
    found: dict[str, tuple[int, RunRow]] = {}
    source, of = (
        (_DESCENDANTS, [scope.tenant, wanted.ancestor]) if wanted.ancestor else ("runs", [])
    )
    related = bool(wanted.case or wanted.parent or wanted.ancestor)
    # One index range for each status, so that finished history is never walked for live runs.
    for few, branch in _branches(tx, scope, wanted, order):
        conditions = [
            ("tenant = ?", (scope.tenant,)),
            *branch,
            *_narrowing(scope, wanted, few or related),
        ]
        for rank, among in _rankings(order, cursor, few or related, wanted):
            past = [(f"({rank}, id) < (?, ?)", tuple(cursor[:2]))] if cursor else []
            where = [*conditions, *among, *past]
            for at, *columns in tx.all(
                f"SELECT {rank}, {rows.COLUMNS} FROM {source}"
                f" WHERE {' AND '.join(sql for sql, _ in where)} ORDER BY 1 DESC, id DESC LIMIT ?",
                *of,
                *(value for _, values in where for value in values),
                limit + 1,
            ):
                found[columns[1]] = (at, rows.from_columns(tuple(columns)))
    ranked = sorted(found.values(), key=lambda item: (item[0], item[1].id), reverse=True)
    live_workers = LiveWorkers(tx)
    below = descendants.halted(tx, scope.tenant, [row.id for _, row in ranked if not row.is_final])
    return make_page(
        ranked,
        limit,
        lambda item: describe(
            item[1], below.get(item[1].id), live_workers, scope.now, detailed=False
        ),
        lambda item: (item[0], item[1].id, cursor[2] if cursor else ranked[0][0]),
    )


def _rankings(
    order: Order, cursor: list[Any] | None, few: bool, wanted: Filter
) -> list[tuple[str, list[Condition]]]:
    """Later pages keep the order of the first: a run updated since then stays where it was."""
    if order == "newest":
        # A sum keeps the planner off the column's index, which would walk all history.
        return [("created_at + 0" if wanted.case else "created_at", [])]
    column = "updated_at" if few else "rested_at"
    if cursor is None:
        return [(column, [(f"{column} IS NOT NULL", ())])]
    as_of = int(cursor[2])
    return [
        (column, [(f"{column} <= ?", (as_of,))]),
        (_UPDATED_AS_OF.format(as_of), [(f"{column} > ?", (as_of,))]),
    ]


def _branches(
    tx: Transaction, scope: Scope, wanted: Filter, order: Order
) -> list[tuple[bool, list[Condition]]]:
    """Conditions to list apart and merge, each with whether it picks out few runs."""

    def status(name: str) -> Condition:
        return "status = ?", (str(name),)

    if wanted.status is None:
        owned = [(True, [("rested_at IS NULL", ())])] if order == "updated" else []
        return [(False, []), *owned]
    if wanted.status == "active":
        return [(True, [status(live)]) for live in LIVE]
    if wanted.status in ("needs_attention", "stalled"):
        lease_time = (tx.lease_time(),)
        unserved = (f"queue NOT IN (SELECT queue FROM ({SERVED}) served)", lease_time)
        deserted = (f"owner NOT IN (SELECT id FROM ({SERVED}) served)", lease_time)
        asking = (
            "EXISTS (SELECT 1 FROM watches w"
            " WHERE w.tenant = runs.tenant AND w.run_id = runs.id AND w.topic LIKE 'task %')",
            (),
        )
        for_a_person = [
            (True, [status(RunStatus.NEEDS_REPAIR)]),
            *((True, [status(each), asking]) for each in (RunStatus.WAITING, RunStatus.RUNNING)),
        ]
        return [
            *(for_a_person if wanted.status == "needs_attention" else ()),
            (True, [status(RunStatus.PAUSED), ("(exhausted IS NOT NULL OR copied = 1)", ())]),
            (True, [status(RunStatus.WAITING), (_UNOBSERVABLE, ())]),
            (True, [("flag IS NOT NULL", ())]),
            (True, [status(RunStatus.QUEUED), unserved]),
            (True, [status(RunStatus.WAITING), ("wake_at + 0 <= ?", (scope.now,)), unserved]),
            (True, [status(RunStatus.RUNNING), deserted]),
        ]
    check_choice(wanted.status, [*RunStatus, "active", "needs_attention", "stalled"], "the status")
    if wanted.status != RunStatus.COMPLETED:
        return [(True, [status(wanted.status)])]
    # Most runs are completed, so the index of the order finds a page of them soonest.
    return [
        (False, [("status || '' = 'completed'", ()) if order == "updated" else status("completed")])
    ]


def _narrowing(scope: Scope, wanted: Filter, few: bool) -> list[Condition]:
    conditions: list[Condition] = []
    if wanted.workflow:
        conditions.append(("workflow || '' = ?" if few else "workflow = ?", (wanted.workflow,)))
    if wanted.case:
        attached = "id IN (SELECT run_id FROM case_runs WHERE tenant = ? AND case_id = ?)"
        conditions.append((attached, (scope.tenant, wanted.case)))
    if wanted.parent:
        conditions.append(("parent_id = ?", (wanted.parent,)))
    if wanted.search:
        literal = re.sub(r"[%_!]", r"!\g<0>", wanted.search.casefold())
        # As a CASE, or PostgreSQL would take any text for rare, and sort all that have it.
        has_it = "CASE WHEN search LIKE ? ESCAPE '!' THEN TRUE ELSE FALSE END"
        conditions.append((has_it, (f"%{literal}%",)))
    return conditions
