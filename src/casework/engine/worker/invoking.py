"""The one way in which casework calls a user's function, and the threads and timers for that."""

import asyncio
import contextvars
import inspect
import logging
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Protocol

from casework.errors import CallFailed

logger = logging.getLogger("casework.worker")

#: What a function returned, or what it raised.
ThreadOutcome = tuple[Any, BaseException | None]

# Never reached: the bound is kept by counting, so that nothing queues while its timeout runs.
_MAX_THREADS = 1_000_000
# So that effects which hang in all the threads can still be checked.
_SPARE_FOR_CHECKS = 4
_LATE_SECONDS = 0.5
_MAX_REPRIEVES = 3
_RETRY_SECONDS = 0.1


class NotSent(BaseException):
    """The function was not called after all. No `Exception`, so that no `fails_on` can name it."""


class Listener(Protocol):
    def on_start(self, thread: Future[ThreadOutcome] | None) -> None: ...

    def on_thread_end(self) -> None: ...


async def invoke(
    name: str,
    call: Callable[[], Any],
    is_async: bool,
    threads: "Threads | None" = None,
    listener: Listener | None = None,
) -> Any:
    """Awaits an `async def`, and runs anything else in a thread: a worker's, or else the loop's.

    What that returns is awaited if it can be, since a plain wrapper can hide an `async def`.
    """
    if is_async:
        if listener:
            listener.on_start(None)
        try:
            return await call()
        except SystemExit as leaving:  # which asyncio would let end the whole loop
            raise ordinary(name, leaving) from leaving
    if threads is None:
        result, error = await asyncio.to_thread(_caught, call)
    else:
        thread = await threads.start(call)
        if listener:
            listener.on_start(thread)
        result, error = await asyncio.wrap_future(thread)
        if listener:
            listener.on_thread_end()
    if error is not None:
        raise error if isinstance(error, NotSent) else ordinary(name, error)
    return await result if inspect.isawaitable(result) else result


def ordinary(name: str, error: BaseException) -> Exception:
    """`SystemExit`, or a stray `CancelledError`, must not reach the caller as itself."""
    if isinstance(error, Exception):
        return error
    reason = f"it raised {type(error).__name__}"
    failure = CallFailed(f"{name} failed: {reason}", name=name, reason=reason)
    failure.__cause__ = error
    return failure


def _caught(call: Callable[[], Any]) -> ThreadOutcome:
    """Exceptions go as values, since a future would replace some of them and refuse others."""
    try:
        return call(), None
    except BaseException as error:
        return None, error


def _run(call: Callable[[], Any], future: Future[ThreadOutcome]) -> None:
    if future.set_running_or_notify_cancel():
        future.set_result(_caught(call))


class Threads:
    """The threads that run a worker's `def` functions."""

    def __init__(self, most: int) -> None:
        self._executor = ThreadPoolExecutor(_MAX_THREADS, "casework-call")
        self._is_short = False
        self._loop, self._most, self._taken = asyncio.get_running_loop(), most, 0
        #: How many of them have outlived their timeout.
        self.overdue = 0
        self._waiters: OrderedDict[Callable[[], object], None] = OrderedDict()

    @property
    def free(self) -> tuple[int, int]:
        """For any function, and beyond that for checks."""
        return self._most - self._taken, min(self.overdue, _SPARE_FOR_CHECKS)

    @property
    def are_all_stuck(self) -> bool:
        return self.overdue >= self._most

    def take(self, count: int = 1) -> None:
        self._taken += count

    def give_back(self, count: int = 1) -> None:
        self._taken -= count
        for _ in range(min(self._most - self._taken, len(self._waiters))):
            self._waiters.popitem(last=False)[0]()

    def give_back_after(
        self, thread: Future[ThreadOutcome] | None, *, overdue: bool = False
    ) -> None:
        def ended(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._ended, overdue)

        if thread is None or thread.done():
            self.give_back()
        else:
            self.overdue += overdue
            if overdue and self.overdue == self._most:
                logger.error(
                    "all %d threads are held by functions that have not returned in time; `def`"
                    " calls wait until one does, or the worker is restarted",
                    self._most,
                )
            thread.add_done_callback(ended)

    def _ended(self, was_overdue: bool) -> None:
        self.overdue -= was_overdue
        self.give_back()

    def when_free(self, callback: Callable[[], object]) -> None:
        """The thread may be gone again by the time that it looks, so a waiter also polls."""
        self._waiters[callback] = None

    async def wait_and_take(self) -> None:
        while sum(self.free) <= 0:
            self.when_free((freed := asyncio.Event()).set)
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    await freed.wait()
            self._waiters.pop(freed.set, None)
        self.take()

    async def start(self, function: Callable[[], Any]) -> Future[ThreadOutcome]:
        """Waits while the process can start no thread. If it is cancelled then, nothing has run."""
        while True:
            future: Future[ThreadOutcome] = Future()
            try:
                self._executor.submit(contextvars.copy_context().run, _run, function, future)
            except RuntimeError:
                # The executor has queued the function all the same, and has lost count of its
                # idle threads. So the function is withdrawn, and the executor replaced.
                self._replace_executor()
                if future.cancel():
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
            self._is_short = False
            return future

    def _replace_executor(self) -> None:
        if not self._is_short:
            logger.warning("the process can start no thread; `def` calls wait until it can")
        self.close()
        self._executor, self._is_short = ThreadPoolExecutor(_MAX_THREADS, "casework-call"), True

    def close(self) -> None:
        self._executor.shutdown(wait=False)


class Timeouts:
    """The timeouts of attempts. Those of one length fall due in order, so they share a timer."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queues: dict[float, OrderedDict[Callable[[], None], float]] = {}
        self._timers: dict[float, asyncio.TimerHandle] = {}

    def begin(self, seconds: float, callback: Callable[[], None]) -> None:
        loop = self._loop
        if seconds not in self._timers:
            self._queues[seconds] = OrderedDict()
            self._arm(seconds, loop.time() + seconds)
        self._queues[seconds][callback] = loop.time() + seconds

    def withdraw(self, seconds: float, callback: Callable[[], None]) -> None:
        if queue := self._queues.get(seconds):
            queue.pop(callback, None)

    def _arm(self, seconds: float, due: float, reprieves: int = 0) -> None:
        self._timers[seconds] = self._loop.call_at(due, self._fire, seconds, due, reprieves)

    def _fire(self, seconds: float, due: float, reprieves: int) -> None:
        loop, queue = self._loop, self._queues[seconds]
        # The loop was blocked, so answers that came in time may not have been read yet.
        if loop.time() > due + _LATE_SECONDS and reprieves < _MAX_REPRIEVES:
            self._arm(seconds, loop.time() + 2 * _LATE_SECONDS, reprieves + 1)
            return
        while queue:
            callback, due = next(iter(queue.items()))
            if due > loop.time():
                self._arm(seconds, due)
                return
            del queue[callback]
            try:
                callback()
            except Exception as error:  # it must not take the others' timer with it
                loop.call_exception_handler({"message": "a timeout failed", "exception": error})
        del self._queues[seconds], self._timers[seconds]

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
