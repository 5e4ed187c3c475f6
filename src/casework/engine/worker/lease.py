"""A worker's lease, renewed by a thread so that a blocked event loop does not lose it."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from casework.clock import SECOND
from casework.db import Database
from casework.errors import CaseworkError, Unavailable
from casework.runs import ownership

logger = logging.getLogger("casework.worker")


def _lock(folder: Path, worker: str) -> Any:
    import filelock

    return filelock.FileLock(_lock_path(folder, worker), timeout=0, thread_local=False)


def _lock_path(folder: Path, worker: str) -> Path:
    return folder / f"{worker.rpartition(':')[2]}.lock"


def _spawn_mark(folder: Path, worker: str) -> Path:
    return _lock_path(folder, worker).with_suffix(".spawned")


def has_spawned(folder: Path | None, worker: str) -> bool:
    """Whether one of its effects has started a process, which the worker's death does not end."""
    return folder is not None and _spawn_mark(folder, worker).exists()


def has_died(folder: Path | None, worker: str) -> bool:
    """True only on proof: the worker's lock file is there, and nobody holds it."""
    if folder is None or not _lock_path(folder, worker).exists():
        return False
    try:
        with _lock(folder, worker):
            return True
    except OSError:
        return False


def forget(folder: Path | None, worker: str) -> None:
    if folder is not None:
        with suppress(OSError):
            _lock_path(folder, worker).unlink()
        with suppress(OSError):
            _spawn_mark(folder, worker).unlink()


class Lease:
    """One identity of a worker. Once it has been dismissed it is never valid again."""

    def __init__(
        self,
        database: Database,
        duration: int,
        on_dismissed: Callable[[], None],
        is_stalled: Callable[[], bool] = lambda: False,
    ) -> None:
        """While `is_stalled`, it is not renewed, so that others take the worker's runs."""
        self._is_stalled = is_stalled
        self.worker = f"{socket.gethostname()[:64]}:{os.getpid()}:{os.urandom(6).hex()}"
        self.dismissed = False
        self._database = database
        self._duration = duration
        self._on_dismissed = on_dismissed
        self._valid_until = (0.0, 0.0)
        self._last_lapse = float("-inf")
        self._file_lock: Any = None
        self._clock_offset = 0
        self._stop = threading.Event()

    def is_valid(self) -> bool:
        # Both clocks: the monotonic one stands still while a machine is suspended.
        return time.monotonic() < self._valid_until[0] and time.time() < self._valid_until[1]

    def is_steady(self) -> bool:
        """After an outage every lease has lapsed, and the others need time to renew theirs."""
        return self.is_valid() and time.monotonic() > self._last_lapse + self._duration / SECOND

    def steady_clock(self) -> int:
        """Never jumps, and agrees with that of the store's other workers."""
        return time.monotonic_ns() // 1000 + self._clock_offset

    def note_spawn(self) -> None:
        if self._file_lock is not None and (folder := self._database.lock_folder):
            _spawn_mark(folder, self.worker).touch()

    def _end_from_now(self) -> tuple[float, float]:
        seconds = self._duration / SECOND
        return time.monotonic() + seconds, time.time() + seconds

    async def take(self) -> None:
        # It reads first, so that a store which is refused gets no lock file.
        offset = await self._database.read(lambda tx: tx.lease_time() - self.steady_clock())
        if self._database.lock_folder is None:  # its workers are on many machines
            self._clock_offset = offset
        try:
            if folder := self._database.lock_folder:
                folder.mkdir(exist_ok=True)
                self._file_lock = _lock(folder, self.worker)
                self._file_lock.acquire()
        except OSError as error:
            raise Unavailable(f"cannot create the worker's lock file: {error}") from error
        until = self._end_from_now()
        try:
            await self._database.write(lambda tx: ownership.enlist(tx, self.worker, self._duration))
        except BaseException:
            self.close()
            raise
        self._valid_until = until
        threading.Thread(target=self._renew, name="casework-lease", daemon=True).start()

    def _renew(self) -> None:
        interval = pause = self._duration / SECOND / 4
        with self._database.own_connection() as write:
            while not self._stop.wait(pause):
                if self._is_stalled():
                    continue
                until = (
                    self._end_from_now()
                )  # counted from before the request, to be on the safe side
                try:
                    renewed = write(lambda tx: ownership.renew(tx, self.worker, self._duration))
                except CaseworkError as error:
                    if pause == interval:
                        logger.warning("the worker cannot renew its lease: %s", error)
                    pause = min(interval / 2, 0.5)
                    continue
                if self._stop.is_set():
                    return
                if not renewed:
                    self._valid_until, self.dismissed = (0.0, 0.0), True
                    self._on_dismissed()
                    return
                if not self.is_valid():
                    self._last_lapse = time.monotonic()
                self._valid_until, pause = until, interval

    def close(self) -> None:
        self._stop.set()
        self._valid_until = (0.0, 0.0)
        if self._file_lock is not None:
            # Removed first: an unheld file would say that the process, and its threads, are dead.
            forget(self._database.lock_folder, self.worker)
            self._file_lock.release()
            self._file_lock = None
