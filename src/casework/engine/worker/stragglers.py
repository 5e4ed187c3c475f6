"""Effects that run on after their worker has stopped, or has lost their run.

Whoever has the run now trusts "not landed" from one timeout after the last word of such an attempt.
So a thread, which needs no event loop, keeps saying that it still runs, and then how it ended.
"""

import logging
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from casework.clock import SECOND
from casework.db import Database
from casework.errors import Unavailable
from casework.journal.records import Record
from casework.runs import reports
from casework.runs.outputs import Origin

logger = logging.getLogger("casework.worker")

_POLL_SECONDS = 0.05


class Straggler(Protocol):
    @property
    def origin(self) -> Origin: ...

    @property
    def timeout(self) -> int: ...

    @property
    def may_send(self) -> bool: ...

    def still_running(self, quiet_in: int) -> Record: ...

    def last_report(self) -> Record | None:
        """`None` if its worker has made it, or will."""


@dataclass
class _Watch:
    next_report: float
    since: float = field(default_factory=time.monotonic)


class Stragglers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.is_silenced = False  # by a test's simulated crash
        self._watched: dict[Straggler, _Watch] = {}
        self._lock, self._is_running = threading.Lock(), False

    def add(self, running: Iterable[Any]) -> None:
        """Takes the effects among those."""
        effects = [each for each in running if each.is_effect]
        if not effects or self.is_silenced:
            return
        with self._lock:
            for attempt in effects:
                first = time.monotonic() + attempt.timeout / SECOND / 4
                self._watched.setdefault(attempt, _Watch(first))
            if self._is_running:
                return
            try:
                threading.Thread(target=self._watch, name="casework-late", daemon=True).start()
                self._is_running = True
            except RuntimeError:
                logger.error("no thread can be started to report on effects that are still running")

    def _watch(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                self._is_running = bool(watched := list(self._watched.items()))
            if not watched:
                return
            for attempt, watch in watched:
                try:
                    self._look_at(attempt, watch)
                except Unavailable:
                    continue
                except Exception as error:  # the run is gone, or damaged
                    run_id, name = attempt.origin.run_id, type(error).__name__
                    logger.error("run %s: cannot report on an effect: %s", run_id, name)
                    del self._watched[attempt]

    def _look_at(self, attempt: Straggler, watch: _Watch) -> None:
        now = time.monotonic()
        if not attempt.may_send:
            self._report(attempt, attempt.last_report())
            del self._watched[attempt]
        elif now >= watch.next_report:
            # Ever longer, so that a thread which hangs for good does not fill the journal.
            seconds = max(attempt.timeout / SECOND, now - watch.since)
            self._report(attempt, attempt.still_running(round(seconds * SECOND)))
            watch.next_report = now + seconds / 3

    def _report(self, attempt: Straggler, record: Record | None) -> None:
        if record is None:
            return
        tenant, run_id = attempt.origin.tenant, attempt.origin.run_id
        with self._database.own_connection() as write:
            flag = write(partial(reports.report_late, tenant=tenant, run_id=run_id, record=record))
        if flag:
            logger.warning("run %s: %s", run_id, flag)
