"""The timeouts of a worker's attempts. Nearly all are withdrawn, so they share timers."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable


class Timeouts:
    """Those of one length fall due in the order in which they began, and need one timer."""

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
