"""What a part such as `events` works through, so that it is written once for `app` and `ctx`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from casework.clock import Clock
from casework.codec import Shape
from casework.db import Database, Transaction

T = TypeVar("T")


class Scope(NamedTuple):
    """For whom and when an operation acts."""

    tenant: str
    now: int


@dataclass(frozen=True)
class Operation(Generic[T]):
    """Work on casework's own data. In a run, `name` and `arguments` identify it to a replay."""

    name: str
    arguments: Mapping[str, Any]
    returns: Shape
    work: Callable[[Transaction, Scope], T]
    #: Names that the work will lock, for a run to take before it locks itself.
    locks: Callable[[str], Sequence[str]] | None = None


class Session(Protocol):
    def read(self, operation: Operation[T]) -> Awaitable[T]: ...
    def write(self, operation: Operation[T]) -> Awaitable[T]: ...


@dataclass(frozen=True)
class Direct:
    """The session of an app: each operation is a transaction of its own."""

    database: Database
    tenant: Callable[[], str]
    clock: Clock

    def scope(self) -> Scope:
        return Scope(self.tenant(), self.clock())

    def query(self, work: Callable[[Transaction, Scope], T]) -> Awaitable[T]:
        scope = self.scope()
        return self.database.read(lambda tx: work(tx, scope))

    def change(self, work: Callable[[Transaction, Scope], T]) -> Awaitable[T]:
        scope = self.scope()
        return self.database.write(lambda tx: work(tx, scope))

    def read(self, operation: Operation[T]) -> Awaitable[T]:
        return self.query(operation.work)

    def write(self, operation: Operation[T]) -> Awaitable[T]:
        return self.change(operation.work)
