"""`ctx.sleep`, and the timers behind `asyncio.sleep` and `asyncio.timeout`."""

from casework.clock import SECOND, to_datetime
from casework.engine.core.requests import Outcome, Request, described
from casework.journal.calls import CallState
from casework.journal.records import Called, CallKind, Record


class TimerRequest(Request):
    kind = CallKind.TIMER

    def __init__(self, *, delay: int = 0, until: int | None = None) -> None:
        when = {"seconds": delay / SECOND} if until is None else {"until": to_datetime(until)}
        super().__init__(*described("timer", when))
        self._delay, self._until = delay, until

    def describe(self, record: Called) -> None:
        record.due = self.made_at + self._delay if self._until is None else max(self._until, 1)

    def outcome(self, call: CallState, ending: Record) -> Outcome:
        return None, None
