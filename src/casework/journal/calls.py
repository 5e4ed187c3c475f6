"""One call's state, as its records leave it."""

from enum import StrEnum
from hashlib import sha256

from msgspec import Struct

from casework.journal.entries import (
    MUTATING,
    Answer,
    CallKind,
    Cause,
    Entry,
    Gate,
    Kind,
    Seen,
    Verdict,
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


_CALL_KINDS = {kind.value: kind for kind in CallKind}
_ENDINGS = {
    Kind.SUCCEEDED: CallStatus.SUCCEEDED,
    Kind.FAILED: CallStatus.FAILED,
    Kind.UNKNOWN: CallStatus.UNKNOWN,
    Kind.WITHDRAWN: CallStatus.CANCELLED,
    Kind.ENDED: CallStatus.CANCELLED,
}
_RULINGS = {
    Verdict.SUCCEEDED: CallStatus.SUCCEEDED,
    Verdict.FAILED: CallStatus.FAILED,
    Verdict.CANCEL: CallStatus.ABANDONED,
}


class AttemptState(Struct, gc=False):
    start: Entry
    status: CallStatus = CallStatus.RUNNING
    end: Entry | None = None
    #: Whether its own worker has said how it ended. A crash or a timeout is only presumed.
    reported: bool = False
    #: When it is taken to have stopped sending; `None` while its code may still be running.
    quiet_at: int | None = None
    #: The check or repair that said it did not happen.
    ruled_out: Entry | None = None

    @property
    def timeout(self) -> int:
        """An effect's, as it was when the attempt began."""
        return int(self.start.facts["timeout"])


class CallState(Struct, gc=False):
    id: int
    kind: CallKind
    name: str
    made: Entry
    attempts: list[AttemptState] = []
    #: When a timer or wait is over, or when the next attempt may start.
    due: int | None = None
    #: When to ask the check; `None` until an attempt that is still running has returned.
    check_at: int | None = 0
    #: When "not landed" begins to count, by the steady clock.
    settled_at: int | None = None
    failures: int = 0
    crashes: int = 0
    check_errors: int = 0
    refused: bool = False
    error: bytes | None = None
    stuck: Entry | None = None
    repair: Entry | None = None
    given_up: bool = False
    #: What it waits for before its next attempt.
    gate: str | None = None
    approved_by: str | None = None
    #: Whether it has ever held a lock or waited for one.
    locks: bool = False
    #: Whether evidence has shown, since the store was last copied, that it has not happened.
    vetted: bool = False
    #: An operation's: the record with its job's receipt, how many it has had, and the last news.
    receipt: Entry | None = None
    receipts: int = 0
    seen: Entry | None = None
    contradicted: bool = False
    ending: Entry | None = None
    outcome: CallStatus | None = None

    @classmethod
    def of(cls, made: Entry) -> "CallState":
        facts = made.facts
        call = cls(made.call or 0, _CALL_KINDS[facts["kind"]], facts["name"], made)
        call.due, call.gate = facts.get("due"), facts.get("gate")
        call.approved_by = facts.get("approved_by")
        if "worker" in facts:
            call.attempts.append(AttemptState(made))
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
        ends = (attempt.end.facts for attempt in self.doubted if attempt.end)
        return next((end["why"] for end in ends if end["cause"] == Cause.UNSTORABLE), None)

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
        return self.kind in MUTATING and self.engaged

    def key(self, first: str) -> str:
        """An operation's next job gets another key, or it would be taken for the dead one."""
        dead = self.receipts - (self.receipt is not None)
        return sha256(f"{first} {dead}".encode()).hexdigest()[:32] if dead else first

    def quiet_at(self) -> int | None:
        """When the last attempt in doubt stopped sending, if they all have."""
        times = [attempt.quiet_at for attempt in self.doubted]
        return None if None in times else max(filter(None, times), default=0)

    def accepts(self, entry: Entry) -> bool:
        """False for a record that has been overtaken, and would add nothing."""
        if "attempt" in entry.facts:
            number = entry.facts["attempt"]
            late_counts = self.kind in MUTATING or (
                self.in_flight and number == len(self.attempts) and not self.ending
            )
            return late_counts and not self.attempts[number - 1].reported
        if self.ending is not None:
            return False
        if "gate" in entry.facts:
            return bool(entry.facts["gate"] == self.gate)
        if entry.kind is Kind.OBSERVED:
            return bool(self.receipt and not self.stuck and entry.facts["job"] == self.receipts)
        return True

    def apply(self, entry: Entry) -> None:
        if "attempt" in entry.facts:
            self._attempt_ended(self.attempts[entry.facts["attempt"] - 1], entry)
        elif entry.kind is Kind.ATTEMPTED:
            self.attempts.append(AttemptState(entry))
            self.due = None
            self.locks |= "locks" in entry.facts
        elif entry.kind is Kind.GATED:
            self.gate, self.locks = Gate.LOCKS, True
        elif entry.kind is Kind.CLEARED:
            self.gate, self.approved_by = None, entry.facts.get("approved_by", self.approved_by)
        elif entry.kind is Kind.SUSPECTED:
            self.attempts.append(AttemptState(entry, CallStatus.IN_DOUBT, entry, True, entry.at))
            self.due, self.check_at, self.check_errors, self.settled_at = None, 0, 0, None
        elif entry.kind is Kind.OBSERVED:
            self._observed(entry)
        elif entry.kind is Kind.CHECKED:
            self._checked(entry)
        elif entry.kind is Kind.STUCK:
            self.stuck = entry
        elif entry.kind is Kind.REPAIRED:
            self._repaired(entry)
        elif entry.kind is Kind.GIVEN_UP:
            self.given_up = True
        else:
            self._end(entry, _ENDINGS[entry.kind])

    def _end(self, entry: Entry, outcome: CallStatus) -> None:
        if self.kind is CallKind.OPERATION and outcome is CallStatus.SUCCEEDED and not self.receipt:
            # Only its submit has succeeded.
            self.receipt, self.receipts, self.stuck, self.seen = (
                entry,
                self.receipts + 1,
                None,
                None,
            )
            return
        self.ending, self.outcome, self.stuck, self.gate = entry, outcome, None, None
        if self.in_flight and self.kind is CallKind.STEP:
            self.attempts[-1].status, self.attempts[-1].end = CallStatus.CANCELLED, entry

    def _attempt_ended(self, attempt: AttemptState, entry: Entry) -> None:
        first_news = attempt.end is None
        attempt.end, attempt.reported = entry, not entry.facts.get("presumed")
        if entry.kind is Kind.SUCCEEDED:
            attempt.status = CallStatus.SUCCEEDED
            if attempt.ruled_out or self.outcome not in (None, CallStatus.SUCCEEDED):
                self.contradicted = True
            if self.ending is None and self.receipt is None:
                self._end(entry, CallStatus.SUCCEEDED)
            return
        cause = entry.facts["cause"]
        if first_news:
            self.crashes += cause == Cause.CRASH
            self.failures += cause in (Cause.ERROR, Cause.TIMEOUT)
        if self.ending is None and attempt is self.attempts[-1]:
            self.error = entry.body or self.error
            self.due = entry.facts.get("due")
            self.refused = cause == Cause.REFUSED and not attempt.ruled_out
        if entry.kind is Kind.MISSED:
            attempt.status = CallStatus.FAILED
            if self.stuck and not (self.doubted or self.receipt):
                self.stuck = None
            possible = any(other.status is not CallStatus.FAILED for other in self.attempts)
            self.contradicted |= self.outcome is CallStatus.SUCCEEDED and not possible
        elif cause == Cause.UNSTORABLE:
            self.contradicted |= attempt.ruled_out is not None
            attempt.status, attempt.ruled_out = CallStatus.IN_DOUBT, None
            attempt.quiet_at, self.check_at, self.check_errors = entry.at, 0, 0
        elif attempt.ruled_out is None or (
            # It was still running when the check was trusted, and nothing has come of that yet.
            attempt.ruled_out.kind is Kind.CHECKED and attempt is self.attempts[-1]
        ):
            attempt.status, attempt.ruled_out = CallStatus.IN_DOUBT, None
            attempt.quiet_at = entry.facts.get("quiet")
            self.check_at, self.check_errors, self.settled_at = 0, 0, None

    def _observed(self, entry: Entry) -> None:
        self.seen, state = entry, entry.facts["state"]
        if state == Seen.UNKNOWN:
            self.stuck = entry
        elif state == Seen.RETRYABLE:
            self._drop_job(entry)
            self.vetted = False  # the original of a copy would have gone on to another job
            self.failures, self.error, self.due = self.failures + 1, entry.body, entry.facts["due"]
        elif state == Seen.SUCCEEDED:
            self._end(entry, CallStatus.SUCCEEDED)
        elif state in (Seen.FAILED, Seen.CANCELLED):
            self._end(entry, CallStatus.CANCELLED if "wished" in entry.facts else CallStatus.FAILED)

    def _drop_job(self, entry: Entry) -> None:
        self.receipt = None
        self._rule_out(entry)
        for attempt in self.attempts:
            if attempt.status is CallStatus.SUCCEEDED:
                attempt.status = CallStatus.FAILED

    def trust(self, entry: Entry) -> None:
        """Drops the doubt that came only from the store's being a copy."""
        doubted = self.doubted
        if doubted and not self.receipt and all(a.start.kind is Kind.SUSPECTED for a in doubted):
            self._rule_out(entry)
            self.stuck = None

    def _checked(self, entry: Entry) -> None:
        self.check_at = entry.facts.get("due")
        self.settled_at = entry.facts.get("settled_at", self.settled_at)
        if entry.facts["answer"] == Answer.NOT_LANDED:
            self._rule_out(entry)
        elif entry.facts["answer"] == Answer.ERROR:
            self.check_errors += 1

    def _repaired(self, entry: Entry) -> None:
        if "rejected" in entry.facts:
            return
        self.repair, self.stuck = entry, None
        verdict = Verdict(entry.facts["verdict"])
        if verdict in (Verdict.FAILED, Verdict.RETRY):
            self._rule_out(entry)
        if verdict is Verdict.RETRY:
            self._drop_job(entry)
            self.failures = self.crashes = self.check_errors = 0
            self.refused, self.due = False, None
        else:
            self._end(entry, _RULINGS[verdict])

    def _rule_out(self, entry: Entry) -> None:
        self.vetted = True
        for attempt in self.doubted:
            attempt.status, attempt.ruled_out = CallStatus.FAILED, entry

    def interrupted(self, now: int, *, died: bool) -> list[Entry]:
        """Records for the attempts of a worker that is gone: dead for certain, or only silent."""
        records = []
        for number, attempt in enumerate(self.attempts, 1):
            if attempt.status is CallStatus.RUNNING or (
                attempt.status is CallStatus.IN_DOUBT and attempt.quiet_at is None
            ):
                facts = {"attempt": number, "cause": Cause.CRASH, "presumed": True}
                if self.kind is CallKind.STEP:
                    records.append(Entry(Kind.MISSED, now, self.id, facts))
                    continue
                # A silent worker may have sent the request at the last instant of its lease.
                facts["quiet"] = now if died else now + attempt.timeout
                records.append(Entry(Kind.DOUBTED, now, self.id, facts))
        return records
