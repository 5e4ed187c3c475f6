"""How anyone but its owner writes to a run: the record waits here, and the run is woken."""

from collections.abc import Sequence
from typing import NamedTuple

from casework.db import Table, Transaction
from casework.journal import records, rows
from casework.journal.records import Record
from casework.journal.rows import RunRow

_MAILBOX = Table.of("mailbox", "tenant run_id kind at call facts body")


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
    stored = tx.all(
        "SELECT position, kind, at, call, facts, body FROM mailbox"
        " WHERE tenant = ? AND run_id = ? ORDER BY position",
        row.tenant,
        row.id,
    )
    return [
        Message(position, records.decode(f"message {position} to run {row.id}", *columns))
        for position, *columns in stored
    ]


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    sql = "DELETE FROM mailbox WHERE position IN ({})"
    if len(positions) == 1:  # which then travels with the commit
        tx.execute(sql.format("?"), *positions)
    else:
        tx.among(sql, (), positions)
