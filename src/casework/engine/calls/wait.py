"""`ctx.wait_for`: waiting for an event."""

from collections.abc import Sequence

from casework import codec
from casework.clock import to_datetime
from casework.engine.core.requests import Outcome, Request, described, fitted, with_fitted
from casework.engine.core.turns import Action
from casework.errors import Invalid
from casework.events import matching
from casework.events.records import Event
from casework.journal.calls import CallState
from casework.journal.ledger import Ledger
from casework.journal.records import Called, CallKind, Record, Succeeded, event_of
from casework.names import Pairs


class WaitRequest(Request):
    kind = CallKind.WAIT

    def __init__(
        self, kind: str, keys: Pairs, match: str, timeout: int | None, payload: codec.Shape
    ) -> None:
        # The timeout is not part of its identity: the one first recorded stands.
        super().__init__(*described(kind, {"keys": sorted(keys), "match": match}))
        self._keys, self._match, self._timeout, self._payload = keys, match, timeout, payload

    @property
    def _until(self) -> int | None:
        return None if self._timeout is None else self.made_at + self._timeout

    def describe(self, record: Called) -> None:
        record.due = self._until

    def locks(self, tenant: str) -> Sequence[str]:
        return matching.routes(tenant, self.name, self._keys)

    def action(self, call: int, state: Ledger) -> Action:
        return matching.NewWait(call, self._keys, self._match == "all", self._until, self.name)

    def vet(self, call: CallState, mail: Record) -> tuple[Record | None, Action | None]:
        return with_fitted(mail, "payload", self._payload) if event_of(mail) else mail, None

    def outcome(self, call: CallState, ending: Record) -> Outcome:
        if not (isinstance(ending, Succeeded) and ending.event):
            return super().outcome(call, ending)
        (source, event_id), body = ending.event, codec.parse(ending.body, str(call))
        try:
            payload = fitted(body, "payload", self._payload, f"the payload of event {event_id!r}")
        except Invalid as misfit:
            return None, misfit
        keys = tuple((namespace, value) for namespace, value in body["keys"])
        sent_at = to_datetime(ending.sent_at or 0)
        return Event(source, event_id, self.name, keys, payload, sent_at), None
