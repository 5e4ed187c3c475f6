"""Running a step, an effect or a check on the worker's real loop, and saying how it ended."""

import asyncio
import contextvars
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, NamedTuple

from casework import codec
from casework.clock import SECOND, Clock
from casework.codec import failures
from casework.engine.definitions import Landed, NotLanded
from casework.engine.outbox import PostOffice
from casework.engine.requests import FunctionRequest
from casework.engine.running import CurrentCall, current
from casework.engine.timeouts import Timeouts
from casework.errors import CallFailed, Invalid, TimedOut
from casework.journal.calls import CallState
from casework.journal.entries import MUTATING, Answer, CallKind, Cause, Entry, Kind
from casework.tracing import Span

_UNWIND_SECONDS = 1.0
# An error caused by one of these says that the attempt was interrupted, not that it was refused.
_CONTROL_FLOW = (SystemExit, KeyboardInterrupt, GeneratorExit)


@dataclass(frozen=True)
class Bench:
    """What a worker lends to the calls that it runs."""

    loop: asyncio.AbstractEventLoop
    clock: Clock
    threads: Executor
    timeouts: Timeouts
    context: contextvars.Context
    office: PostOffice
    #: False when the lease is in question, or the worker is stopping.
    may_start: Callable[[], bool]


class Finding(NamedTuple):
    """What a check said. It counts only against the call as it stands when it is recorded."""

    call: int
    attempts: int
    begun_at: int
    result: bytes | None = None
    error: bytes | None = None
    spent: Decimal = Decimal(0)

    def entry(self, call: CallState, request: FunctionRequest, now: int) -> Entry | None:
        entry = self._answer(call, request, now)
        if entry and self.spent:
            entry.facts["spent"] = str(self.spent)
        return entry

    def _answer(self, call: CallState, request: FunctionRequest, now: int) -> Entry | None:
        if call.ending or call.receipt or len(call.attempts) != self.attempts or not call.doubted:
            return None
        if self.result is not None:
            return Entry(Kind.SUCCEEDED, now, call.id, {"checked": True}, self.result)
        if self.error is not None:
            due = now + request.definition.delay(call.check_errors)
            return Entry(
                Kind.CHECKED, now, call.id, {"answer": Answer.ERROR, "due": due}, self.error
            )
        # A request can land after its sender is gone, so "not there" counts only after a while.
        quiet_at = call.quiet_at()
        counts_from = None if quiet_at is None else quiet_at + request.definition.settle
        if counts_from is None or self.begun_at < counts_from:
            return Entry(
                Kind.CHECKED, now, call.id, {"answer": Answer.TOO_EARLY, "due": counts_from}
            )
        return Entry(Kind.CHECKED, now, call.id, {"answer": Answer.NOT_LANDED})


def start_task(
    work: Coroutine[Any, Any, None], context: contextvars.Context, loop: asyncio.AbstractEventLoop
) -> asyncio.Task[None]:
    """Not by the loop's task factory: an eager one would run the work before it is on the books."""
    return asyncio.Task(work, loop=loop, context=context, name="casework")


class _NotSent(BaseException):
    """Not an `Exception`, so that no `fails_on` can name it."""


class Job(ABC):
    """One of the user's functions at work for a call. `report` hears of it once or twice."""

    def __init__(
        self,
        bench: Bench,
        call: CallState,
        request: FunctionRequest,
        about: CurrentCall,
        report: Callable[["Job", Entry | Finding | None], None],
        span: Span | None,
    ) -> None:
        self._span = span
        self.call = call.id
        self.number = about.attempt
        self.over = False
        self.overdue = False
        self._bench, self._request, self._report = bench, request, report
        self._definition = request.definition
        self._failures = call.failures
        self._about = about
        self._sent = self._in_thread = False
        context = bench.context.copy()
        context.run(current.set, about)
        if span:
            context.run(span.make_current)
        self.task = start_task(self._run(), context, bench.loop)
        self.task.add_done_callback(self._fell_silent)

    @property
    def spent(self) -> Decimal:
        return self._about._spent

    @abstractmethod
    async def _run(self) -> None: ...

    def _fell_silent(self, task: asyncio.Task[None]) -> None:
        """The task ended without a report: it never began, or reporting failed."""
        error = None if task.cancelled() else task.exception()
        self._end(self._last_word(f"casework could not record its end: {type(error).__name__}"))

    @abstractmethod
    def _last_word(self, problem: str) -> Entry | Finding | None: ...

    def _end(self, news: Entry | Finding | None) -> None:
        if not (self.over or self._bench.loop.is_closed()):
            self.over = True
            self.task.remove_done_callback(self._fell_silent)
            if self._definition.timeout is not None:
                self._bench.timeouts.withdraw(self._definition.timeout / SECOND, self._time_out)
            if spent := self._about._spent:
                if isinstance(news, Entry):
                    news.facts["spent"] = str(spent)
                elif news:
                    news = news._replace(spent=spent)
            if self._span:
                self._span.end(_traced(news), failed=_went_wrong(news))
            self._about._once_stored(self._report, self, news)

    async def _invoke(self, function: Callable[..., Any], *, is_async: bool) -> Any:
        args, kwargs = self._definition.unbind(self._request.given)
        if self._definition.timeout is not None:
            self._bench.timeouts.begin(self._definition.timeout / SECOND, self._time_out)
        if is_async:
            return await self._send(function, args, kwargs)
        self._in_thread = True
        result, error = await self._bench.loop.run_in_executor(
            self._bench.threads,
            contextvars.copy_context().run,
            _caught,
            partial(self._send, function, args, kwargs),
        )
        self._in_thread = False
        if isinstance(error, Exception | _NotSent):
            raise error
        if error is not None:  # such as GeneratorExit, which here would mean something else
            raise self._ordinary(error)
        return await result if inspect.isawaitable(result) else result

    def _send(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._bench.may_start():
            raise _NotSent
        self._sent = True
        return function(*args, **kwargs)

    @abstractmethod
    def _time_out(self) -> None: ...

    def _timed_out(self) -> bytes:
        seconds = (self._definition.timeout or 0) / SECOND
        return failures.capture(TimedOut(f"{self._request.name} took over {seconds:g} seconds"))

    def _failure(self, error: BaseException) -> bytes:
        return failures.capture(error if isinstance(error, Exception) else self._ordinary(error))

    def _ordinary(self, error: BaseException) -> Exception:
        """`SystemExit` or a stray `CancelledError` must not reach the workflow as itself."""
        name, reason = self._request.name, f"it raised {type(error).__name__}"
        failure = CallFailed(f"{name} failed: {reason}", name=name, reason=reason)
        failure.__cause__ = error
        return failure

    def _stored(self, result: Any) -> bytes:
        return codec.store(result, self._definition.returns, f"the result of {self._request.name}")

    def stop(self) -> None:
        """Gives the job up. Its function is cancelled, but a thread cannot be, and runs on."""
        self.task.cancel()
        self._end(None)


def _traced(news: Entry | Finding | None) -> dict[str, str | None]:
    if isinstance(news, Entry):
        return {"outcome": news.kind, "cause": news.facts.get("cause")}
    return {"outcome": "landed" if news and news.result else None}


def _went_wrong(news: Entry | Finding | None) -> bool:
    if isinstance(news, Entry):
        return news.kind is not Kind.SUCCEEDED
    return bool(news and news.error)


def _caught(function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    """A future would replace some exceptions, such as `TimeoutError`, and refuse others."""
    try:
        return function(), None
    except BaseException as error:
        return None, error


class Attempt(Job):
    def _entry(self, kind: Kind, cause: Cause, body: bytes | None = None, **facts: Any) -> Entry:
        now = self._bench.clock()
        facts = {"attempt": self.number, "cause": cause, **facts}
        if cause in (Cause.ERROR, Cause.TIMEOUT):
            facts["due"] = now + self._definition.delay(self._failures)
        if kind is Kind.DOUBTED and not facts.get("presumed"):
            facts["quiet"] = now
        return Entry(kind, now, self.call, facts, body)

    def _unsent(self) -> Entry:
        return self._entry(Kind.MISSED, Cause.UNSENT)

    def _last_word(self, problem: str) -> Entry:
        if not (self._sent or self._in_thread):
            return self._unsent()
        name = self._request.name
        failure = failures.capture(CallFailed(f"{name}: {problem}", name=name, reason=problem))
        kind = Kind.DOUBTED if self._definition.kind in MUTATING else Kind.MISSED
        return self._entry(kind, Cause.ERROR, failure)

    def _success(self, body: bytes) -> Entry:
        return Entry(Kind.SUCCEEDED, self._bench.clock(), self.call, {"attempt": self.number}, body)


class StepAttempt(Attempt):
    async def _run(self) -> None:
        try:
            result = await self._invoke(self._definition.body, is_async=self._definition.is_async)
        except _NotSent:
            self._end(self._unsent())
        except KeyboardInterrupt:
            self.stop()
            raise
        except BaseException as error:
            cause = self._definition.meaning(error) or Cause.ERROR
            self._end(self._entry(Kind.MISSED, cause, self._failure(error)))
        else:
            try:
                self._end(self._success(self._stored(result)))
            except Exception as unstorable:  # another attempt would only cost as much again
                self._end(self._entry(Kind.MISSED, Cause.REFUSED, self._failure(unstorable)))

    def _time_out(self) -> None:
        self.task.cancel()
        self._end(self._entry(Kind.MISSED, Cause.TIMEOUT, self._timed_out()))

    def stop(self) -> None:
        self.task.cancel()
        self._end(self._entry(Kind.MISSED, Cause.STOPPED))


class EffectAttempt(Attempt):
    _stopping = False
    _cut_off = False

    async def _run(self) -> None:
        try:
            result = await self._invoke(self._definition.body, is_async=self._definition.is_async)
        except _NotSent:
            self._end(self._unsent())
        except BaseException as error:
            self._end(self._raised(error))
            if isinstance(error, KeyboardInterrupt):
                raise
        else:
            try:
                self._end(self._success(self._stored(result)))
            except Exception as unstorable:
                self._end(self._entry(Kind.DOUBTED, Cause.ERROR, self._failure(unstorable)))

    def _raised(self, error: BaseException) -> Entry:
        if self._in_thread:  # only the waiting has ended, and nobody will hear of the thread again
            quiet = self._bench.clock() + (self._definition.timeout or 0)
            cause = Cause.STOPPED if self._stopping else Cause.ERROR
            return self._entry(
                Kind.DOUBTED, cause, self._failure(error), presumed=True, quiet=quiet
            )
        if self._stopping:
            return self._entry(Kind.DOUBTED, Cause.STOPPED)
        if self._cut_off:  # whatever it raised, it may have done so because it was cancelled
            return self._entry(Kind.DOUBTED, Cause.TIMEOUT, self._timed_out())
        listed = isinstance(error, Exception) and not isinstance(error.__cause__, _CONTROL_FLOW)
        if listed and (meaning := self._definition.meaning(error)):
            return self._entry(Kind.MISSED, meaning, self._failure(error))
        return self._entry(Kind.DOUBTED, Cause.ERROR, self._failure(error))

    def _time_out(self) -> None:
        self.overdue = True
        if self._in_thread:
            self._presume_doubt()
        else:
            self._cut_off = self.task.cancel()
            self._bench.loop.call_later(_UNWIND_SECONDS, self._presume_doubt)

    def _presume_doubt(self) -> None:
        """The function has not returned, so its real end is still to be reported."""
        if self.over:
            return
        self._report(
            self, self._entry(Kind.DOUBTED, Cause.TIMEOUT, self._timed_out(), presumed=True)
        )

    def stop(self) -> None:
        self._stopping = True
        self.task.cancel()


class Check(Job):
    @cached_property
    def _finding(self) -> Finding:
        return Finding(self.call, self.number, self._bench.clock())

    def _last_word(self, problem: str) -> Finding:
        return self._finding._replace(error=failures.capture(Invalid(problem)))

    async def _run(self) -> None:
        check: Any = self._definition.check
        finding = self._finding  # its time is when the check began
        try:
            answer = await self._invoke(check, is_async=inspect.iscoroutinefunction(check))
            if isinstance(answer, Landed):
                what = f"the result from the check of {self._request.name}"
                result = self._definition.returns.conform(answer.result, what)
                self._end(finding._replace(result=self._stored(result)))
            elif isinstance(answer, NotLanded):
                self._end(finding)
            else:
                given = type(answer).__name__
                raise Invalid(f"a check must return Landed(result) or NotLanded(), not {given}")
        except _NotSent:
            self._end(None)
        except KeyboardInterrupt:
            self.stop()
            raise
        except BaseException as error:
            self._end(self._finding._replace(error=self._failure(error)))

    def _time_out(self) -> None:
        self.task.cancel()
        self._end(self._finding._replace(error=self._timed_out()))


ATTEMPTS: dict[CallKind, type[Job]] = {
    CallKind.STEP: StepAttempt,
    CallKind.EFFECT: EffectAttempt,
    CallKind.OPERATION: EffectAttempt,
}
