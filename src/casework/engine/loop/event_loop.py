"""A run's own event loop: a ready queue, a clock that records move, and no I/O."""

import asyncio
import contextvars
import logging
import math
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from concurrent.futures import Executor
from typing import Any, NoReturn

from casework.clock import LONGEST, SECOND
from casework.engine.guard import io
from casework.engine.guard.refusals import Guard, Refused
from casework.engine.loop import internals
from casework.engine.loop.failures import FailureOrigins
from casework.engine.loop.tasks import Branch, RunFuture, RunTask

logger = logging.getLogger("casework.worker")

MAX_ROUNDS = 200_000
_MAX_CANCEL_REPEATS = 20

#: For a framework that hands its synchronous hooks to an executor: this runs them on the spot.
INLINE = Executor()


class Spinning(Exception):
    """The ready queue never emptied."""


def _refuse(what: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise io.refuse(what)

    return refuse


class RunLoop(asyncio.AbstractEventLoop):
    """`arm` starts a durable timer of so many microseconds, and returns its future."""

    def __init__(self, guard: Guard, seed: int, arm: Callable[[int], RunFuture], host: Any) -> None:
        self.guard = guard
        self.host = host
        self.now = self.cancellations = 0
        self.failures = FailureOrigins()
        #: Strong references, so that the garbage collector never decides when code runs.
        self.tasks: dict[RunTask, None] = {}
        self.generators: list[AsyncGenerator[Any, Any]] = []
        self._root = Branch(seed)
        self._arm = arm
        self._ready: deque[asyncio.Handle] = deque()
        self._postponed: list[asyncio.Handle] = []
        self._repeats: dict[object, int] = {}
        self._timers: dict[int, RunFuture] = {}
        self._last_fired = 0.0
        self._running: Any = None
        self._sweep_generators_at = 64

    def drain(self, max_rounds: int = MAX_ROUNDS) -> None:
        """Runs until nothing is ready. Call it from a plain callback, never from a task."""
        ready = self._ready
        ready.extend(self._postponed)
        self._postponed.clear()
        self._repeats.clear()
        outer, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        try:  # Ctrl-C can come just as either of these returns
            asyncio._set_running_loop(self)
            sys.set_asyncgen_hooks(self._keep_generator, _leave_generator)
            for _ in range(max_rounds):
                if not ready:
                    return
                for _ in range(len(ready)):
                    self._run(ready.popleft())
            raise Spinning
        finally:
            self._running = None
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(outer)

    def _run(self, handle: Any) -> None:
        if not handle._cancelled:
            self._running = handle._callback
            try:
                handle._run()
            except SystemExit:
                return  # it ends its task, and so the run, but not the worker

    def _keep_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        if len(self.generators) >= self._sweep_generators_at:
            self.generators = [kept for kept in self.generators if _suspended(kept)]
            self._sweep_generators_at = 2 * len(self.generators) + 64
        self.generators.append(generator)

    def close_generators(self) -> bool:
        """Starts closing the async generators that were left halfway. False if there are none."""
        left, self.generators = [kept for kept in self.generators if _suspended(kept)], []
        for generator in left:
            self.create_task(_close(generator), context=contextvars.Context())
        return bool(left)

    def branch(self) -> Branch:
        task = asyncio.current_task(self)
        return task.branch if isinstance(task, RunTask) else self._root

    def create_task(self, coro: Coroutine[Any, Any, Any], **options: Any) -> RunTask:  # type: ignore[override]
        self.failures.note_handled()
        parent, branch = asyncio.current_task(self), self.branch()
        is_wait_for = parent is not None and internals.called_by_wait_for()
        task = RunTask(coro, branch if is_wait_for else branch.fork(), loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self._forget)
        if isinstance(parent, RunTask):
            parent.offspring[task] = None
            task.add_done_callback(parent.offspring.pop)
        return task

    def _forget(self, task: Any) -> None:
        del self.tasks[task]
        self.cancellations += task.cancelled()
        if error := internals.unretrieved_error(task):
            self.failures.note(error)
            if self.guard.dropped or self.guard.refusal:  # then its errors mean nothing
                task.exception()

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> RunFuture:  # type: ignore[override]
        is_logging = str(getattr(func, "__module__", "")).startswith("structlog.")
        if executor is not INLINE and not is_logging:
            raise io.refuse(io.THREADS)
        future = self.bare_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def create_future(self) -> RunFuture:
        self.failures.note_handled()
        future = self.bare_future()
        future.made_by, handed_out = internals.maker()
        if handed_out:  # the others are not counted, since each Python makes a different number
            future.number = self.branch().number_future()
        return future

    def bare_future(self) -> RunFuture:
        future = RunFuture(loop=self)
        future.number = self._root.number
        return future

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., Any], *args: Any, context: Any = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        # anyio repeats its cancel callback until it works, which it cannot before the next outcome.
        if callback == self._running:
            self._repeats[callback] = repeats = self._repeats.get(callback, 0) + 1
            if repeats > _MAX_CANCEL_REPEATS and any(task.owed for task in self.tasks):
                self._postponed.append(handle)
                return handle
        self._ready.append(handle)
        return handle

    def time(self) -> float:
        return max(self.now / SECOND, self._last_fired)

    def rewind(self, now: int) -> None:
        self.now, self._last_fired = now, 0.0

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., Any], *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., Any], *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        handle: Any = asyncio.TimerHandle(when, callback, args, self, context)
        delay = (when - self.time()) * SECOND
        if math.isnan(delay):
            raise ValueError("Invalid delay: NaN (not a number)")

        def fire(timer: RunFuture) -> None:
            del self._timers[id(handle)]
            if not handle.cancelled():
                self._last_fired = max(self._last_fired, when)  # rounding must not make it early
                handle._run()

        if delay <= 0:
            self._ready.append(handle)
        elif delay <= LONGEST:
            self._timers[id(handle)] = timer = self._arm(max(round(delay), 1))
            timer.add_done_callback(fire)
        return handle  # type: ignore[no-any-return]

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.get(id(handle)):
            timer.cancel()

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # Only the class: asyncio's own message would quote arguments and results.
        if (error := context.get("exception")) and not isinstance(error, Refused):
            logger.warning("run %s: nothing handled a %s", self.guard.run_id, type(error).__name__)

    def close(self) -> None:
        """Lets go of its run, which is then freed at once, and not by the garbage collector."""
        del self.host, self._arm

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    call_soon_threadsafe = set_default_executor = _refuse(io.THREADS)
    subprocess_exec = subprocess_shell = _refuse(io.PROCESSES)
    add_signal_handler = remove_signal_handler = _refuse("handles a signal")
    connect_read_pipe = connect_write_pipe = _refuse("uses a pipe")
    getaddrinfo = getnameinfo = create_connection = create_server = _refuse(io.NETWORK)
    create_unix_connection = create_unix_server = create_datagram_endpoint = _refuse(io.NETWORK)
    connect_accepted_socket = start_tls = sendfile = sock_sendfile = _refuse(io.NETWORK)
    add_reader = add_writer = remove_reader = remove_writer = _refuse(io.NETWORK)
    sock_recv = sock_recv_into = sock_recvfrom = sock_recvfrom_into = _refuse(io.NETWORK)
    sock_sendall = sock_sendto = sock_connect = sock_accept = _refuse(io.NETWORK)


def _leave_generator(_: AsyncGenerator[Any, Any]) -> None:
    """Without a finalizer, the collector would run a generator's `finally` outside its loop."""


def _suspended(generator: Any) -> bool:
    return generator.ag_frame is not None


async def _close(generator: AsyncGenerator[Any, Any]) -> None:
    await generator.aclose()


def running_run_loop() -> RunLoop | None:
    loop = asyncio._get_running_loop()
    return loop if isinstance(loop, RunLoop) else None
