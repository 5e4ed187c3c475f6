"""Dead letters: events that expired unclaimed. The clock decides that, so there is no sweep."""

from typing import Any

from casework import codec
from casework.clock import to_datetime
from casework.db import Transaction
from casework.errors import Forgotten, Invalid
from casework.events import matching
from casework.events.matching import EVENT_COLUMNS, EventRow
from casework.events.records import DeadLetter, Delivery
from casework.journal import rows
from casework.paging import LOWEST, Page, make_page, start_after
from casework.session import Scope

#: The source of what an application has committed, and casework then had to refuse.
OUTBOX = "casework:outbox"
_DEAD = "FROM events WHERE tenant = ? AND claimed = 0 AND erased = 0 AND expires_at <= ?"


def count(tx: Transaction, scope: Scope) -> int:
    return int(tx.all(f"SELECT count(*) {_DEAD}", scope.tenant, scope.now)[0][0])


def page(tx: Transaction, scope: Scope, limit: int, after: str | None) -> Page[DeadLetter[Any]]:
    position = start_after(after, LOWEST, 0)
    found = tx.all(
        f"SELECT {EVENT_COLUMNS} {_DEAD} AND (expires_at, position) > (?, ?)"
        " ORDER BY expires_at, position LIMIT ?",
        scope.tenant,
        scope.now,
        *position,
        limit + 1,
    )
    events = [EventRow(*columns) for columns in found]
    return make_page(events, limit, _dead_letter, lambda event: (event.expires_at, event.position))


def _dead_letter(event: EventRow) -> DeadLetter[Any]:
    payload = codec.load(event.payload, event.name)
    if event.source == OUTBOX and isinstance(payload, dict):
        reason = f"the application committed it, but {payload.get('error')}"
    elif event.target:
        reason = f"run {event.target}, to which it was addressed, stopped waiting for it"
    else:
        reason = "no run waited for it while it was kept"
    return DeadLetter(
        event.source,
        event.id,
        event.kind,
        event.pairs,
        payload,
        to_datetime(event.sent_at),
        to_datetime(event.expires_at),
        reason,
    )


def resend(tx: Transaction, scope: Scope, source: str, event_id: str, keep_for: int) -> Delivery:
    event = matching.get(tx, scope.tenant, source, event_id)
    if event.erased:
        raise Forgotten(f"{event.name} has been erased", what="event", id=event_id)
    if source == OUTBOX:
        raise Invalid(
            f"{event.name} only records a refusal: repeat the start or send that it shows"
        )
    target = rows.lock_latest(tx, scope.tenant, event.target) if event.target else None
    if target is None:
        tx.lock_names(event.routes)
    elif target.is_final:  # nobody could take it, so it must stay where it is seen
        return Delivery.DUPLICATE if event.claimed else Delivery.NOT_WAITING
    revived = tx.one(
        "UPDATE events SET expires_at = ? WHERE position = ? AND claimed = 0 AND expires_at <= ?"
        " AND erased = 0 RETURNING position",
        scope.now + keep_for,
        event.position,
        scope.now,
    )
    if not revived:
        return Delivery.DUPLICATE
    event.claimed = 0
    if target:
        matching.readdress(tx, event, target.id)
    else:
        matching.withdraw_offers(tx, event)
    return matching.offer(tx, event, scope.now)
