"""Having the store to oneself."""

from collections.abc import Iterator
from contextlib import contextmanager

from casework.db import Database, raw
from casework.db.raw import Access, RawStore
from casework.engine import lease
from casework.runs import ownership


@contextmanager
def taken(database: Database) -> Iterator[RawStore]:
    """Raises `Conflict` at once if a worker holds a lease, or another program is in the way."""
    with raw.opened(database.url, Access.READ) as look:
        _refuse_if_staffed(database, look)  # before any lock, which would hold them up
    with database.disconnected(), raw.opened(database.url, Access.ALONE) as store:
        _refuse_if_staffed(database, store)
        yield store


def _refuse_if_staffed(database: Database, store: RawStore) -> None:
    if store.state().format:
        for worker, expired in sorted(ownership.roster(store.tx).items()):
            if not (expired or lease.has_died(database.lock_folder, worker)):
                raise raw.in_use(store.address, f"the worker {worker}")
