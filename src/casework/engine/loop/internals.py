"""What a suspended task is waiting for. All knowledge of asyncio's and anyio's insides is here."""

import asyncio
import sys
from collections.abc import Callable
from inspect import CO_COROUTINE
from types import FrameType
from typing import Any

Future = asyncio.Future[Any]

_AWAIT_TASKS = {
    ("asyncio.tasks", "wait_for"),  # on Python 3.11, which runs its argument as a task
    ("asyncio.tasks", "_cancel_and_wait"),
    ("asyncio.taskgroups", "__aexit__"),
    ("asyncio.taskgroups", "_aexit"),
    ("anyio._backends._asyncio", "__aexit__"),
}


def waiter_of(task: asyncio.Task[Any]) -> Future | None:
    waiter: Future | None = task._fut_waiter  # type: ignore[attr-defined]
    return waiter


def passes_on_cancellation(waiter: Future) -> bool:
    """Whether the waiter is a task or a `gather`, which end as their tasks do."""
    return isinstance(waiter, asyncio.Task) or hasattr(waiter, "_children")


def awaited_tasks(task: asyncio.Task[Any]) -> list[Future]:
    """The unfinished futures that would be cancelled along with the task."""
    waiter = waiter_of(task)
    if waiter is None:
        return []
    if passes_on_cancellation(waiter):
        return _unfinished(waiter)
    frame = getattr(waiter, "made_by", None)
    if frame is None or waiter.done():
        return []
    if frame.f_globals["__name__"] == "asyncio.tasks":
        return _unfinished(frame.f_locals["fut"])
    group = frame.f_locals["self"]
    if getattr(group, "_aborting", False):
        return []
    return [member for member in getattr(group, "_tasks", ()) if not member.done()]


def maker() -> tuple[FrameType | None, bool]:
    """For `create_future`: its caller, if that waits on the future in place of some tasks, and
    whether the future is handed to workflow code rather than being a library's own.
    """
    frame = sys._getframe(2)
    module, function = _name_of(frame)
    handed_out = function == "shield" or not module.startswith(("asyncio.", "anyio."))
    return frame if (module, function) in _AWAIT_TASKS else None, handed_out


def _name_of(frame: FrameType) -> tuple[str, str]:
    return frame.f_globals.get("__name__", ""), frame.f_code.co_name


def _unfinished(future: Future) -> list[Future]:
    if hasattr(future, "_children"):
        return [task for child in dict.fromkeys(future._children) for task in _unfinished(child)]
    return [] if future.done() else [future]


def suspend_callbacks(future: Future) -> Callable[[], None]:
    """Keeps those who await the future from hearing of its end, until the result is called."""
    callbacks = list(future._callbacks or ())
    for callback, _ in callbacks:
        future.remove_done_callback(callback)

    def resume() -> None:
        for callback, context in callbacks:
            future.add_done_callback(callback, context=context)

    return resume


def called_by_wait_for() -> bool:
    """For `create_task`: Python 3.11's `wait_for` makes a task where later versions make none."""
    if sys.version_info < (3, 12):
        # By name and not by depth or identity, which a monitoring library's wrappers change.
        frame: FrameType | None = sys._getframe(2)
        while frame and not frame.f_code.co_flags & CO_COROUTINE:
            frame = frame.f_back
        return frame is not None and _name_of(frame) == ("asyncio.tasks", "wait_for")
    return False


def is_mere_wake_up(task: asyncio.Task[Any]) -> bool:
    """For `cancel`: before 3.13, a group cancels a parent at its exit and never takes that back."""
    if sys.version_info < (3, 13) and sys._getframe(2).f_code.co_name == "_on_task_done":
        frame = getattr(waiter_of(task), "made_by", None)
        return frame is not None and frame.f_locals.get("self") is sys._getframe(2).f_locals["self"]
    return False


def unretrieved_error(task: Any) -> BaseException | None:
    """A finished task's exception. Asking the task would silence asyncio's warning."""
    error: BaseException | None = task._exception
    return error
