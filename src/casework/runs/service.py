"""Looking at runs through `app.runs`, and the handle that `app.start` returns."""

import asyncio
import builtins
import os
from collections.abc import AsyncIterator, Callable, Hashable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Protocol, TypeVar

from casework import codec
from casework.clock import SECOND, Duration, from_duration
from casework.db import Transaction
from casework.errors import Invalid, NotFound, RunFailed, TimedOut
from casework.journal import chain, rows
from casework.journal.rows import RunRow, RunStatus
from casework.names import check_count, check_name, check_optional_name
from casework.paging import Page, check_limit
from casework.runs import (
    grants,
    history,
    limits,
    listing,
    locks,
    outputs,
    readers,
    results,
    updates,
    versions,
)
from casework.runs.limits import Limits
from casework.runs.records import Call, Chunk, Grant, Grounds, Link, Lock, Run, VersionInUse
from casework.runs.results import Results
from casework.session import AppSession, Scope

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_POLL_SECONDS = 0.25


class Annotations(Protocol):
    """What this process knows of the functions that it has registered."""

    def workflow_result(self, queue: str, /) -> codec.Shape | None: ...
    def call_result(self, name: str, observed: bool, /) -> codec.Shape | None: ...
    def approver_roles(self, effect: str, /) -> tuple[str, ...]: ...


class Looking:
    def __init__(self, session: AppSession, annotations: Annotations, waiting: Results) -> None:
        self._session = session
        self._annotations = annotations
        self._waiting = waiting

    async def get(self, id: str) -> Run:
        """Reads where a run stands. It runs no code.

        Args:
            id: The run's id.

        Returns:
            The run, whose `reason` says why it is not moving.

        Raises:
            NotFound: There is no such run.
        """
        run_id = check_name(id, "the run id")

        def work(tx: Transaction, scope: Scope) -> Run:
            tx.expect_round_trips(1)
            return listing.get(tx, scope, run_id)

        return await self._session.query(work)

    async def find(self, *, key: str | None = None, exclusive: str | None = None) -> Run | None:
        """Looks a run up by what it was started with. Give one of the two.

        Args:
            key: Its key.
            exclusive: Its exclusive name.

        Returns:
            The newest such run, or `None`.
        """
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
        tags: Mapping[str, str] | None = None,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        error: str | None = None,
        order: listing.Order = "newest",
        limit: int = 100,
        after: str | None = None,
    ) -> Page[Run]:
        """Lists the tenant's runs, children among them.

        Args:
            status: A `RunStatus`, `"active"` or `"needs_attention"`; or `"stalled"`, for those
                among the last that wait for neither a repair nor a decision.
            workflow: Only runs of the workflow with this name.
            case: Only those of the case with this id.
            parent: Only the children of this run.
            ancestor: Only the descendants of this run, at any depth.
            search: Text to look for in the id, key, workflow and label, in any letter case.
            tags: Only runs that have all of these, exactly.
            since: Only those started at or after this instant, or this long ago.
            until: Only those started before this instant, or this long ago.
            error: Only those that failed with an exception whose class has this name.
            order: `"newest"` first, or the last `"updated"` first.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of runs, without their payloads.
        """
        wanted = listing.Filter.of(
            self._session.clock(),
            status=status,
            workflow=workflow,
            case=case,
            parent=parent,
            ancestor=ancestor,
            search=search,
            tags=tags,
            since=since,
            until=until,
            error=error,
        )
        check_limit(limit)
        return await self._session.query(
            lambda tx, scope: listing.page(tx, scope, wanted, order, limit, after)
        )

    async def _ending(self, run: Run) -> tuple[Any, RunFailed | None]:
        """Its own result or failure, if it has one to show. It never waits."""
        has_own = not (run.successor_id or run.erased)  # after a restart, they are the successor's
        if has_own and run.status in (RunStatus.COMPLETED, RunStatus.FAILED):
            try:
                return await self.result(run.id, timeout=0), None
            except RunFailed as failure:
                return None, failure
            except TimedOut:
                pass  # somebody has just retried it
        return None, None

    async def result(self, id: str, *, timeout: Duration | None = None) -> Any:
        """Waits for a run to end, in any process, and follows its restarts.

        Args:
            id: The run's id.
            timeout: The longest to wait. By default there is no limit, and 0 only looks.

        Returns:
            What the workflow returned: in its annotated type if this app has the workflow, and else
            as plain data.

        Raises:
            NotFound: There is no such run.
            RunFailed: The workflow raised.
            RunCancelled: The run was cancelled.
            NeedsRepair: The run, or one of its descendants, cannot go on until a person acts.
            TimedOut: `timeout` ran out. The run goes on.
            Forgotten: The result has been erased or pruned.
        """
        return await self._result(self._session.tenant(), check_name(id, "the run id"), timeout)

    async def _result(self, tenant: str, run_id: str, timeout: Duration | None) -> Any:
        self._session.tenant()  # refuses workflow code
        seconds = None if timeout is None else from_duration(timeout, "timeout") / SECOND
        await readers.note(self._session, tenant, run_id)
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
        """Reads what a run has done.

        Args:
            id: The run's id.

        Returns:
            Every call with its attempts and its outcome, in the order in which they were made.

        Raises:
            NotFound: There is no such run.
        """
        return await self._read_payloads(id, history.calls)

    async def verify(self, id: str) -> str:
        """Checks that nothing in a run's journal was changed, removed or added.

        Args:
            id: The run's id.

        Returns:
            The journal's head hash.

        Raises:
            NotFound: There is no such run.
            Corrupt: The journal fails the check.
        """

        def check(tx: Transaction, row: RunRow) -> str:
            chain.read(tx, row)
            return row.head.hex()

        return await self._read(id, check)

    async def decisions(self, id: str) -> builtins.list[Grounds]:
        """Reads what the workflow has recorded with `ctx.record`.

        Args:
            id: The run's id.

        Returns:
            Each decision with its grounds, oldest first.

        Raises:
            NotFound: There is no such run.
            Forgotten: The run's payloads have been erased.
        """
        return await self._read_payloads(id, history.decisions)

    async def limits(self, id: str) -> Limits:
        """Reads what a run may use.

        Args:
            id: The run's id.

        Returns:
            The limits that are in force for it, with the defaults filled in.

        Raises:
            NotFound: There is no such run.
        """
        return await self._read(id, limits.of_run)

    async def grants(self, id: str) -> builtins.list[Grant]:
        """Lists the approvals that a run was given in advance.

        Args:
            id: The run's id.

        Returns:
            Its grants, used and revoked ones too.

        Raises:
            NotFound: There is no such run.
        """
        return await self._read(id, grants.of_run)

    async def versions(self) -> builtins.list[VersionInUse]:
        """Tells which old code must still be deployed.

        Returns:
            The workflows and versions that live runs need.
        """
        return await self._session.query(lambda tx, scope: versions.in_use(tx, scope.tenant))

    async def locks(
        self, *, name: str | None = None, limit: int = 100, after: str | None = None
    ) -> Page[Lock]:
        """Lists the locks that calls hold or wait for.

        Args:
            name: Only the lock with this name.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of locks, in no particular order, each with its holders and waiters.

        Raises:
            Invalid: An argument is malformed.
        """
        check_optional_name(name, "the lock's name")
        check_limit(limit)
        return await self._session.query(
            lambda tx, scope: locks.page(tx, scope.tenant, name, limit, after)
        )

    async def linked(self, external_id: str) -> Link | None:
        """Finds the call that an outside system's id belongs to.

        Args:
            external_id: As given to `current_call().link`.

        Returns:
            The first attempt that was given it, or `None`.
        """
        check_name(external_id, "the external id")
        return await self._session.query(
            lambda tx, scope: outputs.linked(tx, scope.tenant, external_id)
        )

    async def input(self, id: str) -> Any:
        """Reads what a run was started with.

        Args:
            id: The run's id.

        Returns:
            Its input, as plain data.

        Raises:
            NotFound: There is no such run.
            Forgotten: The run's payloads have been erased.
        """

        def read(tx: Transaction, row: RunRow) -> Any:
            if row.erased:
                raise rows.forgotten(row.id)
            name = f"the input of run {row.id}"
            tree = codec.parse(chain.payload(tx, row, 1), name)["input"]
            return codec.plain(tree["input"] if row.is_of_graph else tree, name)

        return await self._read_payloads(id, read)

    async def chunks(
        self, id: str, *, call: int | None = None, after: int = 0, limit: int = 100
    ) -> builtins.list[Chunk]:
        """Reads what a run's calls have emitted, without waiting for more.

        Args:
            id: The run's id.
            call: Only the chunks of the call with this id.
            after: The `position` of the last chunk that you have, or 0 for the beginning.
            limit: The most to give, up to 1,000.

        Returns:
            The chunks, in order.

        Raises:
            NotFound: There is no such run.
            Forgotten: The run's payloads have been erased.
        """
        check_count(after, "after", 0, 2**62)
        if call is not None:
            check_count(call, "call", 1, 2**62)
        check_limit(limit)
        return await self._read_payloads(
            id, lambda tx, row: outputs.read(tx, row, after, limit, call)
        )

    async def stream(self, id: str, *, after: int = 0) -> AsyncIterator[Chunk]:
        """Follows what a run's calls emit, until the run has ended.

        Args:
            id: The run's id.
            after: The `position` of the last chunk that you have, or 0 for the beginning.

        Yields:
            Each chunk, in order.

        Raises:
            NotFound: There is no such run.
            Forgotten: The run's payloads have been erased.
        """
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
                chunks, ended = await self._read_payloads(id, look)
                if not (chunks or ended):
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_POLL_SECONDS):
                            await news.wait()
            for chunk in chunks:
                yield chunk
                after = chunk.position
            if ended and not chunks:
                return

    async def update(
        self,
        run_id: str,
        name: str,
        argument: Any = None,
        *,
        id: str | None = None,
        timeout: Duration | None = 30,
    ) -> Any:
        """Asks a live run to do something, and waits for its handler's reply.

        The update is stored first, so it needs no worker at that moment.

        Args:
            run_id: The run's id. If it has restarted, its latest successor gets the update.
            name: The name of a handler that the workflow has given to `ctx.on_update`.
            argument: What the handler takes, if anything.
            id: Makes sending it again harmless: the same id gets the same outcome.
            timeout: The longest to wait for the reply. `None` waits for ever.

        Returns:
            The reply, as plain data.

        Raises:
            Rejected: The handler raised, the argument does not fit, or there is no such handler.
            AlreadyFinal: The run ended before the handler began.
            TimedOut: It is stored, and may still be handled. Ask again with the error's `id`.
            Conflict: The id was used with another name or argument, or too many updates wait.
            NotFound: There is no such run.
        """
        run_id, name = check_name(run_id, "the run id"), check_name(name, "the update's name")
        known = os.urandom(12).hex() if id is None else check_name(id, "the update's id")
        seconds = None if timeout is None else from_duration(timeout, "timeout") / SECOND
        tree = codec.encode(argument, None, "the update's argument")
        await readers.note(self._session, self._session.tenant(), run_id)
        update = await self._session.change(
            lambda tx, scope: updates.send(tx, scope.tenant, run_id, known, name, tree, scope.now)
        )
        try:
            async with asyncio.timeout(seconds):
                update = await updates.settled(self._session, update)
        except TimeoutError:
            problem = (
                f"the update {known!r} is stored, and has no outcome after {seconds:g} seconds"
            )
            raise TimedOut(problem, run_id=run_id, id=known) from None
        return await updates.outcome(self._session, update)

    async def _read_payloads(self, run_id: str, work: Callable[[Transaction, RunRow], T]) -> T:
        await readers.note(self._session, self._session.tenant(), check_name(run_id, "the run id"))
        return await self._read(run_id, work)

    async def _read(self, run_id: str, work: Callable[[Transaction, RunRow], T]) -> T:
        run_id = check_name(run_id, "the run id")
        return await self._session.query(
            lambda tx, scope: work(tx, rows.get(tx, scope.tenant, run_id))
        )


@dataclass(frozen=True)
class RunHandle(Generic[T_co]):
    """A started run.

    Attributes:
        id: Its id, by which any process can find it in `app.runs`.
        created: False if its key had already been used.
    """

    id: str
    created: bool
    _tenant: str = field(repr=False)
    _runs: Looking = field(repr=False, compare=False)

    async def result(self, timeout: Duration | None = None) -> T_co:
        """Waits for the run to end, and follows its restarts.

        Args:
            timeout: The longest to wait. By default there is no limit, and 0 only looks.

        Returns:
            What the workflow returned.

        Raises:
            RunFailed: The workflow raised.
            RunCancelled: The run was cancelled.
            NeedsRepair: The run, or one of its descendants, cannot go on until a person acts.
            TimedOut: `timeout` ran out. The run goes on.
            Forgotten: The result has been erased or pruned.
        """
        try:
            result: T_co = await self._runs._result(self._tenant, self.id, timeout)
        except NotFound:  # it did exist, or there would be no handle
            raise rows.forgotten(self.id) from None
        return result
