"""Which of a batch's runs can move without an event, a person or a long wait."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from casework.batches import store
from casework.db import Transaction
from casework.journal import ledger, rows
from casework.journal.entries import CallKind
from casework.journal.rows import RunRow
from casework.runs.staffing import Staff, is_due
from casework.runs.statuses import UNFINISHED

_FROM_OUTSIDE = {CallKind.WAIT, CallKind.TASK, CallKind.DEADLINE}


class Motion(IntEnum):
    """A run has the greatest motion of itself and its descendants, or else is still."""

    #: It would move, but no worker has its workflow.
    UNSERVED = 1
    MOVING = 2


class Outlook(NamedTuple):
    now: int
    #: A sleep or a backoff that ends by then counts as moving.
    horizon: int
    with_unserved: bool


def of_runs(
    tx: Transaction, tenant: str, ids: Sequence[str], outlook: Outlook
) -> dict[str, Motion]:
    """Those that are still are left out."""
    return _of_trees(tx, tenant, store.runs_by_id(tx, tenant, ids).values(), outlook)


def search(
    tx: Transaction, reading: store.Reading, after: int, outlook: Outlook
) -> tuple[set[str], int]:
    """Some runs that are not still, if there are any, and a place up to which all have ended."""
    unbroken = True
    for page in store.pages(tx, reading.tenant, reading.batch_id, after):
        live = [item.run for item in page if item.run and not item.run.is_final]
        if unbroken := unbroken and not live:
            after = page[-1].place
        if found := _of_trees(tx, reading.tenant, live, outlook):
            return set(found), after
    return set(), after


def _of_trees(
    tx: Transaction, tenant: str, runs: Iterable[RunRow], outlook: Outlook
) -> dict[str, Motion]:
    level = [(row.id, row) for row in runs if not row.is_final]
    served = Staff(tx).queues if level else set()
    motions: dict[str, Motion] = {}
    while level:
        for root, row in level:
            if motions.get(root) is not Motion.MOVING and _would_move(tx, row, outlook):
                if row.queue in served:
                    motions[root] = Motion.MOVING
                elif outlook.with_unserved:
                    motions[root] = Motion.UNSERVED
        roots = {row.id: root for root, row in level if motions.get(root) is not Motion.MOVING}
        level = [(roots[str(row.parent_id)], row) for row in _children(tx, tenant, list(roots))]
    return motions


def _would_move(tx: Transaction, row: RunRow, outlook: Outlook) -> bool:
    if row.owner is not None or is_due(row, outlook.now):
        return True
    if not is_due(row, outlook.horizon):
        return False
    # The timeout of a wait for somebody else is nothing to stay for.
    calls = ledger.load(tx, row, payloads=False)[0].open.values()
    return not any(call.kind in _FROM_OUTSIDE for call in calls)


def _children(tx: Transaction, tenant: str, parents: list[str]) -> Iterable[RunRow]:
    sql = f"SELECT {rows.COLUMNS} FROM runs WHERE tenant = ? AND parent_id IN ({{}})"
    return map(rows.from_columns, tx.among(f"{sql} AND {UNFINISHED}", (tenant,), parents))
