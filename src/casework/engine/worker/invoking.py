"""The one way in which casework calls a user's function, and the threads and timers for that."""

import asyncio
import contextvars
import inspect
import logging
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from casework.errors import CallFailed

logger = logging.getLogger("casework.worker")

#: What a function returned, or what it raised.
ThreadOutcome = tuple[Any, BaseException | None]

# Never reached: a call must not queue for a thread while its timeout runs.
_MAX_THREADS = 100_000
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
        return await call()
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

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(_MAX_THREADS, "casework-call")
        self._is_short = False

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
            self._timers[seconds] = loop.call_later(seconds, self._fire, seconds)
        self._queues[seconds][callback] = loop.time() + seconds

    def withdraw(self, seconds: float, callback: Callable[[], None]) -> None:
        if queue := self._queues.get(seconds):
            queue.pop(callback, None)

    def _fire(self, seconds: float) -> None:
        loop, queue = self._loop, self._queues[seconds]
        while queue:
            callback, due = next(iter(queue.items()))
            if due > loop.time():
                self._timers[seconds] = loop.call_at(due, self._fire, seconds)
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
