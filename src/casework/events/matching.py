"""Matching events to waits.

Both sides lock their routes before they look, so one of two racers always sees the other.
An event handed to a wait lies in the run's mailbox, and is used up only by being journaled.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from hashlib import sha256
from operator import attrgetter
from typing import Any, NamedTuple

from casework import codec, subjects
from casework.db import Table, Transaction
from casework.db.transaction import Pending, Row, as_table, marks
from casework.errors import NotFound
from casework.events.records import Delivery
from casework.journal import mailbox, rows
from casework.journal.records import Succeeded, event_of
from casework.journal.rows import RunKey, RunRow
from casework.names import Pairs

_OFFERS = Table.of("event_offers", "tenant route event")
_WAITS = Table.of("event_waits", "tenant route run_id call keys match_all until")
_WAITS_OF_CALLS = Table.of("event_waits", "tenant run_id call", key=3)
_CLAIMS = Table.of("events", "position claimed", key=1)
_RECEIPTS = Table.of("event_receipts", "tenant event run_id")
_PAGE = 16


@dataclass
class EventRow:
    position: int
    tenant: str
    source: str
    id: str
    kind: str
    keys: bytes
    payload: bytes
    target: str | None
    broadcast: int
    sent_at: int
    expires_at: int
    claimed: int
    erased: int = 0

    @property
    def name(self) -> str:
        return f"event {self.id!r} from {self.source!r}"

    @property
    def pairs(self) -> Pairs:
        return _pairs(self.keys, self.name)

    @property
    def routes(self) -> list[str]:
        if self.target:
            return [_private_route(self.tenant, self.kind, self.target)]
        return routes(self.tenant, self.kind, self.pairs)


EVENT_COLUMNS = ", ".join(field.name for field in fields(EventRow))
_NEW_EVENTS = Table("events", tuple(field.name for field in fields(EventRow))[1:], key=3)
_new_event = attrgetter(*_NEW_EVENTS.columns)
_WAIT_COLUMNS = "position, run_id, call, keys, match_all, until"


class Sending(NamedTuple):
    event: EventRow
    subject: str | None
    #: The run that sends it.
    sender: str | None


@dataclass(frozen=True)
class Wait:
    """Which events a call takes."""

    call: int
    keys: Pairs
    match_all: bool
    until: int | None

    def would_take(self, event: EventRow, now: int) -> bool:
        return (self.until is None or now < self.until) and self.takes(event)

    def takes(self, event: EventRow) -> bool:
        offered = set(event.pairs)
        if not (offered and self.keys):
            # An addressed event ignores keys. Otherwise, an event without keys matches only a wait
            # without keys.
            return bool(event.target) or not (offered or self.keys)
        return offered.issuperset(self.keys) if self.match_all else bool(offered & set(self.keys))


@dataclass(frozen=True)
class StoredWait(Wait):
    run_id: str

    @classmethod
    def of(cls, columns: Row) -> "StoredWait":
        _, run_id, call, keys, match_all, until = columns
        return cls(call, _pairs(keys, f"a wait of run {run_id}"), bool(match_all), until, run_id)


def _pairs(keys: bytes, row: str) -> Pairs:
    return codec.typed(keys, Pairs, row)


def _route(*parts: str) -> str:
    return sha256("\0".join(parts).encode()).hexdigest()[:32]


def routes(tenant: str, kind: str, keys: Pairs) -> list[str]:
    return [_route(tenant, kind, *pair) for pair in keys] or [_route(tenant, kind)]


def _private_route(tenant: str, kind: str, run_id: str) -> str:
    """The route of events addressed to one run. The run's own lock guards it."""
    return _route(tenant, kind, run_id)


def send(tx: Transaction, sending: Sending) -> Delivery:
    event = sending.event
    if event.target:
        event.target = rows.lock_latest(tx, event.tenant, event.target).id
        if next(_waits_for(tx, event, event.sent_at), None) is None:
            known = find(tx, event.tenant, event.source, event.id)
            return Delivery.DUPLICATE if known else Delivery.NOT_WAITING
    return send_all(tx, [sending])[0]


def send_all(tx: Transaction, sendings: list[Sending]) -> list[Delivery]:
    """Stores events and offers them. The caller has locked the runs that any are addressed to.

    The usual events share their statements: those that no run waits for, and those that the
    oldest wait on their routes takes.
    """
    # Copies, since a transaction can be run again.
    events = [replace(each.event) for each in sendings]
    on = [event.routes for event in events]
    tx.lock_names(route for at, event in enumerate(events) if not event.target for route in on[at])
    oldest = _store(tx, events, on)
    deliveries = [Delivery.DUPLICATE] * len(events)
    awaited: list[_Awaited] = []
    for at, event in enumerate(events):
        if not event.position:
            continue
        _link(tx, event, sendings[at])
        if waits := [oldest[route] for route in on[at] if route in oldest]:
            has_subject = bool(sendings[at].subject)
            awaited.append(_Awaited(at, event, on[at], StoredWait.of(min(waits)), has_subject))
        else:
            _put_on_offer(tx, event)
            deliveries[at] = Delivery.BUFFERED
    taken = _hand_to_oldest(tx, [*_uncontested(awaited)])
    for at, event, *_ in awaited:
        deliveries[at] = Delivery.DELIVERED if at in taken else offer(tx, event, event.sent_at)
    return deliveries


class _Awaited(NamedTuple):
    """A new event that has a wait on one of its routes."""

    at: int
    event: EventRow
    routes: list[str]
    oldest: StoredWait
    has_subject: bool


def _store(tx: Transaction, events: list[EventRow], on: list[list[str]]) -> dict[str, Row]:
    """Gives each event its position, or 0 if it is a duplicate.

    The same round trip reads the oldest wait of each route, which is what it returns.
    """
    firsts: dict[Row, Row] = {}
    for new in map(_new_event, events):
        firsts.setdefault(new[:3], new)
    stored = tx.insert_new(_NEW_EVENTS, [*firsts.values()], "tenant, source, id, position")
    oldest = _oldest_waits(
        tx, [(e.tenant, route) for at, e in enumerate(events) for route in on[at]]
    )
    positions = {columns[:3]: columns[3] for columns in stored()}
    for event in events:
        event.position = positions.pop((event.tenant, event.source, event.id), 0)
    return oldest


def _uncontested(awaited: list[_Awaited]) -> Iterator[_Awaited]:
    """Those that go to their oldest wait alone, with no earlier event here on the same route."""
    asked: set[str] = set()
    for each in awaited:
        event, is_first = each.event, asked.isdisjoint(each.routes)
        if is_first and not event.broadcast and each.oldest.would_take(event, event.sent_at):
            yield each
        asked.update(each.routes)


def _hand_to_oldest(tx: Transaction, awaited: list[_Awaited]) -> set[int]:
    """Hands each event over if that wait is still open. Returns the `at` of those taken."""
    calls = [(each.event.tenant, each.oldest.run_id, each.oldest.call) for each in awaited]
    still_open = _lock_waiters(tx, sorted({*calls}))
    taken = set()
    for each, call in zip(awaited, calls, strict=True):
        if call in still_open:
            still_open.remove(call)
            tx.delete(_WAITS_OF_CALLS, call)
            event, row = each.event, rows.lock(tx, *call[:2])
            _hand_over(tx, event, row, call[2], event.sent_at, has_subject=each.has_subject)
            taken.add(each.at)
    return taken


def _oldest_waits(tx: Transaction, on: Sequence[Row]) -> dict[str, Row]:
    """By route, of these tenants' routes."""
    table, values = as_table([*dict.fromkeys(on)])
    found = tx.all(
        f"SELECT route, {_WAIT_COLUMNS} FROM event_waits WHERE position IN (SELECT (SELECT"
        " min(position) FROM event_waits w WHERE w.tenant = k.column1 AND w.route = k.column2)"
        f" FROM {table})",
        *values,
    )
    return {columns[0]: columns[1:] for columns in found}


def _lock_waiters(tx: Transaction, calls: list[Row]) -> set[Row]:
    """Locks the runs of these calls, and returns those calls that still wait."""
    locking = rows.lock_soon(tx, (call[:2] for call in calls))
    still_open = set(tx.fetch(_WAITS_OF_CALLS, calls))
    locking()
    return still_open


def _link(tx: Transaction, event: EventRow, sending: Sending) -> None:
    tenant, name = event.tenant, str(event.position)
    subjects.link(tx, tenant, "event", name, sending.subject, made_by=sending.sender)
    if sending.sender and sending.subject:
        subjects.note_copy(tx, tenant, sending.sender, "event", name)
    if event.target:  # it is the addressee's, even if it ends as a dead letter
        subjects.link(tx, tenant, "event", name, rows.lock(tx, tenant, event.target).subject)


def find(tx: Transaction, tenant: str, source: str, event_id: str) -> EventRow | None:
    found = tx.one(
        f"SELECT {EVENT_COLUMNS} FROM events WHERE tenant = ? AND source = ? AND id = ?",
        tenant,
        source,
        event_id,
    )
    return EventRow(*found) if found else None


def get(tx: Transaction, tenant: str, source: str, event_id: str) -> EventRow:
    if event := find(tx, tenant, source, event_id):
        return event
    raise NotFound(f"there is no event {event_id!r} from {source!r}", what="event", id=event_id)


def offer(tx: Transaction, event: EventRow, now: int) -> Delivery:
    """Hands an unclaimed event to its waiters, or leaves it for a later one. Routes are locked."""
    delivered = False
    for wait in _waits_for(tx, event, now):
        row = rows.lock(tx, event.tenant, wait.run_id)
        if not _has_had(tx, event, row) and _forget_wait(tx, row, wait.call):
            _hand_over(tx, event, row, wait.call, now)
            delivered = True
            if not event.broadcast:
                return Delivery.DELIVERED
    withdraw_offers(tx, event)
    _put_on_offer(tx, event)
    return Delivery.DELIVERED if delivered else Delivery.BUFFERED


def _put_on_offer(tx: Transaction, event: EventRow) -> None:
    tx.empty.clear()
    for route in event.routes:
        tx.insert(_OFFERS, (event.tenant, route, event.position))


def withdraw_offers(tx: Transaction, event: EventRow) -> None:
    on = event.routes
    tx.execute(
        f"DELETE FROM event_offers WHERE tenant = ? AND route IN ({marks(on)}) AND event = ?",
        event.tenant,
        *on,
        event.position,
    )


def _in_order(tx: Transaction, sql: str, on: list[str], *values: Any) -> Iterator[Row]:
    """Merges the routes' rows by position, reading a short index range of each at a time."""
    after = 0
    while True:
        pages: list[list[Row]] = [[] for _ in on]
        ranges = (f"SELECT {index}, r.* FROM ({sql} LIMIT {_PAGE}) r" for index in range(len(on)))
        each = [value for route in on for value in (*values, route, after)]
        for index, *columns in tx.all(" UNION ALL ".join(ranges), *each):
            pages[index].append(tuple(columns))
        ends = [max(row[0] for row in page) for page in pages if len(page) == _PAGE]
        merged = {row[0]: row for page in pages for row in page}
        for position in sorted(merged):
            if ends and position > min(ends):
                break
            yield merged[position]
        if not ends:
            return
        after = min(ends)


def _waits_for(tx: Transaction, event: EventRow, now: int) -> Iterator[StoredWait]:
    found = _in_order(
        tx,
        f"SELECT {_WAIT_COLUMNS} FROM event_waits"
        " WHERE tenant = ? AND route = ? AND position > ? ORDER BY position",
        event.routes,
        event.tenant,
    )
    return (wait for wait in map(StoredWait.of, found) if wait.would_take(event, now))


@dataclass(frozen=True)
class NewWait(Wait):
    """The action of a call that begins to wait."""

    kind: str

    def __call__(self, tx: Transaction, row: RunRow, now: int) -> None:
        _begin_wait(tx, row, self, now)

    @property
    def chooses_a_route(self) -> bool:
        return self.match_all and len(self.keys) > 1

    def routes(self, tenant: str, run_id: str) -> list[Row]:
        on = [*routes(tenant, self.kind, self.keys), _private_route(tenant, self.kind, run_id)]
        return [(tenant, route) for route in on]


def read_ahead(tx: Transaction, on: Sequence[Row], ending: Sequence[RunKey]) -> None:
    """Notes which tenants' routes have no offers, and which runs have no events to settle.

    It saves many turns a query each. The routes and the runs are locked.
    """

    def without(pairs: Sequence[Row], what: str) -> Pending:
        table, values = as_table(pairs)
        # A value, and not EXISTS, which PostgreSQL could turn into a scan of the whole table.
        sql = f"SELECT * FROM {table} WHERE (SELECT 1 FROM {what} LIMIT 1) IS NULL"
        return tx.soon(sql, *values) if pairs else list

    no_offers = without(on, "event_offers WHERE tenant = k.column1 AND route = k.column2")
    none_addressed = without(
        ending, "events WHERE tenant = k.column1 AND target = k.column2 AND claimed = 0"
    )
    tx.empty.update(no_offers(), none_addressed())


def _begin_wait(tx: Transaction, row: RunRow, wait: NewWait, now: int) -> None:
    """Takes the oldest event on offer, or leaves the wait for a later one. Routes are locked."""
    on = routes(row.tenant, wait.kind, wait.keys)
    if wait.chooses_a_route:  # its event has every key, so the quietest route will do
        on = [min(on, key=partial(_traffic, tx, row.tenant))]
    on.append(_private_route(row.tenant, wait.kind, row.id))
    columns = ", ".join(f"e.{column}" for column in EVENT_COLUMNS.split(", "))
    offered = _in_order(
        tx,
        f"SELECT {columns.replace('e.payload', 'NULL')} FROM event_offers o"
        " JOIN events e ON e.position = o.event"
        " WHERE NOT EXISTS (SELECT 1 FROM event_receipts r"
        " WHERE r.tenant = o.tenant AND r.event = o.event AND r.run_id = ?)"
        " AND o.tenant = ? AND o.route = ? AND o.event > ? ORDER BY o.event",
        on,
        row.id,
        row.tenant,
    )
    has_none = tx.empty.issuperset((row.tenant, route) for route in on)
    for candidate in () if has_none else (EventRow(*columns) for columns in offered):
        if candidate.expires_at <= now:
            withdraw_offers(tx, candidate)
        elif wait.takes(candidate):
            # A waiter on another of the event's keys holds other locks, and may have been faster.
            event = _lock_event(tx, candidate.position)
            if (event.broadcast or not event.claimed) and not event.erased:
                _hand_over(tx, event, row, wait.call, min(now, wait.until or now))
                if not event.broadcast:
                    withdraw_offers(tx, event)
                return
    keys = codec.dump(wait.keys)
    for route in on:
        tx.insert(
            _WAITS, (row.tenant, route, row.id, wait.call, keys, int(wait.match_all), wait.until)
        )


def _traffic(tx: Transaction, tenant: str, route: str) -> int:
    some = f"SELECT 1 FROM {{}} WHERE tenant = ? AND route = ? LIMIT {_PAGE}"
    some = f"(SELECT count(*) FROM ({some}) t)"
    sql = f"SELECT {some.format('event_offers')} + {some.format('event_waits')}"
    return int(tx.all(sql, tenant, route, tenant, route)[0][0])


def abandon_waits(tx: Transaction, row: RunRow, calls: set[int] | None, now: int) -> None:
    """Ends these waits of a run, or all, and offers again what had been handed to them."""
    if calls is None:
        tx.execute("DELETE FROM event_waits WHERE tenant = ? AND run_id = ?", row.tenant, row.id)
    for call in calls or ():
        _forget_wait(tx, row, call)
    for position, record in mailbox.read(tx, row):
        if (key := event_of(record)) and (calls is None or record.call in calls):
            mailbox.remove(tx, [position])
            event = find(tx, row.tenant, *key)
            if event is not None:
                tx.lock_names(event.routes)
                _take_back(tx, event := _lock_event(tx, event.position), row)
                if event.expires_at > now and not event.erased:
                    offer(tx, event, now)


def settle_addressed(tx: Transaction, row: RunRow, now: int) -> None:
    """Passes an ended run's unclaimed events to its successor, or makes them dead letters."""
    if (row.tenant, row.id) in tx.empty:
        return
    for columns in tx.all(
        f"SELECT {EVENT_COLUMNS} FROM events WHERE tenant = ? AND target = ? AND claimed = 0"
        " AND erased + 0 = 0 AND expires_at + 0 > ? ORDER BY position + 0",
        *(row.tenant, row.id, now),
    ):
        event = EventRow(*columns)
        if row.successor_id:
            readdress(tx, event, row.successor_id)
            offer(tx, event, now)
        else:
            withdraw_offers(tx, event)
            tx.execute("UPDATE events SET expires_at = ? WHERE position = ?", now, event.position)


def readdress(tx: Transaction, event: EventRow, run_id: str) -> None:
    withdraw_offers(tx, event)
    event.target = run_id
    tx.execute("UPDATE events SET target = ? WHERE position = ?", run_id, event.position)


def _lock_event(tx: Transaction, position: int) -> EventRow:
    sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE position = ? FOR UPDATE"
    return EventRow(*tx.all(sql, position)[0])


def _forget_wait(tx: Transaction, row: RunRow, call: int) -> bool:
    sql = "DELETE FROM event_waits WHERE tenant = ? AND run_id = ? AND call = ? RETURNING position"
    return bool(tx.all(sql, row.tenant, row.id, call))


def _has_had(tx: Transaction, event: EventRow, row: RunRow) -> bool:
    sql = "SELECT 1 FROM event_receipts WHERE tenant = ? AND event = ? AND run_id = ?"
    return bool(event.broadcast and tx.one(sql, row.tenant, event.position, row.id))


def _hand_over(
    tx: Transaction, event: EventRow, row: RunRow, call: int, at: int, *, has_subject: bool = True
) -> None:
    """No other transaction can claim the event meanwhile. `has_subject` only saves work."""
    event.claimed += 1
    tx.update(_CLAIMS, (event.position, event.claimed))
    if event.broadcast:
        tx.insert(_RECEIPTS, (row.tenant, event.position, row.id))
    else:
        subjects.link(tx, row.tenant, "event", str(event.position), row.subject, made_by=row.id)
    if has_subject or row.subject:
        subjects.note_copy(tx, row.tenant, row.id, "event", str(event.position))
    body = b'{"keys":%b,"payload":%b}' % (event.keys, event.payload)
    key = event.source, event.id
    mailbox.post(tx, row, Succeeded(at, call, body, event=key, sent_at=event.sent_at))


def _take_back(tx: Transaction, event: EventRow, row: RunRow) -> None:
    event.claimed -= 1
    tx.update(_CLAIMS, (event.position, event.claimed))
    name = str(event.position)
    links = subjects.links_of(tx, row.tenant, "event", [name])[name]
    subjects.take_back(tx, row.tenant, "copy", row.id, [link.digest for link in links])
    if not event.broadcast:
        taken = [link.digest for link in links if link.made_by == row.id]
        subjects.take_back(tx, row.tenant, "event", name, taken)
    if event.broadcast:
        tx.execute(
            "DELETE FROM event_receipts WHERE tenant = ? AND event = ? AND run_id = ?",
            row.tenant,
            event.position,
            row.id,
        )
