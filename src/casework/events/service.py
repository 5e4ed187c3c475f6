"""`app.events` and `ctx.events`."""

from datetime import timedelta
from typing import Any

from casework import codec
from casework.clock import Duration, from_duration
from casework.db.grouping import MAX_LOCKS_AN_ITEM
from casework.errors import Invalid
from casework.events import dead_letters, matching
from casework.events.matching import EventRow
from casework.events.records import DeadLetter, Delivery
from casework.names import Keys, check_keys, check_name, check_optional_name, new_id
from casework.paging import Page, check_limit
from casework.session import Operation, Scope, Session

_KEEP_FOR = timedelta(days=30)
_DELIVERY = codec.Shape(Delivery)
_DEAD_LETTERS = codec.Shape(Page[DeadLetter[Any]])


class Events:
    """Sends events to runs, and looks after those that nobody claimed."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def send(
        self,
        kind: str,
        keys: Keys | None = None,
        payload: Any = None,
        *,
        id: str | None = None,
        source: str = "app",
        to: str | None = None,
        broadcast: bool = False,
        keep_for: Duration = _KEEP_FOR,
        subject: str | None = None,
    ) -> Delivery:
        """Stores an event and hands it to the oldest run that waits for it, now or later.

        Args:
            kind: What happened, such as `"goods.received"`.
            keys: Business keys that waits are matched by, such as `{"order": "A-1"}`.
            payload: Any storable value.
            id: Identifies it within its source. Give one whenever the sender may retry: a repeat is
                then a `duplicate`.
            source: Who sends it.
            to: The id of the one run that may have it. It follows that run's restarts, and is a
                dead letter if the run ends without taking it.
            broadcast: Gives it to every matching run, once each.
            keep_for: How long it is kept for a later wait, 30 days by default.
            subject: Whom it is about, so that erasing that subject reaches it.

        Returns:
            What became of it.

        Raises:
            Invalid: It has both `to` and `broadcast`, or the payload cannot be stored.
        """
        kind, source = check_name(kind, "the event's kind"), check_name(source, "the source")
        event_id = check_optional_name(id, "the event's id")
        to = check_optional_name(to, "the run id in to=")
        if to and broadcast:
            raise Invalid("an event goes to one run (to=) or to all (broadcast=), not both")
        pairs, subject = check_keys(keys), check_optional_name(subject, "the subject")
        body = codec.store(payload, None, "the event's payload")
        kept = from_duration(keep_for, "keep_for")

        def sending(scope: Scope) -> matching.Sending:
            event = EventRow(
                position=0,
                tenant=scope.tenant,
                source=source,
                id=event_id or new_id(),
                kind=kind,
                keys=codec.dump(pairs),
                payload=body,
                target=to,
                broadcast=int(bool(broadcast)),
                sent_at=scope.now,
                expires_at=scope.now + kept,
                claimed=0,
            )
            return matching.Sending(event, subject or scope.subject, scope.run)

        arguments = {
            "kind": kind,
            "keys": pairs,
            "payload": payload,
            "id": event_id,
            "source": source,
            "to": to,
            "broadcast": broadcast,
        }
        is_plain = not (to or broadcast) and len(pairs) <= MAX_LOCKS_AN_ITEM
        # Runs that address each other would deadlock on their rows, so they take turns.
        return await self._session.write(
            Operation(
                "events.send",
                arguments,
                _DELIVERY,
                lambda tx, scope: matching.send(tx, sending(scope)),
                lambda tenant: (
                    [f"addressed\0{tenant}"] if to else matching.routes(tenant, kind, pairs)
                ),
                in_bulk=(matching.send_all, sending) if is_plain else None,
            )
        )

    async def dead(self, *, limit: int = 100, after: str | None = None) -> Page[DeadLetter[Any]]:
        """Lists the dead letters: events that no run claimed, and that are no longer on offer.

        Args:
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them, longest dead first.
        """
        check_limit(limit)
        return await self._session.read(
            Operation(
                "events.dead",
                {"limit": limit, "after": after},
                _DEAD_LETTERS,
                lambda tx, scope: dead_letters.page(tx, scope, limit, after),
                quotes=lambda page: [("event", (each.source, each.id)) for each in page],
            )
        )

    async def resend(
        self, id: str, *, source: str = "app", keep_for: Duration = _KEEP_FOR
    ) -> Delivery:
        """Offers a dead letter again.

        Args:
            id: The event's id.
            source: The event's source.
            keep_for: How long it is on offer this time.

        Returns:
            As `send` does. `duplicate` if the event is not dead. `not_waiting` if it is addressed
            to a run that has ended: it then stays a dead letter.

        Raises:
            NotFound: There is no such event.
            Forgotten: It has been erased.
        """
        event_id, source = check_name(id, "the event's id"), check_name(source, "the source")
        kept = from_duration(keep_for, "keep_for")
        return await self._session.write(
            Operation(
                "events.resend",
                {"id": event_id, "source": source},
                _DELIVERY,
                lambda tx, scope: dead_letters.resend(tx, scope, source, event_id, kept),
            )
        )
