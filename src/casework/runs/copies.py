"""A live run in a copy of a store, which may be older than the outside world."""

from casework.db import Transaction
from casework.journal import ledger, mailbox
from casework.journal.entries import Kind
from casework.journal.rows import RunRow
from casework.runs import control, reports
from casework.runs.orders import Order


def mark(tx: Transaction, row: RunRow, order: Order, taken_at: int) -> None:
    """Pauses the run. Any effect that it goes on to may have been made by the original."""
    if not row.is_final:
        row.copied = 1
        mailbox.post(tx, row, order.entry(Kind.COPIED, taken_at=taken_at), wake=False)
        control.pause(tx, row, order)


def clear(tx: Transaction, row: RunRow, order: Order) -> None:
    """An operator vouches that the original went no further."""
    if row.copied and not row.is_final:
        row.copied = 0
        reports.post(tx, row, ledger.load(tx, row, payloads=False)[0], order.entry(Kind.TRUSTED))
