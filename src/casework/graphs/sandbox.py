"""Evaluates expressions that may be slow or large in a subprocess, one at a time."""

import atexit
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from casework.graphs import cel_process

_TRIES = 3
_LIMITS: dict[int | None, str] = {
    -signal.SIGPROF: f"it takes more than {cel_process.MAX_SECONDS} seconds",
    -signal.SIGABRT: cel_process.OUT_OF_MEMORY,
    -signal.SIGSEGV: cel_process.OUT_OF_MEMORY,
}


class _Sandbox:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def evaluate(self, text: str, variables: dict[str, Any]) -> dict[str, Any]:
        """Gives a `result` or an `error`. Raises only for what is no fault of the expression."""
        question = cel_process.to_line([text, variables]).encode() + b"\n"
        with self._lock:
            for _ in range(_TRIES):  # a signal meant for the worker may have ended it too
                if answer := self._ask(question):
                    return dict(cel_process.from_line(answer))
                if (status := self.close()) in _LIMITS:
                    return {"error": _LIMITS[status]}
        raise ChildProcessError(f"the process that evaluates expressions ended with {status}")

    def _ask(self, question: bytes) -> bytes | None:
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = subprocess.Popen(
                [sys.executable, "-P", cel_process.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
        asking, answering = self._process.stdin, self._process.stdout
        with suppress(BrokenPipeError):
            if asking and answering:
                asking.write(question)
                asking.flush()
                if (answer := answering.readline()).endswith(b"\n"):
                    return answer
        self._process.wait()
        return None

    def close(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        with suppress(BrokenPipeError), process:
            process.kill()
        return process.wait()


_shared = _Sandbox()
evaluate = _shared.evaluate
atexit.register(_shared.close)
os.register_at_fork(after_in_child=_shared.forget)
