"""`app.sync`: one event loop for each process, in a thread, which blocking code hands work to."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable
from typing import TypeVar

from casework.engine.guard import io
from casework.engine.loop.event_loop import running_run_loop
from casework.errors import Invalid

T = TypeVar("T")

# By process id, since a fork leaves the thread behind.
_loops: dict[int, tuple[asyncio.AbstractEventLoop, threading.Thread]] = {}
_starting: dict[int, threading.Lock] = {}


def wait(awaitable: Awaitable[T]) -> T:
    if not inspect.isawaitable(awaitable):
        given = type(awaitable).__name__
        raise Invalid(f"app.sync takes what you would await, such as app.start(...), not {given}")
    try:
        loop = _loop()
    except BaseException:
        if inspect.iscoroutine(awaitable):
            awaitable.close()
        raise

    async def awaited() -> T:
        return await awaitable

    future = asyncio.run_coroutine_threadsafe(awaited(), loop)  # in this thread's context
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C, or a timeout of gevent's


def _loop() -> asyncio.AbstractEventLoop:
    if running_run_loop():
        raise io.refuse("uses app.sync", "await it through ctx, or move this into a step")
    pid = os.getpid()
    with _starting.setdefault(pid, threading.Lock()):
        if pid not in _loops:
            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=loop.run_forever, name="casework-sync", daemon=True)
            thread.start()
            _loops[pid] = loop, thread
    loop, thread = _loops[pid]
    if thread is threading.current_thread():
        raise Invalid("app.sync would wait for itself here: use await")
    return loop
