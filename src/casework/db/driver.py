"""What `Database` needs from SQLite or PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from casework.db.appending import Appender
from casework.db.home import CopyDetector
from casework.db.pool import Pool
from casework.db.transaction import Transaction

T = TypeVar("T")

# How long a caller waits for others' locks before `Unavailable` is raised.
LOCK_TIMEOUT_SECONDS = 30.0


class Driver(ABC):
    #: Whether all writes share one connection and are committed in groups.
    single_writer: bool
    #: Where a worker can hold a lock that ends with its process, if all workers share a machine.
    lock_folder: Path | None = None
    detector: CopyDetector

    #: Looks at a store that is set up, for each new connection, and may refuse it.
    admit: Callable[[Transaction], None] | None = None

    def admits(self, tx: Transaction) -> bool:
        if self.admit:
            self.admit(tx)
        return True

    def trouble(self) -> str | None:
        """Says what is wrong, while the database holds this process up for long."""
        return None

    @abstractmethod
    def connect(self) -> Any:
        """A new connection to a database that is set up and of the right format."""

    @abstractmethod
    def transact(
        self, pool: Pool, work: Callable[[Transaction], T], *, write: bool, at_home: bool = True
    ) -> tuple[T, set[Hashable]]:
        """The work's result and signals, after its commit. Retries deadlocks and busy errors.

        A write that must be `at_home` raises `MaybeCopied` until the site has accepted the store.
        """

    def transact_at_once(
        self, pool: Pool, work: Callable[[Transaction], T]
    ) -> tuple[T, set[Hashable]] | None:
        """Commits a write if it need wait only for the local disk. Otherwise returns `None`."""
        return None

    @abstractmethod
    def appender(self, post_in_bulk: Callable[..., None]) -> Appender:
        """Makes an appender for the running loop. It may use `Database.post_in_bulk`."""

    @abstractmethod
    def watch(
        self, writer: Pool, changed: Callable[[], None], pause: Callable[[float], bool]
    ) -> None:
        """Calls `changed` when another process may have committed, while `pause` says to go on."""

    @abstractmethod
    def rebuild_file(self, writer: Pool) -> None:
        """Leaves no byte of any deleted row in the database's file."""

    @abstractmethod
    def empty_log(self, writer: Pool) -> bool:
        """Empties the write-ahead log. False if a reader still needs it."""
