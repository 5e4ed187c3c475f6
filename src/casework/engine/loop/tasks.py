"""The tasks and futures of a run. They hash reproducibly, and never lose an effect's outcome."""

import asyncio
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import Any

from casework.engine.loop import internals
from casework.engine.loop.internals import Future

_MODULUS = 2**61 - 1


class Branch:
    """A task's place in the tree of tasks, which is the same in every replay.

    `TaskGroup` and `asyncio.wait` keep tasks in sets, so a task's hash decides what happens.
    Counting children for each parent keeps it apart from the order in which siblings run.
    """

    __slots__ = ("_children", "_futures", "draws", "number")

    def __init__(self, number: int) -> None:
        self.number = number
        self.draws = 0
        self._children = self._futures = 0

    def number_future(self) -> int:
        self._futures += 1
        return (self.number - self._futures) % _MODULUS

    def fork(self) -> "Branch":
        self._children += 1
        return Branch((self.number * 1_000_003 + self._children) % _MODULUS)


class RunFuture(asyncio.Future[Any]):
    number = 0
    made_by: FrameType | None = None
    on_cancel: Callable[[], None] | None = None

    def __hash__(self) -> int:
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

    def __init__(self, coro: Coroutine[Any, Any, Any], branch: Branch, **options: Any) -> None:
        self.branch = branch
        #: Set while it awaits such a call, and told of each cancellation that is held back.
        self.shield: Callable[[], None] | None = None
        #: Cancellations that are held back from asyncio, and how many are still to be delivered.
        self._held = self.owed = 0
        self._message: Any = None
        #: The unfinished tasks that it made, which a group of its own would wait for.
        self.offspring: dict[RunTask, None] = {}
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self.branch.number

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        if self.shield:
            self.shield()
        elif not self.owed:
            awaited, waiter = internals.awaited_tasks(self), internals.waiter_of(self)
            if waiter is None or not _any_shielded(awaited):
                return super().cancel(msg)
            self._cancel_through(waiter, awaited, msg)
        elif internals.is_mere_wake_up(self):
            return True
        self._held, self.owed, self._message = self._held + 1, self.owed + 1, msg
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

    def _cancel_through(self, waiter: Future, awaited: list[Future], message: Any) -> None:
        """Cancels the tasks that this one awaits. If all finish regardless, it gets the results."""
        direct = internals.passes_on_cancellation(waiter)
        unfinished = len(awaited)

        def woke(_: Future) -> None:
            raised = waiter.cancelled() or isinstance(waiter.exception(), asyncio.CancelledError)
            if direct and raised:
                self.owed = 0
            self.release()

        def one_ended(_: Future) -> None:
            nonlocal unfinished
            unfinished -= 1
            if unfinished:
                return
            if resume:
                resume()
            elif not direct and internals.waiter_of(self) is waiter:
                # A group would exit as if all were well, although some of its work was cancelled.
                cut_short = not waiter.done() or any(task.cancelled() for task in awaited)
                if cut_short:
                    self.release()

        waiter.add_done_callback(woke)
        # `gather` ends with its first cancelled child, while an effect may still be in flight.
        resume = internals.suspend_callbacks(waiter) if direct and waiter not in awaited else None
        for task in awaited:
            task.add_done_callback(one_ended)
            task.cancel(message)

    def release(self) -> None:
        """Repeats the cancellations that are owed, now that the task has moved on."""
        if not self.done():
            owed, self._held, self.owed = self.owed, self._held - self.owed, 0
            for _ in range(owed):
                self.cancel(self._message)


def _any_shielded(futures: list[Future]) -> bool:
    """Whether one of them, or a task that one of them made or awaits, is shielded."""
    remaining, seen = list(futures), set()
    while remaining:
        task = remaining.pop()
        if isinstance(task, RunTask) and task not in seen:
            if task.shield:
                return True
            seen.add(task)
            remaining += [*internals.awaited_tasks(task), *task.offspring]
    return False
