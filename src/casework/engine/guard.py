"""Refuses blocking sockets, threads and processes in workflow code, which bypass the run's loop."""

import sys
import threading
from functools import cache
from types import FrameType
from typing import Any

from casework.engine.loop import not_in_a_workflow, running_run_loop

_FORBIDDEN = {
    "socket.connect": "sockets",
    "socket.bind": "sockets",
    "socket.sendto": "sockets",
    "socket.getaddrinfo": "sockets",
    "_thread.start_new_thread": "threads",
    "_thread.start_joinable_thread": "threads",
    "subprocess.Popen": "subprocesses",
    "os.system": "subprocesses",
}
# A log handler or an import may do these things, and neither changes what a run decides.
_EXEMPT = ("logging", "importlib._bootstrap", "_frozen_importlib")


@cache
def install() -> None:
    sys.addaudithook(_audit)
    if sys.version_info < (3, 12):  # where starting a thread raises no audit event
        start = threading._start_new_thread  # type: ignore[attr-defined]

        def audited(*arguments: Any) -> Any:
            _audit("_thread.start_new_thread", arguments)
            return start(*arguments)

        threading._start_new_thread = audited  # type: ignore[attr-defined]


def _audit(event: str, _: tuple[Any, ...]) -> None:
    if event in _FORBIDDEN and running_run_loop():
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals.get("__name__") != "asyncio.events":
            if frame.f_globals.get("__name__") in _EXEMPT:
                return
            frame = frame.f_back
        raise not_in_a_workflow(_FORBIDDEN[event])
