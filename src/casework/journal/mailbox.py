"""How anyone but its owner writes to a run: the record waits here, and the run is woken."""

from collections.abc import Sequence
from typing import NamedTuple

from casework import codec
from casework.db import Table, Transaction
from casework.journal import entries, rows
from casework.journal.entries import Entry
from casework.journal.rows import RunRow

_MAILBOX = Table.of("mailbox", "tenant run_id kind at call facts body")


class Letter(NamedTuple):
    position: int
    entry: Entry


def post(tx: Transaction, row: RunRow, entry: Entry, *, wake: bool = True) -> None:
    """The caller holds the run's lock. Stores the row, with any other change made to it."""
    facts = codec.dump(entry.facts).decode()
    body = None if row.erased else entry.body
    tx.insert(_MAILBOX, (row.tenant, row.id, str(entry.kind), entry.at, entry.call, facts, body))
    row.unread = int(not row.is_final)
    row.updated_at = max(row.updated_at, entry.at)
    if wake and not (entry.ends_wait and (row.paused_by or row.doubt)):  # it could not be used yet
        row.wake(entry.at)
    rows.save(tx, row)


def read(tx: Transaction, row: RunRow) -> list[Letter]:
    stored = tx.all(
        "SELECT position, kind, at, call, facts, body FROM mailbox"
        " WHERE tenant = ? AND run_id = ? ORDER BY position",
        row.tenant,
        row.id,
    )
    return [
        Letter(position, entries.from_columns(f"message {position} to run {row.id}", *columns))
        for position, *columns in stored
    ]


def remove(tx: Transaction, positions: Sequence[int]) -> None:
    sql = "DELETE FROM mailbox WHERE position IN ({})"
    if len(positions) == 1:  # which then travels with the commit
        tx.execute(sql.format("?"), *positions)
    else:
        tx.among(sql, (), positions)
