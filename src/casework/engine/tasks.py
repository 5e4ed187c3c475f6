"""The tasks and futures of a run. They hash reproducibly, and never lose an effect's outcome."""

import asyncio
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import Any

_MODULUS = 2**61 - 1


class Branch:
    """A task's place in the tree of tasks, which is the same in every replay.

    `TaskGroup` and `asyncio.wait` keep tasks in sets, so a task's hash decides what happens.
    Counting children for each parent keeps it apart from the order in which siblings run.
    """

    __slots__ = ("_children", "draws", "number")

    def __init__(self, number: int) -> None:
        self.number = number
        self.draws = 0
        self._children = 0

    def fork(self) -> "Branch":
        self._children += 1
        return Branch((self.number * 1_000_003 + self._children) % _MODULUS)


class RunFuture(asyncio.Future[Any]):
    number = 0
    on_cancel: Callable[[], None] | None = None

    def __hash__(self) -> int:
        # Not counted, since each Python version makes a different number of futures.
        return self.number

    def cancel(self, msg: Any = None) -> bool:
        cancelled = super().cancel(msg)
        if cancelled and self.on_cancel:
            self.on_cancel()
        return cancelled


class RunTask(asyncio.Task[Any]):
    """Holds back cancellation while it awaits a call that cannot be taken back.

    The task gets the outcome, and is cancelled at its next `await`, unless whoever asked has
    called `uncancel` by then, as `asyncio.timeout` does at the end of its block.
    """

    def __init__(
        self,
        coro: Coroutine[Any, Any, Any],
        branch: Branch,
        on_hold: Callable[[], None],
        **options: Any,
    ) -> None:
        self.branch = branch
        #: Set while it awaits such a call, and told of each cancellation that is held back.
        self.shield: Callable[[], None] | None = None
        #: Cancellations that asyncio has not been told of, and how many of them are yet to be felt.
        self._held = self.owed = 0
        self._message: Any = None
        self._on_hold = on_hold
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self.branch.number

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        if self.shield:
            self.shield()
        elif not self.owed:
            awaited = _awaited(self)
            if not any(map(_is_shielded, awaited)):
                return super().cancel(msg)
            self._cancel_through(awaited, msg)
        self._held, self.owed, self._message = self._held + 1, self.owed + 1, msg
        self._on_hold()
        return True

    def cancelling(self) -> int:
        return super().cancelling() + self._held

    def uncancel(self) -> int:
        if self._held:
            self._held -= 1
            self.owed = min(self.owed, self._held)
        else:
            super().uncancel()
        return self.cancelling()

    def _cancel_through(self, awaited: list[asyncio.Future[Any]], message: Any) -> None:
        """Cancels the tasks that this one awaits. If all finish regardless, it gets the results."""
        waiter = self._fut_waiter  # type: ignore[attr-defined]
        unfinished = len(awaited)

        def one_ended(_: asyncio.Future[Any]) -> None:
            nonlocal unfinished
            unfinished -= 1
            if unfinished or self._fut_waiter is not waiter:  # type: ignore[attr-defined]
                return
            if not waiter.done() or any(task.cancelled() for task in awaited):
                self.release()

        def woke(_: asyncio.Future[Any]) -> None:
            if waiter.cancelled() or isinstance(waiter.exception(), asyncio.CancelledError):
                self.owed = 0  # it has just been raised in this task
            self.release()

        waiter.add_done_callback(woke)
        for task in awaited:
            if task is not waiter:
                task.add_done_callback(one_ended)
            task.cancel(message)

    def release(self) -> None:
        """Repeats the cancellations that are owed, now that the task has moved on."""
        if not self.done():
            owed, self._held, self.owed = self.owed, self._held - self.owed, 0
            for _ in range(owed):
                self.cancel(self._message)


def _is_shielded(future: asyncio.Future[Any]) -> bool:
    if isinstance(future, RunTask):
        return bool(future.shield) or any(map(_is_shielded, _awaited(future)))
    return any(map(_is_shielded, _gathered(future)))


def _gathered(future: asyncio.Future[Any]) -> list[asyncio.Future[Any]]:
    return [child for child in getattr(future, "_children", ()) if not child.done()]


def _awaited(task: RunTask) -> list[asyncio.Future[Any]]:
    """The unfinished tasks that asyncio would cancel along with this one, and then wait for."""
    waiter = task._fut_waiter  # type: ignore[attr-defined]
    if waiter is None or waiter.done():
        return []
    if isinstance(waiter, RunTask):
        return [waiter]
    if not isinstance(waiter, RunFuture):
        return _gathered(waiter)
    frame = _innermost_frame(task)
    place = frame and (frame.f_globals.get("__name__"), frame.f_code.co_name)
    if frame and place in (("asyncio.tasks", "wait_for"), ("asyncio.tasks", "_cancel_and_wait")):
        inner = frame.f_locals["fut"]  # Python 3.11 runs it as a task of its own
        return [] if inner.done() or inner is waiter else [inner]
    if frame and place and place[0] == "asyncio.taskgroups":
        group = frame.f_locals["self"]
        return [] if group._aborting else [member for member in group._tasks if not member.done()]
    return []


def _innermost_frame(task: RunTask) -> FrameType | None:
    frame, coroutine = None, task.get_coro()
    while hasattr(coroutine, "cr_frame"):
        frame, coroutine = coroutine.cr_frame, coroutine.cr_await  # type: ignore[union-attr]
    return frame
