"""Ending a run: writing its last record, abandoning its waits and notifying its parent."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from casework.codec import failures
from casework.db import Transaction
from casework.errors import CaseworkError, RunCancelled, RunFailed
from casework.events import matching
from casework.feed import log as feed
from casework.journal import chain, ledger, mailbox, rows, watches
from casework.journal.entries import Entry, Kind
from casework.journal.rows import Naming, RunRow, RunStatus
from casework.names import storable
from casework.runs import exclusives, locks
from casework.session import Scope
from casework.tasks import store as tasks


class Ending(Struct, frozen=True):
    status: RunStatus
    #: The result of a completed run, or the exception of a failed one.
    body: bytes | None = None
    #: Whether waits or children were left open, as after a cancel by force.
    loose_ends: bool = False
    #: Whether it may ever have waited for an event.
    had_waits: bool = True
    #: For a failure, where in the journal it began. A retry needs that.
    facts: dict[str, Any] = {}
    #: Starts the run that goes on in this one's place, and returns its id.
    successor: Callable[[Transaction, RunRow, int], str] | None = None


def end(tx: Transaction, row: RunRow, ending: Ending, now: int) -> None:
    if ending.loose_ends:
        abandon_waits(tx, row, None, now)
        mailbox.remove(tx, [position for position, _ in mailbox.read(tx, row)])
    facts = {"status": ending.status, **ending.facts}
    if ending.successor:
        facts["successor"] = row.successor_id = ending.successor(tx, row, now)
    if ending.had_waits:
        matching.settle_addressed(tx, row, now)
    chain.append(tx, row, [Entry(Kind.ENDED, now, None, facts, ending.body)])
    row.status, row.ready, row.unread = ending.status, 0, 0
    row.owner = row.wake_at = row.paused_by = row.pause_reason = row.waiting_for = None
    row.doubt = row.problem = row.detail = row.behind = row.exhausted = None
    if ending.status is RunStatus.FAILED and ending.body:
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


def _tell_parent(tx: Transaction, row: RunRow, parent: RunRow, ending: Ending, now: int) -> None:
    if parent.is_final:
        return
    if ending.status is RunStatus.COMPLETED:
        entry = Entry(Kind.SUCCEEDED, now, row.parent_call, {}, ending.body)
    else:
        failure = failures.capture(error_of(row, ending.body))
        entry = Entry(Kind.FAILED, now, row.parent_call, {"status": ending.status}, failure)
    if row.spent != "0":
        entry.facts["spent"] = row.spent
    mailbox.post(tx, parent, entry)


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
        row.spent = state.standing.spent
        end(tx, row, Ending(RunStatus.CANCELLED, loose_ends=True), now)


def abandon_waits(tx: Transaction, row: RunRow, calls: set[int] | None, now: int) -> None:
    """Ends these calls' waits, or all. Their events are offered again, their tasks cancelled."""
    matching.abandon_waits(tx, row, calls, now)
    topics = watches.end(tx, row.tenant, row.id, calls)
    tasks.cancel_unwatched(tx, Scope.at(row.tenant, now), topics)
    if calls is None:
        locks.free(tx, row, None, now)
