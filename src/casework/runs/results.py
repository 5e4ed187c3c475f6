"""Waiting for runs to end. All who wait on one event loop share one query."""

import asyncio
from collections.abc import Hashable, Set
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from casework.db import Database, Table, Transaction
from casework.errors import CaseworkError, Corrupt, NeedsRepair, Unavailable
from casework.journal import chain, rows
from casework.journal.rows import RunKey, RunStatus
from casework.runs import descendants, ending, listing

_POLL_SECONDS = 0.25
_FEW = 200
_PAUSE_A_RUN_SECONDS = 0.0001
_STATUS = Table.of("runs", "tenant id status erased queue length successor_id", key=2)
_MOVING = {*rows.LIVE} - {RunStatus.NEEDS_REPAIR}


class Result(NamedTuple):
    queue: str
    body: bytes
    #: Set if the run restarted, and its result is that one's.
    successor_id: str | None


def outcome(tx: Transaction, tenant: str, run_id: str) -> Result | CaseworkError | None:
    """Returns a run's result, or the error to raise, or `None` while it can still progress."""
    try:
        row = rows.get(tx, tenant, run_id)
        if row.erased:
            return rows.forgotten(run_id)
        if row.status in _MOVING:
            return _held_up(tx, [(tenant, run_id)]).get((tenant, run_id))
        if row.status is RunStatus.NEEDS_REPAIR:
            reason = listing.trouble(row, detailed=True)
            return NeedsRepair(f"run {run_id} needs repair: {reason}", run_id=run_id, reason=reason)
        if row.status is RunStatus.CANCELLED:
            return ending.error_of(row, None)
        body = chain.payload(tx, row, row.length)
    except CaseworkError as error:
        return error
    return (
        ending.error_of(row, body)
        if row.status is RunStatus.FAILED
        else Result(row.queue, body, row.successor_id)
    )


def _outcomes(tx: Transaction, keys: list[RunKey]) -> dict[RunKey, Result | CaseworkError | None]:
    """Reads finished runs' outcomes: results in bulk, and errors one by one."""
    found = tx.fetch(_STATUS, keys)
    completed = [columns for columns in found if columns[2:4] == (RunStatus.COMPLETED, 0)]
    payload = chain.fetch_payloads(tx, [(*columns[:2], columns[5]) for columns in completed])
    outcomes: dict[RunKey, Result | CaseworkError | None] = {}
    for tenant, run_id, _, _, queue, length, successor_id in completed:
        with suppress(Corrupt):  # which `outcome` finds again
            outcomes[tenant, run_id] = Result(queue, payload(tenant, run_id, length), successor_id)
    moving = [columns[:2] for columns in found if columns[2] in _MOVING]
    others = {*keys} - outcomes.keys() - {*moving}
    return outcomes | _held_up(tx, moving) | {key: outcome(tx, *key) for key in others}


def _held_up(tx: Transaction, keys: list[RunKey]) -> dict[RunKey, NeedsRepair]:
    """Finds which of these live runs are blocked by a descendant that needs repair."""
    errors = {}
    for tenant, group in groupby(sorted(keys), key=itemgetter(0)):
        for run_id, below in descendants.halted(tx, tenant, [key[1] for key in group]).items():
            errors[tenant, run_id] = NeedsRepair(
                f"run {run_id} is {listing.held_up_by(below, detailed=True)}",
                run_id=below.id,
                reason=listing.trouble(below, detailed=True),
            )
    return errors


class Results:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._watches: dict[asyncio.AbstractEventLoop, _Watch] = {}

    async def wait(self, key: RunKey) -> Result:
        loop = asyncio.get_running_loop()
        if loop not in self._watches:
            self._watches[loop] = _Watch(self._database)
        watch, answer = self._watches[loop], loop.create_future()
        watch.add(key, answer)
        try:
            result: Result = await answer
            return result
        finally:
            if watch.remove(key, answer):
                del self._watches[loop]


class _Watch:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: dict[RunKey, set[asyncio.Future[Result]]] = {}
        self._stale: set[RunKey] = set()
        self._seen: set[RunKey] = set()
        self._wake = asyncio.Event()
        self._task = asyncio.create_task(self._watch())

    def add(self, key: RunKey, answer: asyncio.Future[Result]) -> None:
        self._waiters.setdefault(key, set()).add(answer)
        self._stale.add(key)
        self._wake.set()

    def remove(self, key: RunKey, answer: asyncio.Future[Result]) -> bool:
        """True if nobody is left, and the watch has ended."""
        self._waiters[key].remove(answer)
        if not self._waiters[key]:
            del self._waiters[key]
            self._seen.discard(key)
        if not self._waiters:
            self._task.cancel()
        return not self._waiters

    def _heard(self, topics: Set[Hashable] | None) -> None:
        self._stale |= self._waiters.keys() if topics is None else self._waiters.keys() & topics
        if self._stale:
            self._wake.set()

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            with self._database.listening(self._heard):
                next_poll = loop.time() + _POLL_SECONDS
                while True:
                    with suppress(TimeoutError):
                        async with asyncio.timeout_at(next_poll):
                            await self._wake.wait()
                    if loop.time() >= next_poll:
                        self._heard(None)
                        next_poll = loop.time() + _POLL_SECONDS
                    self._wake.clear()
                    keys, self._stale = list(self._stale), set()
                    await self._look(keys)
                    # Another process's every commit asks for all of them again.
                    await asyncio.sleep(
                        min(len(keys) * _PAUSE_A_RUN_SECONDS, _POLL_SECONDS)
                        if len(keys) > _FEW
                        else 0
                    )
        except CaseworkError as error:
            for key in self._waiters:
                self._answer(key, error)

    async def _look(self, keys: list[RunKey]) -> None:
        try:
            outcomes = await self._database.read(lambda tx: _outcomes(tx, keys))
        except Unavailable as error:
            # Once the database has been reached, keep waiting through an outage, as the run does.
            outcomes = {key: error for key in keys if key not in self._seen}
        except CaseworkError as error:
            outcomes = dict.fromkeys(keys, error)
        self._seen.update(key for key in keys if key in self._waiters)
        for key, found in outcomes.items():
            if found is not None:
                self._answer(key, found)

    def _answer(self, key: RunKey, found: Result | CaseworkError) -> None:
        for answer in self._waiters.get(key, ()):
            if answer.done():
                continue
            if isinstance(found, Result):
                answer.set_result(found)
            else:
                answer.set_exception(found)
