"""A worker's periodic work for all tenants: expiries, schedules, scrubbing, and noticing a copy."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from casework.cases.deadlines.records import DeadlineSweep
from casework.cases.deadlines.service import Deadlines
from casework.clock import SECOND, Clock
from casework.db import Database, Transaction
from casework.engine.definitions.registry import Registry
from casework.erasure import finishing, receipts
from casework.erasure.memories import Memories
from casework.errors import CaseworkError, Unavailable
from casework.memory.records import MemorySweep
from casework.runs import control, copies, exclusives, locks, schedules
from casework.session import AppSession
from casework.tasks.records import TaskSweep
from casework.tasks.service import Tasks

logger = logging.getLogger("casework.worker")

# Each table has a `sweep_at` column, and each report has `unreadable`.
_SWEEPS: dict[str, Callable[[AppSession], Awaitable[DeadlineSweep | TaskSweep | MemorySweep]]] = {
    "deadlines": lambda session: Deadlines(session).sweep(),
    "tasks": lambda session: Tasks(session).sweep(),
    "memories": lambda session: Memories(session, None)._expire(),
}
# Clearing SQLite's file holds up every writer, so it may take only this share of the time.
_SCRUB_SHARE = 0.02


def next_due(tx: Transaction, after: int) -> int | None:
    sql = "SELECT min(sweep_at) FROM {} WHERE sweep_at > ?"
    firsts = [tx.all(sql.format(table), after)[0][0] for table in _SWEEPS]
    return min((first for first in firsts if first is not None), default=None)


def _due(tx: Transaction, now: int) -> list[tuple[str, str]]:
    due = " UNION ".join(
        f"SELECT '{table}', tenant FROM (SELECT tenant FROM {table} WHERE sweep_at <= ?"
        " ORDER BY sweep_at LIMIT 10000) due"
        for table in _SWEEPS
    )
    return [(table, tenant) for table, tenant in tx.all(due, *[now] * len(_SWEEPS))]


def _advance(tx: Transaction, schedule: schedules.Schedule, now: int) -> int | None:
    copies.skip_slots(tx, schedule.tenant, now)
    return schedules.advance(tx, schedule, now)


class Sweeper:
    def __init__(self, database: Database, clock: Clock, registry: Registry) -> None:
        self._database, self._clock, self._registry = database, clock, registry
        #: For each schedule that it has looked at, by its place, when to look again.
        self.slots: dict[int, int | None] = {}
        self._reported: set[tuple[str, str]] = set()
        self._next_scrub = 0.0
        self._looked_at = 0

    async def sweep(self) -> None:
        """Goes on while large cancels are unfinished, with one portion of each in a round."""
        while await self._sweep_once():
            pass

    async def _sweep_once(self) -> bool:
        now = self._clock()
        due, waiters, queued, cancels, erasures = await self._database.read(
            lambda tx: (
                _due(tx, now),
                locks.overlooked(tx),
                exclusives.overlooked(tx),
                control.pending_cancels(tx),
                finishing.due(tx),
            )
        )
        for tenant, name in waiters:
            await self._database.write(
                partial(locks.tell_waiters, tenant=tenant, name=name, now=now)
            )
        for key in queued:
            await self._database.write(partial(exclusives.admit_queued, key=key, now=now))
        unreadable = await finishing.finish(self._database, erasures, now)
        for table, tenant in due:
            report = await _SWEEPS[table](AppSession(self._database, tenant.__str__, self._clock))
            unreadable += [(tenant, row) for row in report.unreadable]
        for tenant, row in unreadable:
            if (tenant, row) not in self._reported:
                self._reported.add((tenant, row))
                logger.error("the sweep cannot read %s, of tenant %r", row, tenant)
        for tenant, origin in cancels:
            await self._database.write(
                partial(control.continue_cancel, tenant=tenant, origin=origin, now=now)
            )
        return bool(cancels)

    async def keep_schedules(self) -> None:
        earlier, self._looked_at = self._looked_at, self._clock()
        if self._looked_at < earlier:  # the clock has gone back, so the next slots are nearer
            self.slots.clear()
        for place, schedule in enumerate(self._registry.schedules):
            while (slot := self.slots.get(place, 0)) is not None and slot <= (now := self._clock()):
                self._looked_at = now
                try:
                    advance = partial(_advance, schedule=schedule, now=now)
                    self.slots[place] = await self._database.write(advance)
                except Unavailable:
                    raise
                except CaseworkError as error:  # it must not hold up the others
                    logger.error(
                        "the schedule of %s fails: %s", schedule.workflow, type(error).__name__
                    )
                    self.slots[place] = now + 60 * SECOND

    async def scrub(self) -> None:
        """Finishes erasures that a reader, a crash, a run or a sweep has left unfinished."""
        began = time.monotonic()
        if began >= self._next_scrub:
            done = await receipts.scrub(self._database)
            took = time.monotonic() - began
            self._next_scrub = began + (took / _SCRUB_SHARE if done else took + 2)


class CopyMonitor:
    """Says in the log when the store turns out to be a copy."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._told: dict[str, tuple[str, int]] = {}
        self._is_waiting = False

    async def look(self) -> None:
        """An idle worker writes too seldom to vouch for a new timeline in time, so it looks."""
        was_waiting = self._is_waiting
        self._is_waiting = bool(
            await self._database.examine() and not await self._database.verify_home()
        )
        if self._is_waiting and not was_waiting:
            logger.warning("the server has a new timeline; waiting for other workers to vouch")
        held = await self._database.read(copies.held)
        news = [tenant for tenant in held if held[tenant] != self._told.get(tenant)]
        self._told = held
        if news:
            logger.warning(
                "%s. No stored run moves and no schedule starts for %d tenant(s), such as %r: %s",
                *(held[news[0]][0], len(news), news[0], copies.ADVICE),
            )
