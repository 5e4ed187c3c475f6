"""What a worker lends to the runs that it drives, and to the functions that they call."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from casework.clock import Clock
from casework.db import Database
from casework.engine.core.state import RunState
from casework.engine.core.turns import Parking, Turn
from casework.engine.definitions.registry import Registry
from casework.engine.worker.committer import Committer
from casework.engine.worker.invoking import Threads, Timeouts
from casework.engine.worker.stragglers import Stragglers
from casework.errors import Unavailable

logger = logging.getLogger("casework.worker")

T = TypeVar("T")

#: May overrule how a turn leaves its run.
Audit = Callable[[RunState, Turn], Parking | None]


@dataclass(frozen=True)
class WorkerServices:
    """Made anew with each lease."""

    database: Database
    registry: Registry
    loop: asyncio.AbstractEventLoop
    context: contextvars.Context
    clock: Clock
    #: A clock that workers share and that never jumps. A test that moves time has none.
    steady_clock: Clock | None
    committer: Committer
    threads: Threads
    timeouts: Timeouts
    stragglers: Stragglers
    poll_seconds: float
    #: False when the lease is in question, or the worker is stopping.
    may_start: Callable[[], bool]
    is_stopping: Callable[[], bool]
    #: Starts a task that the worker waits for before it stops.
    spawn: Callable[[Coroutine[Any, Any, None]], None]
    #: Told before an effect starts a process.
    on_subprocess: Callable[[], None]
    #: For the test harness: whether to watch all workflow code, and what judges each turn.
    strict: bool
    audit: Audit | None
    #: What the app's lifespan has yielded.
    state: Any


def start_task(
    work: Coroutine[Any, Any, None], context: contextvars.Context, loop: asyncio.AbstractEventLoop
) -> asyncio.Task[None]:
    """Bypasses the loop's task factory, since an eager one would run the work too soon."""
    return asyncio.Task(work, loop=loop, context=context, name="casework")


async def retry_until_available(attempt: Callable[[], Awaitable[T]], what: str) -> T:
    """Waits out a database that is away, full or locked."""
    delay = 0.05
    while True:
        try:
            return await attempt()
        except Unavailable as error:
            if delay == 0.05:
                logger.warning("%s: %s; trying again", what, error)
            await asyncio.sleep(delay)
            delay = min(delay * 2, 1.0)
