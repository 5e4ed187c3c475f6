"""One tenant's figures in Prometheus's text format. None of them reads finished history."""

import re

from casework.cases import listing as cases
from casework.clock import SECOND
from casework.db import Transaction
from casework.erasure.memories import kept_past_expiry
from casework.events import dead_letters
from casework.extras import needs
from casework.journal.rows import LIVE, RunStatus
from casework.runs.workers import LiveWorkers
from casework.session import AppSession, Scope
from casework.tasks import listing as tasks
from casework.upkeep import adopting

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_MEANINGS = {
    "calls_in_doubt": "Calls in doubt that wait for an operator's verdict.",
    "runs_flagged": "Runs in which a late result contradicted a verdict.",
    "queue_age_seconds": "How long the run that has been due longest has waited for a worker.",
    "is_copy": "1 while the store is a copy that waits for an operator's answer.",
    "workers": "Workers that hold a lease.",
    "cases_open": "Cases that are not closed.",
    "oldest_open_case_age_seconds": "The age of the oldest case that is not closed.",
    "deadlines_overdue": "Outstanding deadlines past their due instant.",
    "breaches_unacknowledged": "Breached deadlines that nobody has acknowledged.",
    "task_backlog": "Tasks that are open, claimed or escalated.",
    "dead_letters": "Events that expired unclaimed.",
    "erasures_open": "Erasures that wait for live runs to end, or for a hold to be lifted.",
    "memories_kept": "Expired memories that stay stored because a waiting run needs them.",
}
_MOST_KEEPERS = 20


async def render(session: AppSession) -> bytes:
    with needs("server", "Prometheus metrics"):
        from prometheus_client import CollectorRegistry, Gauge, generate_latest
    tenant = session.tenant()
    runs, figures = await session.query(_measure)
    figures["is_copy"] = await adopting.status(session.database, tenant) is not None
    kept = await session.query(lambda tx, scope: kept_past_expiry(tx, tenant, scope.now))
    figures["memories_kept"] = len({each.id for each in kept})
    registry = CollectorRegistry()
    overdue = Gauge(
        "casework_memory_kept_seconds",
        f"How long a run has kept a memory past its expiry, for the {_MOST_KEEPERS} longest.",
        ["tenant", "run"],
        registry=registry,
    )
    keepers: dict[str, int] = {}
    for each in sorted(kept, key=lambda each: each.expired_at):
        keepers.setdefault(each.run_id, each.expired_at)
    for run_id, expired_at in list(keepers.items())[:_MOST_KEEPERS]:
        overdue.labels(tenant, run_id).set((session.clock() - expired_at) / SECOND)
    by_status = Gauge("casework_runs", "Live runs.", ["tenant", "status"], registry=registry)
    for status, count in runs.items():
        by_status.labels(tenant, status).set(count)
    for name, value in figures.items():
        gauge = Gauge(f"casework_{name}", _MEANINGS[name], ["tenant"], registry=registry)
        gauge.labels(tenant).set(value)
    return generate_latest(registry)


def _measure(tx: Transaction, scope: Scope) -> tuple[dict[RunStatus, int], dict[str, float]]:
    tenant, now = scope.tenant, scope.now
    sql = "SELECT count(*), min(wake_at + 0) FROM runs WHERE tenant = ? AND status = ?"
    runs = {status: tx.all(sql, tenant, str(status))[0] for status in LIVE}
    due = [runs[status][1] for status in (RunStatus.QUEUED, RunStatus.WAITING)]
    flagged = "SELECT count(*) FROM runs WHERE flag IS NOT NULL AND tenant = ?"
    waits = "SELECT count(DISTINCT erasure_id) FROM erasure_waits WHERE tenant = ?"
    census = cases.census(tx, scope)
    oldest_case = census.oldest_age.total_seconds() if census.oldest_age else 0
    return {status: found[0] for status, found in runs.items()}, {
        "calls_in_doubt": _calls_in_doubt(tx, tenant),
        "runs_flagged": tx.all(flagged, tenant)[0][0],
        "queue_age_seconds": (now - min([now, *(at for at in due if at is not None)])) / SECOND,
        "workers": len(LiveWorkers(tx).workers),
        "cases_open": census.open,
        "oldest_open_case_age_seconds": oldest_case,
        "deadlines_overdue": census.due,
        "breaches_unacknowledged": census.breached,
        "task_backlog": tasks.backlog(tx, scope),
        "dead_letters": dead_letters.count(tx, scope),
        "erasures_open": tx.all(waits, tenant)[0][0],
    }


def _calls_in_doubt(tx: Transaction, tenant: str) -> int:
    """Counts from the runs' rows, since after an outage there would be too many journals."""
    sql = "SELECT doubt FROM runs WHERE tenant = ? AND status = 'needs_repair' AND doubt <> ''"
    return sum(
        int(more.replace(",", "") or 1)
        for (doubt,) in tx.all(sql, tenant)
        for more in re.findall(r"\(call \d+\) is in doubt|; and ([\d,]+) more$", doubt)
    )
