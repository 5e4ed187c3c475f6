"""Reports on a call from a worker that does not own its run."""

from msgspec.structs import replace

from casework.db import Transaction
from casework.journal import ledger, mailbox, rows
from casework.journal.ledger import Ledger
from casework.journal.records import MUTATING, NO_VERDICT, Doubted, Observed, Record, Seen, Spent
from casework.journal.rows import RunRow
from casework.runs import ending, locks, once, operations


def report_late(tx: Transaction, tenant: str, run_id: str, record: Record) -> str | None:
    """Records an effect's outcome for a former owner. Returns the run's flag if that set one."""
    row = rows.lock(tx, tenant, run_id)
    state, _ = ledger.load(tx, row, payloads=False)
    if not state.accepts(record):
        return None
    if not (state.calls[record.call].kind in MUTATING or isinstance(record, Spent)):
        return None
    if isinstance(record, Doubted) and record.quiet is None:
        # Its thread still runs, and no dismissal will record it if its process dies. So bound how
        # long it may go on.
        attempt = state.calls[record.call].attempts[record.attempt - 1]
        record = replace(record, quiet=record.at + attempt.timeout)
    before = state.flag
    post(tx, row, state, record)
    return row.flag if row.flag != before else None


def report_look(
    tx: Transaction, job: operations.Job, record: Observed, look_at: int | None
) -> None:
    """Records a poll of an operation's job. The first final state wins."""
    row = rows.lock_with_parent(tx, job.tenant, job.run_id)
    stored, seen = operations.current(tx, job), str(record.state)
    if stored is None:
        return
    if seen in NO_VERDICT:
        if stored.cancel and not job.cancel:  # the cancel was requested during this poll
            look_at = record.at
        operations.save(tx, stored._replace(state=seen, look_at=look_at or stored.look_at))
        if seen == stored.state and record.spent is None:
            return
    else:
        operations.forget(tx, job[:3])
    if stored.cancel and seen == Seen.CANCELLED:
        record = replace(record, wished=True)
    state, _ = ledger.load(tx, row, payloads=False)
    if state.accepts(record):
        post(tx, row, state, record)
        ending.end_without_a_worker(tx, row, record.at)


def post(tx: Transaction, row: RunRow, state: Ledger, record: Record) -> None:
    state.apply(record)
    row.doubt, row.flag, row.spent = state.summary
    mailbox.post(tx, row, record)
    call = state.calls.get(record.call)
    if call and call.locks and not (call.engaged or call.gate):  # no worker may ever read the mail
        locks.free(tx, row, call.id, record.at)
    if call and call.made.once and call.ending and call.contradicted:
        once.settle(tx, row, call.made.once, call, record.at)
