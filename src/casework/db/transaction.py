"""The transaction interface of both databases. SQL is written once, with `?` for values."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from msgspec.structs import asdict

Row = tuple[Any, ...]
#: Gives a statement's rows, and first sends it if no later statement has taken it along.
Pending = Callable[[], list[Row]]

_MEMBERS_A_STATEMENT = 500


@dataclass(frozen=True, eq=False)
class Table:
    """Some columns of a table, for bulk work. The first `key` of them identify a row."""

    name: str
    columns: tuple[str, ...]
    key: int = 0

    @classmethod
    def of(cls, name: str, columns: str, *, key: int = 0) -> "Table":
        return cls(name, tuple(columns.split()), key)


class Contended(Exception):
    """A transaction that gives way has met a lock, and has written nothing."""


class Transaction(ABC):
    """Writes to a `Table` are held back until the next statement, so that they go in bulk.

    Row locks (`FOR UPDATE`, `SKIP LOCKED`) are written in PostgreSQL's words. SQLite drops
    them, since a writer there has the whole database.
    """

    #: Whether deleted rows can linger in files that casework is able to clear.
    leaves_traces = False
    #: Whether it encrypts content, with keys from a key store.
    is_encrypted = False

    def __init__(self) -> None:
        self.signals: set[Hashable] = set()
        # Rows that this transaction has locked, so that all who change one share one object.
        self.locked: dict[Hashable, Any] = {}
        #: What it has read ahead and found empty, under locks that keep others from adding to it.
        self.empty: set[Hashable] = set()
        self.salts = draw_salts()
        self._inserts: dict[Table, list[Row]] = {}
        self._updates: dict[Table, dict[Row, Row]] = {}
        self._deletes: dict[Table, list[Row]] = {}

    def all(self, sql: str, *values: Any) -> list[Row]:
        self.flush()
        return self._query(sql, values)

    def soon(self, sql: str, *values: Any) -> Pending:
        """Runs a query in its place, but lets it share a round trip with those after it."""
        return self.all(sql, *values).copy

    def fetch_soon(self, table: Table, keys: Sequence[Row], lock: str = "") -> Pending:
        return self.fetch(table, keys, lock).copy

    def one(self, sql: str, *values: Any) -> Row | None:
        rows = self.all(sql, *values)
        return rows[0] if rows else None

    def among(self, sql: str, values: Sequence[Any], members: Sequence[Any]) -> list[Row]:
        """Runs a statement whose last values fill `IN ({})`, for any number of members."""
        found: list[Row] = []
        for start in range(0, len(members), _MEMBERS_A_STATEMENT):
            chunk = members[start : start + _MEMBERS_A_STATEMENT]
            found += self.all(sql.format(marks(chunk)), *values, *chunk)
        return found

    def execute(self, sql: str, *values: Any) -> None:
        self.flush()
        self._execute(sql, values)

    def insert(self, table: Table, row: Row) -> None:
        self._inserts.setdefault(table, []).append(row)

    def update(self, table: Table, row: Row) -> None:
        self._updates.setdefault(table, {})[row[: table.key]] = row

    def delete(self, table: Table, key: Row) -> None:
        """For rows that it has read. They go before the inserts that are held back."""
        self._deletes.setdefault(table, []).append(key)

    def insert_new(self, table: Table, rows: Sequence[Row], returning: str) -> Pending:
        """Inserts the rows whose key is free, in order, and returns these columns of them."""
        self.flush()
        key = ", ".join(table.columns[: table.key])
        tail = f"ON CONFLICT ({key}) DO NOTHING RETURNING {returning}"
        return self._insert_returning(table, rows, tail) if rows else list

    def give_way(self) -> None:  # noqa: B027
        """From now on, it raises `Contended` where it would wait long for a lock."""

    def expect_round_trips(self, count: int) -> None:  # noqa: B027
        """Lets a read end with the last of so many. If it needs more, it is run again."""

    def renew_keys(self) -> None:  # noqa: B027
        """Makes what it writes from now on get other keys than what it has written."""

    def signal(self, topic: Hashable) -> None:
        """Tells listeners, once this has committed, that it is worth looking."""
        self.signals.add(topic)

    def flush(self) -> None:
        while self._deletes:
            self._delete(*self._deletes.popitem())
        if self._inserts or self._updates:
            inserts, self._inserts = self._inserts, {}
            updates, self._updates = self._updates, {}
            for table, rows in inserts.items():
                self._insert(table, rows)
            for table, changed in updates.items():
                self._update(table, [*changed.values()])

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undoes the block if it raises."""
        before = {key: asdict(row) for key, row in self.locked.items()}
        self.execute("SAVEPOINT part")
        try:
            yield
        except Exception as error:
            if not self.is_driver_error(error):
                self._inserts, self._updates, self._deletes = {}, {}, {}
                self.execute("ROLLBACK TO part")
                self.execute("RELEASE part")
                self.locked = {key: self.locked[key] for key in before}
                for key, state in before.items():
                    for name, value in state.items():
                        setattr(self.locked[key], name, value)
            raise
        self.execute("RELEASE part")

    @abstractmethod
    def fetch(self, table: Table, keys: Sequence[Row], lock: str = "") -> list[Row]:
        """The rows with these keys, in any order."""

    @abstractmethod
    def lock_names(self, names: Iterable[str], *, shared: bool = False) -> None:
        """Until the transaction ends, excludes others who lock any of them, unless both share."""

    @abstractmethod
    def lease_time(self) -> int:
        """The time by a clock that all workers share, and that no test moves."""

    @abstractmethod
    def index_words(self, tenant: str, position: int, words: Sequence[str]) -> None:
        """Adds to the full-text index. The words are plain letters and digits."""

    @abstractmethod
    def unindex_words(self, positions: Sequence[int]) -> None: ...

    @abstractmethod
    def match_words(self, words: Sequence[str]) -> list[int]:
        """The positions that have any of the words."""

    @abstractmethod
    def _query(self, sql: str, values: Row) -> list[Row]: ...

    @abstractmethod
    def _execute(self, sql: str, values: Row) -> None: ...

    @abstractmethod
    def _insert(self, table: Table, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def _insert_returning(self, table: Table, rows: Sequence[Row], tail: str) -> Pending: ...

    @abstractmethod
    def _delete(self, table: Table, keys: Sequence[Row]) -> None: ...

    @abstractmethod
    def _update(self, table: Table, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def is_driver_error(self, error: Exception) -> bool: ...


def draw_salts() -> Iterator[bytes]:
    """Sixteen random bytes each, drawn in bulk: every system call lets other threads cut in."""
    drawn: list[bytes] = []
    sizes = chain([32], repeat(1024))

    def salt() -> bytes:  # not a generator, which one `MemoryError` would end for good
        if not drawn:
            block = os.urandom(next(sizes))
            drawn.extend(block[start : start + 16] for start in range(0, len(block), 16))
        return drawn.pop()

    return iter(salt, None)


def as_table(pairs: Sequence[Row]) -> tuple[str, list[Any]]:
    """Some pairs as a table, whose columns are `k.column1` and `k.column2`, and its values."""
    return f"(VALUES {', '.join(['(?, ?)'] * len(pairs))}) k", [*chain.from_iterable(pairs)]


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
