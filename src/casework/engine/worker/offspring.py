"""The threads, tasks and processes that an effect starts, any of which may send after it has ended.

"Not landed" is evidence only when nothing can still send, so the ways to start them are wrapped,
once for the whole process. The wrappers do nothing outside an effect, or a step with locks.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from functools import cache, partial, wraps
from types import FrameType
from typing import Any

from casework.engine.guard import patching, refusals

IsAlive = Callable[[], bool]

#: How often to look whether they have ended.
POLL_SECONDS = 0.05
_SPAWNING = {"subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn"}
# These start work for their caller.
_GO_BETWEENS = (
    *("asyncio.", "anyio.", "threading.", "subprocess.", "multiprocessing.", "concurrent."),
    *(f"{__name__}.", "casework.engine.guard.", "casework.engine.worker.invoking."),
)
_RUNNERS = ("casework.engine.worker.attempts.", "casework.engine.worker.effects.")


class Offspring:
    """Of one attempt. Any thread may use it."""

    __slots__ = ("_background", "_on_spawn", "_package", "_prune_at", "_work", "has_spawned")

    def __init__(self, package: str, on_spawn: Callable[[], None]) -> None:
        self._package, self._on_spawn = package, on_spawn
        #: With whether each may live on.
        self._work: dict[IsAlive, bool] = {}
        self._background: dict[IsAlive, bool] = {}
        self._prune_at = 64
        self.has_spawned = False

    @property
    def is_working(self) -> bool:
        """Whether work that was handed to a pool, or that the application started, goes on."""
        return _any_alive(self._work)

    @property
    def in_pool(self) -> bool:
        """Whether work that was handed to a pool goes on."""
        return any(is_alive() for is_alive, lives_on in list(self._work.items()) if not lives_on)

    @property
    def may_linger(self) -> bool:
        """Whether there is something whose end cannot be waited for.

        A library's own thread or task may live for ever, and a process may have left children.
        """
        return self.has_spawned or _any_alive(self._background)

    def add(self, is_alive: IsAlive, *, may_live_on: bool = False) -> None:
        """If a library has started what `may_live_on`, it is not waited for."""
        starter = _starter() if may_live_on else None
        is_work = starter is None or refusals.is_application(starter.f_globals, self._package)
        (self._work if is_work else self._background)[is_alive] = may_live_on
        if len(self._work) + len(self._background) > self._prune_at:
            for kept in (self._work, self._background):
                for ended in [each for each in list(kept) if not each()]:
                    kept.pop(ended, None)
            self._prune_at = 2 * (len(self._work) + len(self._background)) + 64

    def spawning(self) -> None:
        self._on_spawn()
        self.has_spawned = True


current: ContextVar[Offspring | None] = ContextVar("offspring", default=None)


def _starter() -> FrameType | None:
    """`None` for the effect itself, as when it posts work to a loop, or returns an awaitable."""
    for frame in refusals.callers(sys._getframe()):
        if not (module := f"{frame.f_globals.get('__name__')}.").startswith(_GO_BETWEENS):
            return None if module in _RUNNERS else frame
    return None


def _any_alive(kept: dict[IsAlive, bool]) -> bool:
    return any(is_alive() for is_alive in list(kept))


def _as(parent: Offspring | None, function: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
    token = current.set(parent)
    try:
        return function(*args, **kw)
    finally:
        current.reset(token)


def _submit(parent: Offspring, submit: Any, pool: Any, function: Any, /, *a: Any, **kw: Any) -> Any:
    # The pool's own threads outlive this work, and are nobody's offspring.
    future = _as(None, submit, pool, partial(_as, parent, function), *a, **kw)
    parent.add(lambda: not future.done())
    return future


def _submit_elsewhere(parent: Offspring, submit: Any, /, *args: Any, **kwargs: Any) -> Any:
    parent.spawning()
    future = _as(None, submit, *args, **kwargs)
    parent.add(lambda: not future.done())
    return future


def _start_thread(parent: Offspring, start: Any, thread: Any) -> None:
    if not type(thread).__module__.startswith("anyio."):  # a pool's
        thread.run = partial(_as, parent, thread.run)
        parent.add(thread.is_alive, may_live_on=True)
    start(thread)


async def _in_anyio(parent: Offspring, run: Any, cls: Any, work: Any, *a: Any, **kw: Any) -> Any:
    future: Future[None] = Future()

    def tracked(*arguments: Any) -> Any:
        if not future.set_running_or_notify_cancel():
            return None
        try:
            return work(*arguments)
        finally:
            future.set_result(None)

    parent.add(lambda: not future.done())
    try:
        return await run(cls, tracked, *a, **kw)
    finally:
        future.cancel()


def _create_task(parent: Offspring, create: Any, loop: Any, /, *args: Any, **kwargs: Any) -> Any:
    task = create(loop, *args, **kwargs)
    parent.add(lambda: not (task.done() or loop.is_closed()), may_live_on=True)
    return task


def _open_process(parent: Offspring, open_: Any, process: Any, /, *args: Any, **kw: Any) -> None:
    open_(process, *args, **kw)
    parent.add(lambda: process.returncode is None and _is_running(process.pid), may_live_on=True)


def _start_process(parent: Offspring, start: Any, process: Any) -> None:
    start(process)
    pid = process.pid
    parent.add(lambda: _is_running(pid), may_live_on=True)


def _is_running(pid: int) -> bool:
    """Does not reap the child, which is for whoever started it to do."""
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
    except (ChildProcessError, AttributeError):  # reaped already, or a system without `waitid`
        return False


_STARTERS: dict[str, Callable[..., Any]] = {
    "concurrent.futures.thread:ThreadPoolExecutor.submit": _submit,
    "concurrent.futures.process:ProcessPoolExecutor.submit": _submit_elsewhere,
    "threading:Thread.start": _start_thread,
    "anyio._backends._asyncio:AsyncIOBackend.run_sync_in_worker_thread": _in_anyio,
    "asyncio.base_events:BaseEventLoop.create_task": _create_task,
    "uvloop:Loop.create_task": _create_task,
    "subprocess:Popen.__init__": _open_process,
    "multiprocessing.process:BaseProcess.start": _start_process,
}


@cache
def install() -> None:
    for target, tracker in _STARTERS.items():
        patching.wrap(target, partial(_tracked_by, tracker))
    sys.addaudithook(_audit)


def _tracked_by(tracker: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def tracked(*args: Any, **kwargs: Any) -> Any:
        if (parent := current.get()) is None:
            return original(*args, **kwargs)
        if (starter := _starter()) and starter.f_globals.get("__name__", "").startswith(
            "casework."
        ):
            return _as(None, original, *args, **kwargs)  # the effect is using the app
        return tracker(parent, original, *args, **kwargs)

    return tracked


def _audit(event: str, _: object) -> None:
    if event in _SPAWNING and (parent := current.get()):
        parent.spawning()
