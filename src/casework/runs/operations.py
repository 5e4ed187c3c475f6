"""External jobs. Any worker that has the operation polls them, without owning the run."""

from collections.abc import Collection
from typing import NamedTuple

from casework import codec
from casework.db import Table, Transaction
from casework.db.transaction import marks
from casework.journal.calls import CallState
from casework.journal.records import Repaired, Seen
from casework.journal.rows import RunRow

#: The signal that a job is due to be polled.
LOOK = "look"


class Job(NamedTuple):
    tenant: str
    run_id: str
    call: int
    name: str
    job: int
    attempt: int
    content: bytes
    state: str
    cancel: int
    look_at: int


_JOBS = Table("operations", Job._fields, key=3)
_ONE = "tenant = ? AND run_id = ? AND call = ?"
# A copy's jobs are the original's too, so it must not cancel them before an operator has answered.
_NOT_HELD = (
    "(SELECT count(*) FROM runs r WHERE r.tenant = operations.tenant AND r.id = operations.run_id"
    " AND r.copied = 1 AND r.paused_by IS NOT NULL) = 0"
)


def describe(tenant: str, run_id: str, call: CallState, now: int) -> Job:
    """Builds the job of a call whose submit has just returned its receipt."""
    receipt = codec.parse(call.receipt.body if call.receipt else None, str(call))
    if call.receipt and isinstance(call.receipt, Repaired):
        receipt = receipt["result"]
    content = codec.dump(
        {"receipt": receipt, "key": call.key(codec.parse(call.made.body, str(call))["key"])}
    )
    about = (call.id, call.name, call.receipts, len(call.attempts), content)
    return Job(tenant, run_id, *about, str(Seen.RUNNING), int(call.given_up), now)


def follow(tx: Transaction, job: Job) -> None:
    forget(tx, job[:3])
    tx.insert(_JOBS, job)
    tx.signal(LOOK)


def forget(tx: Transaction, call: tuple[str, str, int]) -> None:
    tx.execute(f"DELETE FROM operations WHERE {_ONE}", *call)


def request_cancel(tx: Transaction, row: RunRow, call: int | None, now: int) -> None:
    """Asks for one call's job to be cancelled, or with `None` all the run's jobs."""
    sql = "UPDATE operations SET cancel = 1, look_at = ? WHERE tenant = ? AND run_id = ?"
    only = ("", ()) if call is None else (" AND call = ?", (call,))
    tx.execute(sql + only[0], now, row.tenant, row.id, *only[1])
    tx.signal(LOOK)


def next_look(tx: Transaction, names: Collection[str]) -> int | None:
    sql = f"SELECT look_at FROM operations WHERE name = ? AND {_NOT_HELD} ORDER BY look_at LIMIT 1"
    return min((first for name in names for (first,) in tx.all(sql, name)), default=None)


def take_due(tx: Transaction, every: dict[str, int], now: int, limit: int) -> list[Job]:
    """Takes the due jobs, and postpones their next poll so that other workers skip them."""
    found = tx.all(
        f"SELECT {', '.join(Job._fields)} FROM operations WHERE name IN ({marks(list(every))})"
        f" AND look_at <= ? AND {_NOT_HELD} ORDER BY look_at LIMIT ? FOR UPDATE SKIP LOCKED",
        *(*every, now, limit),
    )
    jobs = [Job(*columns) for columns in found]
    for job in jobs:
        tx.update(_JOBS, job._replace(look_at=now + every[job.name]))
    return jobs


def current(tx: Transaction, job: Job) -> Job | None:
    """Locks and reads the job again. `None` if it has finished."""
    found = [Job(*columns) for columns in tx.fetch(_JOBS, [job[:3]], "FOR UPDATE")]
    return found[0] if found and found[0].job == job.job else None


def save(tx: Transaction, job: Job) -> None:
    tx.update(_JOBS, job)
