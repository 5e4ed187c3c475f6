"""How anyone but its owner writes to a run: the record waits here, and the run is woken."""

from collections.abc import Sequence
from typing import NamedTuple

from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.journal import records, rows
from casework.journal.records import Record
from casework.journal.rows import RunKey, RunRow

_MAILBOX = Table.of("mailbox", "tenant run_id kind at call facts body")
_STORED = Table.of("mailbox", "tenant run_id position kind at call facts body", key=2)
_POSITIONS = Table.of("mailbox", "position", key=1)


class Message(NamedTuple):
    position: int
    record: Record


def post(tx: Transaction, row: RunRow, record: Record, *, wake: bool = True) -> None:
    """The caller holds the run's lock. Stores the row, with any other change made to it."""
    facts = records.encode(record)
    body = None if row.erased else record.body
    call = record.call or None
    tx.insert(_MAILBOX, (row.tenant, row.id, record.kind, record.at, call, facts, body))
    row.unread = int(not row.is_final)
    row.updated_at = max(row.updated_at, record.at)
    if wake and not (record.ends_wait and (row.paused_by or row.doubt)):  # it could not be used yet
        row.wake(record.at)
    rows.save(tx, row)


def read(tx: Transaction, row: RunRow) -> list[Message]:
    return messages(row, tx.fetch(_STORED, [(row.tenant, row.id)]))


def fetch_all(tx: Transaction, runs: list[RunRow]) -> dict[RunKey, list[Row]]:
    """Many mailboxes in one statement, for `messages`."""
    found: dict[RunKey, list[Row]] = {(row.tenant, row.id): [] for row in runs}
    for columns in tx.fetch(_STORED, [*found]):
        found[columns[:2]].append(columns)
    return found


def messages(row: RunRow, stored: list[Row]) -> list[Message]:
    return [
        Message(position, records.decode(f"message {position} to run {row.id}", *columns))
        for _, _, position, *columns in sorted(stored)
    ]


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    for position in positions:
        tx.delete(_POSITIONS, (position,))
