"""`--reload`: this same command in a child process, started anew whenever a Python file changes."""

import asyncio
import logging
import os
import signal
import sys
from contextlib import suppress

from casework.cli import service
from casework.extras import needs

logger = logging.getLogger("casework.worker")

_SUPERVISED = "CASEWORK_RELOADED"


def is_supervised() -> bool:
    return _SUPERVISED in os.environ


def end_with_supervisor(stop: asyncio.Event) -> None:
    """The supervisor holds the other end of a pipe, so this works however it dies."""
    loop, pipe = asyncio.get_running_loop(), int(os.environ.pop(_SUPERVISED))

    def on_closed() -> None:
        loop.remove_reader(pipe)
        stop.set()

    loop.add_reader(pipe, on_closed)


async def supervise() -> None:
    """A child that fails, as on a syntax error, is started again at the next change."""
    with needs("reload", "--reload"):
        import watchfiles

    stop = service.stop_on_signal()
    changes = watchfiles.awatch(".", watch_filter=watchfiles.PythonFilter(), stop_event=stop)
    pipe, _held_open = os.pipe()
    while not stop.is_set():
        child = await asyncio.create_subprocess_exec(
            sys.executable,
            *sys.orig_argv[1:],
            env=os.environ | {_SUPERVISED: str(pipe)},
            pass_fds=[pipe],
            process_group=0,  # or Ctrl-C would reach it twice, and cut its effects off
        )
        try:
            if changed := await anext(changes, None):
                logger.info("reloading: %s has changed", min(path for _, path in changed))
        finally:
            with suppress(ProcessLookupError):
                child.send_signal(signal.SIGTERM)
            await child.wait()
