"""A run's row. Whoever changes a run locks it first; ancestors are locked before descendants."""

import re
from collections.abc import Callable, Iterable
from enum import IntEnum, StrEnum
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from casework.clock import is_instant
from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.errors import Corrupt, Forgotten, NotFound
from casework.feed import log as feed
from casework.names import queue_of

RunKey = tuple[str, str]

#: The signal that a run can be claimed or has mail. A run's key signals that it has stopped.
WORK = "work"

#: After so many deaths of its workers, a run is tried apart from others.
SUSPECT_AFTER = 3


class RunStatus(StrEnum):
    """Where a run stands. The last three are final.

    Attributes:
        QUEUED: It is ready, and waits for a worker or for its turn.
        RUNNING: A worker has it.
        WAITING: It waits for a time, an event, a person or a child, and holds no worker.
        PAUSED: A person or a limit has stopped it, until it is resumed.
        NEEDS_REPAIR: It cannot go on without guessing, and waits for a person.
        COMPLETED: The workflow returned or restarted.
        FAILED: The workflow raised. It can be retried.
        CANCELLED: It was cancelled.
    """

    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    NEEDS_REPAIR = "needs_repair"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


FINAL = frozenset({RunStatus.COMPLETED, RunStatus.FAILED, RunStatus.CANCELLED})
LIVE = tuple(status for status in RunStatus if status not in FINAL)
_FINAL_SQL = ", ".join(f"'{status}'" for status in sorted(FINAL))
# SQL conditions. `|| ''` keeps the planner off the status index, which would scan all history.
FINISHED = f"status || '' IN ({_FINAL_SQL})"
UNFINISHED = f"status || '' NOT IN ({_FINAL_SQL})"
_HALTED = (RunStatus.PAUSED, RunStatus.NEEDS_REPAIR)
_STATUSES = {status.value: status for status in RunStatus}


class Cancel(IntEnum):
    NO = 0
    ASKED = 1
    FORCED = 2


class Naming(IntEnum):
    """Where a run stands with its exclusive name."""

    NONE = 0
    CLAIMS = 1
    DETACHED = 2


def version_of(workflow: str, queue: str) -> str | None:
    return queue[len(workflow) + 1 :] if queue.startswith(f"{workflow}@") else None


class RunRow(Struct, gc=False):
    tenant: str
    id: str
    updated_at: int
    length: int = 0
    head: bytes = bytes(32)
    owner: str | None = None
    generation: int = 0
    #: 1 if mail has come since the owner last looked.
    unread: int = 0
    workflow: str = ""
    created_at: int = 0
    key: str | None = None
    label: str | None = None
    parent_id: str | None = None
    parent_call: int | None = None
    case_id: str | None = None
    started_by: str | None = None
    first_id: str | None = None
    priority: int = 0
    exclusive: str | None = None
    subject: str | None = None
    tags: str | None = None
    erased: int = 0
    status: RunStatus = RunStatus.QUEUED
    #: 1 if a worker may claim it now. Otherwise it may from `wake_at`, if that is set.
    ready: int = 0
    wake_at: int | None = None
    cancel: int = Cancel.NO
    paused_by: str | None = None
    pause_reason: str | None = None
    waiting_for: str | None = None
    doubt: str | None = None
    problem: str | None = None
    detail: str | None = None
    flag: str | None = None
    spent: str = "0"
    spoiled: int = 0
    queue: str = ""
    naming: int = 0
    behind: str | None = None
    successor_id: str | None = None
    exhausted: str | None = None
    copied: int = 0
    doubted_at: int | None = None
    stranded_at: int | None = None
    tried: str | None = None
    deaths: str | None = None
    progress: bytes | None = None

    @property
    def version(self) -> str | None:
        return version_of(self.workflow, self.queue)

    @property
    def is_of_graph(self) -> bool:
        return self.queue != queue_of(self.workflow, self.version)

    @property
    def is_final(self) -> bool:
        return self.status in FINAL

    @property
    def rested_at(self) -> int | None:
        """Indexed in place of `updated_at`, so that the usual commit touches no index of runs."""
        return None if self.owner else self.updated_at

    def wake(self, now: int) -> None:
        """Makes a run that nobody owns claimable, unless replaying it is known to be in vain."""
        if not (self.owner or self.ready or self.is_final or self.problem or self.behind):
            self.make_ready()
            self.wake_at = now

    def make_ready(self) -> None:
        self.ready = 2 if self.deaths and Deaths.of(self).witnessed >= SUSPECT_AFTER else 1


class Deaths(NamedTuple):
    """Of the workers that had a run, since it last made progress."""

    #: How far the run had got.
    progress: int
    witnessed: int = 0
    alone: int = 0
    #: When its current trial began.
    tried_at: int = 0
    #: 1 if it was the last to be put on trial before the latest death, and so is the likely cause.
    is_prime: int = 0

    @classmethod
    def of(cls, row: RunRow) -> "Deaths":
        numbers = re.fullmatch(r"(\d+) (\d+) (\d+) (\d+) (\d+)", str(row.deaths))
        return cls(*map(int, numbers.groups())) if numbers else cls(0)

    def __str__(self) -> str:
        return " ".join(map(str, self))


class Claim(Struct, frozen=True, gc=False):
    """One worker's hold on a run. Each new owner, or new start, raises the generation."""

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

    def holds(self, row: RunRow) -> bool:
        return row.owner == self.worker and row.generation == self.generation


_NAMES = RunRow.__struct_fields__
COLUMNS = ", ".join(_NAMES)
WHOLE = Table("runs", _NAMES, key=2)
_NEW = Table("runs", (*_NAMES, "rested_at", "search"))
_CHANGING = (*_NAMES[: _NAMES.index("workflow")], *_NAMES[_NAMES.index("status") :], "rested_at")
_STATE = Table("runs", _CHANGING, key=2)
_CONTENT = Table.of("runs", "tenant id erased label subject tags search", key=2)
_whole, _state = attrgetter(*_NAMES), attrgetter(*_CHANGING)


def from_columns(columns: Row) -> RunRow:
    row = RunRow(*columns)
    if row.status not in _STATUSES:
        raise Corrupt(f"run {row.id} has the unknown status {row.status!r}", row=f"run {row.id}")
    if type(row.head) is not bytes or len(row.head) != 32:
        raise Corrupt(f"run {row.id} has a head hash of the wrong length", row=f"run {row.id}")
    if not (is_instant(row.created_at) and is_instant(row.updated_at)):
        raise Corrupt(f"run {row.id} has an unreadable time", row=f"run {row.id}")
    if row.spent != "0" and not re.fullmatch(r"\d+(\.\d+)?(E[+-]\d+)?", str(row.spent)):
        raise Corrupt(f"run {row.id} has an unreadable spend", row=f"run {row.id}")
    row.status = _STATUSES[row.status]
    return row


def missing(run_id: str) -> NotFound:
    return NotFound(f"there is no run {run_id!r}", what="run", id=run_id)


def get(tx: Transaction, tenant: str, run_id: str, lock: str = "") -> RunRow:
    found = tx.one(f"SELECT {COLUMNS} FROM runs WHERE tenant = ? AND id = ? {lock}", tenant, run_id)
    if found is None:
        raise missing(run_id)
    return from_columns(found)


def latest(tx: Transaction, row: RunRow) -> RunRow:
    """The run that this one has become by restarting."""
    if row.successor_id is None:
        return row
    found = tx.one(
        f"SELECT {COLUMNS} FROM runs WHERE tenant = ? AND first_id = ? AND successor_id IS NULL",
        *(row.tenant, row.first_id or row.id),
    )
    if found is None:
        raise missing(row.successor_id)
    return from_columns(found)


def lock(tx: Transaction, tenant: str, run_id: str) -> RunRow:
    if (tenant, run_id) not in tx.locked:
        tx.locked[tenant, run_id] = get(tx, tenant, run_id, "FOR UPDATE")
    row: RunRow = tx.locked[tenant, run_id]
    return row


def lock_soon(tx: Transaction, keys: Iterable[RunKey]) -> Callable[[], None]:
    """Locks runs in this order, in the next round trip. Call what it returns after that."""
    wanted = [key for key in dict.fromkeys(keys) if key not in tx.locked]
    found = tx.fetch_soon(WHOLE, wanted, "FOR UPDATE")

    def take_in() -> None:
        for columns in found():
            hold(tx, columns)

    return take_in


def lock_latest(tx: Transaction, tenant: str, run_id: str) -> RunRow:
    """The run that this one has become by restarting."""
    while (row := lock(tx, tenant, run_id)).successor_id is not None:
        run_id = latest(tx, row).id
    return row


def lock_with_parent(tx: Transaction, tenant: str, run_id: str) -> RunRow:
    """For a change that may end the run, and so write to its parent."""
    if parent_id := get(tx, tenant, run_id).parent_id:
        lock(tx, tenant, parent_id)
    return lock(tx, tenant, run_id)


def lock_those_free(tx: Transaction, keys: Iterable[RunKey]) -> dict[RunKey, RunRow]:
    """Never waits, so a group of runs cannot deadlock with anyone."""
    return lock_those_free_soon(tx, keys)()


def lock_those_free_soon(
    tx: Transaction, keys: Iterable[RunKey]
) -> Callable[[], dict[RunKey, RunRow]]:
    found = tx.fetch_soon(WHOLE, list(keys), "FOR UPDATE SKIP LOCKED")
    return lambda: {columns[:2]: hold(tx, columns) for columns in found()}


def hold(tx: Transaction, columns: Row) -> RunRow:
    """Takes in a row that a statement has just locked."""
    row: RunRow = tx.locked.setdefault(columns[:2], from_columns(columns))
    return row


def _search_text(row: RunRow) -> str:
    return "\n".join(filter(None, (row.id, row.key, row.workflow, row.label))).casefold()


def erase(tx: Transaction, row: RunRow) -> None:
    row.erased, row.label, row.subject, row.detail, row.pause_reason = 1, None, None, None, None
    row.tags = row.progress = None
    tx.update(_CONTENT, (row.tenant, row.id, 1, None, None, None, _search_text(row)))
    save(tx, row)


def forgotten(run_id: str) -> Forgotten:
    return Forgotten(f"the payloads of run {run_id} have been erased", what="run", id=run_id)


def insert(tx: Transaction, row: RunRow) -> None:
    tx.insert(_NEW, (*_whole(row), row.rested_at, _search_text(row)))
    tx.locked[row.tenant, row.id] = row
    tx.signal(WORK)
    feed.note(tx, row.tenant, "run.started", row.id, row.created_at)


def status_of(row: RunRow) -> RunStatus:
    """Until it is final, a status follows from the other columns."""
    if row.is_final:
        return row.status
    if row.problem or row.doubt:
        return RunStatus.NEEDS_REPAIR
    if row.paused_by:
        return RunStatus.PAUSED
    if row.owner:
        return RunStatus.RUNNING
    return RunStatus.QUEUED if row.ready or row.behind else RunStatus.WAITING


def save(tx: Transaction, row: RunRow) -> None:
    before, row.status = row.status, status_of(row)
    if row.status is not before and (row.status in _HALTED or before in _HALTED):
        kind = f"run.{row.status}" if row.status in _HALTED else "run.resumed"
        feed.note(tx, row.tenant, kind, row.id, row.updated_at)
    store(tx, row)
    if row.ready or row.unread:
        tx.signal(WORK)
    if row.is_final or row.status is RunStatus.NEEDS_REPAIR:
        tx.signal((row.tenant, row.id))


def store(tx: Transaction, row: RunRow) -> None:
    """Without working out its status anew, or telling anybody."""
    tx.update(_STATE, _state(row))
