"""The live workers, and why a run is waiting for one."""

from casework.db import Transaction
from casework.journal.rows import Deaths, RunRow, RunStatus

_QUEUES = "FROM workers w JOIN worker_queues f ON f.worker = w.id"
#: Each live worker's id with each of its queues. Takes the lease clock's time.
SERVED = f"SELECT w.id, f.queue {_QUEUES} WHERE w.expires_at >= ?"


class LiveWorkers:
    """The workers that hold a lease, and the queues that they serve."""

    def __init__(self, tx: Transaction) -> None:
        known = tx.soon(f"SELECT w.id, f.queue, w.expires_at {_QUEUES}")
        now = tx.lease_time()
        served = [(worker, queue) for worker, queue, until in known() if until >= now]
        self.workers = {worker for worker, _ in served}
        self.queues = {queue for _, queue in served}


def is_due(row: RunRow, now: int) -> bool:
    return bool(row.ready) or (row.wake_at is not None and row.wake_at <= now)


def delay(row: RunRow, live: LiveWorkers, now: int) -> str | None:
    """Says in words what a healthy run is waiting for."""
    if row.status is RunStatus.RUNNING and row.owner not in live.workers:
        return f"its worker, {row.owner}, has stopped answering, and no other has taken over"
    if row.behind is not None:
        return f"waiting for run {row.behind}, which it replaces, and its descendants to end"
    if row.status in (RunStatus.QUEUED, RunStatus.WAITING):
        if is_due(row, now) and row.queue not in live.queues:
            wanted = f"version {row.version} of {row.workflow}" if row.version else row.workflow
            return f"no worker has this workflow: start one that registers {wanted}"
        if row.ready == 2:
            deaths = Deaths.of(row).witnessed
            return f"{deaths} workers have died while they had it, so it waits to be tried alone"
        return "waiting for a worker to be free, or a slot" if row.ready else row.waiting_for
    return None
