"""Low-level access for upkeep: a store in any state, in one long transaction of its own.

All of it blocks. Nothing is retried, since what has been streamed cannot be streamed again.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from enum import Enum, auto
from typing import Any, NamedTuple

from casework.db import schema
from casework.db.home import CopyDetector
from casework.db.keys import pairing
from casework.db.schema import Seal, State
from casework.db.transaction import Row, Table, Transaction
from casework.errors import Conflict

#: How long to wait for exclusive access before reporting that the store is in use.
EXCLUSIVE_TIMEOUT_SECONDS = 1


class Access(Enum):
    #: One snapshot. Changes no byte, and does not set up an empty database.
    READ = auto()
    #: Beside ordinary writers but no other of its kind, in a store that is ready for work.
    WRITE = auto()
    #: With everybody else shut out.
    EXCLUSIVE = auto()


class Column(NamedTuple):
    name: str
    #: As the migrations write it, such as TEXT, BLOB or SERIAL.
    type: str


class RawStore(ABC):
    """Whatever has not been committed is undone when it closes."""

    dialect: str
    types: Mapping[str, str]
    #: Names the database for people, without a password.
    address: str
    #: The file's name, or the database's.
    name: str
    detector: CopyDetector

    @property
    @abstractmethod
    def tx(self) -> Transaction: ...

    def upgrade(self, after: int, step: Callable[[int, int], None] = lambda *_: None) -> None:
        """Brings it from a format to the current one. `step` hears of each statement."""
        statements = list(schema.statements(self.dialect, self.types, after))
        self._shut_gate(after)
        for done, statement in enumerate(statements, 1):
            self.tx.all(statement)
            step(done, len(statements))
        if self.state().seal is None:
            self._open_gate()

    def seal(self, seal: Seal) -> None:
        with self.explaining():
            self._shut_gate(schema.FORMAT)
            self.tx.execute("DELETE FROM casework_seal")
            sql = "INSERT INTO casework_seal (kind, at, target, id) VALUES (?, ?, ?, ?)"
            self.tx.execute(sql, str(seal.kind), *seal[1:])

    def unseal(self) -> None:
        if self.tx.all("DELETE FROM casework_seal RETURNING kind"):
            self._open_gate()

    def clear(self, tables: Iterable[str]) -> None:
        """Drops these, which are all of casework's, and sets them up again."""
        paired = pairing.read(self.tx)  # programs that have its keys must go on encrypting
        self._shut_gate(schema.FORMAT)
        for table in tables:
            self.tx.execute(f"DROP TABLE IF EXISTS {table}")
        self.upgrade(0)
        if paired:
            pairing.write(self.tx, paired)

    @contextmanager
    def stream(self, sql: str, *values: Any) -> Iterator[Iterator[Row]]:
        """Holds one row at a time. No other statement may run here until the block ends."""

        def explained() -> Any:
            with self.explaining():
                yield from self._stream(sql, values)

        with closing(explained()) as rows:
            yield rows

    def _shut_gate(self, format: int) -> None:  # noqa: B027
        """Shuts out programs that are still connected. SQLite has let none stay."""

    def _open_gate(self) -> None: ...  # noqa: B027

    def require_alone(self) -> None:  # noqa: B027
        """With exclusive access: raises if a program is connected, though idle. SQLite has none."""

    def compact(self) -> None:  # noqa: B027
        """Clears the files of what was overwritten, if casework is able to."""

    def damage(self) -> list[str]:
        """Runs the database's own integrity check, if it has one, and returns the problems."""
        return []

    @abstractmethod
    def explaining(self) -> AbstractContextManager[None]:
        """Turns the driver's errors into casework's, so that each names the right store."""

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def columns(self, table: str) -> list[Column]: ...

    @abstractmethod
    def commit(self) -> None:
        """Commits. Another transaction of the same kind begins when the store is next used."""

    @abstractmethod
    def end_snapshot(self) -> None:
        """Ends a read-only transaction. Another begins when the store is next used."""

    @abstractmethod
    def load(self, table: Table, rows: Sequence[Row]) -> None:
        """Inserts the rows by the fastest way there is."""

    @abstractmethod
    def reserve(self, table: str, column: str, first: int, last: int) -> int:
        """Sets aside a range of a SERIAL column. Returns by how much it had to be moved up."""

    @abstractmethod
    def indexed_words(self, tenant: str | None) -> AbstractContextManager[Iterator[Row]]:
        """Streams the word index as tenant, position, and words with spaces between them."""

    @abstractmethod
    def _stream(self, sql: str, values: Row) -> Iterable[Row]: ...


def in_use(address: str, by: str) -> Conflict:
    return Conflict(f"{address} is in use by {by}, and nothing was changed: stop that first")
