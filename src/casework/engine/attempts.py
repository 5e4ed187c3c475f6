"""Running a step, an effect or a check on the worker's real loop, and saying how it ended."""

import asyncio
import contextvars
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, NamedTuple

from casework import codec
from casework.clock import SECOND, Clock
from casework.codec import failures
from casework.engine import offspring
from casework.engine.definitions import Landed, NotLanded
from casework.engine.outbox import PostOffice
from casework.engine.requests import FunctionRequest
from casework.engine.running import CurrentCall, current
from casework.engine.stragglers import Stragglers
from casework.engine.threads import Outcome, Threads
from casework.engine.timeouts import Timeouts
from casework.errors import CallFailed, Invalid, TimedOut
from casework.journal.calls import CallState
from casework.journal.entries import MUTATING, Answer, CallKind, Cause, Entry, Kind
from casework.runs.outputs import Origin
from casework.tracing import Span

_UNWIND_SECONDS = 1.0
_OFFSPRING_POLL_SECONDS = 0.05
# An error caused by one of these says that the attempt was interrupted, not that it was refused.
_CONTROL_FLOW = (SystemExit, KeyboardInterrupt, GeneratorExit)


@dataclass(frozen=True)
class Bench:
    """What a worker lends to the calls that it runs."""

    loop: asyncio.AbstractEventLoop
    clock: Clock
    #: A clock that workers share and that never jumps. A test that moves time has none.
    steady_clock: Clock | None
    threads: Threads
    stragglers: Stragglers
    timeouts: Timeouts
    context: contextvars.Context
    office: PostOffice
    #: False when the lease is in question, or the worker is stopping.
    may_start: Callable[[], bool]
    #: Told before an effect starts a process.
    on_spawn: Callable[[], None]


class Finding(NamedTuple):
    """What a check said. It counts only against the call as it stands when it is recorded."""

    call: int
    attempts: int
    begun_at: int
    steady_at: int | None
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
        error = self.error
        if error is None and call.unstorable:
            error = failures.capture(Invalid("the check says NotLanded(), but the effect returned"))
        if error is not None:
            due = now + request.definition.delay(call.check_errors)
            return Entry(Kind.CHECKED, now, call.id, {"answer": Answer.ERROR, "due": due}, error)
        return Entry(Kind.CHECKED, now, call.id, self._absence(call, request.definition.settle))

    def _absence(self, call: CallState, settle: int) -> dict[str, Any]:
        """A request can land after its sender is gone, so "not there" counts only after a while."""
        if (quiet_at := call.quiet_at()) is None:
            return {"answer": Answer.TOO_EARLY, "due": None}
        facts: dict[str, Any] = {"answer": Answer.TOO_EARLY, "due": quiet_at + settle}
        if self.steady_at is not None:
            # The while must also pass on a clock that cannot jump, counted from the first look.
            span = facts["due"] - max(each.end.at for each in call.doubted if each.end)
            until = self.steady_at + span
            until = min(until, call.settled_at or until)
            if until > self.steady_at:
                facts["due"] = max(facts["due"], self.begun_at + until - self.steady_at)
                facts["settled_at"] = until
        return facts if self.begun_at < facts["due"] else {"answer": Answer.NOT_LANDED}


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
        self._thread: Future[Outcome] | None = None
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
        if not is_async:
            send = partial(self._send, function, args, kwargs)
            self._thread = await self._bench.threads.start(send)
        if self._definition.timeout is not None:
            self._bench.timeouts.begin(self._definition.timeout / SECOND, self._time_out)
        if self._thread is None:
            return await self._send(function, args, kwargs)
        self._in_thread = True
        result, error = await asyncio.wrap_future(self._thread)
        self._in_thread = False
        if inspect.isawaitable(result):
            self._adopt_context()
        if isinstance(error, Exception | _NotSent):
            raise error
        if error is not None:  # such as GeneratorExit, which here would mean something else
            raise self._ordinary(error)
        return await result if inspect.isawaitable(result) else result

    def _send(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if not self._bench.may_start():
            raise _NotSent
        self._sent = True
        self._adopt_context()
        return function(*args, **kwargs)

    def _adopt_context(self) -> None:  # noqa: B027
        """Runs in the thread or task that is about to run the user's code."""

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


class Attempt(Job):
    def _entry(self, kind: Kind, cause: Cause, body: bytes | None = None, **facts: Any) -> Entry:
        now = self._bench.clock()
        facts = {"attempt": self.number, "cause": cause, **facts}
        if cause in (Cause.ERROR, Cause.TIMEOUT):
            facts["due"] = now + self._definition.delay(self._failures)
        if kind is Kind.DOUBTED and not facts.get("presumed"):
            facts.setdefault("quiet", now)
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
    _offspring: offspring.Offspring | None = None
    #: Whether its worker stopped waiting before the attempt could no longer send.
    _left_running = False

    @property
    def origin(self) -> Origin:
        return self._about._origin

    @property
    def timeout(self) -> int:
        return self._definition.timeout or 0

    def _adopt_context(self) -> None:
        package, on_spawn = self._definition.package, self._bench.on_spawn
        self._offspring = self._offspring or offspring.Offspring(package, on_spawn)
        offspring.current.set(self._offspring)

    async def _run(self) -> None:
        try:
            try:
                body, is_async = self._definition.body, self._definition.is_async
                result = await self._invoke(body, is_async=is_async)
            finally:
                offspring.current.set(None)
        except _NotSent:
            self._end(self._unsent())
        except BaseException as error:
            await self._end_after(error)
        else:
            self._end(self._returned(result))

    def _returned(self, result: Any) -> Entry:
        try:
            return self._success(self._stored(result))
        except Exception as error:
            why = f"storing its result raised {type(error).__name__}"
            if isinstance(error, Invalid):  # the path may hold keys, which are content
                why = str(error).replace(f" at {getattr(error, 'path', None)} ", " ")
            return self._entry(Kind.DOUBTED, Cause.UNSTORABLE, self._failure(error), why=why[:300])

    async def _end_after(self, error: BaseException) -> None:
        has_left_work = self._is_working
        may_wait = not (self._in_thread or isinstance(error, KeyboardInterrupt | GeneratorExit))
        if has_left_work and may_wait and not self._stopping:
            self.overdue = True
            self._report(self, self._doubt(error, presumed=True))
            with suppress(asyncio.CancelledError):
                while self._is_working:
                    await asyncio.sleep(_OFFSPRING_POLL_SECONDS)
        if self._is_working:  # only the waiting has ended
            self._left_running = True
            self._end(self._doubt(error, presumed=True, quiet=self._bench.clock() + self.timeout))
            self._bench.stragglers.add(self)
        elif self._in_thread and self._thread:
            self._end(self._thread_report(self._thread))
        else:
            is_clear = not (has_left_work or self._stopping or self._cut_off)
            self._end(self._raised(error) if is_clear else self._doubt(error))
        if isinstance(error, KeyboardInterrupt):
            raise error

    @property
    def _is_working(self) -> bool:
        in_thread = self._thread is not None and not self._thread.done()
        return in_thread or (self._offspring is not None and self._offspring.is_working)

    def _raised(self, error: BaseException) -> Entry:
        listed = isinstance(error, Exception) and not isinstance(error.__cause__, _CONTROL_FLOW)
        if listed and (meaning := self._definition.meaning(error)):
            return self._entry(Kind.MISSED, meaning, self._failure(error))
        return self._doubt(error)

    def _doubt(self, error: BaseException | None, **facts: Any) -> Entry:
        if not facts and self._offspring and self._offspring.may_linger:
            facts["quiet"] = self._bench.clock() + self.timeout
        if self._stopping:
            return self._entry(Kind.DOUBTED, Cause.STOPPED, **facts)
        if self._cut_off or error is None:  # it may have raised because it was cancelled
            return self._entry(Kind.DOUBTED, Cause.TIMEOUT, self._timed_out(), **facts)
        return self._entry(Kind.DOUBTED, Cause.ERROR, self._failure(error), **facts)

    def _thread_report(self, thread: Future[Outcome]) -> Entry:
        if thread.cancelled() or not self._sent:
            return self._unsent()
        result, error = thread.result()
        return (
            self._doubt(error) if error or inspect.isawaitable(result) else self._returned(result)
        )

    def _time_out(self) -> None:
        if self.overdue:
            return
        self.overdue = True
        if self._in_thread:
            self._presume_doubt()
        else:
            self._cut_off = self.task.cancel()
            self._bench.loop.call_later(_UNWIND_SECONDS, self._presume_doubt)

    def _presume_doubt(self) -> None:
        """The function has not returned, so its real end is still to be reported."""
        if not self.over:
            self._report(self, self._doubt(None, presumed=True))

    def stop(self) -> None:
        self._stopping = True
        self.task.cancel()

    # As a straggler, on another thread

    @property
    def may_send(self) -> bool:
        return self._is_working or not (self.task.done() or self._bench.loop.is_closed())

    def still_running(self, quiet_in: int) -> Entry:
        quiet = self._bench.clock() + quiet_in
        return self._entry(Kind.DOUBTED, Cause.STOPPED, presumed=True, quiet=quiet)

    def last_report(self) -> Entry | None:
        if not self._left_running:
            return None
        if self._in_thread and self._thread:
            return self._thread_report(self._thread)
        return self._entry(Kind.DOUBTED, Cause.STOPPED)


class Check(Job):
    @cached_property
    def _finding(self) -> Finding:
        steady = self._bench.steady_clock
        return Finding(self.call, self.number, self._bench.clock(), steady() if steady else None)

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
