"""A batch's rows: which run each item has, and which items were refused."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from casework.batches.records import BatchReport
from casework.db import Table, Transaction
from casework.errors import Conflict, NotFound
from casework.journal import rows
from casework.journal.rows import RunRow, RunStatus
from casework.names import storable
from casework.runs import descendants, starting
from casework.runs.starting import Start, Started
from casework.session import Scope

MAX_LISTED = 1000

_ITEMS = Table.of("batch_items", "tenant batch_id key place run_id", key=3)
_HALTED = (RunStatus.PAUSED, RunStatus.NEEDS_REPAIR)
_NEEDS_ATTENTION = {RunStatus.FAILED, RunStatus.CANCELLED, *_HALTED}
_PAGE = 500


class Scan(NamedTuple):
    """One pass over a batch's stream, numbered from 1. The tables call it a reading."""

    tenant: str
    batch_id: str
    number: int


class Refusal(NamedTuple):
    name: str
    reason: str
    kind: str = "invalid"


class Item(NamedTuple):
    place: int
    key: str
    #: `None` once it has been removed.
    run: RunRow | None


def begin(tx: Transaction, scope: Scope, batch_id: str, workflow: str) -> Scan:
    [(known, number)] = tx.all(
        "INSERT INTO batches (tenant, id, workflow, created_at, readings, items)"
        " VALUES (?, ?, ?, ?, 1, 0) ON CONFLICT (tenant, id)"
        " DO UPDATE SET readings = batches.readings + 1 RETURNING workflow, readings",
        *(scope.tenant, batch_id, workflow, scope.now),
    )
    if known != workflow:
        problem = f"batch {batch_id!r} runs {known}, not {workflow}: give this one another id"
        raise Conflict(problem, batch_id=batch_id, workflow=known)
    return Scan(scope.tenant, batch_id, number)


def admit(tx: Transaction, scan: Scan, entries: Sequence[Start | Refusal]) -> list[Started]:
    """Starts the items that have no run yet, and returns the runs of all that have one."""
    batch = scan.tenant, scan.batch_id
    # The lock keeps items numbered in the stream's order when several scans run at once.
    locked = tx.soon("SELECT items FROM batches WHERE tenant = ? AND id = ? FOR UPDATE", *batch)
    starts = [entry for entry in entries if isinstance(entry, Start)]
    refusals = [entry for entry in entries if isinstance(entry, Refusal)]
    listed = tx.fetch_soon(_ITEMS, [(*batch, start.key) for start in starts])
    outcomes = starting.start_all(tx, starts)
    [(count,)], known, runs = locked(), {found[2] for found in listed()}, []
    for start, outcome in zip(starts, outcomes, strict=True):
        if isinstance(outcome, Exception):
            kind = "conflict" if isinstance(outcome, Conflict) else "invalid"
            refusals.append(Refusal(str(start.key), str(outcome), kind))
            continue
        runs.append(outcome)
        if start.key not in known:
            known.add(start.key)
            count += 1
            tx.insert(_ITEMS, (*batch, start.key, count, outcome.id))
    tx.execute("UPDATE batches SET items = ? WHERE tenant = ? AND id = ?", count, *batch)
    for name, reason, kind in refusals:
        tx.execute(
            "INSERT INTO batch_refusals (tenant, batch_id, kind, name, reading, reason)"
            " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (tenant, batch_id, kind, name)"
            " DO UPDATE SET reading = excluded.reading, reason = excluded.reason"
            " WHERE batch_refusals.reading < excluded.reading",
            *(*batch, kind, name, scan.number, storable(reason)),
        )
    return runs


def finish(tx: Transaction, scan: Scan) -> None:
    """Deletes the refusals of earlier scans: this scan did not repeat them."""
    tx.all("SELECT 1 FROM batches WHERE tenant = ? AND id = ? FOR UPDATE", *scan[:2])
    sql = "DELETE FROM batch_refusals WHERE tenant = ? AND batch_id = ? AND reading < ?"
    tx.execute(sql, *scan)


def runs_by_id(tx: Transaction, tenant: str, ids: Sequence[str]) -> dict[str, RunRow]:
    """A run that has restarted is replaced by its latest successor."""
    found = tx.fetch(rows.WHOLE, [(tenant, run_id) for run_id in ids])
    return {row.id: rows.latest(tx, row) for row in map(rows.from_columns, found)}


def pages(tx: Transaction, tenant: str, batch_id: str, after: int = 0) -> Iterator[list[Item]]:
    while found := tx.all(
        "SELECT place, key, run_id FROM batch_items"
        " WHERE tenant = ? AND batch_id = ? AND place > 0 AND place > ? ORDER BY place LIMIT ?",
        *(tenant, batch_id, after, _PAGE),
    ):
        runs = runs_by_id(tx, tenant, [run_id for _, _, run_id in found])
        yield [Item(place, key, runs.get(run_id)) for place, key, run_id in found]
        after = found[-1][0]


def report(tx: Transaction, tenant: str, batch_id: str) -> BatchReport:
    batch = tx.one("SELECT workflow FROM batches WHERE tenant = ? AND id = ?", tenant, batch_id)
    if batch is None:
        raise NotFound(f"there is no batch {batch_id!r}", what="batch", id=batch_id)
    counts: Counter[RunStatus] = Counter()
    attention: list[str] = []
    spent, removed, troubled, cursor, unbroken = Decimal(0), 0, 0, None, True
    for page in pages(tx, tenant, batch_id):
        live = [run.id for _, _, run in page if run and not run.is_final]
        held_up = descendants.halted(tx, tenant, live, _HALTED)
        for _, key, run in page:
            if unbroken := unbroken and (run is None or run.is_final):
                cursor = key
            if run is None:
                removed += 1
                continue
            counts[run.status] += 1
            spent += Decimal(run.spent)
            if run.status in _NEEDS_ATTENTION or run.flag or run.id in held_up:
                troubled += 1
                if troubled <= MAX_LISTED:
                    attention.append(key)
    conflicts, invalid = (_refused(tx, tenant, batch_id, kind) for kind in ("conflict", "invalid"))
    sql = "SELECT count(*) FROM batch_refusals WHERE tenant = ? AND batch_id = ?"
    [(refused,)] = tx.all(sql, tenant, batch_id)
    return BatchReport(
        id=batch_id,
        workflow=batch[0],
        counts={status: counts[status] for status in RunStatus if counts[status]},
        removed=removed,
        spent=spent,
        cursor=cursor,
        attention=tuple(attention),
        conflicts=conflicts,
        invalid=invalid,
        unlisted=troubled + refused - len(attention) - len(conflicts) - len(invalid),
    )


def _refused(tx: Transaction, tenant: str, batch_id: str, kind: str) -> dict[str, str]:
    found = tx.all(
        "SELECT name, reason FROM batch_refusals WHERE tenant = ? AND batch_id = ? AND kind = ?"
        " ORDER BY name LIMIT ?",
        *(tenant, batch_id, kind, MAX_LISTED),
    )
    return dict(found)
