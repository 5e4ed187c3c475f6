"""Signals, ports, logging and exit, for commands that run for long."""

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from types import FrameType

from casework.cli.output import shown
from casework.codec import values
from casework.errors import Invalid

_LOGGED = ("tenant", "run_id", "call")
_EXIT_SECONDS = 2.0


def stop_on_signal() -> asyncio.Event:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    pid, signalled = os.getpid(), False

    # Not the loop's own kind of handler, which a call that blocks the loop would hold up.
    def handle(number: int, _: FrameType | None) -> None:
        nonlocal signalled
        if signalled or os.getpid() != pid:  # a call's forked child inherits this handler
            os._exit(128 + number)
        signalled = True
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return stop


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host or "127.0.0.1", port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise Invalid(f"cannot listen on {host}, port {port}: {cause}") from None
    # Connections inherit it. Without it, a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def exit_soon() -> None:
    """Python would wait for ever for a call's thread, or for a task that ignores cancellation."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


def log_to_stderr(*, as_json: bool) -> None:
    """An app that has set up logging keeps its own handlers."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(as_json))
    logging.basicConfig(handlers=[handler])
    ours = logging.getLogger("casework")
    ours.setLevel(ours.level or min(ours.getEffectiveLevel(), logging.INFO))


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at, message = datetime.fromtimestamp(record.created, UTC), record.getMessage()
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            facts = {"at": at, "level": record.levelname, "logger": record.name}
            facts |= {name: vars(record)[name] for name in _LOGGED if name in vars(record)}
            return values.to_json({**facts, "message": message, "traceback": trace})
        below = [f"    {shown(line)}" for line in (trace or "").splitlines()]
        return "\n".join([f"{shown(at)} {record.levelname} {shown(message)}", *below])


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
