"""What a planner works from beside the journal, and what it gives its driver."""

from collections import deque
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple, Protocol

from msgspec import Struct

from casework.engine.core.policy import CheckResult
from casework.engine.core.requests import Request
from casework.engine.core.turns import Receipt, Turn
from casework.journal.calls import CallState
from casework.journal.ledger import Ledger
from casework.journal.records import Attempted, Called, Cause, Missed, Record, attempt_of


class Unlocked(NamedTuple):
    """Nothing of a step's attempt is at work any more, so its locks may go."""

    call: int
    spent: Decimal = Decimal(0)


#: How an attempt or a check ended.
Report = Record | CheckResult | Unlocked


class Running(Protocol):
    """An attempt or a check that is at work."""

    call: int
    number: int
    is_check: bool
    #: Whether it may be acting on the outside world, so that its end must be awaited and recorded.
    is_effect: bool
    #: Whether it has outlived its timeout.
    overdue: bool
    #: True of a step with locks until it reports `Unlocked`, which may be long after its end.
    holds_locks: bool

    @property
    def spent(self) -> Decimal: ...

    def stop(self) -> None: ...


class Plan(Struct):
    """A turn to commit, and what to do around it."""

    turn: Turn
    #: For each of the turn's intents, the request that it was made from, if it is a new call.
    requests: list[Request | None] = []
    #: The attempts that its other intents begin, each by call and number.
    retries: tuple[tuple[int, int], ...] = ()
    #: Attempts that the database is to decide on. Those that may go come back as results.
    to_admit: tuple[Attempted, ...] = ()
    #: To start once the turn has committed, since an operator must be able to see their doubt.
    checks: tuple[CallState, ...] = ()
    #: To stop at once: steps and checks whose calls have ended.
    stops: tuple[Running, ...] = ()
    preparations: tuple[Request, ...] = ()
    #: The reports that it used, which are needed again if the commit fails.
    reports: list[Report] = []
    #: Whether there is more to do at once.
    more: bool = False
    #: Whether it could start nothing, so that another turn is owed when the worker can again.
    held_back: bool = False
    #: How many threads it may need once it has committed, and whether it would have liked more.
    threads: int = 0
    wants_thread: bool = False

    def attempts(self, receipt: Receipt) -> list[tuple[int, int]]:
        """Those whose intents were committed, each by call and number."""
        if not receipt.started:
            return []
        first = [each for each in self.turn.intents if isinstance(each, Called) and each.worker]
        admitted = [each for each in receipt.results if isinstance(each, Attempted)]
        return [
            *self.retries,
            *((each.call, 1) for each in first),
            *((each.call, each.number or 0) for each in admitted),
        ]


class InFlight:
    """What an owner knows that the journal does not yet. It outlives a failed commit."""

    def __init__(self) -> None:
        self.running: dict[Running, None] = {}
        self.reports: deque[Report] = deque()
        #: Intents of a commit whose answer was lost. They were never acted on.
        self._unsent: list[Called | Attempted] = []

    def take_back(self, plan: Plan, receipt: Receipt | None) -> None:
        """For a plan that will not be acted on. Without a receipt, it may yet have committed."""
        self.reports.extendleft(reversed(plan.reports))
        self._unsent = [*plan.turn.intents, *plan.to_admit]
        if receipt:
            self.reports += (_unsent(*each, plan.turn.now) for each in plan.attempts(receipt))

    def account_for(self, ledger: Ledger, mail: Iterable[Record], now: int) -> None:
        """Reports on each attempt that the journal shows as running, but that is not at work here.

        It is in doubt, unless it has a report already or this worker knows that it was never sent.
        """
        news = [each for each in (*self.reports, *mail) if isinstance(each, Record)]
        known = {(record.call, attempt_of(record)) for record in news}
        known |= {(each.call, each.number) for each in self.running if not each.is_check}
        for record in ledger.interrupted(now, died=False):
            if (record.call, record.attempt) not in known:
                start = ledger.calls[record.call].attempts[record.attempt - 1].start
                was_unsent = start in self._unsent
                self.reports.append(
                    _unsent(record.call, record.attempt, start.at) if was_unsent else record
                )
        self._unsent = []


def _unsent(call: int, number: int, at: int) -> Missed:
    return Missed(at, call, attempt=number, cause=Cause.UNSENT)
