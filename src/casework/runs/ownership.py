"""Which worker has which run. A lease belongs to the worker; each run has a generation."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.errors import Corrupt
from casework.journal import ledger, mailbox, rows
from casework.journal.rows import RunKey, RunRow, Tip

logger = logging.getLogger("casework.worker")

_WORKFLOWS = Table.of("worker_workflows", "worker workflow")


class Lost(Exception):
    """The run is no longer this worker's."""


@dataclass(frozen=True)
class Claim:
    tenant: str
    run_id: str
    parent_id: str | None
    worker: str
    generation: int

    @classmethod
    def of(cls, row: RunRow, worker: str) -> "Claim":
        return cls(row.tenant, row.id, row.parent_id, worker, row.generation)

    @property
    def key(self) -> RunKey:
        return self.tenant, self.run_id

    def holds(self, row: Tip) -> bool:
        return row.owner == self.worker and row.generation == self.generation


class Queue(NamedTuple):
    """The runs of one workflow that are ready (1) or asleep (0), and when the first is due."""

    workflow: str
    ready: int
    first: int


class Outlook(NamedTuple):
    with_mail: list[RunKey]
    queues: list[Queue]


def enlist(tx: Transaction, worker: str, lease: int) -> None:
    tx.execute(
        "INSERT INTO workers (id, expires_at) VALUES (?, ?)", worker, tx.lease_time() + lease
    )


def renew(tx: Transaction, worker: str, lease: int) -> bool:
    """False once the worker has been dismissed; its runs are then gone for good."""
    sql = "UPDATE workers SET expires_at = ? WHERE id = ? RETURNING id"
    return tx.one(sql, tx.lease_time() + lease, worker) is not None


def advertise(tx: Transaction, worker: str, workflows: Collection[str]) -> None:
    if _hold_worker(tx, worker, "FOR KEY SHARE"):
        tx.execute("DELETE FROM worker_workflows WHERE worker = ?", worker)
        for workflow in workflows:
            tx.insert(_WORKFLOWS, (worker, workflow))


def _hold_worker(tx: Transaction, worker: str, lock: str) -> Row | None:
    return tx.one(f"SELECT expires_at FROM workers WHERE id = ? {lock}", worker)


def look(tx: Transaction, worker: str) -> Outlook:
    """All that a poll needs, in one query whose cost ignores how many runs wait."""
    first = (
        "(SELECT min(wake_at) FROM runs r"
        " WHERE r.workflow = w.workflow AND r.ready = {} AND r.wake_at IS NOT NULL)"
    )
    found = tx.all(
        f"SELECT NULL, w.workflow, {first.format(0)}, {first.format(1)}"
        " FROM worker_workflows w WHERE w.worker = ?"
        " UNION ALL SELECT tenant, id, NULL, NULL FROM runs WHERE owner = ? AND unread = 1",
        worker,
        worker,
    )
    return Outlook(
        [(tenant, name) for tenant, name, _, _ in found if tenant is not None],
        [
            Queue(name, ready, first)
            for _, name, *firsts in found
            for ready, first in enumerate(firsts)
            if first is not None
        ],
    )


def claim(
    tx: Transaction,
    worker: str,
    queues: Sequence[Queue],
    now: int,
    limit: int,
    busy: Collection[RunKey],
) -> list[tuple[RunRow, bool]]:
    """The runs that have been due longest, each with whether it may have mail.

    `busy` are those that the worker has not heard it has let go of. One tenure at a time is what
    lets `reclaim` and `free_strays` go by the owner alone.
    """
    if not _hold_worker(tx, worker, "FOR KEY SHARE"):
        return []
    candidates: list[RunRow] = []
    for workflow, ready, _ in queues:
        found = tx.all(
            f"SELECT {rows.COLUMNS} FROM runs WHERE workflow = ? AND ready = ? AND wake_at <= ?"
            " ORDER BY wake_at LIMIT ? FOR UPDATE SKIP LOCKED",
            workflow,
            ready,
            2**62 if ready else now,  # a ready run is due whatever its sender's clock said
            limit,
        )
        candidates += _readable(tx, [columns for columns in found if columns[:2] not in busy])
    claimed = []
    for row in sorted(candidates, key=lambda row: row.wake_at or 0)[:limit]:
        claimed.append((row, bool(row.unread) or row.length > 1))
        row.owner, row.generation = worker, row.generation + 1
        row.ready, row.wake_at, row.unread, row.waiting_for = 0, None, 0, None
        rows.save(tx, row)
    return claimed


def _readable(tx: Transaction, found: list[Row]) -> list[RunRow]:
    """Sets aside a damaged row, which would otherwise stop every claim."""
    readable = []
    for columns in found:
        try:
            readable.append(rows.hold(tx, columns))
        except Corrupt as damage:
            logger.error("%s; no worker will take it", damage)
            sql = "UPDATE runs SET wake_at = NULL, owner = NULL WHERE tenant = ? AND id = ?"
            tx.execute(sql, *columns[:2])
    return readable


def reclaim(tx: Transaction, held: Claim) -> RunRow:
    """A new generation, which shuts out any commit of the old one that is still on its way."""
    row = rows.lock(tx, held.tenant, held.run_id)
    if row.owner != held.worker:
        raise Lost
    row.generation, row.unread = row.generation + 1, 0
    rows.save(tx, row)
    return row


def halt(tx: Transaction, held: Claim, problem: str) -> None:
    """Stops a run for repair without touching its journal, which may be what is broken."""
    row = rows.lock(tx, held.tenant, held.run_id)
    if held.holds(row):
        row.owner, row.problem, row.unread = None, problem, 1
        rows.save(tx, row)


def roster(tx: Transaction) -> dict[str, bool]:
    """Every worker, and whether its lease has run out."""
    now = tx.lease_time()
    return {worker: until < now for worker, until in tx.all("SELECT id, expires_at FROM workers")}


def dismiss(tx: Transaction, worker: str, now: int, *, died: bool, if_expired: bool) -> int | None:
    """Ends a lease and frees its runs, in one transaction. Returns how many, if it ended."""
    lease = _hold_worker(tx, worker, "FOR UPDATE")
    if lease is None or (if_expired and lease[0] >= tx.lease_time()):
        return None
    tx.execute("DELETE FROM worker_workflows WHERE worker = ?", worker)
    tx.execute("DELETE FROM workers WHERE id = ?", worker)
    return _free(tx, worker, now, died=died, keep=())


def free_strays(tx: Transaction, worker: str, now: int, keep: Collection[RunKey]) -> None:
    """Frees runs that the worker owns without knowing, as when the answer to a claim was lost."""
    if _hold_worker(tx, worker, "FOR UPDATE"):
        _free(tx, worker, now, died=False, keep=keep)


def _free(tx: Transaction, worker: str, now: int, *, died: bool, keep: Collection[RunKey]) -> int:
    found = tx.all(
        f"SELECT {rows.COLUMNS} FROM runs WHERE owner = ? ORDER BY created_at, id FOR UPDATE",
        worker,
    )
    freed = _readable(tx, [columns for columns in found if columns[:2] not in keep])
    for row in freed:
        row.owner, row.unread = None, 1
        row.wake(now)
        rows.save(tx, row)
        with suppress(Corrupt):  # the next owner finds the damage too, and stops the run
            for entry in ledger.load(tx, row, payloads=False)[0].interrupted(now, died=died):
                mailbox.post(tx, row, entry)
    return len(freed)
