"""What operators are shown of many runs: counts, failures, outcomes and workers."""

from collections import defaultdict
from typing import NamedTuple

from casework.db import Transaction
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


def count(tx: Transaction, scope: Scope, wanted: listing.Filter, most: int) -> int:
    sql, values = listing.union(tx, scope, wanted, "id")
    return int(tx.all(f"SELECT count(*) FROM ({sql} LIMIT ?) few", *values, most)[0][0])


def failures(tx: Transaction, scope: Scope) -> list[Cause]:
    """The commonest cause first."""
    found = tx.all(
        "SELECT workflow || '', problem, count(*) FROM runs WHERE tenant = ? AND status = 'failed'"
        " GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2",
        scope.tenant,
    )
    return [Cause(*each) for each in found]


def latest_outcomes(tx: Transaction, scope: Scope, since: int, most: int) -> list[tuple[int, str]]:
    """When each of the newest runs started, and its status."""
    found = tx.all(
        "SELECT created_at, status FROM runs WHERE tenant = ? AND created_at >= ?"
        " AND created_at <= ? ORDER BY created_at DESC LIMIT ?",
        *(scope.tenant, since, scope.now, most),
    )
    return [(at, status) for at, status in found]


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
