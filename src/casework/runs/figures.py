"""What operators are shown of many runs: counts, failures, outcomes and workers."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from casework.db import Transaction
from casework.journal.rows import RunRow, RunStatus
from casework.runs import listing
from casework.session import Scope


class Cause(NamedTuple):
    workflow: str
    error: str | None
    runs: int


class LiveWorker(NamedTuple):
    id: str
    #: Seconds until its lease ends. Below zero, it has stopped answering.
    lease: float
    queues: list[str]
    #: Of the tenant that asks.
    runs: int


class Standing(NamedTuple):
    """All of a run on which an operator's action depends."""

    created_at: int
    id: str
    #: Only if it is final, since a live one changes from moment to moment.
    ended_as: str | None
    ended_at: int | None
    paused_by: str | None
    pause_reason: str | None
    problem: str | None
    doubt: str | None
    flag: str | None

    @classmethod
    def of(cls, row: RunRow) -> "Standing":
        status, at = (row.status, row.updated_at) if row.is_final else (None, None)
        holding = row.paused_by, row.pause_reason, row.problem, row.doubt, row.flag
        return cls(row.created_at, row.id, status, at, *holding)


_IF_FINAL = "CASE WHEN status IN ('completed', 'failed', 'cancelled') THEN {} END"
_STANDING = (
    f"created_at, id, {_IF_FINAL.format('status')}, {_IF_FINAL.format('updated_at')},"
    " paused_by, pause_reason, problem, doubt, flag"
)


def standings(tx: Transaction, scope: Scope, wanted: listing.Filter | list[str]) -> list[Standing]:
    """Of the runs that match, or that have these ids, oldest first."""
    if isinstance(wanted, list):
        sql = f"SELECT {_STANDING} FROM runs WHERE tenant = ? AND id IN ({{}})"
        found = tx.among(sql, (scope.tenant,), wanted)
    else:
        sql, values = listing.union(tx, scope, wanted, _STANDING)
        found = tx.all(sql, *values)
    return [Standing(*each) for each in sorted(found, key=lambda each: each[:2])]


def failures(tx: Transaction, scope: Scope) -> list[Cause]:
    """The commonest cause first."""
    found = tx.all(
        "SELECT workflow || '', problem, count(*) FROM runs WHERE tenant = ? AND status = 'failed'"
        " GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2",
        scope.tenant,
    )
    return [Cause(*each) for each in found]


def outcomes(tx: Transaction, scope: Scope, bounds: list[int]) -> list[dict[str, int]]:
    """For the time between each bound and the next, the runs that started then, by status."""
    one = (
        "(SELECT count(*) FROM runs WHERE tenant = ? AND status = '{}'"
        " AND created_at >= ? AND created_at < ?)"
    )
    sql = f"SELECT {', '.join(map(one.format, RunStatus))}"
    counted = (tx.all(sql, *(scope.tenant, *span) * len(RunStatus))[0] for span in pairwise(bounds))
    return [dict(zip(RunStatus, counts, strict=True)) for counts in counted]


def count_locks(tx: Transaction, scope: Scope) -> int:
    sql = "SELECT count(DISTINCT name) FROM locks WHERE tenant = ?"
    return int(tx.all(sql, scope.tenant)[0][0])


def workers(tx: Transaction, scope: Scope) -> list[LiveWorker]:
    queues, now = defaultdict(list), tx.lease_time()
    for worker, queue in tx.all("SELECT worker, queue FROM worker_queues ORDER BY worker, queue"):
        queues[worker].append(queue)
    found = tx.all(
        "SELECT id, expires_at, (SELECT count(*) FROM runs WHERE owner = w.id"
        " AND tenant || '' = ?) FROM workers w ORDER BY id",
        scope.tenant,
    )
    return [LiveWorker(id, (ends - now) / 10**6, queues[id], runs) for id, ends, runs in found]
