"""Running a step or a check on the worker's real loop, and reporting how it ended."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, TypeVar

from casework import codec
from casework.clock import SECOND
from casework.codec import failures
from casework.engine.core.plans import Report, Unlocked
from casework.engine.core.policy import CheckResult
from casework.engine.core.requests import AttemptedRequest
from casework.engine.definitions import transport
from casework.engine.definitions.functions import Landed, NotLanded
from casework.engine.worker import offspring
from casework.engine.worker.current import CurrentCall, current
from casework.engine.worker.hooks import around, around_async
from casework.engine.worker.invoking import NotSent, ThreadOutcome, invoke, ordinary
from casework.engine.worker.services import WorkerServices, start_task
from casework.errors import CallFailed, Invalid, TimedOut
from casework.journal.calls import CallState
from casework.journal.records import (
    CallKind,
    Cause,
    Doubted,
    Missed,
    Record,
    Setback,
    Spent,
    Succeeded,
)
from casework.tracing import Span

S = TypeVar("S", bound=Setback)

_SPEND_REPORT_SECONDS = 0.4
# How long locks stay for a thread, task or process that a step started, which may never end.
_LINGER_SECONDS = 60.0
# Its own, since the application may have seeded the shared one alike in every worker.
_chance = random.SystemRandom()


class Invocation(ABC):
    """One of the user's functions at work for a call."""

    is_check = False
    is_effect = False
    #: Whether it has ended, or been given up.
    over = False
    overdue = False
    holds_locks = False
    #: Whether the function has been called.
    _sent = False
    #: The thread of a `def`, for as long as its outcome has not been taken.
    _thread: Future[ThreadOutcome] | None = None
    _offspring: offspring.Offspring | None = None

    def __init__(
        self,
        services: WorkerServices,
        call: CallState,
        request: AttemptedRequest,
        about: CurrentCall,
        report: Callable[["Invocation", Report | None], None],
        span: Span | None,
    ) -> None:
        """`report` is called when it ends, and earlier if it outlives its timeout or spends."""
        self.call, self.number = call.id, about.attempt
        self._services, self._request, self._report = services, request, report
        self._definition, self._failures = request.definition, call.failures
        self._about, self._span, self._was_in_doubt = (
            about,
            span,
            len(call.attempts) > 1 and bool(call.doubted),
        )
        self._is_async = (
            self._definition.check_is_async if self.is_check else self._definition.is_async
        )
        self._holds_thread = not self._is_async
        if call.locks and call.kind is CallKind.STEP:
            self.holds_locks = True
        services.threads.take(self._holds_thread)
        context = services.context.copy()
        context.run(current.set, about)
        if span:
            context.run(span.make_current)
        about._attempt_state = None if self.is_check else call.attempts[-1]
        self.task = start_task(self._run(), context, services.loop)
        self.task.add_done_callback(self._ended_without_a_report)

    @property
    def spent(self) -> Decimal:
        """What it has spent and not yet reported."""
        return self._about._spent - self._about._reported

    @property
    def _jitter(self) -> float | None:
        """A test that moves time gets none, so that it knows when things are due."""
        return _chance.random() if self._services.steady_clock else None

    @property
    def _in_thread(self) -> bool:
        return self._thread is not None and not self._thread.done()

    @property
    def _is_working(self) -> bool:
        return self._in_thread or (self._offspring is not None and self._offspring.is_working)

    def _give_back_thread(self) -> None:
        if self._holds_thread:
            self._holds_thread = False
            self._services.threads.give_back_after(self._thread, overdue=True)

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
        self._give_back_thread()
        self._about._on_spend = None  # a cycle would leave it to the garbage collector
        self.task.remove_done_callback(self._ended_without_a_report)
        if self._definition.timeout is not None:
            self._services.timeouts.withdraw(self._definition.timeout / SECOND, self._time_out)
        if spent := self.spent:
            if isinstance(report, Record):
                report.spent = str(spent)
            elif report:
                report = report._replace(spent=spent)
        if self._span:
            _end_span(self._span, report)
        self._about._once_stored(self._report, self, report)

    def _invoke(self, function: Callable[..., Any]) -> Coroutine[Any, Any, Any]:
        args, kwargs = self._definition.unbind(self._request.given)
        send = partial(self._send, function, args, kwargs)
        return invoke(self._request.name, send, self._is_async, self._services.threads, self)

    def _send(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs in the thread or task of the function."""
        if self.is_effect or self.holds_locks:
            package, on_subprocess = self._definition.package, self._services.on_subprocess
            self._offspring = offspring.Offspring(package, on_subprocess)
            offspring.current.set(self._offspring)
        if hooks := self._services.registry.around:
            call = partial(self._call, function, args, kwargs)
            return (around_async if self._is_async else around)(hooks, self._about, call)
        return self._call(function, args, kwargs)

    def _call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Calls it, unless the lease may have run out since the intent was committed."""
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
        if self._offspring:  # the thread may have returned a coroutine
            offspring.current.set(self._offspring)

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
        check = report if isinstance(report, CheckResult) else None
        outcome = "landed" if check and check.result else None
        span.end({"outcome": outcome}, failed=bool(check and check.error))


class Attempt(Invocation):
    _spend_reports = 0

    def on_start(self, thread: Future[ThreadOutcome] | None) -> None:
        super().on_start(thread)
        self._about._on_spend = self._report_spend_soon
        if self._about._spent:  # its thread was quicker
            self._report_spend_soon(at_once=True)

    def _report_spend_soon(self, *, at_once: bool) -> None:
        """From any thread."""
        loop, delay = self._services.loop, 0 if at_once else _SPEND_REPORT_SECONDS
        with suppress(RuntimeError):  # a thread has outlived its worker
            loop.call_soon_threadsafe(loop.call_later, delay, self._report_spend)

    def _report_spend(self) -> None:
        self._about._is_report_due = False
        if not self.over and (spent := self.spent):
            self._about._reported += spent
            self._spend_reports += 1
            now, number = self._services.clock(), self._spend_reports
            self._report(
                self, Spent(now, self.call, None, str(spent), attempt=self.number, number=number)
            )

    def _setback(
        self,
        cls: type[S],
        cause: Cause,
        body: bytes | None = None,
        error: BaseException | None = None,
    ) -> S:
        now = self._services.clock()
        record = cls(now, self.call, body, attempt=self.number, cause=cause)
        if cause in (Cause.ERROR, Cause.TIMEOUT):
            in_doubt = cls is Doubted or self._was_in_doubt
            wait = self._definition.wait(self._failures, self._jitter, in_doubt=in_doubt)
            record.due = now + max(wait, transport.retry_after(error, now) if error else 0)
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
    _is_given_up = False
    _lingered = 0.0

    async def _run(self) -> None:
        try:
            result = await self._invoke(self._definition.body)
        except NotSent:
            self._end(self._unsent())
        except KeyboardInterrupt:
            self.stop()
            raise
        except BaseException as error:
            # Its own `wait_for`, or a `gather` of which one part failed, leaves threads at work.
            self._is_given_up |= self.holds_locks and not self.over and self._is_working
            self._end(self._failed(error))
        else:
            try:
                self._end(self._success(self._stored(result)))
            except Exception as unstorable:  # another attempt would only cost as much again
                self._end(self._setback(Missed, Cause.REFUSED, self._failure(unstorable)))

    def _failed(self, error: BaseException) -> Missed:
        cause = self._definition.meaning(error) or Cause.ERROR
        return self._setback(Missed, cause, self._failure(error), error)

    def _time_out(self) -> None:
        self._give_up(self._setback(Missed, Cause.TIMEOUT, self._timed_out()))

    def stop(self) -> None:
        self._give_up(self._setback(Missed, Cause.STOPPED))

    def _give_up(self, record: Missed) -> None:
        """The workflow hears of it at once. Locks stay while a thread or a clean-up runs on."""
        if not self.over:
            self.task.cancel()
            self._is_given_up = True
            self._end(record)

    def _end(self, report: Report | None) -> None:
        was_over = self.over
        if self.holds_locks:
            offspring.current.set(None)
            if not self._is_given_up:
                self._unlock()
        super()._end(report)
        if self.holds_locks and self.over and not was_over:
            self._about._once_stored(self._unlock_when_idle)

    def _unlock_when_idle(self) -> None:
        self._about._reported = self._about._spent  # its end has told of that
        in_pool = self._offspring is not None and self._offspring.in_pool
        will_end = self._in_thread or in_pool or not self.task.done()
        self._lingered = 0.0 if will_end else self._lingered + offspring.POLL_SECONDS
        if will_end or (self._is_working and self._lingered < _LINGER_SECONDS):
            self._services.loop.call_later(offspring.POLL_SECONDS, self._unlock_when_idle)
        else:
            self._unlock()

    def _unlock(self) -> None:
        self.holds_locks = False
        self._report(self, Unlocked(self.call))


class Check(Invocation):
    """Asks an effect's `check` whether it happened. `policy.judge_check` weighs the answer."""

    is_check = True

    @cached_property
    def _not_landed(self) -> CheckResult:
        clock, steady = self._services.clock, self._services.steady_clock
        steady_at = steady() if steady else None
        return CheckResult(self.call, self.number, clock(), steady_at, self._jitter)

    def _fallback_report(self, problem: str) -> CheckResult:
        return self._not_landed._replace(error=failures.capture(Invalid(problem)))

    async def _run(self) -> None:
        check: Any = self._definition.check
        not_landed = self._not_landed  # its time is when the check began
        try:
            answer = await self._invoke(check)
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
