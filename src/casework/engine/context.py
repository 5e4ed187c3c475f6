"""`ctx`: how workflow code reaches time, chance, events and other runs, so that it replays."""

import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager
from datetime import datetime
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, Literal, NoReturn, TypeVar, Unpack, overload
from uuid import UUID

from casework import codec
from casework.cases.deadlines.records import Deadline
from casework.cases.deadlines.service import Deadlines, check_deadline
from casework.clock import Duration, from_datetime, from_duration, to_datetime
from casework.engine.data_requests import AskRequest, DataRequest, DeadlineRequest
from casework.engine.guard import refusals
from casework.engine.instance import Instance, Restarting
from casework.engine.loop import running_run_loop
from casework.engine.requests import ChildRequest, GraphRequest, TimerRequest, WaitRequest
from casework.erasure.memories import Memories
from casework.erasure.service import RunCases
from casework.errors import Invalid
from casework.events.records import Event
from casework.events.service import Events
from casework.names import Keys, check_choice, check_keys, check_name
from casework.runs.history import RECORD
from casework.runs.limits import Limits, check_limits
from casework.session import Operation
from casework.tasks.drafts import Draft, TaskOptions
from casework.tasks.records import Decision
from casework.tasks.service import Tasks

T = TypeVar("T")
Given = TypeVar("Given")
Match = Literal["any", "all"]


class Context:
    """The first argument of a workflow."""

    def __init__(self, instance: Instance) -> None:
        self._run = instance

    @property
    def _instance(self) -> Instance:
        if running_run_loop() is not self._run.loop:
            raise Invalid("ctx works only in its own workflow's code: inside a call, use app")
        return self._run

    @property
    def run_id(self) -> str:
        return self._run.run_id

    @property
    def case_id(self) -> str | None:
        return self._run.case_id

    @property
    def tenant(self) -> str:
        return self._run.tenant

    @cached_property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger that is silent while the run replays."""
        return _RunLog(self._run)

    @cached_property
    def events(self) -> Events:
        return Events(_Journaled(self))

    @cached_property
    def cases(self) -> RunCases:
        return RunCases(_Journaled(self))

    @cached_property
    def deadlines(self) -> Deadlines:
        return Deadlines(_Journaled(self))

    @cached_property
    def tasks(self) -> Tasks:
        return Tasks(_Journaled(self))

    @cached_property
    def memory(self) -> Memories:
        registry = self._run.registry
        return Memories(_Journaled(self), registry.embed, registry.language)

    def now(self) -> datetime:
        """The time at which the run last heard anything, in UTC."""
        return to_datetime(self._instance.loop.now)

    def uuid(self) -> UUID:
        return UUID(bytes=self._draw()[:16], version=4)

    def random(self) -> float:
        """From 0 up to, but not including, 1."""
        return (int.from_bytes(self._draw()[:7]) >> 3) / 2**53

    def _draw(self) -> bytes:
        branch = self._instance.loop.branch()
        branch.draws += 1
        return self._run.derive("draw", branch.number, branch.draws)

    def patched(self, name: str) -> bool:
        """False in a run that passed this point before the change called `name` was deployed."""
        return self._instance.patched(check_name(name, "the patch's name"))

    def unchecked(self) -> AbstractContextManager[None]:
        """Lets the code in a `with` block do blocking I/O, or read the clock, without a refusal.

        The block runs again in every replay, so use it only for what may happen many times and
        decides nothing, such as sending a metric.

        Returns:
            A context manager.
        """
        return refusals.unchecked()

    async def sleep(self, duration_or_instant: Duration | datetime, /) -> None:
        """Waits without holding a worker."""
        if isinstance(duration_or_instant, datetime):
            request = TimerRequest(until=from_datetime(duration_or_instant, "the instant"))
        else:
            delay = from_duration(duration_or_instant, "the duration", allow_past=True)
            request = TimerRequest(delay=delay)
        await self._instance.call(request)

    @overload
    async def wait_for(
        self,
        kind: str,
        keys: Keys | None = None,
        *,
        timeout: Duration | None = None,
        match: Match = "any",
        payload: type[T],
    ) -> Event[T]: ...
    @overload
    async def wait_for(
        self,
        kind: str,
        keys: Keys | None = None,
        *,
        timeout: Duration | None = None,
        match: Match = "any",
        payload: Any = Any,
    ) -> Event[Any]: ...
    async def wait_for(
        self,
        kind: str,
        keys: Keys | None = None,
        *,
        timeout: Duration | None = None,
        match: Match = "any",
        payload: Any = Any,
    ) -> Event[Any]:
        """The oldest event of this kind that shares a key, or with `match="all"` has them all.

        Raises `TimedOut`, or `Invalid` if the event does not fit the type in `payload`.
        """
        request = WaitRequest(
            check_name(kind, "the event's kind"),
            check_keys(keys),
            check_choice(match, ("any", "all"), "match"),
            None if timeout is None else from_duration(timeout, "timeout", allow_past=True),
            codec.ANY if payload is Any else codec.Shape(payload),
        )
        event: Event[Any] = await self._instance.call(request)
        return event

    async def wait_for_deadline(
        self, case_id: str, name: str, *, warning: bool = False
    ) -> Deadline:
        """The deadline, once it is breached, met or cancelled; with `warning`, or warned."""
        request = DeadlineRequest(**check_deadline(case_id, name), warning=bool(warning))
        deadline: Deadline = await self._instance.call(request)
        return deadline

    @overload
    async def ask(self, summary: str, **options: Unpack[TaskOptions]) -> Decision[None]: ...
    @overload
    async def ask(
        self, summary: str, *, proposal: T, **options: Unpack[TaskOptions]
    ) -> Decision[T]: ...
    async def ask(
        self, summary: str, *, proposal: Any = None, **options: Unpack[TaskOptions]
    ) -> Decision[Any]:
        """Opens a task, as `tasks.open` does, and waits for its decision or its expiry."""
        request = AskRequest(Draft(summary, proposal, **options))
        decision: Decision[Any] = await self._instance.call(request)
        return decision

    @overload
    async def child(
        self,
        workflow: Callable[["Context"], Coroutine[Any, Any, T]],
        *,
        limits: Limits | None = None,
    ) -> T: ...
    @overload
    async def child(
        self,
        workflow: Callable[["Context", Given], Coroutine[Any, Any, T]],
        input: Given,
        *,
        limits: Limits | None = None,
    ) -> T: ...
    @overload
    async def child(
        self, workflow: str, input: Any = None, *, limits: Limits | None = None
    ) -> Any: ...
    async def child(
        self, workflow: Callable[..., Any] | str, input: Any = None, *, limits: Limits | None = None
    ) -> Any:
        """Runs another workflow and returns its result, or raises `RunFailed` or `RunCancelled`.

        It inherits this run's limits, which `limits` can only tighten.
        """
        registry = self._run.registry
        if isinstance(workflow, str) and not registry.has(workflow):
            # Journaled, so that a replay starts the same revision.
            pin = partial(registry.pin_graph, check_name(workflow, "the workflow's name"))
            find = Operation("graph.pin", {"name": workflow}, codec.ANY, pin)
            if pinned := await self._instance.call(DataRequest(find)):
                launch = registry.launch_graph(pinned, input)._replace(limits=check_limits(limits))
                return await self._instance.call(GraphRequest(launch, codec.ANY))
        definition = registry.workflow(workflow)
        request = ChildRequest(definition.launch(input, check_limits(limits)), definition.returns)
        return await self._instance.call(request)

    async def restart(self, input: Any = None) -> NoReturn:
        """Ends this run, and in the same commit starts the workflow again with a fresh journal."""
        raise Restarting(self._instance.workflow.launch(input))

    async def record(self, name: str, value: Any) -> None:
        """Keeps a decision and its grounds with the run, for `app.runs.decisions`."""
        arguments = {"name": check_name(name, "the decision's name"), "value": value}
        codec.store(value, None, "the decision's grounds")  # for its size
        operation = Operation(RECORD, arguments, codec.ANY, lambda tx, scope: None)
        await self._instance.call(DataRequest(operation))

    async def spent(self) -> Decimal:
        """What this run's finished attempts and children have spent so far."""
        ledger = self._instance.ledger
        operation = Operation("spent", {}, codec.ANY, lambda tx, scope: ledger.spent)
        spent: Decimal = await self._instance.call(DataRequest(operation))
        return spent


class _Journaled:
    """The session of a run: reads and writes alike commit with their record."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def read(self, operation: Operation[T]) -> Awaitable[T]:
        return self._context._instance.call(DataRequest(operation))

    def write(self, operation: Operation[T]) -> Awaitable[T]:
        if operation.at is not None:
            raise Invalid(f"ctx.{operation.name} takes no at=: a workflow cannot backdate a write")
        return self.read(operation)


class _RunLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, instance: Instance) -> None:
        super().__init__(logging.getLogger("casework.workflow"))
        self._instance = instance

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        silent = self._instance.replaying or self._instance.dropped
        return not silent and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        run = {"run_id": self._instance.run_id, "workflow": self._instance.workflow.name}
        return msg, {**kwargs, "extra": run | (kwargs.get("extra") or {})}
