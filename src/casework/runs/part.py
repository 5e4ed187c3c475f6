"""`app.runs`, and the handle that `app.start` returns."""

import asyncio
import builtins
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from casework import codec
from casework.clock import SECOND, Duration, from_duration
from casework.db import Transaction
from casework.errors import Invalid, NotFound, TimedOut
from casework.journal import chain, rows
from casework.journal.entries import Verdict
from casework.journal.rows import RunRow
from casework.names import check_count, check_name, check_optional_name
from casework.paging import Page, check_limit
from casework.runs import control, history, listing, repair, results
from casework.runs.control import Account, Order
from casework.runs.records import Call, Intervention, Run
from casework.runs.results import Results
from casework.session import Direct, Scope

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Annotations(Protocol):
    """The result annotations of whatever this process has registered."""

    def workflow_result(self, name: str, /) -> codec.Shape | None: ...
    def call_result(self, name: str, /) -> codec.Shape | None: ...


class Runs:
    """Looks at runs and steers them. `by` defaults to the name of the system user."""

    def __init__(self, session: Direct, annotations: Annotations, waiting: Results) -> None:
        self._session = session
        self._annotations = annotations
        self._waiting = waiting

    async def get(self, id: str) -> Run:
        run_id = check_name(id, "the run id")
        return await self._session.query(lambda tx, scope: listing.get(tx, scope, run_id))

    async def find(self, *, key: str) -> Run | None:
        """The run that was started with this key."""
        key = check_name(key, "the key")
        return await self._session.query(lambda tx, scope: listing.find(tx, scope, key))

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
        """Runs, children among them. `status` may also be `"active"` or `"needs_attention"`.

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
        try:
            async with asyncio.timeout(seconds):
                found = await self._waiting.wait((tenant, run_id))
        except TimeoutError:
            # One look is always made, so that even a timeout of zero finds a finished run.
            last = await self._session.database.read(lambda tx: results.outcome(tx, tenant, run_id))
            if not isinstance(last, results.Result):
                problem = f"run {run_id} has not ended after {seconds:g} seconds; it goes on"
                raise last or TimedOut(problem, run_id=run_id) from None
            found = last
        name = f"the result of run {run_id}"
        tree = codec.parse(found.body, name)
        shape = self._annotations.workflow_result(found.workflow)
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

    async def pause(self, id: str, *, by: str | None = None, reason: str | None = None) -> Run:
        """Starts no new attempt. Results and events still land, and are used on resuming."""
        return await self._steer(id, by, reason, control.pause)

    async def resume(self, id: str, *, by: str | None = None, reason: str | None = None) -> Run:
        """Lifts a pause, replays a run whose code has been put right, or acknowledges a flag."""
        return await self._steer(id, by, reason, control.resume)

    async def cancel(
        self, id: str, *, by: str | None = None, reason: str | None = None, force: bool = False
    ) -> Run:
        """Cancels the run and its descendants. With `force`, no more workflow code runs."""
        return await self._steer(
            id, by, reason, lambda tx, row, order: control.cancel(tx, row, order, force=bool(force))
        )

    async def repair(
        self,
        id: str,
        verdict: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        result: Any = None,
        call: int | None = None,
    ) -> Run:
        """Settles a call in doubt as `"succeeded"` (with `result`), `"failed"`, `"retry"` or
        `"cancel"`. It needs a `reason`, and `call` if several are in doubt.
        """
        if verdict not in list(Verdict):
            raise Invalid(f"{verdict!r} is not a verdict: choose from {', '.join(Verdict)}")
        if reason is None:
            raise Invalid("a repair needs a reason: say how you know")
        if result is not None and verdict != Verdict.SUCCEEDED:
            raise Invalid(f"only the verdict 'succeeded' takes a result, not '{verdict}'")
        if call is not None:
            check_count(call, "call", 1, 2**62)

        def work(tx: Transaction, row: RunRow, order: Order) -> None:
            shape_of = self._annotations.call_result
            repair.repair(
                tx, row, order, Verdict(verdict), call_id=call, result=result, shape_of=shape_of
            )

        return await self._steer(id, by, reason, work)

    async def _read(self, run_id: str, work: Callable[[Transaction, RunRow], T]) -> T:
        run_id = check_name(run_id, "the run id")
        return await self._session.query(
            lambda tx, scope: work(tx, rows.get(tx, scope.tenant, run_id))
        )

    async def _steer(
        self,
        run_id: str,
        by: str | None,
        reason: str | None,
        work: Callable[[Transaction, RunRow, Order], None],
    ) -> Run:
        run_id = check_name(run_id, "the run id")
        account = Account.of(by, reason)

        def steer(tx: Transaction, scope: Scope) -> Run:
            work(tx, rows.lock_with_parent(tx, scope.tenant, run_id), account.at(scope.now))
            return listing.get(tx, scope, run_id)

        return await self._session.change(steer)


@dataclass(frozen=True)
class RunHandle(Generic[T_co]):
    """A started run. `created` is false if its key had already been used."""

    id: str
    created: bool
    _tenant: str = field(repr=False)
    _runs: Runs = field(repr=False, compare=False)

    async def result(self, timeout: Duration | None = None) -> T_co:
        """Waits for the result. Raises `RunFailed`, `RunCancelled`, `NeedsRepair` or `TimedOut`."""
        try:
            result: T_co = await self._runs._result(self._tenant, self.id, timeout)
        except NotFound:  # it did exist, or there would be no handle
            raise rows.forgotten(self.id) from None
        return result
