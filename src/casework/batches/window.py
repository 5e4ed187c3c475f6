"""Limits how many of a batch's runs are active at once, by watching what workers do to them."""

import asyncio
import logging
import time
from collections.abc import Hashable, Iterable, Set
from contextlib import suppress
from functools import partial

from casework.batches import activity
from casework.batches.activity import Activity, Criteria
from casework.batches.store import Scan
from casework.clock import SECOND
from casework.runs.starting import Started
from casework.session import AppSession

logger = logging.getLogger("casework.batches")

#: How long a batch that is otherwise done waits for sleeps and backoffs.
_LINGER = 30 * SECOND
_SECONDS_FOR_A_FIRST_WORKER = 2.0
_SECONDS_FOR_A_WORKER_TO_RETURN = 60.0
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.005, 0.25


class Window:
    def __init__(self, session: AppSession, scan: Scan) -> None:
        self.runs: set[str] = set()
        self._database, self._clock, self._scan = session.database, session.clock, scan
        self._notified = asyncio.Event()
        self._horizon: int | None = None
        self._last_now = self._clock()
        self._worker_timeout = _SECONDS_FOR_A_FIRST_WORKER
        self._no_worker_since: float | None = None
        self._gave_up_on_workers = False

    def on_notification(self, topics: Set[Hashable] | None) -> None:
        tenant = self._scan.tenant
        if topics is None or any((tenant, run_id) in topics for run_id in self.runs):
            self._notified.set()

    def add(self, runs: Iterable[Started]) -> None:
        for run in runs:
            self.runs.add(run.id)
            if not run.created or self._gave_up_on_workers:  # no signal may ever come for it
                self._notified.set()

    async def shrink_to(self, size: int) -> None:
        # A run that begins to wait sends no signal, so this polls too.
        pause = _SHORTEST_POLL_SECONDS
        while len(self.runs) > size:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._notified.wait()
            was_notified = self._notified.is_set()
            await self._refresh()
            if was_notified and len(self.runs) > size:  # another process signals at each commit
                await asyncio.sleep(_SHORTEST_POLL_SECONDS)
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)

    async def wait_until_idle(self) -> None:
        """Also waits for runs that left the window when they became idle, and have woken since."""
        await self.shrink_to(0)
        # Fixed once, so that a workflow that polls for ever cannot keep the batch for ever.
        self._horizon, after = self._clock() + _LINGER, 0
        while True:
            self.runs, after = await self._database.read(
                partial(activity.search, scan=self._scan, after=after, criteria=self._criteria())
            )
            if not self.runs:
                return
            await self.shrink_to(0)

    def _criteria(self) -> Criteria:
        now, before = self._clock(), self._last_now
        self._last_now = now
        # If the clock stands still, as in a test, waiting would never make a timer fire.
        horizon = now if self._horizon is None or now == before else self._horizon
        return Criteria(now, horizon, count_no_worker=not self._gave_up_on_workers)

    async def _refresh(self) -> None:
        self._notified.clear()
        if not self.runs:
            return
        tenant, ids, criteria = self._scan.tenant, list(self.runs), self._criteria()
        activities = await self._database.read(
            lambda tx: activity.of_runs(tx, tenant, ids, criteria)
        )
        self.runs = set(activities)
        if Activity.RUNNABLE in activities.values():
            self._worker_timeout, self._no_worker_since = _SECONDS_FOR_A_WORKER_TO_RETURN, None
            self._gave_up_on_workers = False
        elif activities:
            self._note_no_worker()

    def _note_no_worker(self) -> None:
        if self._no_worker_since is None:
            self._no_worker_since = time.monotonic()
            logger.warning(
                "batch %r has runs whose workflow no worker has: unless one starts within"
                " %g seconds, its items are stored and left queued",
                self._scan.batch_id,
                self._worker_timeout,
            )
        self._gave_up_on_workers = time.monotonic() - self._no_worker_since >= self._worker_timeout
