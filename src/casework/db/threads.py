"""Threads for blocking work, in a process that may be refused any more of them."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import Any, TypeVar

from casework.errors import Unavailable

T = TypeVar("T")


class Threads(ThreadPoolExecutor):
    """Makes do with the threads that it has. With none, the work fails, and is never done.

    The standard executor would raise, and then do the work all the same.
    """

    def __init__(self, most: int, name: str) -> None:
        self._has_thread = Event()
        super().__init__(most, name, initializer=self._has_thread.set)

    def submit(self, work: Callable[..., T], /, *arguments: Any) -> Future[T]:  # type: ignore[override]
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(*arguments))
                except BaseException as error:
                    future.set_exception(error)

        try:
            super().submit(run)
        except RuntimeError as error:
            if "start new thread" not in str(error):
                raise
            if not self._has_thread.is_set() and future.cancel():
                refusal: Future[T] = Future()
                refusal.set_exception(Unavailable("the process can start no more threads"))
                return refusal
        return future
