"""Makes a call of the library idempotent: its claim, its writes and its response commit together.

The call gets a session in which each write first checks the inbox, and then saves its progress
there in the same transaction.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from casework.clock import SECOND
from casework.db import Database, Transaction
from casework.erasure.responses import Quote
from casework.errors import CaseworkError, Corrupt, NotFound, Unavailable
from casework.inbox import store
from casework.inbox.records import ClaimState
from casework.inbox.store import Attempt, Entry
from casework.journal import rows
from casework.session import AppSession

T = TypeVar("T")
Item = TypeVar("Item")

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
    guard = _ClaimingDatabase(session, attempt, progress_of)
    try:
        try:
            last = await work(replace(session, database=guard))
        except CaseworkError as refusal:
            if not isinstance(refusal, Unavailable):
                await guard.check_claim()
            raise
        if last is None:
            await guard.check_claim()
        elif guard.entry is None:
            await guard.write_recording(lambda _: last, _unless_erased(attempt.key.tenant))
    except _AlreadyClaimed as taken:
        if taken.guard is not guard:
            raise
        return taken.entry.state_for(attempt.digest), taken.entry
    finally:
        await guard.release()
    return ClaimState.FRESH, guard.entry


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

    def __init__(self, guard: "_ClaimingDatabase", entry: Entry) -> None:
        self.guard, self.entry = guard, entry


class _ClaimingDatabase(Database):
    """Wraps each write in a check of the inbox, until the response has been saved."""

    def __init__(self, session: AppSession, attempt: Attempt, progress_of: ProgressOf) -> None:
        self._session, self._attempt, self._progress_of = session, attempt, progress_of
        self.url = session.database.url
        self.entry: Entry | None = None
        self._begun = False

    @property
    def _resources(self) -> Any:
        return self._session.database._resources

    def write(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        if self.entry is not None:
            return self._session.database.write(work)
        return asyncio.ensure_future(self.write_recording(work, self._progress_of))

    def write_in_bulk(
        self, bulk: Callable[[Transaction, list[Item]], Sequence[T | Exception]], item: Item
    ) -> asyncio.Future[T]:
        def alone(tx: Transaction) -> T:
            [result] = bulk(tx, [item])
            if isinstance(result, Exception):
                raise result
            return result

        return self.write(alone)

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
            return progress_of and self._record(tx, progress_of(tx, result), now), result

        try:
            entry, result = await self._session.database.write(guarded)
        except Unavailable as error:
            raise store.unavailable(error) from None
        if entry is not None and entry.holder != attempt.holder:
            raise _AlreadyClaimed(self, entry)
        if entry is not None and (entry.state != store.IN_FLIGHT or entry.run_id):
            self.entry = entry
        self._begun |= entry is not None
        done: T = result
        return done

    def _record(self, tx: Transaction, progress: Progress, now: int) -> Entry:
        attempt = self._attempt
        if progress is _ERASED:
            return store.put(tx, attempt, store.ERASED)
        if progress.response is None:
            attempt = replace(attempt, expires_at=now + _BETWEEN_WRITES)
        unfinished = progress.response is None or progress.run_id is not None
        state = store.IN_FLIGHT if unfinished else store.COMPLETED
        return store.put(tx, attempt, state, progress.quotes, progress.response, progress.run_id)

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
