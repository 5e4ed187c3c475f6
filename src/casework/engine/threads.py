"""The threads that run a worker's `def` functions."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

logger = logging.getLogger("casework.worker")

#: What a function returned, or what it raised.
Outcome = tuple[Any, BaseException | None]

# Never reached: a call must not queue for a thread while its timeout runs.
_MAX_THREADS = 100_000
_RETRY_SECONDS = 0.1


class Threads:
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(_MAX_THREADS, "casework-call")
        self._is_short = False

    async def start(self, function: Callable[[], Any]) -> Future[Outcome]:
        """Waits while the process can start no thread. If it is cancelled then, nothing has run."""
        while True:
            future: Future[Outcome] = Future()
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


def _run(function: Callable[[], Any], future: Future[Outcome]) -> None:
    """Exceptions go as values, since a future would replace some of them and refuse others."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result((function(), None))
        except BaseException as error:
            future.set_result((None, error))
