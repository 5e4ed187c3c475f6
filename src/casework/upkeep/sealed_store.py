"""An encrypted store as the doctor reads it: in the clear, and blank where a key is gone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from casework.db.keys import reading
from casework.db.keys.keyring import Keyring
from casework.db.keys.sealing import SealedTransaction
from casework.db.raw import RawStore
from casework.db.transaction import Row


class SealedStore:
    """Stands in for a `RawStore` that is only read."""

    def __init__(self, store: RawStore, keyring: Keyring) -> None:
        self._store, self._keyring = store, keyring

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    @property
    def tx(self) -> SealedTransaction:
        return SealedTransaction(self._store.tx, self._keyring, blanking=True)

    @contextmanager
    def stream(self, sql: str, *values: Any) -> Iterator[Iterator[Row]]:
        sql, read = reading.of_query(sql)
        with self._store.stream(sql, *values) as rows:
            yield (self._keyring.decrypt([row], read, blanking=True)[0] for row in rows)
