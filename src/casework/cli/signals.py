"""Stopping a command in good order."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """So that a command's workers and scratch data go with it, as they do on Ctrl-C."""
    loop, tasks = asyncio.get_running_loop(), asyncio.all_tasks()
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        for task in tasks:
            loop.call_soon_threadsafe(task.cancel)

    before = signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        if received:
            signal.raise_signal(signal.SIGTERM)
