"""Makes a call of the library idempotent: its claim, its writes and its response commit together.

The call runs in a unit of work. Each of its writes first checks the inbox, and then saves the
request's progress there, in the same transaction.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from casework.clock import SECOND
from casework.db import Transaction
from casework.db.grouping import Bulk
from casework.erasure.responses import Quote
from casework.errors import CaseworkError, Corrupt, NotFound, Unavailable
from casework.inbox import store
from casework.inbox.records import ClaimState
from casework.inbox.store import Attempt, Entry
from casework.journal import rows
from casework.session import AppSession

T = TypeVar("T")

# If a process dies between two writes of one call, the id stays claimed for this long.
_BETWEEN_WRITES = 60 * SECOND


@dataclass(frozen=True)
class Progress:
    """The state of a request after a write. Without a `response`, more writes follow."""

    response: bytes | None = None
    quotes: Sequence[Quote] = field(default_factory=tuple)
    #: The run whose end completes the entry. `response` is then the envelope for its result.
    run_id: str | None = None


#: Derives the progress from a write's result, inside that write's transaction.
ProgressOf = Callable[[Transaction, Any], Progress]


async def once(
    session: AppSession,
    attempt: Attempt,
    work: Callable[[AppSession], Awaitable[Progress | None]],
    progress_of: ProgressOf,
) -> tuple[ClaimState, Entry | None]:
    """The claim's state and the entry, which is somebody else's unless the state is `fresh`.

    If none of its writes gave the response, `work` returns it. Without one, no entry is left.
    """
    unit = _KeyedWork(session, attempt, progress_of)
    try:
        try:
            last = await work(replace(session, unit_of_work=unit))
        except CaseworkError as refusal:
            if not isinstance(refusal, Unavailable):
                await unit.check_claim()
            raise
        if last is None:
            await unit.check_claim()
        elif unit.entry is None:
            await unit.write_recording(lambda _: last, _unless_erased(attempt.key.tenant))
    except _AlreadyClaimed as taken:
        if taken.unit is not unit:
            raise
        return taken.entry.state_for(attempt.digest), taken.entry
    finally:
        await unit.release()
    return ClaimState.FRESH, unit.entry


def _unless_erased(tenant: str) -> ProgressOf:
    """For a response that was read in an earlier transaction than the one which saves it."""

    def progress_of(tx: Transaction, last: Progress) -> Progress:
        for run_id in (thing for kind, thing in last.quotes if kind == "run"):
            with suppress(NotFound):
                if rows.lock(tx, tenant, run_id).erased:
                    return _ERASED
        return last

    return progress_of


_ERASED = Progress(b"")


class _AlreadyClaimed(Exception):
    """Another attempt holds the id. Not a `CaseworkError`, which the work might catch."""

    def __init__(self, unit: "_KeyedWork", entry: Entry) -> None:
        self.unit, self.entry = unit, entry


class _KeyedWork:
    """A unit of work that checks the inbox in each write, until the response is saved."""

    def __init__(self, session: AppSession, attempt: Attempt, progress_of: ProgressOf) -> None:
        self._session, self._attempt, self._progress_of = session, attempt, progress_of
        self.entry: Entry | None = None
        self._begun = False

    def commit(self, work: Callable[[Transaction], T]) -> Awaitable[T]:
        if self.entry is not None:
            return self._session.commit(work)
        return asyncio.ensure_future(self.write_recording(work, self._progress_of))

    async def commit_in_bulk(self, bulk: Bulk, item: Any) -> Any:
        """Shares a transaction with other requests, unless the id needs a closer look."""
        session = self._session
        if not (self._begun or session.unit_of_work):
            write = _Write(self._attempt, session.clock(), self._progress_of, bulk, item)
            try:
                entry, result = await session.database.write_in_bulk(_write_all, write)
            except Unavailable as error:
                raise store.unavailable(error) from None
            if entry is not None:
                self._take_in(entry)
                return result
        return await self.commit(partial(_alone, bulk, item))

    async def write_recording(
        self, work: Callable[[Transaction], T], progress_of: ProgressOf | None
    ) -> T:
        attempt, now = self._attempt, self._session.clock()

        def guarded(tx: Transaction) -> tuple[Entry | None, Any]:
            try:
                found = store.lock_entry(tx, attempt.key, now, attempt.run_id)
            except Corrupt as damage:
                raise store.unavailable(damage) from None
            if found is not None and found.holder != attempt.holder:
                return found, None  # raising would roll back an entry just completed
            result = work(tx)
            return progress_of and _record(tx, attempt, progress_of(tx, result), now), result

        try:
            entry, result = await self._session.commit(guarded)
        except Unavailable as error:
            raise store.unavailable(error) from None
        if entry is not None:
            self._take_in(entry)
        done: T = result
        return done

    def _take_in(self, entry: Entry) -> None:
        if entry.holder != self._attempt.holder:
            raise _AlreadyClaimed(self, entry)
        if entry.state != store.IN_FLIGHT or entry.run_id:
            self.entry = entry
        self._begun = True

    async def check_claim(self) -> None:
        """For work that wrote nothing. It may have failed only because it is a duplicate."""
        if not self._begun:
            await self.write_recording(lambda _: None, None)

    async def release(self) -> None:
        """Frees the id of work that began and gave no response."""
        if self._begun and self.entry is None:
            attempt = self._attempt
            with suppress(CaseworkError):  # it soon expires
                await self._session.change(
                    lambda tx, scope: store.release(tx, attempt.key, scope.now, attempt.holder)
                )


def _record(
    tx: Transaction, attempt: Attempt, progress: Progress, now: int, *, is_new: bool = False
) -> Entry:
    if progress is _ERASED:
        return store.put(tx, attempt, store.ERASED, is_new=is_new)
    if progress.response is None:
        attempt = replace(attempt, expires_at=now + _BETWEEN_WRITES)
    unfinished = progress.response is None or progress.run_id is not None
    state = store.IN_FLIGHT if unfinished else store.COMPLETED
    return store.put(
        tx, attempt, state, progress.quotes, progress.response, progress.run_id, is_new=is_new
    )


def _alone(bulk: Bulk, item: Any, tx: Transaction) -> Any:
    [result] = bulk(tx, [item])
    if isinstance(result, Exception):
        raise result
    return result


class _Write(NamedTuple):
    """A request's first write, as an item for `bulk`."""

    attempt: Attempt
    now: int
    progress_of: ProgressOf
    bulk: Bulk
    item: Any


def _write_all(tx: Transaction, writes: list[_Write]) -> list[tuple[Entry | None, Any] | Exception]:
    """Gives each one's entry and result. One with no entry was not done, and has to go alone."""
    keys = [write.attempt.key for write in writes]
    taken = store.lock_entries(tx, keys, max(write.now for write in writes))
    outcomes: list[tuple[Entry | None, Any] | Exception] = [(taken.get(key), None) for key in keys]
    by_bulk: dict[Bulk, list[int]] = {}
    for place, key in enumerate(keys):
        if key not in taken:
            taken[key] = None
            by_bulk.setdefault(writes[place].bulk, []).append(place)
    for bulk, places in by_bulk.items():
        results = bulk(tx, [writes[place].item for place in places])
        for place, result in zip(places, results, strict=True):
            attempt, now, progress_of, *_ = writes[place]
            if isinstance(result, Exception):
                outcomes[place] = result
            else:
                entry = _record(tx, attempt, progress_of(tx, result), now, is_new=True)
                outcomes[place] = entry, result
    return outcomes
