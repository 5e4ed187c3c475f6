"""Looking at runs through `app.runs`, and the handle that `app.start` returns."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Callable, Hashable, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from casework import codec
from casework.clock import SECOND, Duration, from_duration
from casework.db import Transaction
from casework.errors import Invalid, NotFound, TimedOut
from casework.journal import chain, rows
from casework.journal.rows import RunRow
from casework.names import check_count, check_name, check_optional_name
from casework.paging import Page, check_limit
from casework.runs import grants, history, limits, listing, outputs, results, versions
from casework.runs.limits import Limits
from casework.runs.records import Call, Chunk, Grant, Grounds, Intervention, Link, Run, VersionInUse
from casework.runs.results import Results
from casework.session import Direct

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_POLL_SECONDS = 0.25


class Annotations(Protocol):
    """What this process knows of the functions that it has registered."""

    def workflow_result(self, queue: str, /) -> codec.Shape | None: ...
    def call_result(self, name: str, observed: bool, /) -> codec.Shape | None: ...
    def approver_roles(self, effect: str, /) -> tuple[str, ...]: ...


class Looking:
    def __init__(self, session: Direct, annotations: Annotations, waiting: Results) -> None:
        self._session = session
        self._annotations = annotations
        self._waiting = waiting

    async def get(self, id: str) -> Run:
        run_id = check_name(id, "the run id")
        return await self._session.query(lambda tx, scope: listing.get(tx, scope, run_id))

    async def find(self, *, key: str | None = None, exclusive: str | None = None) -> Run | None:
        """The newest run with this key, or with this exclusive name."""
        if (key is None) == (exclusive is None):
            raise Invalid("give either key= or exclusive=")
        find = listing.find_by_name if key is None else listing.find
        name = check_name(exclusive or "" if key is None else key, "the key or name")
        return await self._session.query(lambda tx, scope: find(tx, scope, name))

    async def list(
        self,
        *,
        status: str | None = None,
        workflow: str | None = None,
        case: str | None = None,
        parent: str | None = None,
        ancestor: str | None = None,
        search: str | None = None,
        order: listing.Order = "newest",
        limit: int = 100,
        after: str | None = None,
    ) -> Page[Run]:
        """Runs, children among them. `status` may also be `"active"`, `"needs_attention"`, or
        `"stalled"`: those among the latter that wait for neither a repair nor a decision.

        `parent` gives a run's children and `ancestor` all its descendants. `search` looks for
        text in the id, key, workflow and label, in any letter case.
        """
        wanted = listing.Filter(
            check_optional_name(status, "the status"),
            check_optional_name(workflow, "the workflow"),
            check_optional_name(case, "the case id"),
            check_optional_name(parent, "the parent's id"),
            check_optional_name(ancestor, "the ancestor's id"),
            check_optional_name(
                (search.strip() or None) if isinstance(search, str) else search, "the search"
            ),
        )
        check_limit(limit)
        return await self._session.query(
            lambda tx, scope: listing.page(tx, scope, wanted, order, limit, after)
        )

    async def result(self, id: str, *, timeout: Duration | None = None) -> Any:
        """Waits for the result. Raises `RunFailed`, `RunCancelled`, `NeedsRepair` or `TimedOut`."""
        return await self._result(self._session.tenant(), check_name(id, "the run id"), timeout)

    async def _result(self, tenant: str, run_id: str, timeout: Duration | None) -> Any:
        self._session.tenant()  # refuses workflow code
        seconds = None if timeout is None else from_duration(timeout, "timeout") / SECOND
        read = self._session.database.read

        def latest(tx: Transaction) -> str:
            return rows.latest(tx, rows.get(tx, tenant, run_id)).id

        try:
            async with asyncio.timeout(seconds):
                while (found := await self._waiting.wait((tenant, run_id))).successor_id:
                    run_id = await read(latest)
        except TimeoutError:
            # One look is always made, so that even a timeout of zero finds a finished run.
            last = await read(lambda tx: results.outcome(tx, tenant, latest(tx)))
            if not isinstance(last, results.Result):
                problem = f"run {run_id} has not ended after {seconds:g} seconds; it goes on"
                raise last or TimedOut(problem, run_id=run_id) from None
            found = last
        name = f"the result of run {run_id}"
        tree = codec.parse(found.body, name)
        shape = self._annotations.workflow_result(found.queue)
        return codec.decode(tree, shape, name) if shape else codec.plain(tree, name)

    async def history(self, id: str) -> builtins.list[Call]:
        """Every call of the run, in the order in which they were made."""
        return await self._read(id, history.calls)

    async def interventions(self, id: str) -> builtins.list[Intervention]:
        """Who paused, resumed, cancelled or repaired the run, when and why."""
        return await self._read(id, history.interventions)

    async def verify(self, id: str) -> str:
        """Checks the journal and returns its head hash, or raises `Corrupt`."""

        def check(tx: Transaction, row: RunRow) -> str:
            chain.read(tx, row)
            return row.head.hex()

        return await self._read(id, check)

    async def decisions(self, id: str) -> builtins.list[Grounds]:
        """What the workflow has recorded with `ctx.record`, oldest first."""
        return await self._read(id, history.decisions)

    async def limits(self, id: str) -> Limits:
        """The limits that are in force for the run."""
        return await self._read(id, limits.of_run)

    async def grants(self, id: str) -> builtins.list[Grant]:
        return await self._read(id, grants.of_run)

    async def versions(self) -> builtins.list[VersionInUse]:
        """The workflows and versions that live runs still need."""
        return await self._session.query(lambda tx, scope: versions.in_use(tx, scope.tenant))

    async def linked(self, external_id: str) -> Link | None:
        """The attempt that was given this id with `current_call().link`."""
        check_name(external_id, "the external id")
        return await self._session.query(
            lambda tx, scope: outputs.linked(tx, scope.tenant, external_id)
        )

    async def input(self, id: str) -> Any:
        """What the run was started with, as plain data."""

        def read(tx: Transaction, row: RunRow) -> Any:
            if row.erased:
                raise rows.forgotten(row.id)
            name = f"the input of run {row.id}"
            tree = codec.parse(chain.payload(tx, row, 1), name)["input"]
            return codec.plain(tree["input"] if row.is_of_graph else tree, name)

        return await self._read(id, read)

    async def chunks(
        self, id: str, *, call: int | None = None, after: int = 0, limit: int = 100
    ) -> builtins.list[Chunk]:
        """What the run's calls have emitted after a position, without waiting for more."""
        check_count(after, "after", 0, 2**62)
        if call is not None:
            check_count(call, "call", 1, 2**62)
        check_limit(limit)
        return await self._read(id, lambda tx, row: outputs.read(tx, row, after, limit, call))

    async def stream(self, id: str, *, after: int = 0) -> AsyncIterator[Chunk]:
        """What the run's calls emit, from after a position until the run has ended."""
        check_count(after, "after", 0, 2**62)
        key, news = (self._session.tenant(), check_name(id, "the run id")), asyncio.Event()

        def heard(topics: Set[Hashable] | None) -> None:
            if topics is None or key in topics or outputs.topic(*key) in topics:
                news.set()

        def look(tx: Transaction, row: RunRow) -> tuple[builtins.list[Chunk], bool]:
            return outputs.read(tx, row, after, 200), row.is_final

        while True:
            with self._session.database.listening(heard):
                news.clear()
                chunks, ended = await self._read(id, look)
                if not (chunks or ended):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(news.wait(), _POLL_SECONDS)
            for chunk in chunks:
                yield chunk
                after = chunk.position
            if ended and not chunks:
                return

    async def _read(self, run_id: str, work: Callable[[Transaction, RunRow], T]) -> T:
        run_id = check_name(run_id, "the run id")
        return await self._session.query(
            lambda tx, scope: work(tx, rows.get(tx, scope.tenant, run_id))
        )


@dataclass(frozen=True)
class RunHandle(Generic[T_co]):
    """A started run. `created` is false if its key had already been used."""

    id: str
    created: bool
    _tenant: str = field(repr=False)
    _runs: Looking = field(repr=False, compare=False)

    async def result(self, timeout: Duration | None = None) -> T_co:
        """Waits for the result. Raises `RunFailed`, `RunCancelled`, `NeedsRepair` or `TimedOut`."""
        try:
            result: T_co = await self._runs._result(self._tenant, self.id, timeout)
        except NotFound:  # it did exist, or there would be no handle
            raise rows.forgotten(self.id) from None
        return result
