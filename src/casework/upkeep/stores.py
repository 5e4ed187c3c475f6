"""Opening a store for upkeep, beside its other users or with exclusive access."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from casework.db import Database, raw, raw_sqlite
from casework.db.database import driver_for
from casework.db.raw import Access, RawStore
from casework.db.sqlite import Sqlite
from casework.engine.worker import lease
from casework.runs import ownership


def opened(url: str, access: Access) -> AbstractContextManager[RawStore]:
    driver = driver_for(url)
    if isinstance(driver, Sqlite):
        return raw_sqlite.opened(driver, access)
    from casework.db import postgres, raw_postgres

    assert isinstance(driver, postgres.Postgres)
    return raw_postgres.opened(driver, access)


@contextmanager
def exclusive(database: Database) -> Iterator[RawStore]:
    """Opens the store exclusively. Raises `Conflict` if a worker or another program uses it."""
    with opened(database.url, Access.READ) as look:
        _refuse_if_workers_are_live(database, look)  # before any lock, which would hold them up
    with database.disconnected(), opened(database.url, Access.EXCLUSIVE) as store:
        _refuse_if_workers_are_live(database, store)
        yield store


def _refuse_if_workers_are_live(database: Database, store: RawStore) -> None:
    if store.state().format:
        for worker, expired in sorted(ownership.roster(store.tx).items()):
            if not (expired or lease.has_died(database.lock_folder, worker)):
                raise raw.in_use(store.address, f"the worker {worker}")
