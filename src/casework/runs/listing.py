"""Finding and listing runs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from casework import codec
from casework.clock import SECOND, Duration, from_datetime, from_duration, to_datetime
from casework.codec.secrets import masked
from casework.db import Transaction
from casework.journal import rows
from casework.journal.rows import LIVE, RunRow, RunStatus
from casework.names import check_choice, check_optional_name
from casework.paging import Page, make_page, read_cursor
from casework.runs import descendants, exclusives, locks, tags
from casework.runs.records import Run
from casework.runs.workers import SERVED, LiveWorkers, delay
from casework.session import Scope

Order = Literal["newest", "updated"]
Condition = tuple[str, tuple[Any, ...]]

_STATUSES = (*RunStatus, "active", "needs_attention", "stalled")
_NAMES = {
    "status": "the status",
    "workflow": "the workflow",
    "case": "the case id",
    "parent": "the parent's id",
    "ancestor": "the ancestor's id",
    "search": "the search",
    "error": "the error's class name",
}

# When a run was last updated before a given time, which later writes do not change.
_UPDATED_AS_OF = (
    "(SELECT max(at) FROM ("
    "SELECT at FROM journal j WHERE j.tenant = runs.tenant AND j.run_id = runs.id UNION ALL "
    "SELECT at FROM mailbox m WHERE m.tenant = runs.tenant AND m.run_id = runs.id"
    ") records WHERE at <= {})"
)

# Longer than a check needs after a crash.
_LONG_DOUBT = 300 * SECOND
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
    tags: tuple[tuple[str, str], ...] = ()
    since: int | None = None
    until: int | None = None
    error: str | None = None

    @classmethod
    def of(cls, now: int, **given: Any) -> "Filter":
        """Checks the filters that a caller gave."""
        search = given.get("search")
        given["search"] = (search.strip() or None) if isinstance(search, str) else search
        names = {name: check_optional_name(given.get(name), what) for name, what in _NAMES.items()}
        if names["error"]:  # only a failed run has one
            names["status"] = names["status"] or RunStatus.FAILED
        if names["status"] is not None:
            check_choice(names["status"], _STATUSES, "the status")
        wanted_tags = {} if given.get("tags") is None else tags.check_tags(given["tags"])
        return cls(
            **names,
            tags=tuple(wanted_tags.items()),
            since=_instant(given.get("since"), now, "since"),
            until=_instant(given.get("until"), now, "until"),
        )

    @property
    def is_related(self) -> bool:
        """Whether another table, or the runs' family, leads to the runs."""
        return bool(self.case or self.parent or self.ancestor or self.tags)


def _instant(given: datetime | Duration | None, now: int, what: str) -> int | None:
    if given is None:
        return None
    return (
        from_datetime(given, what)
        if isinstance(given, datetime)
        else now - from_duration(given, what)
    )


def get(tx: Transaction, scope: Scope, run_id: str) -> Run:
    found = tx.fetch_soon(rows.WHOLE, [(scope.tenant, run_id)])
    any_halted, live_workers = descendants.any_halted(tx, scope.tenant), LiveWorkers(tx)
    if not found():
        raise rows.missing(run_id)
    row = rows.from_columns(found()[0])
    below = descendants.halted(
        tx, scope.tenant, [row.id] if any_halted() and not row.is_final else []
    )
    run = describe(row, below.get(row.id), live_workers, scope.now, detailed=True)
    return _naming_holders(tx, scope, [run])[0]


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
        progress=row.progress and codec.load(row.progress, f"the progress of run {row.id}"),
        tags=tags.of_run(row),
    )


def _naming_holders(tx: Transaction, scope: Scope, runs: Sequence[Run]) -> list[Run]:
    """Locks change hands while a waiter sleeps, so its stored reason cannot name the holder."""
    waiters = [
        run.id for run in runs if run.status is RunStatus.WAITING and "lock" in (run.reason or "")
    ]
    held_by = locks.holders_ahead_of(tx, scope.tenant, waiters)

    def naming(run: Run, first: str, holders: int) -> Run:
        others = f" and {holders - 1:,} more" if holders > 1 else ""
        return replace(run, reason=f"{run.reason}; the lock is held by run {first}{others}")

    return [naming(run, *held_by[run.id]) if run.id in held_by else run for run in runs]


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
    source, of = _source(scope, wanted)
    for few, conditions in _selections(tx, scope, wanted, order):
        for rank, among in _rankings(order, cursor, few, wanted):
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
    listed = make_page(
        ranked,
        limit,
        lambda item: describe(
            item[1], below.get(item[1].id), live_workers, scope.now, detailed=False
        ),
        lambda item: (item[0], item[1].id, cursor[2] if cursor else ranked[0][0]),
    )
    return Page(tuple(_naming_holders(tx, scope, listed)), listed.next)


def matches(tx: Transaction, scope: Scope, wanted: Filter) -> list[tuple[str, str | None]]:
    """Each matching run's id and what it needs repaired, if anything, oldest first."""
    sql, values = union(tx, scope, wanted, "created_at, id, doubt")
    return [(run_id, doubt) for _, run_id, doubt in sorted(tx.all(sql, *values))]


def count(tx: Transaction, scope: Scope, wanted: Filter) -> int:
    sql, values = union(tx, scope, wanted, "id")
    return int(tx.all(f"SELECT count(*) FROM ({sql}) matching", *values)[0][0])


def union(tx: Transaction, scope: Scope, wanted: Filter, columns: str) -> Condition:
    source, of = _source(scope, wanted)
    selects, values = [], list[Any]()
    for _, where in _selections(tx, scope, wanted, "newest"):
        conditions = " AND ".join(sql for sql, _ in where)
        selects.append(f"SELECT {columns} FROM {source} WHERE {conditions}")
        values += [*of, *(value for _, given in where for value in given)]
    return " UNION ".join(selects), tuple(values)


def _source(scope: Scope, wanted: Filter) -> Condition:
    return (_DESCENDANTS, (scope.tenant, wanted.ancestor)) if wanted.ancestor else ("runs", ())


def _selections(
    tx: Transaction, scope: Scope, wanted: Filter, order: Order
) -> Iterator[tuple[bool, list[Condition]]]:
    """One index range for each status, so that finished history is never walked for live runs."""
    for few, branch in _branches(tx, scope, wanted, order):
        narrow = few or wanted.is_related
        yield narrow, [("tenant = ?", (scope.tenant,)), *branch, *_narrowing(scope, wanted, narrow)]


def _rankings(
    order: Order, cursor: list[Any] | None, few: bool, wanted: Filter
) -> list[tuple[str, list[Condition]]]:
    """Later pages keep the order of the first: a run updated since then stays where it was."""
    if order == "newest":
        # A sum keeps the planner off the column's index, which would walk all history.
        return [("created_at + 0" if wanted.case or wanted.tags else "created_at", [])]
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
            (True, [("doubted_at <= ?", (scope.now - _LONG_DOUBT,))]),
            (True, [status(RunStatus.QUEUED), unserved]),
            (True, [status(RunStatus.WAITING), ("wake_at + 0 <= ?", (scope.now,)), unserved]),
            (True, [status(RunStatus.RUNNING), deserted]),
        ]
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
    for tag in wanted.tags:
        tagged = "id IN (SELECT run_id FROM run_tags WHERE tenant = ? AND name = ? AND value = ?)"
        conditions.append((tagged, (scope.tenant, *tag)))
    created = "created_at + 0" if wanted.case or wanted.tags else "created_at"
    if wanted.since is not None:
        conditions.append((f"{created} >= ?", (wanted.since,)))
    if wanted.until is not None:
        conditions.append((f"{created} < ?", (wanted.until,)))
    if wanted.error:
        conditions.append(("problem = ? AND status || '' = 'failed'", (wanted.error,)))
    if wanted.search:
        literal = re.sub(r"[%_!]", r"!\g<0>", wanted.search.casefold())
        # As a CASE, or PostgreSQL would take any text for rare, and sort all that have it.
        has_it = "CASE WHEN search LIKE ? ESCAPE '!' THEN TRUE ELSE FALSE END"
        conditions.append((has_it, (f"%{literal}%",)))
    return conditions
