"""Stopping workflow code that cannot replay, and saying where it is."""

import asyncio
import gc
import logging
import os
import sys
import sysconfig
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import Any, NoReturn

logger = logging.getLogger("casework.worker")

# What these do on the side changes nothing that a run decides, and harms nobody if repeated.
_BYSTANDERS = (
    "logging.",
    "loguru._handler.",
    "loguru._logger._log.",
    "structlog._base.",
    "structlog._output.",
    "tempfile._get_default_tempdir.",  # the first `gettempdir()` tries the folder out
    "importlib._bootstrap.",
    "_frozen_importlib.",
    "opentelemetry.sdk.",
    "opentelemetry.exporter.",
    "ddtrace.internal.",
    "langsmith.client.",
    "sentry_sdk.client.",
    "sentry_sdk.transport.",
    "weakref.",
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")

_unchecked: ContextVar[bool] = ContextVar("unchecked", default=False)
_collecting: set[int] = set()


class CannotReplay(Exception):
    """The code and the journal do not go together. Only `detail` may quote content."""

    def __init__(self, problem: str, detail: str | None = None) -> None:
        self.problem, self.detail = problem, detail


class Refused(BaseException):
    """Unwinds refused code. A client's retries, by `except Exception`, miss it."""


class Guard:
    """Judges the code of one run."""

    def __init__(self, run_id: str, package: str) -> None:
        """`package` is the workflow's, which is the application's even if it is installed."""
        self.run_id, self.package = run_id, package
        #: The first thing that was refused. It stands whatever the code does with the exception.
        self.refusal: CannotReplay | None = None
        #: False only while the records of a run from format 1 replay, which were made unchecked.
        self.checks_io = True
        #: False for a run from format 1.
        self.checks_all = True
        self.dropped = False

    def refuse(self, what: str, advice: str, frame: FrameType | None = None) -> NoReturn:
        problem = refusal(self._place(frame or sys._getframe()), what, advice).problem
        if self.dropped:
            logger.warning(
                "run %s: blocked in an `except` or `finally` block, which ran only because the"
                " run was dropped from memory: %s",
                *(self.run_id, problem),
            )
        self.refusal = self.refusal or CannotReplay(problem)
        raise Refused(problem)

    def _place(self, innermost: FrameType) -> str:
        frames = list(callers(innermost))
        if task := asyncio.current_task():  # a greenlet's frames do not lead back to it
            frames += filter(None, [getattr(task.get_coro(), "cr_frame", None)])
        ours = (frame for frame in frames if is_application(frame.f_globals, self.package))
        frame = next((frame for frame in ours if not _is_generated(frame)), frames[-1])
        return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _is_generated(frame: FrameType) -> bool:
    return frame.f_code.co_name == "__init__" and frame.f_code.co_filename.startswith("<")


def refusal(place: str, what: str, advice: str) -> CannotReplay:
    return CannotReplay(f"{place}: workflow code {what}: {advice}")


def current() -> Guard | None:
    """The guard of the workflow code that this thread is running, if any."""
    return getattr(asyncio._get_running_loop(), "guard", None)


@contextmanager
def unchecked() -> Iterator[None]:
    outer = _unchecked.get()
    _unchecked.set(True)
    try:
        yield
    finally:
        _unchecked.set(outer)


def is_application(names: Mapping[str, Any], package: str) -> bool:
    """Whether the module with these globals is the user's own, and no library."""
    top = str(names.get("__name__")).partition(".")[0]
    return top != "casework" and (top == package or not _is_library(top, names.get("__file__")))


def is_ours(function_or_class: Any, package: str) -> bool:
    name = function_or_class.__module__
    return is_application(getattr(sys.modules.get(name), "__dict__", {"__name__": name}), package)


@cache
def _is_library(top: str, path: str | None) -> bool:
    if path is None:
        return top in sys.stdlib_module_names or top in ("None", "_frozen_importlib")
    return path.startswith(_STANDARD_LIBRARY) or any(folder in path for folder in _INSTALLED)


def is_allowed(frame: FrameType) -> bool:
    """Whether the code has asked not to be checked, or something else is running on its stack."""
    if _unchecked.get() or threading.get_ident() in _collecting:
        return True
    return has_bystander(frame)


def has_bystander(frame: FrameType) -> bool:
    return any(map(_is_bystander, callers(frame)))


def callers(innermost: FrameType) -> Iterator[FrameType]:
    frame: FrameType | None = innermost
    while frame and frame.f_globals.get("__name__") != "asyncio.events":
        yield frame
        frame = frame.f_back


def _is_bystander(frame: FrameType) -> bool:
    code = frame.f_code
    function = f"{frame.f_globals.get('__name__')}.{code.co_name}."
    if function.startswith(_BYSTANDERS) or code.co_name == "__del__":
        return True
    if function.startswith("casework.engine."):  # which hands frames around too
        return False
    values = frame.f_locals
    arguments = [values.get(name) for name in code.co_varnames[: code.co_argcount + 1]]
    arguments += [each for group in arguments if type(group) is tuple for each in group[:3]]
    if code.co_name in ("write", "flush") and any(
        each is sys.stdout or each is sys.stderr for each in arguments[:1]
    ):
        return True
    # Signal handlers and debuggers are given the frame that they cut into, and a weak
    # reference's callback is given the dead reference.
    return any(
        (each is frame.f_back and each is not None) or (type(each) is weakref.ref and not each())
        for each in arguments
    )


@cache
def follow_collections() -> None:
    """Finalizers of other code's garbage run wherever the collector happens to start."""

    def note(phase: str, _: object, ident: Any = threading.get_ident) -> None:
        (_collecting.add if phase == "start" else _collecting.discard)(ident())

    gc.callbacks.append(note)
