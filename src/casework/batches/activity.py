"""Finds the active runs of a batch: those that need no event, person or long wait to go on."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from casework.batches import store
from casework.db import Transaction
from casework.journal import ledger, rows
from casework.journal.rows import UNFINISHED, RunRow
from casework.runs.workers import LiveWorkers, is_due


class Activity(IntEnum):
    """The highest of a run and its descendants counts. An idle run has none."""

    #: It could run, but no worker has its workflow.
    NO_WORKER = 1
    RUNNABLE = 2


class Criteria(NamedTuple):
    now: int
    #: A run counts as active if its sleep or backoff ends by this time.
    horizon: int
    count_no_worker: bool


def of_runs(
    tx: Transaction, tenant: str, ids: Sequence[str], criteria: Criteria
) -> dict[str, Activity]:
    """Idle runs are left out."""
    return _of_trees(tx, tenant, store.runs_by_id(tx, tenant, ids).values(), criteria)


def search(
    tx: Transaction, scan: store.Scan, after: int, criteria: Criteria
) -> tuple[set[str], int]:
    """The active runs of the first page that has any, and the place up to which all have ended."""
    unbroken = True
    for page in store.pages(tx, scan.tenant, scan.batch_id, after):
        live = [item.run for item in page if item.run and not item.run.is_final]
        if unbroken := unbroken and not live:
            after = page[-1].place
        if found := _of_trees(tx, scan.tenant, live, criteria):
            return set(found), after
    return set(), after


def _of_trees(
    tx: Transaction, tenant: str, runs: Iterable[RunRow], criteria: Criteria
) -> dict[str, Activity]:
    level = [(row.id, row) for row in runs if not row.is_final]
    served = LiveWorkers(tx).queues if level else set()
    activities: dict[str, Activity] = {}
    while level:
        for root, row in level:
            if activities.get(root) is not Activity.RUNNABLE and _is_runnable(tx, row, criteria):
                if row.queue in served:
                    activities[root] = Activity.RUNNABLE
                elif criteria.count_no_worker:
                    activities[root] = Activity.NO_WORKER
        roots = {
            row.id: root for root, row in level if activities.get(root) is not Activity.RUNNABLE
        }
        level = [(roots[str(row.parent_id)], row) for row in _children(tx, tenant, list(roots))]
    return activities


def _is_runnable(tx: Transaction, row: RunRow, criteria: Criteria) -> bool:
    if row.owner is not None or is_due(row, criteria.now):
        return True
    if not is_due(row, criteria.horizon):
        return False
    # The batch does not wait for the timeout of an event, a task or a deadline.
    calls = ledger.load(tx, row, payloads=False)[0].open.values()
    return not any(call.kind.traits.is_external for call in calls)


def _children(tx: Transaction, tenant: str, parents: list[str]) -> Iterable[RunRow]:
    sql = f"SELECT {rows.COLUMNS} FROM runs WHERE tenant = ? AND parent_id IN ({{}})"
    return map(rows.from_columns, tx.among(f"{sql} AND {UNFINISHED}", (tenant,), parents))
