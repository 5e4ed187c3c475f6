"""Ending a run: writing its last record, abandoning its waits and notifying its parent."""

from collections.abc import Callable

from casework.codec import failures
from casework.db import Transaction
from casework.errors import CaseworkError, RunCancelled, RunFailed
from casework.events import matching
from casework.feed import log as feed
from casework.journal import chain, ledger, mailbox, rows, watches
from casework.journal.records import Ended, Failed, Record, Requested, Succeeded
from casework.journal.rows import Naming, RunRow, RunStatus
from casework.names import storable
from casework.runs import exclusives, locks, once, updates
from casework.session import Scope
from casework.tasks import store as tasks


def end(
    tx: Transaction,
    row: RunRow,
    ending: Ended,
    successor: Callable[[Transaction, RunRow, int], str] | None = None,
    *,
    loose_ends: bool = True,
    had_waits: bool = True,
) -> None:
    """`successor` starts the run that goes on in this one's place. The flags only save work."""
    now = ending.at
    unread = []
    if loose_ends:
        abandon_waits(tx, row, None, now)
        once.settle_all(tx, row, now)
        unread = mailbox.read(tx, row)
        mailbox.remove(tx, [position for position, _ in unread])
    if successor:
        ending.successor = row.successor_id = successor(tx, row, now)
    if loose_ends:
        updates.settle(tx, row, [each for _, each in unread if isinstance(each, Requested)])
    if had_waits:
        matching.settle_addressed(tx, row, now)
    chain.append(tx, row, [ending])
    row.status, row.ready, row.unread = RunStatus(ending.status), 0, 0
    row.owner = row.wake_at = row.paused_by = row.pause_reason = row.waiting_for = None
    row.doubted_at = row.stranded_at = row.tried = row.deaths = None
    row.doubt = row.problem = row.detail = row.behind = row.exhausted = None
    if row.status is RunStatus.FAILED and ending.body:
        row.problem, message, _ = failures.summary(ending.body, f"run {row.id}")
        row.detail = storable(message) or None
    if had_name := row.naming == Naming.CLAIMS:
        row.naming = int(Naming.NONE)
    rows.save(tx, row)
    feed.note(tx, row.tenant, f"run.{'restarted' if row.successor_id else row.status}", row.id, now)
    if had_name:
        exclusives.let_in_next(tx, row, now)
    if row.parent_id is not None and not row.successor_id:
        _tell_parent(tx, row, rows.lock(tx, row.tenant, row.parent_id), ending, now)


def _tell_parent(tx: Transaction, row: RunRow, parent: RunRow, ending: Ended, now: int) -> None:
    if parent.is_final:
        return
    call, spent = row.parent_call or 0, None if row.spent == "0" else row.spent
    record: Record
    if row.status is RunStatus.COMPLETED:
        record = Succeeded(now, call, ending.body, spent)
    else:
        failure = failures.capture(error_of(row, ending.body))
        record = Failed(now, call, failure, spent, status=row.status)
    mailbox.post(tx, parent, record)


def error_of(row: RunRow, failure: bytes | None) -> CaseworkError:
    """The error raised to whoever awaits a failed or cancelled run."""
    if failure is None:
        return RunCancelled(f"run {row.id} of {row.workflow} was cancelled", run_id=row.id)
    name = f"run {row.id}"
    error, message, traceback = failures.summary(failure, name)
    return RunFailed(
        f"{name} of {row.workflow} failed with {failures.one_line(failure, name)}",
        run_id=row.id,
        error=error,
        message=message,
        traceback=traceback,
    )


def end_without_a_worker(tx: Transaction, row: RunRow, now: int) -> None:
    """Ends a cancelled run on the spot if it has no owner, no code to run and nothing unsettled."""
    if row.owner is not None or not (row.cancel == rows.Cancel.FORCED or row.length == 1):
        return
    state, records = ledger.load(tx, row, payloads=True)
    if not state.unsettled:
        chain.append(tx, row, records[row.length :])
        row.spent = state.summary.spent
        end(tx, row, Ended(now, status=RunStatus.CANCELLED))


def abandon_waits(tx: Transaction, row: RunRow, calls: set[int] | None, now: int) -> None:
    """Ends these calls' waits, or all. Their events are offered again, their tasks cancelled."""
    matching.abandon_waits(tx, row, calls, now)
    topics = watches.end(tx, row.tenant, row.id, calls)
    tasks.cancel_unwatched(tx, Scope.at(row.tenant, now), topics)
    if calls is None:
        locks.free(tx, row, None, now)
