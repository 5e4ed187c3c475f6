"""Requests to a live run's handlers. Each is answered once, or refused, and never lost.

An update waits in the run's mailbox until its handler begins. So when the run ends, one that is
still there has not begun, and one that is gone and has no answer was cut short.
"""

import asyncio
from collections.abc import Hashable, Iterator, Set
from contextlib import suppress
from enum import StrEnum
from hashlib import sha256
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from casework import codec
from casework.db import Table, Transaction
from casework.errors import AlreadyFinal, Conflict, Corrupt, NotFound, Rejected, Unavailable
from casework.journal import chain, mailbox, rows
from casework.journal.records import Requested
from casework.journal.rows import RunRow
from casework.session import AppSession

MAX_PENDING = 1000
_POLL_SECONDS = 0.25


class _State(StrEnum):
    PENDING = "pending"
    REPLIED = "replied"
    REJECTED = "rejected"
    TOO_LATE = "too_late"


class Update(NamedTuple):
    tenant: str
    line_id: str
    id: str
    run_id: str
    digest: str | None
    state: str = _State.PENDING.value
    error: str | None = None
    reply: bytes | None = None


_UPDATES = Table("updates", Update._fields, key=3)
_PENDING = f"tenant = ? AND run_id = ? AND state = '{_State.PENDING}'"


def _topic(tenant: str, line_id: str) -> tuple[str, str, str]:
    return "updates", tenant, line_id


def _find(tx: Transaction, key: tuple[str, ...]) -> Update | None:
    return next((Update(*columns) for columns in tx.fetch(_UPDATES, [key])), None)


def send(
    tx: Transaction, tenant: str, run_id: str, id: str, name: str, argument: Any, now: int
) -> Update:
    """With an id that it knows, it only returns that update. `argument` is an encoded value."""
    row = rows.lock_latest(tx, tenant, run_id)
    body = codec.dump({"argument": argument}, "the update's argument")
    digest = sha256(codec.dump([id, name, codec.digest(argument)])).hexdigest()[:32]
    update = Update(tenant, row.first_id or row.id, id, row.id, digest)
    if earlier := _find(tx, update[:3]):
        if earlier.digest not in (digest, None):
            raise Conflict(f"the update {id!r} was sent before, with another name or argument")
        return earlier
    if row.is_final:
        problem = f"run {row.id} cannot be updated: it has ended as {row.status}"
        raise AlreadyFinal(problem, status=row.status)
    if (
        tx.all(f"SELECT count(*) FROM updates WHERE {_PENDING}", tenant, row.id)[0][0]
        >= MAX_PENDING
    ):
        raise Conflict(f"run {row.id} has {MAX_PENDING:,} updates waiting already", run_id=row.id)
    tx.insert(_UPDATES, update)
    mailbox.post(tx, row, Requested(now, body=body, update=id, name=name))
    return update


def answer(tx: Transaction, row: RunRow, id: str, error: str | None, reply: bytes) -> None:
    """The first answer stands, also if a retry of the run gives another."""
    update = _find(tx, (row.tenant, row.first_id or row.id, id))
    if update and update.state == _State.PENDING:
        state = _State.REJECTED if error else _State.REPLIED
        tx.update(_UPDATES, update._replace(state=state.value, error=error, reply=reply))
        tx.signal(_topic(*update[:2]))


def settle(tx: Transaction, row: RunRow, unread: list[Requested]) -> None:
    """For a run that ends. Those that have not begun go to its successor, if it has one."""
    line_id = row.first_id or row.id
    for request in unread:
        if update := _find(tx, (row.tenant, line_id, request.update)):
            if row.successor_id:
                tx.update(_UPDATES, update._replace(run_id=row.successor_id))
                mailbox.post(tx, rows.lock(tx, row.tenant, row.successor_id), request)
            else:
                tx.update(_UPDATES, update._replace(state=_State.TOO_LATE.value))
    tx.execute(
        f"UPDATE updates SET state = '{_State.REJECTED}', error = ?, reply = ? WHERE {_PENDING}",
        *("CancelledError", codec.dump("its run was cancelled by force"), row.tenant, row.id),
    )
    tx.signal(_topic(row.tenant, line_id))


def erase(tx: Transaction, tenant: str, run_ids: list[str]) -> None:
    sql = "UPDATE updates SET digest = NULL, reply = NULL WHERE tenant = ? AND run_id IN ({})"
    tx.among(sql, (tenant,), run_ids)


def lost(tx: Transaction, tenant: str | None) -> Iterator[Update]:
    """Those that are pending, though no live run has them in its mailbox or its journal."""
    sql = f"SELECT {', '.join(Update._fields)} FROM updates WHERE state = '{_State.PENDING}'"
    found = tx.all(sql) if tenant is None else tx.all(f"{sql} AND tenant = ?", tenant)
    whose = attrgetter("tenant", "run_id")
    for run, pending in groupby(sorted(map(Update._make, found), key=whose), whose):
        with suppress(NotFound, Corrupt):  # the doctor has other checks for those
            row = rows.get(tx, *run)
            records = [*chain.read(tx, row, payloads=False), *(r for _, r in mailbox.read(tx, row))]
            known = {each.update for each in records if isinstance(each, Requested)}
            yield from (each for each in pending if row.is_final or each.id not in known)


async def settled(session: AppSession, update: Update) -> Update:
    """Waits until it has an outcome. It is stored, so an outage is no reason to give up."""
    news, key = asyncio.Event(), update[:3]

    def heard(topics: Set[Hashable] | None) -> None:
        if topics is None or _topic(*key[:2]) in topics:
            news.set()

    with session.database.listening(heard):
        while update.state == _State.PENDING:
            news.clear()
            with suppress(Unavailable):
                found = await session.database.read(lambda tx: _find(tx, key))
                if found is None:
                    raise rows.missing(update.run_id)
                update = found
            if update.state == _State.PENDING:
                # Not `wait_for`, which on Python 3.11 can swallow the sender's own timeout.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await news.wait()
    return update


async def outcome(session: AppSession, update: Update) -> Any:
    """Returns the reply of one that is settled, or raises."""
    name = f"the update {update.id!r}"
    if update.state == _State.TOO_LATE:
        ended = await session.database.read(lambda tx: rows.get(tx, update.tenant, update.run_id))
        raise AlreadyFinal(f"run {ended.id} ended before {name} was handled", status=ended.status)
    if update.reply is None:
        raise rows.forgotten(update.run_id)
    reply = codec.load(update.reply, name)
    if update.error:
        problem = f"{name} was rejected with {update.error}: {reply}"
        raise Rejected(problem, error=update.error, message=reply)
    return reply
