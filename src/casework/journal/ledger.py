"""A run's state, as its records leave it. It needs no payload and runs none of the user's code."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

from msgspec.structs import asdict

from casework.clock import describe
from casework.db import Transaction
from casework.errors import Corrupt
from casework.journal import chain, mailbox
from casework.journal.calls import CallState, CallStatus
from casework.journal.records import (
    FUNCTIONS,
    Attempted,
    Began,
    Called,
    CancelRequested,
    Checks,
    Copied,
    Ended,
    Flagged,
    Gate,
    Granted,
    Limited,
    OperatorRecord,
    Paused,
    Record,
    Requested,
    Resumed,
    Revoked,
    Seen,
    Setback,
    Spoiled,
    Started,
    Trusted,
    Upgraded,
    event_of,
)
from casework.journal.rows import RunRow
from casework.journal.terms import USUAL, Terms

SPOILED = "a memory that it used has been erased, so it can only be cancelled"
WAITS_FOR_UPDATE = "waiting for an update"
_JOB_NEWS = {Seen.PAUSED: ": its job is paused", Seen.ERROR: ": its job cannot be observed"}


class Summary(NamedTuple):
    """What a run's row repeats from its records, so that a listing need not read them."""

    doubt: str | None = None
    flag: str | None = None
    spent: str = "0"


PLAIN = Summary()


@dataclass(slots=True)
class GrantState:
    """An approval that was given in advance."""

    given: Granted
    used: int = 0
    revoked: bool = False

    def has_lapsed(self, now: int) -> bool:
        return self.revoked or (self.given.expires is not None and now >= self.given.expires)

    def uses_left(self, now: int) -> int:
        return 0 if self.has_lapsed(now) else (self.given.uses or 2**62) - self.used


class Ledger:
    """What a run's records add up to. `apply` takes them in, in order."""

    def __init__(self) -> None:
        self.calls: dict[int, CallState] = {}
        #: Those that have not ended, and those of them that need a person.
        self.open: dict[int, CallState] = {}
        self.stuck: dict[int, CallState] = {}
        #: The open calls that have had an attempt, so that no turn goes over every child.
        self._attempted: dict[int, CallState] = {}
        self.began = False
        self.checks = Checks.NONE
        self.paused = False
        self.cancelling = False
        #: Whether it is cancelled without its code being run.
        self.forced = False
        self.spoiled = False
        self.flag: str | None = None
        self.spent = Decimal(0)
        self.last_repaired: CallState | None = None
        self.terms = USUAL
        #: The span that the run was started in.
        self.anchor: str | None = None
        #: Who started the runs whose work this one continues.
        self.earlier_starters: tuple[str, ...] = ()
        self.attempts = 0
        self.overdue = False
        self.grants: dict[int, GrantState] = {}
        #: When the copy that this run is in was taken, until an operator has cleared it.
        self.copied_at: int | None = None

    @property
    def blocked(self) -> bool:
        """Whether the run must start nothing for now."""
        return self.paused or bool(self.stuck)

    @property
    def progress(self) -> int:
        """Grows when the code first gets to a call, and whenever a call ends."""
        return bool(self.calls) + len(self.calls) - len(self.open)

    @property
    def doubted_at(self) -> int | None:
        ends = (each.end for call in self._attempted.values() for each in call.doubted)
        return min((end.at for end in ends if end), default=None)

    @property
    def doubt(self) -> str | None:
        stuck = self.stuck.values()
        sentences = (f"{call} is in doubt: {call.stuck.why}" for call in stuck if call.stuck)
        return _first_few(sentences, len(stuck)) if stuck else None

    @property
    def summary(self) -> Summary:
        if not (self.stuck or self.flag or self.spent):
            return PLAIN
        return Summary(self.doubt, self.flag, str(self.spent))

    @property
    def unsettled(self) -> bool:
        return any(call.unsettled for call in self.open.values())

    def accepts(self, record: Record) -> bool:
        if not record.call:
            return True
        return record.call in self.calls and self.calls[record.call].accepts(record)

    def apply(self, record: Record) -> CallState | None:
        """Returns the call that this record ended, if it ended one."""
        if record.spent is not None:
            self.spent += Decimal(record.spent)
        if not record.call:
            self._apply_to_run(record)
            return None
        if isinstance(record, Called):
            call = self.calls[record.call] = self.open[record.call] = CallState.of(record)
            if call.attempts:
                self.attempts += 1
                self._attempted[call.id] = call
            if record.grant is not None:
                self.grants[record.grant].used += 1
            return None
        self.attempts += isinstance(record, Attempted)
        call = self.calls[record.call]
        was_contradicted = call.contradicted
        call.apply(record)
        if call.contradicted and not was_contradicted:
            self.flag = f"{call} ended otherwise than was ruled: compare with the outside system"
        if call.repair is record:
            self.last_repaired = call
            if call.outcome is CallStatus.ABANDONED:
                self.cancelling = self.forced = True
        if call.stuck:
            self.stuck[call.id] = call
        elif self.stuck:
            self.stuck.pop(call.id, None)
        if call.attempts and call.ending is None:
            self._attempted[call.id] = call
        else:
            self._attempted.pop(call.id, None)
        return self.open.pop(call.id) if call.ending is record else None

    def _apply_to_run(self, record: Record) -> None:
        match record:
            case Started():
                self.terms = USUAL if record.limits is None else Terms.of(record.limits)
                self.copied_at, self.anchor = record.taken_at, record.trace
                self.earlier_starters = record.earlier_starters
            case Began():
                self.began, self.checks = True, record.checks
            case Upgraded():
                self.checks = Checks.IO
            case Flagged():
                self.flag = record.why
            case Spoiled():
                self.spoiled = True
                self.forced |= self.cancelling
            case Ended():
                for call in self.open.values():
                    call.apply(record)
                self.open, self.stuck, self._attempted = {}, {}, {}
            case OperatorRecord():
                self._apply_operator_record(record)

    def _apply_operator_record(self, record: OperatorRecord) -> None:
        match record:
            case Paused():
                self.paused = True
            case Resumed():
                self.paused, self.flag = False, None
                self._check_again()
            case CancelRequested():
                self.paused, self.cancelling = False, True
                self.forced |= self.spoiled or record.force
                self.overdue |= record.overdue
                self._check_again()
                for call in self.open.values():
                    call.run_cancelled = True
            case Limited():
                self.terms = self.terms._replace(**{record.limit: record.new})
            case Granted():
                self.grants[record.grant] = GrantState(record)
            case Revoked():
                self.grants[record.grant].revoked = True
            case Copied():
                self.copied_at = min(self.copied_at or record.taken_at, record.taken_at)
                for call in self.open.values():
                    call.vetted = False
            case Trusted():
                self.copied_at = None
                for call in self.open.values():
                    call.trust(record)
                self.stuck = {call.id: call for call in self.stuck.values() if call.stuck}

    def _check_again(self) -> None:
        """For calls whose checks found nothing during a pause, which did not count."""
        for call in self.open.values():
            call.check_at = call.check_at or 0

    def interrupted(self, now: int, *, died: bool) -> list[Setback]:
        calls = (call for _, call in sorted(self._attempted.items()))
        return [each for call in calls for each in call.interrupted(now, died=died)]


def load(tx: Transaction, row: RunRow, *, payloads: bool) -> tuple[Ledger, list[Record]]:
    """The run as it will be once its owner has read the mail, and the records that make it so."""
    journal = chain.read(tx, row, payloads=payloads)
    mail = [record for _, record in mailbox.read(tx, row)]
    try:
        return fold(journal, mail)
    except (LookupError, ValueError, TypeError, ArithmeticError):
        name = f"run {row.id}"
        raise Corrupt(f"the records of {name} make no sense together", row=name) from None


def fold(journal: list[Record], mail: Iterable[Record]) -> tuple[Ledger, list[Record]]:
    ledger, records = Ledger(), list(journal)
    for record in journal:
        ledger.apply(record)
    for record in mail:
        # An event is only offered: the wait may yet time out first. An update has not begun.
        if not (event_of(record) or isinstance(record, Requested)) and ledger.accepts(record):
            ledger.apply(record)
            records.append(record)
    return ledger, records


def waiting_for(calls: Iterable[CallState], count: int) -> str | None:
    """The reason of a run that waits for these calls."""
    return _first_few(map(_waiting_for, calls), count) or None


def _waiting_for(call: CallState) -> str:
    until = f" until {describe(call.due)}" if call.due else ""
    at = until.replace("until", "at")
    if call.kind not in FUNCTIONS:
        return call.kind.traits.waiting.format(until=until, **asdict(call.made))
    if call.gate is Gate.APPROVAL:
        return f"waiting for a person to approve {call} in task {call.made.task}"
    if call.gate is Gate.LOCKS:
        return f"{call} is waiting for a lock"
    if call.queued_for:
        return f"{call} is waiting for its turn under a rate{until}"
    if call.receipt:
        news = _JOB_NEWS.get(call.seen.state, "") if call.seen else ""
        return f"waiting for {call} to {'stop' if call.given_up else 'end'}{news}"
    if call.doubted and call.check_at:
        return f"{call} is in doubt, and will be checked at {describe(call.check_at)}"
    if call.doubted and call.check_at is None:
        return f"{call} is in doubt, and will be checked when its attempt has returned"
    if call.doubted:
        return f"{call} is in doubt, and will be sent again with the same key{at}"
    return f"waiting{until} to try {call} again"


def _first_few(sentences: Iterable[str], count: int) -> str:
    return "; ".join(islice(sentences, 3)) + (f"; and {count - 3:,} more" if count > 3 else "")
