"""Reports on a call from a worker that does not own its run."""

from msgspec.structs import replace

from casework.db import Transaction
from casework.journal import ledger, mailbox, rows
from casework.journal.entries import MUTATING, NO_VERDICT, Entry, Kind, Seen
from casework.journal.ledger import Ledger
from casework.journal.rows import RunRow
from casework.runs import ending, locks, operations


def report_late(tx: Transaction, tenant: str, run_id: str, entry: Entry) -> str | None:
    """Records an effect's outcome for a former owner. Returns the run's flag if that set one."""
    row = rows.lock(tx, tenant, run_id)
    state, _ = ledger.load(tx, row, payloads=False)
    if not state.accepts(entry) or state.calls[entry.call or 0].kind not in MUTATING:
        return None
    if entry.kind is Kind.DOUBTED and "quiet" not in entry.facts:
        # Its thread still runs, and no dismissal will record it if its process dies. So bound how
        # long it may go on.
        attempt = state.calls[entry.call or 0].attempts[entry.facts["attempt"] - 1]
        entry = replace(entry, facts={**entry.facts, "quiet": entry.at + attempt.timeout})
    before = state.flag
    post(tx, row, state, entry)
    return row.flag if row.flag != before else None


def report_look(tx: Transaction, job: operations.Job, entry: Entry, look_at: int | None) -> None:
    """Records a poll of an operation's job. The first final state wins."""
    row = rows.lock_with_parent(tx, job.tenant, job.run_id)
    stored, seen = operations.current(tx, job), str(entry.facts["state"])
    if stored is None:
        return
    if seen in NO_VERDICT:
        if stored.cancel and not job.cancel:  # the cancel was requested during this poll
            look_at = entry.at
        operations.save(tx, stored._replace(state=seen, look_at=look_at or stored.look_at))
        if seen == stored.state and "spent" not in entry.facts:
            return
    else:
        operations.forget(tx, job[:3])
    if stored.cancel and seen == Seen.CANCELLED:
        entry = replace(entry, facts={**entry.facts, "wished": True})
    state, _ = ledger.load(tx, row, payloads=False)
    if state.accepts(entry):
        post(tx, row, state, entry)
        ending.end_without_a_worker(tx, row, entry.at)


def post(tx: Transaction, row: RunRow, state: Ledger, entry: Entry) -> None:
    state.apply(entry)
    row.doubt, row.flag, row.spent = state.standing
    mailbox.post(tx, row, entry)
    call = state.calls.get(entry.call or 0)
    if call and call.locks and not (call.engaged or call.gate):  # no worker may ever read the mail
        locks.free(tx, row, call.id, entry.at)
