"""The `inbox` table: one entry for each request id that has been claimed.

Locks are taken in the same order as by erasure: the id, then runs, then the entry's row.
"""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from casework import codec
from casework.db import Table, Transaction
from casework.db.keys.columns import name_of
from casework.db.transaction import Row
from casework.erasure import keys
from casework.erasure.responses import Quote
from casework.errors import CaseworkError, Corrupt, Unavailable
from casework.inbox import outcomes
from casework.inbox.records import ClaimState
from casework.paging import LOWEST
from casework.runs import retrying
from casework.sweeping import Portion

logger = logging.getLogger("casework.inbox")

IN_FLIGHT, COMPLETED, ERASED = "in_flight", "completed", "erased"

_COLUMNS = "tenant, scope, id, holder, state, digest, response, run_id, expires_at"
_KEY = "tenant = ? AND scope = ? AND id = ?"
_ENTRIES = Table("inbox", tuple(_COLUMNS.split(", ")), key=3)
_QUOTES = Table.of("inbox_quotes", "tenant scope id kind thing")
_SWEEP_BATCH = 200
_TRY_AGAIN = "the request cannot be recorded now: send it again later"


class Key(NamedTuple):
    tenant: str
    scope: str
    id: str

    @property
    def lock(self) -> str:
        return "\0".join(("inbox", *self))


@dataclass(frozen=True)
class Attempt:
    """One attempt at a request. `holder` is random, and tells its entry from another attempt's."""

    key: Key
    digest: str
    expires_at: int
    #: The run that it would start, if that run's end is to complete the entry.
    run_id: str | None = None
    holder: str = field(default_factory=lambda: os.urandom(16).hex())


@dataclass(frozen=True)
class Entry:
    key: Key
    holder: str
    state: str
    digest: str | None
    #: With `run_id`, the envelope that the run's result will go into.
    response: bytes | None
    run_id: str | None
    expires_at: int

    @property
    def name(self) -> str:
        return f"inbox entry {self.key.id!r} in scope {self.key.scope!r}"

    @property
    def saved(self) -> Any:
        if self.state != COMPLETED:
            return None
        return codec.load(self.response, self.name)

    def state_for(self, digest: str) -> ClaimState:
        """An erased entry has no digest left to compare, and its work is never done again."""
        if self.digest not in (None, digest):
            return ClaimState.CONFLICT
        return ClaimState.IN_FLIGHT if self.state == IN_FLIGHT else ClaimState.DUPLICATE


class _Unrecorded(Unavailable):
    """The request could not be recorded. The cause is logged already, unless it is `Corrupt`."""


class _Unreadable(Corrupt, _Unrecorded):
    """Has the damaged `row` for the caller, and a message that only says to try again."""


@contextmanager
def failing_closed() -> Iterator[None]:
    """Turns any error into `Unavailable`. For code that touches only the inbox."""
    try:
        yield
    except CaseworkError as error:
        raise unavailable(error) from None


def unavailable(cause: CaseworkError) -> Unavailable:
    """Logs the database's error, and returns one that reveals nothing to the sender."""
    if isinstance(cause, _Unrecorded):
        return cause
    if isinstance(cause, Corrupt):
        return _Unreadable(_TRY_AGAIN, row=cause.row)
    logger.error("a request was refused, since the store cannot be used: %s", cause)
    unsure = isinstance(cause, Unavailable) and cause.may_have_committed
    return _Unrecorded(_TRY_AGAIN, may_have_committed=unsure)


def public_message(cause: CaseworkError) -> str:
    """Logs the cause, and returns the text for a remote sender."""
    if isinstance(cause, Corrupt):
        logger.error("a request was refused, since %s is unreadable", cause.row)
    return str(unavailable(cause))


def _read(columns: Row) -> Entry:
    entry = Entry(Key(*columns[:3]), *columns[3:])
    has_digest = isinstance(entry.digest, str) and re.fullmatch("[0-9a-f]{64}", entry.digest)
    whole = entry.state == ERASED or (entry.state in (IN_FLIGHT, COMPLETED) and has_digest)
    if not whole or type(entry.expires_at) is not int:
        raise Corrupt(f"{entry.name} is unreadable", row=entry.name)
    if entry.state == COMPLETED:
        codec.parse(entry.response, entry.name)
    return entry


def lock_entry(tx: Transaction, key: Key, now: int, new_run: str | None = None) -> Entry | None:
    """The live entry, with the id locked until the transaction ends.

    If the entry's run failed without changing anything, `new_run` may replace it.
    """
    tx.lock_names([key.lock])
    columns = tx.one(f"SELECT {_COLUMNS} FROM inbox WHERE {_KEY}", *key)
    if columns is None:
        return None
    entry = _read(columns)
    if entry.state == IN_FLIGHT and entry.run_id is not None:
        outcome = outcomes.of(tx, key.tenant, entry.run_id, entry.response, entry.name)
        if outcome is None:
            return entry  # however long its run takes
        if now < entry.expires_at:
            if not outcome.changed_nothing:
                return _conclude(tx, entry, outcome)
            if new_run is None:
                return entry
            retrying.supersede(tx, key.tenant, outcome.run_id, new_run)
    elif now < entry.expires_at:
        return entry
    _remove(tx, key, entry.holder)
    return None


def lock_entries(tx: Transaction, wanted: Sequence[Key], now: int) -> dict[Key, Entry | None]:
    """The ids that have an entry. It is `None` where only `lock_entry` can say how it stands."""
    tx.lock_names(key.lock for key in wanted)
    found: dict[Key, Entry | None] = {}
    for columns in tx.fetch(_ENTRIES, list(set(wanted))):
        found[Key(*columns[:3])] = None
        with suppress(Corrupt):
            if (entry := _read(columns)).state != IN_FLIGHT and now < entry.expires_at:
                found[entry.key] = entry
    return found


def _conclude(tx: Transaction, entry: Entry, outcome: outcomes.Outcome) -> Entry:
    if outcome.response is None:
        ended = replace(entry, state=ERASED, digest=None, response=None)
    else:
        ended = replace(entry, state=COMPLETED, response=outcome.response)
    tx.execute(
        f"UPDATE inbox SET state = ?, digest = ?, response = ? WHERE {_KEY} AND state = ?",
        *(ended.state, ended.digest, ended.response, *entry.key, IN_FLIGHT),
    )
    _quote(tx, entry.key, [("run", outcome.run_id)])
    return ended


def put(
    tx: Transaction,
    attempt: Attempt,
    state: str,
    quotes: Iterable[Quote] = (),
    response: bytes | None = None,
    run_id: str | None = None,
    *,
    is_new: bool = False,
) -> Entry:
    """Inserts or updates the attempt's entry. Call `lock_entry` first, to see that it may."""
    digest = None if state == ERASED else attempt.digest
    entry = Entry(attempt.key, attempt.holder, state, digest, response, run_id, attempt.expires_at)
    columns = (*attempt.key, attempt.holder, state, digest, response, run_id, attempt.expires_at)
    if is_new:  # so that its rows can go in bulk
        tx.insert(_ENTRIES, columns)
        for quote in dict.fromkeys(quotes):
            tx.insert(_QUOTES, (*attempt.key, *quote))
        keys.share_response(tx, *attempt.key)
        return entry
    tx.execute(
        f"INSERT INTO inbox ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (tenant, scope, id) DO UPDATE SET expires_at = excluded.expires_at,"
        # What was erased in the meantime stays so.
        " state = CASE inbox.state WHEN 'erased' THEN 'erased' ELSE excluded.state END,"
        " digest = CASE inbox.state WHEN 'erased' THEN NULL ELSE excluded.digest END,"
        " response = CASE inbox.state WHEN 'erased' THEN NULL ELSE excluded.response END",
        *columns,
    )
    _quote(tx, attempt.key, quotes)
    return entry


def _quote(tx: Transaction, key: Key, quotes: Iterable[Quote]) -> None:
    for kind, thing in quotes:
        tx.execute(
            "INSERT INTO inbox_quotes (tenant, scope, id, kind, thing) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (tenant, scope, id, kind, thing) DO NOTHING",
            *(*key, kind, thing),
        )
    keys.share_response(tx, *key)


def complete(tx: Transaction, attempt: Attempt, now: int, response: bytes) -> bool:
    """True also if an earlier try has saved a response, and its commit went unanswered."""
    entry = lock_entry(tx, attempt.key, now)
    if entry is None or entry.holder != attempt.holder:
        return False
    if entry.state == IN_FLIGHT:
        put(tx, attempt, COMPLETED, response=response)
    return entry.state != ERASED


def release(tx: Transaction, key: Key, now: int, holder: str | None = None) -> bool:
    """Removes an entry in flight: that of the `holder`, or without one, anybody's."""
    entry = lock_entry(tx, key, now)
    if entry is None or entry.state != IN_FLIGHT or holder not in (None, entry.holder):
        return False
    _remove(tx, key, entry.holder)
    return True


def _remove(tx: Transaction, key: Key, holder: str) -> None:
    tx.execute(f"DELETE FROM inbox WHERE {_KEY} AND holder = ?", *key, holder)
    tx.execute(f"DELETE FROM inbox_quotes WHERE {_KEY}", *key)
    keys.unbind(tx, key.tenant, "response", [name_of(key.scope, key.id)])


def probe(tx: Transaction) -> None:
    """For health checks. It inserts and deletes a row, since an empty commit writes nothing."""
    attempt = Attempt(Key("casework", "health", os.urandom(16).hex()), "0" * 64, 0)
    put(tx, attempt, IN_FLIGHT)
    _remove(tx, attempt.key, attempt.holder)


def sweep(
    tx: Transaction, tenant: str | None, now: int, after: tuple[Any, ...] | None
) -> Portion[int]:
    """Removes some expired entries, of one tenant or of all, and counts them."""
    found = tx.all(
        "SELECT expires_at, holder, tenant, scope, id FROM inbox"
        " WHERE expires_at <= ? AND (expires_at, holder) > (?, ?)"
        " ORDER BY expires_at, holder LIMIT ?",
        *(now, *(after or (LOWEST, "")), _SWEEP_BATCH),
    )
    due = [Key(*columns[2:]) for columns in found if tenant in (None, columns[2])]
    removed = 0
    tx.lock_names(key.lock for key in due)
    for key in due:
        try:
            removed += lock_entry(tx, key, now) is None
        except Corrupt as damage:
            logger.error("the sweep cannot read %s, of tenant %r", damage.row, key.tenant)
    return Portion(removed, found[-1][:2] if len(found) == _SWEEP_BATCH else None)
