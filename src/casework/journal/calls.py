"""One call's state, as its records leave it."""

from decimal import Decimal
from enum import StrEnum
from hashlib import sha256

from msgspec import Struct

from casework.journal.records import (
    MUTATING,
    Answer,
    Attempted,
    Called,
    CallKind,
    Cause,
    Checked,
    Cleared,
    Doubted,
    Ended,
    Failed,
    Gate,
    Gated,
    GivenUp,
    Missed,
    Observed,
    Record,
    Repaired,
    Seen,
    Setback,
    Spent,
    Stuck,
    Succeeded,
    Suspected,
    Throttled,
    Trusted,
    Unknown,
    Verdict,
    Withdrawn,
    attempt_of,
)


class CallStatus(StrEnum):
    """Where a call, or one attempt of it, stands.

    Attributes:
        RUNNING: An attempt, or an operation's job, is at work.
        WAITING: It waits for a time, an event, a person, a child or its next attempt.
        IN_DOUBT: Nobody knows yet whether the effect happened.
        SUCCEEDED: It has a result.
        FAILED: It has an error.
        CANCELLED: The workflow gave it up.
        UNKNOWN: It was left in doubt for good, by `on_doubt="raise"`.
        ABANDONED: It was left in doubt for good, by the verdict `cancel`.
    """

    RUNNING = "running"
    WAITING = "waiting"
    IN_DOUBT = "in_doubt"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"
    ABANDONED = "abandoned"


_ENDINGS: dict[type[Record], CallStatus] = {
    Succeeded: CallStatus.SUCCEEDED,
    Failed: CallStatus.FAILED,
    Unknown: CallStatus.UNKNOWN,
    Withdrawn: CallStatus.CANCELLED,
    Ended: CallStatus.CANCELLED,
}
_RULINGS = {
    Verdict.SUCCEEDED: CallStatus.SUCCEEDED,
    Verdict.FAILED: CallStatus.FAILED,
    Verdict.CANCEL: CallStatus.ABANDONED,
}
_LATE_NO = (
    "its attempt failed after it came to need repair, so only a person may have it made again"
)


class AttemptState(Struct, gc=False):
    start: Called | Attempted | Suspected
    status: CallStatus = CallStatus.RUNNING
    end: Record | None = None
    #: Whether its own worker has said how it ended. A crash or a timeout is only presumed.
    reported: bool = False
    #: When it is taken to have stopped sending; `None` while its code may still be running.
    quiet_at: int | None = None
    #: The check or repair that said it did not happen.
    ruled_out: Record | None = None
    #: What it reported spending before its end, and in how many records.
    spent: Decimal = Decimal(0)
    spend_reports: int = 0

    @property
    def timeout(self) -> int:
        """An effect's, as it was when the attempt began."""
        return 0 if isinstance(self.start, Suspected) else self.start.timeout or 0

    @property
    def worker(self) -> str | None:
        return None if isinstance(self.start, Suspected) else self.start.worker

    @property
    def cause(self) -> Cause | None:
        """Why it gave no result, if it gave none."""
        return self.end.cause if isinstance(self.end, Setback | Suspected) else None


class CallState(Struct, gc=False):
    id: int
    kind: CallKind
    name: str
    made: Called
    attempts: list[AttemptState] = []
    #: When a timer or wait is over, or when the next attempt may start.
    due: int | None = None
    #: When to ask the check; `None` until an attempt that is still running has returned.
    check_at: int | None = 0
    #: When "not landed" begins to count, by the steady clock.
    settled_at: int | None = None
    #: Its turn under a rate, while it waits for that.
    queued_for: int | None = None
    failures: int = 0
    #: How many attempts were made, with the same key, to settle the doubt of an earlier one.
    repeats: int = 0
    #: When the attempts began that its retries are counted from.
    tried_since: int | None = None
    #: Whether its run was cancelled while it was open, so that a person may have taken it over.
    run_cancelled: bool = False
    crashes: int = 0
    check_errors: int = 0
    #: Whether its last attempt raised an exception in `fails_on`.
    refused: bool = False
    error: bytes | None = None
    #: Why it needs a person.
    stuck: Stuck | Observed | None = None
    repair: Repaired | None = None
    given_up: bool = False
    #: What it waits for before its next attempt.
    gate: Gate | None = None
    approved_by: str | None = None
    #: Whether it has ever held a lock or waited for one.
    locks: bool = False
    #: Whether evidence has shown, since the store was last copied, that it has not happened.
    vetted: bool = False
    #: An operation's: the record with its job's receipt, how many it has had, and the last news.
    receipt: Record | None = None
    receipts: int = 0
    seen: Observed | None = None
    #: Whether an attempt turned out otherwise than a check or a person had ruled.
    contradicted: bool = False
    ending: Record | None = None
    outcome: CallStatus | None = None

    @classmethod
    def of(cls, made: Called) -> "CallState":
        call = cls(made.call, made.call_kind, made.name, made)
        call.due, call.gate, call.approved_by = made.due, made.gate, made.approved_by
        if made.worker is not None:
            call.attempts.append(AttemptState(made))
            call.tried_since = made.at
        return call

    def __str__(self) -> str:
        return f"{self.kind} {self.name} (call {self.id})"

    @property
    def in_flight(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].status is CallStatus.RUNNING

    @property
    def doubted(self) -> list[AttemptState]:
        return [attempt for attempt in self.attempts if attempt.status is CallStatus.IN_DOUBT]

    @property
    def unstorable(self) -> str | None:
        """What was wrong with the result of an attempt that is known to have happened."""
        ends = (attempt.end for attempt in self.doubted)
        return next((end.why for end in ends if isinstance(end, Doubted) and end.why), None)

    @property
    def status(self) -> CallStatus:
        if self.outcome:
            return self.outcome
        if self.in_flight or (self.receipt and not self.stuck):
            return CallStatus.RUNNING
        return CallStatus.IN_DOUBT if self.stuck or self.doubted else CallStatus.WAITING

    @property
    def succeeded(self) -> bool:
        return self.outcome is CallStatus.SUCCEEDED

    @property
    def engaged(self) -> bool:
        """Whether it is, or may be, acting on the outside world."""
        return self.status in (CallStatus.RUNNING, CallStatus.IN_DOUBT)

    @property
    def unsettled(self) -> bool:
        """Whether it keeps its run from ending."""
        return self.kind in MUTATING and self.engaged

    def key(self, first: str) -> str:
        """An operation's next job gets another key, or it would be taken for the dead one."""
        dead = self.receipts - (self.receipt is not None)
        return sha256(f"{first} {dead}".encode()).hexdigest()[:32] if dead else first

    def quiet_at(self) -> int | None:
        """When the last attempt in doubt stopped sending, if they all have."""
        times = [attempt.quiet_at for attempt in self.doubted]
        return None if None in times else max(filter(None, times), default=0)

    def accepts(self, record: Record) -> bool:
        """False for a record that comes too late to matter. An effect's own report never does."""
        if number := attempt_of(record):
            late_counts = self.kind in MUTATING or (
                self.in_flight and number == len(self.attempts) and not self.ending
            )
            return late_counts and not self.attempts[number - 1].reported
        if isinstance(record, Spent):
            return record.number > self.attempts[record.attempt - 1].spend_reports
        if self.ending is not None:
            return False
        if isinstance(record, Cleared | Failed) and record.gate:
            return record.gate is self.gate
        if isinstance(record, Observed):
            return bool(self.receipt and not self.stuck and record.job == self.receipts)
        return True

    def apply(self, record: Record) -> None:
        match record:
            case Succeeded() if record.attempt:
                self._attempt_succeeded(self.attempts[record.attempt - 1], record)
            case Setback():
                self._attempt_failed(self.attempts[record.attempt - 1], record)
            case Attempted():
                self.repeats += any(
                    each.status is CallStatus.IN_DOUBT for each in reversed(self.attempts)
                )
                self.tried_since, self.stuck = self.tried_since or record.at, None
                self.attempts.append(AttemptState(record))
                self.due, self.queued_for, self.locks = None, None, self.locks or record.locks
            case Spent():
                attempt = self.attempts[record.attempt - 1]
                attempt.spent += Decimal(record.spent or 0)
                attempt.spend_reports = record.number
            case Throttled():
                self.due = self.queued_for = record.due
            case Gated():
                self.gate, self.locks = Gate.LOCKS, True
            case Cleared():
                self.gate, self.approved_by = None, record.approved_by or self.approved_by
            case Suspected():
                self.attempts.append(attempt := AttemptState(record, end=record, reported=True))
                self._doubt(attempt, record.at)
                self.due = None
            case Observed():
                self._observed(record)
            case Checked():
                self._checked(record)
            case Stuck():
                self.stuck = record
            case Repaired():
                self._repaired(record)
            case GivenUp():
                self.given_up = True
            case _:
                self._end(record, _ENDINGS[type(record)])

    def _end(self, record: Record, outcome: CallStatus) -> None:
        if self.kind is CallKind.OPERATION and outcome is CallStatus.SUCCEEDED and not self.receipt:
            # Only its submit has succeeded.
            self.receipt, self.receipts = record, self.receipts + 1
            self.stuck = self.seen = None
            return
        self.ending, self.outcome, self.stuck, self.gate = record, outcome, None, None
        if self.in_flight and self.kind is CallKind.STEP:
            self.attempts[-1].status, self.attempts[-1].end = CallStatus.CANCELLED, record

    def _attempt_succeeded(self, attempt: AttemptState, record: Succeeded) -> None:
        attempt.end, attempt.reported, attempt.status = record, True, CallStatus.SUCCEEDED
        if attempt.ruled_out or self.outcome not in (None, CallStatus.SUCCEEDED):
            self.contradicted = True
        if self.ending is None and self.receipt is None:
            self._end(record, CallStatus.SUCCEEDED)

    def _attempt_failed(self, attempt: AttemptState, record: Setback) -> None:
        cause, is_latest = record.cause, attempt is self.attempts[-1]
        if attempt.end is None:
            self.crashes += cause is Cause.CRASH
            self.failures += cause in (Cause.ERROR, Cause.TIMEOUT)
        attempt.end, attempt.reported = record, not record.presumed
        if self.ending is None and is_latest:
            self.error, self.due = record.body or self.error, record.due
            self.refused = cause is Cause.REFUSED and not attempt.ruled_out
        if not isinstance(record, Doubted):
            attempt.status = CallStatus.FAILED
            self.check_at = self.check_at or 0  # the check of an earlier doubt may have awaited it
            if self.stuck and not (self.doubted or self.receipt):
                # A person may have done it by hand meanwhile, so a retry is theirs to ask for.
                self.stuck = (
                    None
                    if self.refused
                    else Stuck(record.at, self.id, self.stuck.body, why=_LATE_NO)
                )
            possible = any(other.status is not CallStatus.FAILED for other in self.attempts)
            self.contradicted |= self.outcome is CallStatus.SUCCEEDED and not possible
        elif cause is Cause.UNSTORABLE:
            self.contradicted |= attempt.ruled_out is not None
            self._doubt(attempt, record.quiet)
        # A check that ruled it out was trusted too soon, and nothing has come of that yet.
        elif attempt.ruled_out is None or (isinstance(attempt.ruled_out, Checked) and is_latest):
            self._doubt(attempt, record.quiet)

    def _doubt(self, attempt: AttemptState, quiet_at: int | None) -> None:
        attempt.status, attempt.ruled_out, attempt.quiet_at = CallStatus.IN_DOUBT, None, quiet_at
        self.check_at, self.check_errors, self.settled_at = 0, 0, None

    def _observed(self, record: Observed) -> None:
        self.seen, state = record, record.state
        if state is Seen.UNKNOWN:
            self.stuck = record
        elif state is Seen.RETRYABLE:
            self._drop_job(record)
            self.vetted = False  # the original of a copy would have gone on to another job
            self.failures, self.error, self.due = self.failures + 1, record.body, record.due
        elif state is Seen.SUCCEEDED:
            self._end(record, CallStatus.SUCCEEDED)
        elif state in (Seen.FAILED, Seen.CANCELLED):
            self._end(record, CallStatus.CANCELLED if record.wished else CallStatus.FAILED)

    def _drop_job(self, record: Record) -> None:
        self.receipt = None
        self._rule_out(record)
        for attempt in self.attempts:
            if attempt.status is CallStatus.SUCCEEDED:
                attempt.status = CallStatus.FAILED

    def trust(self, record: Trusted) -> None:
        """Drops the doubt that came only from the store's being a copy."""
        doubted = self.doubted
        if doubted and not self.receipt and all(isinstance(a.start, Suspected) for a in doubted):
            self._rule_out(record)
            self.stuck = None

    def _checked(self, record: Checked) -> None:
        self.check_at, self.settled_at = record.due, record.settled_at or self.settled_at
        if record.answer is Answer.NOT_LANDED:
            self._rule_out(record)
        elif record.answer is Answer.ERROR:
            self.check_errors += 1

    def _repaired(self, record: Repaired) -> None:
        if record.rejected:
            return
        self.repair, self.stuck = record, None
        if record.verdict in (Verdict.FAILED, Verdict.RETRY):
            self._rule_out(record)
        if record.verdict is Verdict.RETRY:
            self._drop_job(record)
            self.failures = self.repeats = self.crashes = self.check_errors = 0
            self.refused = self.run_cancelled = False
            self.due = self.tried_since = None
        else:
            self._end(record, _RULINGS[record.verdict])

    def _rule_out(self, record: Record) -> None:
        self.vetted = True
        for attempt in self.doubted:
            attempt.status, attempt.ruled_out = CallStatus.FAILED, record

    def interrupted(self, now: int, *, died: bool) -> list[Setback]:
        """Records for the attempts of a worker that is gone: dead for certain, or only silent."""
        records: list[Setback] = []
        for number, attempt in enumerate(self.attempts, 1):
            if attempt.status is CallStatus.RUNNING or (
                attempt.status is CallStatus.IN_DOUBT and attempt.quiet_at is None
            ):
                cls = Missed if self.kind is CallKind.STEP else Doubted
                record = cls(now, self.id, attempt=number, cause=Cause.CRASH, presumed=True)
                if isinstance(record, Doubted):
                    # A silent worker may have sent the request at the last instant of its lease.
                    record.quiet = now if died else now + attempt.timeout
                records.append(record)
        return records
