"""What to do next about an open step or effect. It never guesses: doubt ends only by evidence."""

from enum import Enum, auto
from typing import NamedTuple

from casework import codec
from casework.codec import failures
from casework.engine.definitions import CallDefinition
from casework.journal.calls import CallState
from casework.journal.entries import MUTATING, CallKind, Cause, Entry, Kind

MAX_CRASHES = 20
CHECK_RETRIES = 3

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


def next_move(
    call: CallState, definition: CallDefinition | None, now: int, *, unwanted: bool
) -> Move | Entry | None:
    """Something to start, something to record, or `None` while news is awaited."""
    if unwanted and call.kind is CallKind.STEP:
        return Entry(Kind.WITHDRAWN, now, call.id)
    if call.receipt:
        return Entry(Kind.GIVEN_UP, now, call.id) if unwanted and not call.given_up else None
    if call.in_flight:
        return None
    if call.doubted:
        return None if call.stuck else _settle(call, definition, now)
    if call.refused or (definition and call.failures > definition.retries):
        return Entry(Kind.FAILED, now, call.id)
    if unwanted:
        return Entry(Kind.WITHDRAWN, now, call.id)
    if call.gate:
        return None
    if call.crashes >= MAX_CRASHES:
        why = f"{MAX_CRASHES} workers have died under it"
        return None if call.stuck else _stuck(call, definition, now, why)
    return Move(Do.ATTEMPT, call.due or 0)


def before_attempt(
    call: CallState,
    definition: CallDefinition,
    now: int,
    objection: Exception | None,
    copied_at: int | None,
) -> Entry | None:
    """What has to be recorded in place of the attempt that is next."""
    if objection and call.doubted:
        return _stuck(call, definition, now, "the code has changed, so it cannot be made again")
    if objection:
        return Entry(Kind.FAILED, now, call.id, {}, failures.capture(objection))
    if copied_at is not None and call.kind in MUTATING and not (call.vetted or call.doubted):
        return Entry(Kind.SUSPECTED, now, call.id, {"cause": Cause.COPY, "taken_at": copied_at})
    return None


def _settle(call: CallState, definition: CallDefinition | None, now: int) -> Move | Entry | None:
    end = call.doubted[-1].end
    if call.unstorable:
        why = f"it happened, but {call.unstorable}. Repair it as succeeded, with its result"
    else:
        why = _CAUSES[end.facts["cause"] if end else Cause.CRASH]
    if definition is None:
        return _stuck(call, None, now, why)
    if definition.check:
        if call.check_errors <= CHECK_RETRIES:
            return None if call.check_at is None else Move(Do.CHECK, call.check_at)
        why += "" if call.unstorable else ", and its check keeps failing"
    if call.unstorable:
        return _stuck(call, definition, now, why)
    if call.crashes >= MAX_CRASHES:
        return _stuck(call, definition, now, f"{MAX_CRASHES} workers have died under it")
    first = call.attempts[0].start
    key_expires = first.facts.get("taken_at", first.at) + definition.idempotent_for
    may_retry = not call.refused and call.failures <= definition.retries
    if definition.idempotent_for and may_retry and max(now, call.due or 0) < key_expires:
        return None if call.gate else Move(Do.ATTEMPT, call.due or 0)
    if definition.raise_on_doubt:
        return Entry(Kind.UNKNOWN, now, call.id)
    return _stuck(call, definition, now, why)


def _stuck(call: CallState, definition: CallDefinition | None, now: int, why: str) -> Entry:
    # The schema lets an operator's result be checked where the code is not at hand.
    schema = definition.returns.json_schema() if definition else None
    return Entry(Kind.STUCK, now, call.id, {"why": why}, codec.dump({"schema": schema}))
