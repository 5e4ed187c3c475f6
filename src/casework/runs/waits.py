"""Letting go of what a run waited for."""

from casework.db import Transaction
from casework.events import matching
from casework.journal import watches
from casework.journal.rows import RunRow
from casework.runs import locks
from casework.session import Scope
from casework.tasks import store as tasks


def abandon(tx: Transaction, row: RunRow, calls: set[int] | None, now: int) -> None:
    """Ends these calls' waits, or all: their events are offered again, their tasks cancelled."""
    matching.abandon_waits(tx, row, calls, now)
    topics = watches.end(tx, row.tenant, row.id, calls)
    tasks.cancel_unwatched(tx, Scope.at(row.tenant, now), topics)
    if calls is None:
        locks.free(tx, row, None, now)
