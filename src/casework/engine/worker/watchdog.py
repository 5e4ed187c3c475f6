"""Notices, from a thread of its own, that a worker's event loop or its polling has stopped."""

import asyncio
import logging
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType

from casework.clock import Clock
from casework.db import Database
from casework.engine.guard import refusals
from casework.engine.guard.refusals import CannotReplay, Refused
from casework.engine.loop.event_loop import RunLoop
from casework.errors import CaseworkError
from casework.journal.rows import RunKey
from casework.runs import ownership

logger = logging.getLogger("casework.worker")

BLOCKED_SECONDS = 20.0
STALLED_SECONDS = 30.0
_LOOKS = 20
_SHOWN_FRAMES = 8


class Watchdog:
    def __init__(
        self,
        database: Database,
        clock: Clock,
        worker: Callable[[], str],
        run_of: Callable[[asyncio.Task[object] | None], RunKey | None],
    ) -> None:
        """`worker` gives the worker's id, and `run_of` the run that a task is a call of."""
        self._database, self._clock, self._worker, self._run_of = database, clock, worker, run_of
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._stop = threading.Event()
        #: Whether it has taken the worker's queues off the store, for the worker to put back.
        self.has_withdrawn = False
        # Looks are counted in place of time, which also passes while the process is suspended.
        self._looks_since_beat = self._looks_since_poll = self._looks_at_drain = 0
        self._drain: FrameType | None = None
        self._interval = BLOCKED_SECONDS / _LOOKS
        self._beat()
        threading.Thread(target=self._watch, name="casework-watchdog", daemon=True).start()

    def _beat(self) -> None:
        self._looks_since_beat = 0
        self._timer = self._loop.call_later(self._interval / 2, self._beat)

    def note_poll(self) -> None:
        self._looks_since_poll = 0

    @property
    def is_blocked(self) -> bool:
        return self._looks_since_beat >= _LOOKS

    @property
    def is_stalled(self) -> bool:
        """Whether the loop runs, and yet the worker gets no answer to its polls."""
        return self._looks_since_poll * self._interval >= STALLED_SECONDS

    def close(self) -> None:
        self._stop.set()
        self._timer.cancel()

    def _watch(self) -> None:
        while not (self._stop.wait(self._interval) or self._loop.is_closed()):
            self._looks_since_poll += self._looks_since_beat == 0
            self._looks_since_beat += 1
            if self._looks_since_beat == 1:
                self._drain = None
            elif (frame := sys._current_frames().get(self._loop_thread)) is not None:
                self._look_at(frame)
            frame = None

    def _look_at(self, innermost: FrameType) -> None:
        drain = next((f for f in _stack(innermost) if f.f_code is RunLoop.drain.__code__), None)
        self._looks_at_drain = self._looks_at_drain + 1 if drain and drain is self._drain else 0
        self._drain = drain
        if drain and self._looks_at_drain >= _LOOKS and not refusals.has_bystander(innermost):
            self._interrupt(drain.f_locals["self"], innermost)
        if self._looks_since_beat % _LOOKS == 0:
            culprit = self._run_of(asyncio.current_task(self._loop))
            run_id = drain.f_locals["self"].guard.run_id if drain else culprit and culprit[1]
            if (times := self._looks_since_beat // _LOOKS).bit_count() == 1:
                logger.error(
                    "%s has blocked the worker's event loop for %d seconds, at:\n%s",
                    f"run {run_id}" if run_id else "some code",
                    times * BLOCKED_SECONDS,
                    "\n".join(_places(_stack(innermost))),
                )
            # A run that is interrupted must find its worker's code on record, or it would return.
            self._free_neighbours(run_id, withdraw=drain is None)

    def _interrupt(self, loop: RunLoop, innermost: FrameType) -> None:
        """Takes effect at its next instruction, so not inside a call of compiled code."""
        import ctypes

        where = "; ".join(_places(refusals.callers(innermost)))
        problem = (
            f"workflow code ran for {BLOCKED_SECONDS:g} seconds without an `await`, at {where}"
        )
        loop.guard.refusal = loop.guard.refusal or CannotReplay(problem)
        thread = ctypes.c_ulong(self._loop_thread)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Refused))

    def _free_neighbours(self, run_id: str | None, *, withdraw: bool) -> None:
        """With its queues withdrawn, the worker counts for nobody as one that can take a run."""
        free = partial(ownership.hand_over, worker=self._worker(), but=run_id, now=self._clock())
        try:
            with self._database.own_connection() as write:
                if withdraw:
                    write(partial(ownership.advertise, worker=self._worker(), queues=(), code=""))
                if freed := write(free):
                    logger.warning("%d run(s) of the blocked worker go to other workers", freed)
        except CaseworkError as error:
            logger.warning("the blocked worker cannot hand its runs over: %s", error)
        self.has_withdrawn |= withdraw


def _stack(innermost: FrameType) -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(innermost))


def _places(frames: Iterator[FrameType]) -> Iterator[str]:
    for _, frame in zip(range(_SHOWN_FRAMES), frames, strict=False):
        yield f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"
