"""Sessions, which let a service such as `cases` be written once for both `app` and `ctx`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from casework import subjects
from casework.clock import Clock, from_datetime
from casework.codec import Shape
from casework.db import Database, Transaction

T = TypeVar("T")


class Scope(NamedTuple):
    """The tenant and time of an operation, and its run if it came through `ctx`."""

    tenant: str
    #: The operation's effective time: its `at=`, if it was given one.
    now: int
    #: The clock's time, which a backdated write stores too.
    real_now: int
    run_id: str | None = None
    case_id: str | None = None
    subject: str | None = None
    #: The run inside whose step or effect `app` is being used.
    caller: str | None = None

    @property
    def run(self) -> str | None:
        """The run that the operation is for, through `ctx` or from inside a call."""
        return self.run_id or self.caller

    @classmethod
    def at(cls, tenant: str, now: int) -> "Scope":
        return cls(tenant, now, now)


@dataclass(frozen=True)
class Operation(Generic[T]):
    """Work on casework's own data. In a run, `name` and `arguments` identify it to a replay."""

    name: str
    arguments: Mapping[str, Any]
    returns: Shape
    work: Callable[[Transaction, Scope], T]
    #: The advisory locks that the work needs. A run takes them before it locks its own row.
    locks: Callable[[str], Sequence[str]] | None = None
    at: datetime | None = None
    #: Slow work to do first, outside any transaction. A replay skips it.
    prepare: Callable[["AppSession"], Awaitable[None]] | None = None
    #: For a result made of memories: the references that a journal keeps in its place.
    refer: Callable[[T], Any] | None = None
    #: Whether a replayed result is that of this operation, if `arguments` leave something out.
    agrees: Callable[[T], bool] | None = None
    #: The things whose content the arguments or the result hold, so that erasure finds the run.
    quotes: Callable[[T], Iterable[subjects.Thing]] | None = None
    #: A way to do many like it at once, and what makes its item for that.
    in_bulk: (
        tuple[Callable[[Transaction, list[Any]], Sequence[T]], Callable[[Scope], Any]] | None
    ) = None
    only_reads: bool = False

    def bound(self, scope: Scope) -> Callable[[Transaction], T]:
        if self.at is not None:
            scope = scope._replace(now=from_datetime(self.at, "at"))
        return lambda tx: self._do(tx, scope)

    def as_read(self) -> "Operation[T]":
        return replace(self, only_reads=True) if self.quotes else self

    def _do(self, tx: Transaction, scope: Scope) -> T:
        result = self.work(tx, scope)
        noted: set[subjects.Thing] = set()
        while self.quotes and scope.run and (new := set(self.quotes(result)) - noted):
            subjects.note_copies(tx, scope.tenant, scope.run, new)
            noted |= new
            if self.only_reads:  # it took no lock, so an erasure may have come in between
                result = self.work(tx, scope)
        return result


class Session(Protocol):
    def read(self, operation: Operation[T]) -> Awaitable[T]: ...
    def write(self, operation: Operation[T]) -> Awaitable[T]: ...


class UnitOfWork(Protocol):
    """Commits the writes of one request, and may add its own to each of their transactions."""

    def commit(self, work: Callable[[Transaction], T]) -> Awaitable[T]: ...


@dataclass(frozen=True)
class AppSession:
    """The session of an app: each operation is a transaction of its own."""

    database: Database
    tenant: Callable[[], str]
    clock: Clock
    caller: Callable[[], str | None] = lambda: None
    unit_of_work: UnitOfWork | None = None
    vetoes: Sequence[Callable[[str], None]] = ()

    def vet(self, action: str) -> None:
        for veto in self.vetoes:
            veto(action)

    def commit(self, work: Callable[[Transaction], T]) -> Awaitable[T]:
        """Every write for the caller goes through this, so that its unit of work sees it."""
        return self.unit_of_work.commit(work) if self.unit_of_work else self.database.write(work)

    def scope(self) -> Scope:
        now = self.clock()
        return Scope(self.tenant(), now, now, caller=self.caller())

    def query(self, work: Callable[[Transaction, Scope], T]) -> Awaitable[T]:
        scope = self.scope()
        return self.database.read(lambda tx: work(tx, scope))

    def change(self, work: Callable[[Transaction, Scope], T]) -> Awaitable[T]:
        scope = self.scope()
        return self.commit(lambda tx: work(tx, scope))

    async def read(self, operation: Operation[T]) -> T:
        work = await self._prepared(operation.as_read())
        # So that erasure can find the runs that read it.
        leaves_a_record = (operation.refer or operation.quotes) and self.caller()
        return await (self.commit if leaves_a_record else self.database.read)(work)

    async def write(self, operation: Operation[T]) -> T:
        if operation.name == "events.send":
            self.vet("send")
        if operation.in_bulk and not self.unit_of_work:
            bulk, item = operation.in_bulk
            return await self.database.write_in_bulk(bulk, item(self.scope()))
        return await self.commit(await self._prepared(operation))

    async def _prepared(self, operation: Operation[T]) -> Callable[[Transaction], T]:
        if operation.prepare:
            self.tenant()  # refuses workflow code
            await operation.prepare(self)
        return operation.bound(self.scope())
