"""Casework's own work, done once for an id: claim, work and response commit together.

The work is any call of the library. It is given a session whose every write first looks at the
inbox, and afterwards records in the same transaction what the write came to.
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
from casework.inbox.store import Entry, Ticket
from casework.journal import rows
from casework.session import Direct

T = TypeVar("T")
Item = TypeVar("Item")

# Work of several writes holds its id between them, for this long should its process die.
_BETWEEN_WRITES = 60 * SECOND


@dataclass(frozen=True)
class Progress:
    """What work has come to. Without a `response`, more writes follow."""

    response: bytes | None = None
    quotes: Sequence[Quote] = field(default_factory=tuple)
    #: The run whose end completes the entry. `response` is then the envelope for its result.
    run_id: str | None = None


#: Says, inside a write's transaction, what its result means for the request.
Reading = Callable[[Transaction, Any], Progress]


async def once(
    session: Direct,
    ticket: Ticket,
    work: Callable[[Direct], Awaitable[Progress | None]],
    reading: Reading,
) -> tuple[ClaimState, Entry | None]:
    """The claim's state and the entry, which is somebody else's unless the state is `fresh`.

    If none of its writes gave the response, `work` returns it. Without one, no entry is left.
    """
    guard = _Guard(session, ticket, reading)
    try:
        try:
            last = await work(replace(session, database=guard))
        except CaseworkError as refusal:
            if not isinstance(refusal, Unavailable):
                await guard.look()
            raise
        if last is None:
            await guard.look()
        elif guard.entry is None:
            await guard.write_recording(lambda _: last, _unless_erased(ticket.key.tenant))
    except _Taken as taken:
        if taken.guard is not guard:
            raise
        return taken.entry.means(ticket.digest), taken.entry
    finally:
        await guard.let_go()
    return ClaimState.FRESH, guard.entry


def _unless_erased(tenant: str) -> Reading:
    """For a response that was read in an earlier transaction than the one which saves it."""

    def reading(tx: Transaction, last: Progress) -> Progress:
        for run_id in (thing for kind, thing in last.quotes if kind == "run"):
            with suppress(NotFound):
                if rows.lock(tx, tenant, run_id).erased:
                    return _ERASED
        return last

    return reading


_ERASED = Progress(b"")


class _Taken(Exception):
    """Unwinds the work. It is none of casework's errors, which the work might handle."""

    def __init__(self, guard: "_Guard", entry: Entry) -> None:
        self.guard, self.entry = guard, entry


class _Guard(Database):
    """A view of a database. Once the response is saved, writes pass through untouched."""

    def __init__(self, session: Direct, ticket: Ticket, reading: Reading) -> None:
        self._session, self._ticket, self._reading = session, ticket, reading
        self.url = session.database.url
        self.entry: Entry | None = None
        self._begun = False

    @property
    def _resources(self) -> Any:
        return self._session.database._resources

    def write(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        if self.entry is not None:
            return self._session.database.write(work)
        return asyncio.ensure_future(self.write_recording(work, self._reading))

    def write_in_bulk(
        self, bulk: Callable[[Transaction, list[Item]], Sequence[T | Exception]], item: Item
    ) -> asyncio.Future[T]:
        def alone(tx: Transaction) -> T:
            [result] = bulk(tx, [item])
            if isinstance(result, Exception):
                raise result
            return result

        return self.write(alone)

    async def write_recording(self, work: Callable[[Transaction], T], reading: Reading | None) -> T:
        ticket, now = self._ticket, self._session.clock()

        def guarded(tx: Transaction) -> tuple[Entry | None, Any]:
            try:
                found = store.look(tx, ticket.key, now, ticket.run_id)
            except Corrupt as damage:
                raise store.unavailable(damage) from None
            if found is not None and found.holder != ticket.holder:
                return found, None  # not raised: the look may have completed the entry
            result = work(tx)
            return reading and self._record(tx, reading(tx, result), now), result

        try:
            entry, result = await self._session.database.write(guarded)
        except Unavailable as error:
            raise store.unavailable(error) from None
        if entry is not None and entry.holder != ticket.holder:
            raise _Taken(self, entry)
        if entry is not None and (entry.state != store.IN_FLIGHT or entry.run_id):
            self.entry = entry
        self._begun |= entry is not None
        done: T = result
        return done

    def _record(self, tx: Transaction, progress: Progress, now: int) -> Entry:
        ticket = self._ticket
        if progress is _ERASED:
            return store.put(tx, ticket, store.ERASED)
        if progress.response is None:
            ticket = replace(ticket, expires_at=now + _BETWEEN_WRITES)
        unfinished = progress.response is None or progress.run_id is not None
        state = store.IN_FLIGHT if unfinished else store.COMPLETED
        return store.put(tx, ticket, state, progress.quotes, progress.response, progress.run_id)

    async def look(self) -> None:
        """After a refusal: what the first request did may be the very reason for it."""
        if not self._begun:
            await self.write_recording(lambda _: None, None)

    async def let_go(self) -> None:
        """Frees the id of work that began and gave no response."""
        if self._begun and self.entry is None:
            ticket = self._ticket
            with suppress(CaseworkError):  # it soon expires
                await self._session.change(
                    lambda tx, scope: store.release(tx, ticket.key, scope.now, ticket.holder)
                )
