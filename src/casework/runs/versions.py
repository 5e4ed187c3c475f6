"""Which versions of workflows live runs need, and moving a run to another."""

from casework.db import Transaction
from casework.errors import Conflict, Invalid
from casework.journal import ledger, mailbox, rows
from casework.journal.records import Moved
from casework.journal.rows import LIVE, RunRow, RunStatus
from casework.names import queue_of
from casework.runs import control, ownership
from casework.runs.audit import AuditStamp
from casework.runs.records import VersionInUse
from casework.runs.workers import LiveWorkers


def in_use(tx: Transaction, tenant: str) -> list[VersionInUse]:
    counts: dict[tuple[str, str], int] = {}
    # An expression keeps the planner off the index of workflows, which would walk all history.
    sql = (
        "SELECT workflow || '', queue, count(*) FROM runs WHERE tenant = ? AND status = ?"
        " GROUP BY 1, 2"
    )
    for status in LIVE:
        for workflow, queue, count in tx.all(sql, tenant, str(status)):
            counts[workflow, queue] = counts.get((workflow, queue), 0) + count
    served = LiveWorkers(tx).queues
    return [
        VersionInUse(workflow, rows.version_of(workflow, queue), count, queue in served)
        for (workflow, queue), count in sorted(counts.items())
    ]


def move(tx: Transaction, row: RunRow, stamp: AuditStamp, version: str | None) -> None:
    if row.status is not RunStatus.FAILED:  # which a retry may yet bring back
        control.require_live(row, "moved")
    queue = queue_of(row.workflow, version)
    if row.is_of_graph:
        raise Invalid(f"run {row.id} is not of a Python workflow, and has no version to change")
    if row.queue == queue:
        return
    if row.owner is not None:
        if row.owner in LiveWorkers(tx).workers:
            problem = f"run {row.id} is at work on {row.owner}: pause it, and then move it"
            raise Conflict(problem, run_id=row.id)
        ownership.set_free(tx, row, stamp.now, died=False)
    if ledger.load(tx, row, payloads=False)[0].unsettled:
        problem = f"run {row.id} has an effect or operation that is not settled yet"
        raise Conflict(problem, run_id=row.id)
    record = stamp.record(Moved, old=row.version, new=version)
    row.queue = queue
    if not (row.spoiled or row.is_final):
        row.problem = row.detail = row.stranded_at = row.tried = None
    mailbox.post(tx, row, record)
