"""`ctx`: how workflow code reaches time, chance, events and other runs, so that it replays."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from datetime import datetime
from decimal import Decimal
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar, Unpack, overload
from uuid import UUID

from casework import codec
from casework.clock import Duration, from_datetime, from_duration, to_datetime
from casework.db import Transaction
from casework.engine.definitions.sites import Site
from casework.engine.guard import refusals
from casework.engine.loop.event_loop import running_run_loop
from casework.errors import Invalid
from casework.names import Keys, check_choice, check_keys, check_name, check_optional_name

if TYPE_CHECKING:
    from casework.cases.deadlines.records import Deadline
    from casework.cases.deadlines.service import Deadlines
    from casework.engine import context_parts as parts
    from casework.engine.core.instance import WorkflowInstance
    from casework.erasure.memories import Memories
    from casework.erasure.service import RunCases
    from casework.events.records import Event
    from casework.events.service import Events
    from casework.journal.records import Requested
    from casework.runs.limits import Limits
    from casework.session import Scope
    from casework.tasks.drafts import TaskOptions
    from casework.tasks.records import Decision
    from casework.tasks.service import Tasks

T = TypeVar("T")
Given = TypeVar("Given")
Handler = TypeVar("Handler", bound=Callable[..., Any])
Match = Literal["any", "all"]

_MAX_PROGRESS_BYTES = 16 * 1024


@cache
def load_parts() -> None:
    """Binds `parts`. Every module with a workflow imports this one, and few of them run any."""
    global parts
    from casework.engine import context_parts as parts


class Context:
    """The first argument of a workflow: time, chance, events and other runs, in replayable form.

    It works only in its own workflow's code. Inside a step or an effect it raises `Invalid`: use
    `app` there.
    """

    def __init__(self, instance: WorkflowInstance) -> None:
        load_parts()
        self._run = instance

    @staticmethod
    def _timer(delay: int) -> parts.TimerRequest:
        """For the timers that asyncio itself sets on the run's loop."""
        return parts.TimerRequest(delay=delay)

    @staticmethod
    def _handle(instance: WorkflowInstance, request: Requested) -> Coroutine[Any, Any, None]:
        return parts.update.handle(instance, request)

    @property
    def _instance(self) -> WorkflowInstance:
        if running_run_loop() is not self._run.loop:
            raise Invalid("ctx works only in its own workflow's code: inside a call, use app")
        return self._run

    @property
    def run_id(self) -> str:
        """The id of this run."""
        return self._run.run_id

    @property
    def case_id(self) -> str | None:
        """The id of the case that this run belongs to, if any."""
        return self._run.case_id

    @property
    def tenant(self) -> str:
        """The tenant for whom this run acts."""
        return self._run.tenant

    @cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that is silent while the run replays."""
        return _RunLog(self._run)

    @cached_property
    def events(self) -> Events:
        """`app.events` for workflow code, where each use happens exactly once."""
        return parts.Events(parts.Journaled(self))

    @cached_property
    def cases(self) -> RunCases:
        """`app.cases` for workflow code, where each use happens exactly once."""
        return parts.RunCases(parts.Journaled(self))

    @cached_property
    def deadlines(self) -> Deadlines:
        """`app.deadlines` for workflow code, where each use happens exactly once."""
        return parts.Deadlines(parts.Journaled(self))

    @cached_property
    def tasks(self) -> Tasks:
        """`app.tasks` for workflow code. To wait for a decision, use `ask`."""
        return parts.Tasks(parts.Journaled(self))

    @cached_property
    def memory(self) -> Memories:
        """`app.memory` for workflow code. A replay gets what the run first read."""
        return parts.RunMemories(self)

    def now(self) -> datetime:
        """Tells the time, as `datetime.now()` would but the same in every replay.

        Returns:
            The time at which the run last heard anything, in UTC. It stands still between two
            calls.
        """
        return to_datetime(self._instance.loop.now)

    def uuid(self) -> UUID:
        """Draws an id, as `uuid.uuid4()` would but the same in every replay.

        Returns:
            A version 4 UUID, another each time that the code asks.
        """
        return UUID(bytes=self._draw()[:16], version=4)

    def random(self) -> float:
        """Draws a number, as `random.random()` would but the same in every replay.

        Returns:
            From 0 up to, but not including, 1.
        """
        return (int.from_bytes(self._draw()[:7]) >> 3) / 2**53

    def _draw(self) -> bytes:
        branch = self._instance.loop.branch()
        branch.draws += 1
        return self._run.derive("draw", branch.number, branch.draws)

    def patched(self, name: str) -> bool:
        """Chooses between the old and the new branch of code that changed under live runs.

        Args:
            name: What you call the change.

        Returns:
            False in a run that passed this point before the change was deployed, and otherwise
            true.
        """
        return self._instance.patched(check_name(name, "the patch's name"))

    def unchecked(self) -> AbstractContextManager[None]:
        """Lets the code in a `with` block do blocking I/O, or read the clock, without a refusal.

        The block runs again in every replay, so use it only for what may happen many times and
        decides nothing, such as sending a metric.

        Returns:
            A context manager.
        """
        return refusals.unchecked()

    def on_update(self, handler: Handler) -> Handler:
        """Marks a function that answers `app.runs.update`, from now on. Its name is the update's.

        It is workflow code, and may await calls. Handlers run one at a time, in the order of
        arrival, and the run does not end while one is at work. If it raises, the sender gets
        `Rejected`, and the run goes on.

        Args:
            handler: An `async def` or a `def`, with at most one parameter.

        Returns:
            The function, unchanged.

        Raises:
            Invalid: It has other parameters.
        """
        wrapped = parts.update.Handler(
            handler, {**self._run.workflow.nearby, **Site(sys._getframe(1)).nearby}
        )
        self._instance.handlers[wrapped.name] = wrapped
        return handler

    def progress(self, value: Any) -> None:
        """Says how far the run has got. `app.runs.get` shows the latest value, and runs no code.

        Args:
            value: Any storable value of up to 16 KiB.

        Raises:
            Invalid: The value cannot be stored, or is too large.
        """
        if len(stored := codec.store(value, None, "the progress")) > _MAX_PROGRESS_BYTES:
            raise Invalid(f"the progress is {len(stored):,} bytes; the limit is 16 KiB")
        self._instance.progress = stored

    def emit(self, value: Any) -> None:
        """Adds a chunk to the run's stream, once, however often the code is replayed.

        Args:
            value: Any storable value.

        Raises:
            Invalid: The value cannot be stored.
        """
        self._instance.emit(codec.store(value, None, "the emitted value"))

    async def sleep(self, duration_or_instant: Duration | datetime, /) -> None:
        """Waits without holding a worker. The timer is stored, so it survives a restart.

        Args:
            duration_or_instant: A `timedelta`, seconds, or a `datetime` with a time zone. One that
                has passed ends the wait at once.

        Raises:
            Invalid: The `datetime` has no time zone.
        """
        if isinstance(duration_or_instant, datetime):
            request = parts.TimerRequest(until=from_datetime(duration_or_instant, "the instant"))
        else:
            delay = from_duration(duration_or_instant, "the duration", allow_past=True)
            request = parts.TimerRequest(delay=delay)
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
        """Waits for an event, without holding a worker. One that came early is found too.

        Args:
            kind: The event's kind, such as `"goods.received"`.
            keys: Business keys, such as `{"order": "A-1"}`. With none, it matches events that have
                none.
            timeout: The longest to wait. By default there is no limit.
            match: Whether the event needs `"any"` of the keys, or `"all"` of them.
            payload: The type to give the event's payload. Without it, models arrive as dicts.

        Returns:
            The oldest event that matches.

        Raises:
            TimedOut: No event came in time.
            Invalid: The payload does not fit the type. The event is used up.
        """
        request = parts.WaitRequest(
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
        """Waits until a deadline is breached, met or cancelled.

        Args:
            case_id: The id of the deadline's case.
            name: The deadline's name in that case.
            warning: Whether its warning also ends the wait.

        Returns:
            The deadline, whose `state` says what happened.

        Raises:
            NotFound: The case has no such deadline.
        """
        request = parts.DeadlineRequest(
            **parts.check_deadline(case_id, name), warning=bool(warning)
        )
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
        """Opens a task for a person, and waits for its decision or its expiry.

        Args:
            summary: The question, as the worklist shows it.
            proposal: What is to be approved. The person may amend it.
            kind: A name by which tasks are listed, `"approval"` by default.
            evidence: Any storable value that helps the person to decide.
            confidence: How sure the proposer is, from 0 to 1.
            cost: What the proposal would cost, in a unit of your own.
            roles: A person needs one of these to act. With none, anyone may.
            exclude: Names of people who may never act, such as the one who asked.
            count: How many different people must approve, 1 by default. With more, the run's
                starter is excluded, one denial ends it, and an amendment voids earlier approvals.
            amendable: Whether a person may change the proposal, which by default they may.
            priority: A `Priority`, by which the worklist is ordered.
            due: When the task expires, as an instant or a duration from now.
            on_expiry: What happens then: `"deny"` (the default), `"escalate"` or `"proceed"`.
            escalate_to: The roles that `"escalate"` adds.
            unattended: Must be true for `"proceed"`, which approves with nobody looking.
            case: The id of the case that the task belongs to.
            subject: Whom the task is about, so that erasing that subject reaches it.

        Returns:
            The decision. A denial or an expiry raises nothing, so look at `approved`.

        Raises:
            Invalid: The options contradict each other, or the proposal cannot be stored.
        """
        request = parts.AskRequest(parts.Draft(summary, proposal, **options))
        decision: Decision[Any] = await self._instance.call(request)
        return decision

    @overload
    async def child(
        self,
        workflow: Callable[[Context], Coroutine[Any, Any, T]],
        *,
        limits: Limits | None = None,
        subject: str | None = None,
    ) -> T: ...
    @overload
    async def child(
        self,
        workflow: Callable[[Context, Given], Coroutine[Any, Any, T]],
        input: Given,
        *,
        limits: Limits | None = None,
        subject: str | None = None,
    ) -> T: ...
    @overload
    async def child(
        self,
        workflow: str,
        input: Any = None,
        *,
        limits: Limits | None = None,
        subject: str | None = None,
    ) -> Any: ...
    async def child(
        self,
        workflow: Callable[..., Any] | str,
        input: Any = None,
        *,
        limits: Limits | None = None,
        subject: str | None = None,
    ) -> Any:
        """Runs another workflow, with a journal of its own, and waits for it.

        Cancelling this call cancels the child, and waits for its end.

        Args:
            workflow: The workflow, its name, or the name of a published graph.
            input: Its input, if it takes one.
            limits: Tightens the limits that it inherits from this run.
            subject: Whom the child is about, in place of this run's subjects. Erasing that subject
                takes the child, and this run's own payloads once it has ended.

        Returns:
            The child's result.

        Raises:
            RunFailed: The child raised.
            RunCancelled: The child was cancelled.
            Invalid: The input does not fit the workflow's annotation.
        """
        registry, subject = self._run.registry, check_optional_name(subject, "the subject")
        if isinstance(workflow, str) and not registry.has(workflow):
            # Journaled, so that a replay starts the same revision.
            pin = partial(registry.pin_graph, check_name(workflow, "the workflow's name"))
            find = parts.Operation("graph.pin", {"name": workflow}, codec.ANY, pin)
            if pinned := await self._instance.call(parts.DataRequest(find)):
                launch = registry.launch_graph(pinned, input)._replace(
                    limits=parts.check_limits(limits)
                )
                return await self._instance.call(
                    parts.GraphRequest(launch._replace(subject=subject), codec.ANY)
                )
        definition = registry.workflow(workflow)
        launch = definition.launch(input, parts.check_limits(limits))._replace(subject=subject)
        return await self._instance.call(parts.ChildRequest(launch, definition.returns))

    async def about(self, subject: str) -> None:
        """Says that from now on this run is also about a subject, so that erasing that takes it.

        So are the children that it starts from here on, and the runs that it restarts as. If it was
        started without a subject, the cases, tasks and events that it creates get the latest one.

        Args:
            subject: Whom or what it is about, such as `"customer:42"`.

        Raises:
            Invalid: The subject is not a name.
        """
        identity = {"about": parts.subjects.digest(check_name(subject, "the subject"))}

        def work(tx: Transaction, scope: Scope) -> None:
            parts.add_subject(tx, scope.tenant, self.run_id, subject)

        await self._instance.call(
            parts.DataRequest(parts.Operation("about", identity, codec.ANY, work))
        )

    async def restart(self, input: Any = None) -> NoReturn:
        """Ends this run, and in the same commit starts the workflow again with a fresh journal.

        It never returns. Use it in a run that would otherwise go on for ever, so that replays stay
        short.

        Args:
            input: The new run's input, which carries all the state that it needs.

        Raises:
            Invalid: The input does not fit the workflow's annotation.
        """
        run = self._instance
        raise parts.restarting(run.workflow.launch(input), run.derive("successor"), run.ledger)

    async def record(self, name: str, value: Any) -> None:
        """Keeps a decision and its grounds with the run, for `app.runs.decisions`.

        Args:
            name: What was decided.
            value: The grounds, as any storable value.

        Raises:
            Invalid: The value cannot be stored, or is too large.
        """
        arguments = {"name": check_name(name, "the decision's name"), "value": value}
        codec.store(value, None, "the decision's grounds")  # for its size
        operation = parts.Operation(parts.RECORD, arguments, codec.ANY, lambda tx, scope: None)
        await self._instance.call(parts.DataRequest(operation))

    async def spent(self) -> Decimal:
        """Reads the run's spend, as a call, so that a replay sees the same amount.

        Returns:
            What this run's finished attempts and children have spent so far.
        """
        ledger = self._instance.ledger
        operation = parts.Operation("spent", {}, codec.ANY, lambda tx, scope: ledger.spent)
        spent: Decimal = await self._instance.call(parts.DataRequest(operation))
        return spent


class _RunLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, instance: WorkflowInstance) -> None:
        super().__init__(logging.getLogger("casework.workflow"))
        self._instance = instance

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        silent = self._instance.replaying or self._instance.dropped
        return not silent and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        run = {"run_id": self._instance.run_id, "workflow": self._instance.workflow.name}
        return msg, {**kwargs, "extra": run | (kwargs.get("extra") or {})}
