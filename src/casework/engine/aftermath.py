"""What must commit with a record, beyond the journal: a lock freed, a job followed or cancelled."""

from collections.abc import Iterator
from contextlib import suppress

from casework.db import Transaction
from casework.errors import NotFound
from casework.journal import rows
from casework.journal.calls import CallState
from casework.journal.entries import CallKind, Entry, Kind
from casework.journal.rows import RunRow
from casework.journal.terms import Terms
from casework.runs import control, locks, operations, tallies
from casework.runs.audit import AuditStamp
from casework.runs.turns import Action, Turn


def add(turn: Turn, entry: Entry, call: CallState, terms: Terms) -> None:
    """`call` has taken the record in."""
    if call.locks or call.receipt or call.given_up or "spent" in entry.facts:
        turn.consequences += _consequences(turn, entry, call, terms)


def _consequences(turn: Turn, entry: Entry, call: CallState, terms: Terms) -> Iterator[Action]:
    if call.locks and not (call.engaged or call.gate or entry.kind is Kind.CLEARED):
        yield lambda tx, row, now: locks.free(tx, row, call.id, now)
    if terms.metered and "spent" in entry.facts and call.kind is not CallKind.CHILD:
        yield lambda tx, row, now: tallies.add(tx, row.tenant, terms.trees, 0, entry.facts["spent"])
    if call.receipt is entry:
        job = operations.describe(turn.claim.tenant, turn.claim.run_id, call, turn.now)
        yield lambda tx, row, now: operations.follow(tx, job)
    elif entry.kind is Kind.GIVEN_UP and call.kind is CallKind.OPERATION:
        yield lambda tx, row, now: operations.request_cancel(tx, row, call.id, now)
    elif entry.kind is Kind.GIVEN_UP:
        yield lambda tx, row, now: _cancel_child(tx, row, call.made.facts["child"], now)


def _cancel_child(tx: Transaction, row: RunRow, child_id: str, now: int) -> None:
    stamp = AuditStamp(f"run {row.id}", "its parent no longer waits for it", now)
    with suppress(NotFound):  # a limit kept it from starting
        control.cancel_tree(tx, rows.lock_latest(tx, row.tenant, child_id), stamp, force=False)


def cancel_as_overdue(tx: Transaction, row: RunRow, now: int) -> None:
    stamp = AuditStamp("its deadline", None, now)
    control.cancel_tree(tx, row, stamp, force=False, overdue=True)
