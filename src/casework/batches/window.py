"""The runs that hold a batch's slots. Workers move them; this only watches."""

import asyncio
import logging
import time
from collections.abc import Hashable, Set
from contextlib import suppress
from functools import partial

from casework.batches import motion
from casework.batches.motion import Motion, Outlook
from casework.batches.store import Reading
from casework.clock import SECOND
from casework.session import Direct

logger = logging.getLogger("casework.batches")

#: How long a batch that is otherwise done stays for sleeps and backoffs.
_LINGER = 30 * SECOND
_SECONDS_FOR_A_FIRST_WORKER = 2.0
_SECONDS_FOR_A_WORKER_TO_RETURN = 60.0
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.005, 0.25


class Window:
    def __init__(self, session: Direct, reading: Reading) -> None:
        self.runs: set[str] = set()
        self._database, self._clock, self._reading = session.database, session.clock, reading
        self._news = asyncio.Event()
        self._horizon: int | None = None
        self._last_now = self._clock()
        self._patience = _SECONDS_FOR_A_FIRST_WORKER
        self._unserved_since: float | None = None
        self._gave_up_on_workers = False

    def heard(self, topics: Set[Hashable] | None) -> None:
        tenant = self._reading.tenant
        if topics is None or any((tenant, run_id) in topics for run_id in self.runs):
            self._news.set()

    async def shrink_to(self, size: int) -> None:
        # A run that begins to wait sends no signal, so this polls too.
        pause = _SHORTEST_POLL_SECONDS
        await self._look()
        while len(self.runs) > size:
            await asyncio.sleep(_SHORTEST_POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._news.wait()
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)
            await self._look()

    async def settle(self) -> None:
        """Returns once no item can move, including those that gave up their slot and woke again."""
        await self.shrink_to(0)
        # Fixed once, so that a workflow that polls for ever cannot keep the batch for ever.
        self._horizon, after = self._clock() + _LINGER, 0
        while True:
            self.runs, after = await self._database.read(
                partial(motion.search, reading=self._reading, after=after, outlook=self._outlook())
            )
            if not self.runs:
                return
            await self.shrink_to(0)

    def _outlook(self) -> Outlook:
        now, before = self._clock(), self._last_now
        self._last_now = now
        # Under a clock that stands still, as in a test, no timer comes by waiting for it.
        horizon = now if self._horizon is None or now == before else self._horizon
        return Outlook(now, horizon, with_unserved=not self._gave_up_on_workers)

    async def _look(self) -> None:
        self._news.clear()
        if not self.runs:
            return
        tenant, ids, outlook = self._reading.tenant, list(self.runs), self._outlook()
        motions = await self._database.read(lambda tx: motion.of_runs(tx, tenant, ids, outlook))
        self.runs = set(motions)
        if Motion.MOVING in motions.values():
            self._patience, self._unserved_since = _SECONDS_FOR_A_WORKER_TO_RETURN, None
            self._gave_up_on_workers = False
        elif motions:
            self._miss_workers()

    def _miss_workers(self) -> None:
        if self._unserved_since is None:
            self._unserved_since = time.monotonic()
            logger.warning(
                "batch %r has runs whose workflow no worker has: unless one starts within"
                " %g seconds, its items are stored and left queued",
                self._reading.batch_id,
                self._patience,
            )
        self._gave_up_on_workers = time.monotonic() - self._unserved_since >= self._patience
