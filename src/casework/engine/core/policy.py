"""What to do next about an open step or effect. It never guesses: doubt ends only by evidence."""

from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple

from casework import codec
from casework.codec import failures
from casework.engine.definitions.functions import CallDefinition
from casework.errors import Invalid
from casework.journal.calls import CallState
from casework.journal.records import (
    MUTATING,
    Answer,
    CallKind,
    Cause,
    Checked,
    Doubted,
    Failed,
    GivenUp,
    Record,
    Stuck,
    Succeeded,
    Suspected,
    Unknown,
    Withdrawn,
)

MAX_CRASHES = 20
CHECK_RETRIES = 3
#: For how long a check that keeps failing is asked again, in microseconds.
CHECKS_LAST = 86_400_000_000

_CAUSES = {
    Cause.ERROR: "it raised an error that does not say whether it happened",
    Cause.TIMEOUT: "it timed out",
    Cause.CRASH: "its worker died or lost its lease",
    Cause.STOPPED: "its worker shut down before it returned",
    Cause.COPY: "this store is a copy, and the original may have made it",
}


class Do(Enum):
    ATTEMPT = auto()
    CHECK = auto()


class Move(NamedTuple):
    what: Do
    not_before: int


class CheckResult(NamedTuple):
    """What a check said. With neither a result nor an error, that is `NotLanded()`."""

    call: int
    #: How many attempts the call had, and the time by both clocks, when the check began.
    attempts: int
    begun_at: int
    steady_at: int | None
    jitter: float | None = None
    result: bytes | None = None
    error: bytes | None = None
    spent: Decimal = Decimal(0)


def next_move(
    call: CallState, definition: CallDefinition | None, now: int, *, unwanted: bool
) -> Move | Record | None:
    """Something to start, something to record, or `None` while news is awaited.

    A call is `unwanted` if the code has cancelled it, or its run is cancelled by force.
    """
    if unwanted and call.kind is CallKind.STEP:
        return Withdrawn(now, call.id)
    if call.receipt:
        return GivenUp(now, call.id) if unwanted and not call.given_up else None
    if call.in_flight:
        return None
    if call.doubted:
        return None if call.stuck else _settle(call, definition, now)
    if call.refused or (definition and _is_out_of_retries(call, definition)):
        return Failed(now, call.id)
    if unwanted:
        return Withdrawn(now, call.id)
    if call.gate or call.stuck:
        return None
    if call.crashes >= MAX_CRASHES:
        why = f"{MAX_CRASHES} workers have died under it"
    elif call.run_cancelled and any(isinstance(a.ruled_out, Checked) for a in call.attempts[-1:]):
        why = "its run was cancelled, so only a person may have it made again"
    else:
        return Move(Do.ATTEMPT, call.due or 0)
    return _stuck(call, definition, now, why)


def _is_out_of_retries(call: CallState, definition: CallDefinition) -> bool:
    if call.failures and definition.retry_for is not None:
        gives_up_at = (call.tried_since or 0) + definition.retry_for
        if (call.due or 0) > gives_up_at:
            return True
    uncounted = 0 if definition.retries_given or definition.raise_on_doubt else call.repeats
    return call.failures - uncounted > definition.retries


def before_attempt(
    call: CallState,
    definition: CallDefinition,
    now: int,
    objection: Exception | None,
    copied_at: int | None,
) -> Record | None:
    """What has to be recorded in place of the attempt that is next."""
    if objection and call.doubted:
        return _stuck(call, definition, now, "the code has changed, so it cannot be made again")
    if objection:
        return Failed(now, call.id, failures.capture(objection))
    if copied_at is not None and call.kind in MUTATING and not (call.vetted or call.doubted):
        return Suspected(now, call.id, cause=Cause.COPY, taken_at=copied_at)
    return None


def _settle(call: CallState, definition: CallDefinition | None, now: int) -> Move | Record | None:
    """Tries the kinds of evidence in turn: a check, a repeat with the same key, and a person."""
    latest = call.doubted[-1]
    if call.unstorable:
        why = f"it happened, but {call.unstorable}. Repair it as succeeded, with its result"
    elif isinstance(end := call.doubted[-1].end, Doubted) and end.left_work:
        why = "it raised an error while a thread, task or process of its own was running"
    else:
        why = _CAUSES[call.doubted[-1].cause or Cause.CRASH]
    if definition is None:
        return _stuck(call, None, now, why)
    first = call.attempts[0].start
    first_sent = first.taken_at if isinstance(first, Suspected) else first.at
    is_bounded = definition.retries_given or definition.raise_on_doubt
    may_repeat = (
        max(now, call.due or 0) < first_sent + definition.idempotent_for
        and definition.idempotent_for
        and not (call.refused or call.unstorable or call.run_cancelled)
        and not (is_bounded and _is_out_of_retries(call, definition))
    )
    if definition.check:
        has_other_end = may_repeat or definition.raise_on_doubt or call.unstorable
        is_recent = now < (latest.end.at if latest.end else now) + CHECKS_LAST
        if call.check_errors <= CHECK_RETRIES or (is_recent and not has_other_end):
            return None if call.check_at is None else Move(Do.CHECK, call.check_at)
        why += "" if call.unstorable else ", and its check keeps failing"
    if call.crashes >= MAX_CRASHES:
        return _stuck(call, definition, now, f"{MAX_CRASHES} workers have died under it")
    if may_repeat:
        return None if call.gate else Move(Do.ATTEMPT, call.due or 0)
    if definition.raise_on_doubt and not call.unstorable:
        return Unknown(now, call.id)
    return _stuck(call, definition, now, why)


def _stuck(call: CallState, definition: CallDefinition | None, now: int, why: str) -> Stuck:
    # The schema lets an operator's result be checked where the code is not at hand.
    schema = definition.returns.json_schema() if definition else None
    return Stuck(now, call.id, codec.dump({"schema": schema}), why=why)


def judge_check(
    check: CheckResult, call: CallState, definition: CallDefinition, now: int, *, paused: bool
) -> Record | None:
    """The record of what a check said, or `None` if the call has moved on since it began."""
    if call.ending or call.receipt or len(call.attempts) != check.attempts or not call.doubted:
        return None
    spent, error = str(check.spent) if check.spent else None, check.error
    if check.result is not None:
        return Succeeded(now, call.id, check.result, spent, checked=True)
    if error is None and call.unstorable:
        error = failures.capture(Invalid("the check says NotLanded(), but the effect returned"))
    if error is not None:
        due = now + definition.wait(call.check_errors, check.jitter, in_doubt=True)
        error = error if call.check_errors <= CHECK_RETRIES else None  # a day has 1,400 of them
        return Checked(now, call.id, error, spent, answer=Answer.ERROR, due=due)
    counts_from, settled_at = _absence_counts_from(check, call, definition.settle)
    if paused:  # the call stays open to a verdict, since a person may make it by hand
        counts_from = None
    if counts_from is not None and check.begun_at >= counts_from:
        return Checked(now, call.id, None, spent, answer=Answer.NOT_LANDED)
    return Checked(
        now, call.id, None, spent, answer=Answer.TOO_EARLY, due=counts_from, settled_at=settled_at
    )


def _absence_counts_from(
    check: CheckResult, call: CallState, settle: int
) -> tuple[int | None, int | None]:
    """A request can land after its sender is gone, so "not landed" counts only after a while.

    Returns from when, by the app's clock and by the steady one.
    """
    if (quiet_at := call.quiet_at()) is None:
        return None, None
    counts_from = quiet_at + settle
    if check.steady_at is None:
        return counts_from, None
    # The while must also pass on a clock that cannot jump, counted from the first check.
    until = check.steady_at + counts_from - max(each.end.at for each in call.doubted if each.end)
    until = min(until, call.settled_at or until)
    if until <= check.steady_at:
        return counts_from, None
    return max(counts_from, check.begun_at + until - check.steady_at), until
