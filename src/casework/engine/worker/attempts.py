"""Running a step or a check on the worker's real loop, and reporting how it ended."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, TypeVar

from casework import codec
from casework.clock import SECOND
from casework.codec import failures
from casework.engine.core.plans import Report
from casework.engine.core.policy import CheckResult
from casework.engine.core.requests import AttemptedRequest
from casework.engine.definitions.functions import Landed, NotLanded
from casework.engine.worker.current import CurrentCall, current
from casework.engine.worker.invoking import NotSent, ThreadOutcome, invoke, ordinary
from casework.engine.worker.services import WorkerServices, start_task
from casework.errors import CallFailed, Invalid, TimedOut
from casework.journal.calls import CallState
from casework.journal.records import Cause, Missed, Record, Setback, Succeeded
from casework.tracing import Span

S = TypeVar("S", bound=Setback)


class Invocation(ABC):
    """One of the user's functions at work for a call."""

    is_check = False
    is_effect = False
    over = False
    overdue = False
    #: Whether the function has been called.
    _sent = False
    #: The thread of a `def`, for as long as its outcome has not been taken.
    _thread: Future[ThreadOutcome] | None = None

    def __init__(
        self,
        services: WorkerServices,
        call: CallState,
        request: AttemptedRequest,
        about: CurrentCall,
        report: Callable[["Invocation", Report | None], None],
        span: Span | None,
    ) -> None:
        """`report` hears of its end, and before that if it is presumed to be in doubt."""
        self.call, self.number = call.id, about.attempt
        self._services, self._request, self._report = services, request, report
        self._definition, self._failures = request.definition, call.failures
        self._about, self._span = about, span
        context = services.context.copy()
        context.run(current.set, about)
        if span:
            context.run(span.make_current)
        self.task = start_task(self._run(), context, services.loop)
        self.task.add_done_callback(self._ended_without_a_report)

    @property
    def spent(self) -> Decimal:
        return self._about._spent

    @abstractmethod
    async def _run(self) -> None: ...

    @abstractmethod
    def _time_out(self) -> None: ...

    @abstractmethod
    def _fallback_report(self, problem: str) -> Report: ...

    def _ended_without_a_report(self, task: asyncio.Task[None]) -> None:
        """The task was cancelled before it began, or making its report failed."""
        name = type(None if task.cancelled() else task.exception()).__name__
        self._end(self._fallback_report(f"casework could not record its end: {name}"))

    def _end(self, report: Report | None) -> None:
        if self.over or self._services.loop.is_closed():
            return
        self.over = True
        self.task.remove_done_callback(self._ended_without_a_report)
        if self._definition.timeout is not None:
            self._services.timeouts.withdraw(self._definition.timeout / SECOND, self._time_out)
        if spent := self._about._spent:
            if isinstance(report, Record):
                report.spent = str(spent)
            elif report:
                report = report._replace(spent=spent)
        if self._span:
            _end_span(self._span, report)
        self._about._once_stored(self._report, self, report)

    def _invoke(self, function: Callable[..., Any], *, is_async: bool) -> Coroutine[Any, Any, Any]:
        args, kwargs = self._definition.unbind(self._request.given)
        send = partial(self._send, function, args, kwargs)
        return invoke(self._request.name, send, is_async, self._services.threads, self)

    def _send(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """The last look at the lease, in the thread or task that then calls the function."""
        if not self._services.may_start():
            raise NotSent
        self._sent = True
        return function(*args, **kwargs)

    def on_start(self, thread: Future[ThreadOutcome] | None) -> None:
        self._thread = thread
        if self._definition.timeout is not None:
            self._services.timeouts.begin(self._definition.timeout / SECOND, self._time_out)

    def on_thread_end(self) -> None:
        self._thread = None

    def _timed_out(self) -> bytes:
        seconds = (self._definition.timeout or 0) / SECOND
        return failures.capture(TimedOut(f"{self._request.name} took over {seconds:g} seconds"))

    def _failure(self, error: BaseException) -> bytes:
        return failures.capture(ordinary(self._request.name, error))

    def _stored(self, result: Any) -> bytes:
        return codec.store(result, self._definition.returns, f"the result of {self._request.name}")

    def stop(self) -> None:
        """Gives it up. An `async def` is cancelled, but a thread cannot be, and runs on."""
        self.task.cancel()
        self._end(None)


def _end_span(span: Span, report: Report | None) -> None:
    if isinstance(report, Record):
        cause = report.cause if isinstance(report, Setback) else None
        span.end({"outcome": report.kind, "cause": cause}, failed=cause is not None)
    else:
        outcome = "landed" if report and report.result else None
        span.end({"outcome": outcome}, failed=bool(report and report.error))


class Attempt(Invocation):
    def _setback(self, cls: type[S], cause: Cause, body: bytes | None = None) -> S:
        record = cls(self._services.clock(), self.call, body, attempt=self.number, cause=cause)
        if cause in (Cause.ERROR, Cause.TIMEOUT):
            record.due = record.at + self._definition.delay(self._failures)
        return record

    def _unsent(self) -> Missed:
        return self._setback(Missed, Cause.UNSENT)

    def _fallback_report(self, problem: str) -> Setback:
        if not (self._sent or self._thread):
            return self._unsent()
        name = self._request.name
        return self._failed(CallFailed(f"{name}: {problem}", name=name, reason=problem))

    @abstractmethod
    def _failed(self, error: BaseException) -> Setback: ...

    def _success(self, body: bytes) -> Succeeded:
        return Succeeded(self._services.clock(), self.call, body, attempt=self.number)


class StepAttempt(Attempt):
    async def _run(self) -> None:
        try:
            result = await self._invoke(self._definition.body, is_async=self._definition.is_async)
        except NotSent:
            self._end(self._unsent())
        except KeyboardInterrupt:
            self.stop()
            raise
        except BaseException as error:
            self._end(self._failed(error))
        else:
            try:
                self._end(self._success(self._stored(result)))
            except Exception as unstorable:  # another attempt would only cost as much again
                self._end(self._setback(Missed, Cause.REFUSED, self._failure(unstorable)))

    def _failed(self, error: BaseException) -> Missed:
        cause = self._definition.meaning(error) or Cause.ERROR
        return self._setback(Missed, cause, self._failure(error))

    def _time_out(self) -> None:
        self.task.cancel()
        self._end(self._setback(Missed, Cause.TIMEOUT, self._timed_out()))

    def stop(self) -> None:
        self.task.cancel()
        self._end(self._setback(Missed, Cause.STOPPED))


class Check(Invocation):
    """Asks an effect's `check` whether it happened. `policy.judge_check` weighs the answer."""

    is_check = True

    @cached_property
    def _not_landed(self) -> CheckResult:
        clock, steady = self._services.clock, self._services.steady_clock
        return CheckResult(self.call, self.number, clock(), steady() if steady else None)

    def _fallback_report(self, problem: str) -> CheckResult:
        return self._not_landed._replace(error=failures.capture(Invalid(problem)))

    async def _run(self) -> None:
        check: Any = self._definition.check
        not_landed = self._not_landed  # its time is when the check began
        try:
            answer = await self._invoke(check, is_async=inspect.iscoroutinefunction(check))
            if isinstance(answer, Landed):
                what = f"the result from the check of {self._request.name}"
                result = self._definition.returns.conform(answer.result, what)
                self._end(not_landed._replace(result=self._stored(result)))
            elif isinstance(answer, NotLanded):
                self._end(not_landed)
            else:
                given = type(answer).__name__
                raise Invalid(f"a check must return Landed(result) or NotLanded(), not {given}")
        except NotSent:
            self._end(None)
        except KeyboardInterrupt:
            self.stop()
            raise
        except BaseException as error:
            self._end(not_landed._replace(error=self._failure(error)))

    def _time_out(self) -> None:
        self.task.cancel()
        self._end(self._not_landed._replace(error=self._timed_out()))
