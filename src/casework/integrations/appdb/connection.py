"""What the outbox and the markers need of SQLAlchemy or Django."""

import asyncio
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

from casework.api import blocking

T = TypeVar("T")

# SQLSTATEs: connection, rollback by the server, resources, a lock, shutdown, system, a standby.
_PASSING_STATES = ("08", "40", "53", "55P03", "57", "58", "25006", "25P03")
_PASSING_SQLITE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
)


class Result(NamedTuple):
    rows: Sequence[Any]
    changed: int


class Connector(ABC):
    """All but `run` blocks, or seems to: an async driver is reached from SQLAlchemy's greenlet."""

    #: The library's error for a broken unique key.
    duplicate: type[Exception]
    #: Its errors that pass with time, unless the database's own code says otherwise.
    passing: tuple[type[Exception], ...]

    @abstractmethod
    def begin(self) -> AbstractContextManager[Any]:
        """A transaction of its own, which commits when the block ends. It gives the handle."""

    @abstractmethod
    def execute(self, handle: Any, sql: str, **values: Any) -> Result:
        """Values are written as `:name`."""

    @abstractmethod
    def call(self, handle: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Calls the user's function, which must not end the transaction."""

    def wait(self, awaitable: Awaitable[T]) -> T:
        return blocking.wait(awaitable)

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    def will_pass(self, error: BaseException) -> bool:
        """Whether the database was away or busy, or chose this transaction as a victim."""
        if not isinstance(error, self.passing):
            return False
        for each in _causes(error):
            if code := getattr(each, "sqlite_errorcode", None):
                return code & 0xFF in _PASSING_SQLITE
            if state := getattr(each, "sqlstate", None) or getattr(each, "pgcode", None):
                return str(state).startswith(_PASSING_STATES)
        return self.is_disconnection(error)

    @abstractmethod
    def is_disconnection(self, error: BaseException) -> bool:
        """For an error that carries no code of the database's."""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
