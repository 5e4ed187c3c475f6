"""Runs a process's transactions with its keys, once the store and the key store agree."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeVar, cast

from casework.db.keys import pairing
from casework.db.keys.keyring import Keyring
from casework.db.keys.sealing import SealedTransaction
from casework.db.transaction import Transaction
from casework.errors import Forgotten, Unavailable

T = TypeVar("T")
Work = Callable[[Transaction], Any]


class Transact(Protocol):
    def __call__(self, work: Callable[[Transaction], T], /) -> T: ...


class Guard:
    """`read` and `write` run plain transactions. `on_destroyed` erases what keys encrypted."""

    def __init__(
        self,
        url: str,
        read: Transact,
        write: Transact,
        on_destroyed: Callable[[Transaction, list[bytes]], None],
    ) -> None:
        self.keyring = Keyring(url)
        self._read, self._write, self._on_destroyed = read, write, on_destroyed
        self._opening = threading.Lock()
        self.is_open = False

    def run(self, transact: Callable[[Any], T], work: Work) -> T:
        self.open()
        try:
            return self._run(transact, work, aborting=(Unavailable, Forgotten))
        except Forgotten as error:
            if error.what != "key":
                raise
        self.catch_up()  # an erasure has overtaken it, here or in a store with the same keys
        return self._run(transact, work)

    def run_at_once(self, transact: Callable[[Any], bool], work: Work) -> bool:
        """False if nothing was committed, and it must go the long way."""
        try:
            return self.is_open and self._run(transact, work, aborting=(Unavailable, Forgotten))
        except Forgotten:
            return False

    def _run(
        self,
        transact: Callable[[Any], T],
        work: Work,
        *,
        aborting: tuple[type[Exception], ...] = (Unavailable,),
        blanking: bool = False,
    ) -> T:
        tries: list[SealedTransaction] = []

        def sealed(plain: Transaction) -> Any:
            tries.append(tx := SealedTransaction(plain, self.keyring, blanking=blanking))
            result = work(cast(Transaction, tx))
            if tx.failure and isinstance(tx.failure, aborting):
                raise tx.failure
            return result

        result = transact(sealed)
        if tries and result is not False:  # which is how a commit at once declines
            self.keyring.committed(tries[-1].bound)
        return result

    def open(self) -> None:
        if not self.is_open:
            with self._opening:
                if not self.is_open:
                    self._open()
                    self.is_open = True

    def _open(self) -> None:
        found, has_data = self._read(lambda tx: (pairing.read(tx), pairing.has_data(tx)))
        if found is None:
            if has_data:
                raise pairing.not_encrypted()
            self.keyring.open(None)
            found = self._write(self._pair)
        if found.identity != self.keyring.store.identity or not self.keyring.is_open:
            self.keyring.open(found.identity)
        sql = "SELECT key FROM content_keys ORDER BY key DESC LIMIT 1"
        if self.keyring.lacks([key for (key,) in self._read(lambda tx: tx.all(sql))]):
            raise self.keyring.store.too_old()
        self.catch_up()

    def _pair(self, tx: Transaction) -> pairing.Pairing:
        tx.lock_names(["casework keys"])
        if found := pairing.read(tx):
            return found
        if pairing.has_data(tx):
            raise pairing.not_encrypted()
        pairing.write(
            tx, new := pairing.Pairing(self.keyring.store.identity, self.keyring.refresh(), 0)
        )
        return new

    def catch_up(self) -> None:
        """Erases from the store all that destroyed keys encrypted, as a restore brings it back."""
        while found := self._read(pairing.read):
            if (destroyed := self.keyring.refresh()) < found.seen:
                raise self.keyring.store.too_old()
            if destroyed == found.seen:
                return
            gone = self.keyring.store.destroyed_after(found.seen)
            self._run(self._write, partial(self._act_on, found.seen, gone), blanking=True)

    def _act_on(self, seen: int, gone: list[bytes], tx: Transaction) -> None:
        sql = "UPDATE casework_keys SET seen = ? WHERE seen = ? RETURNING 1"
        if tx.one(sql, seen + len(gone), seen):
            self._on_destroyed(tx, gone)
