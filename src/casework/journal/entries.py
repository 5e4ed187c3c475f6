"""The records of a journal. docs/internals/architecture.md gives each kind and its payload."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from casework import codec
from casework.clock import is_instant
from casework.errors import Corrupt


class Kind(StrEnum):
    # The run
    STARTED = "started"
    BEGAN = "began"
    UPGRADED = "upgraded"  # from here on, a run that format 1 began has its I/O checked
    PATCHED = "patched"
    PAUSED = "paused"
    RESUMED = "resumed"
    CANCEL_REQUESTED = "cancel_requested"
    SPOILED = "spoiled"  # a memory that its replay needs has been erased
    LIMITED = "limited"  # a limit was raised
    GRANTED = "granted"
    REVOKED = "revoked"
    MOVED = "moved"
    DETACHED = "detached"
    FLAGGED = "flagged"  # someone should compare the run with the outside system
    COPIED = "copied"
    TRUSTED = "trusted"  # its copy is known to be up to date
    NOTED = "noted"  # a message for its code, such as an edit to its graph
    ENDED = "ended"
    RETRIED = "retried"
    # A call on its way
    CALLED = "called"
    GATED = "gated"
    CLEARED = "cleared"
    ATTEMPTED = "attempted"
    SUSPECTED = "suspected"  # the original of a copy may have made an attempt
    MISSED = "missed"  # an attempt did not happen, or a step's attempt failed
    DOUBTED = "doubted"
    CHECKED = "checked"
    STUCK = "stuck"
    REPAIRED = "repaired"
    OBSERVED = "observed"
    GIVEN_UP = "given_up"  # a child or an operation is to be cancelled
    # How a call ended
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"
    WITHDRAWN = "withdrawn"


class CallKind(StrEnum):
    """What a call uses.

    Attributes:
        STEP: A function that is safe to repeat.
        EFFECT: A function that changes the outside world.
        OPERATION: A long job that runs elsewhere.
        TIMER: A sleep or a timeout.
        WAIT: A wait for an event.
        CHILD: Another run.
        TASK: A wait for a person's decision.
        DEADLINE: A wait for a deadline.
        DATA: casework's own data, through `ctx`.
    """

    STEP = "step"
    EFFECT = "effect"
    OPERATION = "operation"
    TIMER = "timer"
    WAIT = "wait"
    CHILD = "child"
    TASK = "task"
    DEADLINE = "deadline"
    DATA = "data"  # casework's own data, through `ctx`


#: Those that change the outside world, and those that run a function in attempts.
MUTATING = frozenset({CallKind.EFFECT, CallKind.OPERATION})
FUNCTIONS = MUTATING | {CallKind.STEP}


class Checks(StrEnum):
    """What a run's code is held to. Format 1 recorded runs that the checks would refuse."""

    NONE = "none"
    IO = "io"
    ALL = "all"


class Gate(StrEnum):
    """What a call waits for before an attempt."""

    APPROVAL = "approval"
    LOCKS = "locks"


class Seen(StrEnum):
    """What a look at an operation's job found. The first three are no verdict."""

    RUNNING = "running"
    PAUSED = "paused"
    ERROR = "error"  # the look itself failed
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RETRYABLE = "retryable"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


NO_VERDICT = frozenset({Seen.RUNNING, Seen.PAUSED, Seen.ERROR})


class Cause(StrEnum):
    """Why an attempt gave no result."""

    ERROR = "error"
    REFUSED = "refused"  # an exception in `fails_on`
    TIMEOUT = "timeout"
    CRASH = "crash"  # its worker died or lost its lease
    STOPPED = "stopped"  # its worker shut down
    UNSENT = "unsent"  # the intent was committed, and the function was never called
    UNSTORABLE = "unstorable"  # the effect returned, so it happened, but its result is lost
    COPY = "copy"  # the run is from a copy of the store


class Answer(StrEnum):
    """What a check said, short of `Landed`."""

    NOT_LANDED = "not_landed"
    TOO_EARLY = "too_early"
    ERROR = "error"


class Verdict(StrEnum):
    """An operator's ruling on a call in doubt."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RETRY = "retry"
    CANCEL = "cancel"


class Entry(Struct, gc=False):
    """`facts` stay for good, so they hold no content; `body` is the payload, and can be erased."""

    kind: Kind
    at: int
    call: int | None = None
    facts: dict[str, Any] = {}
    body: bytes | None = None
    #: Never stored: the memories that `body` refers to, if its facts say that it does.
    resolved: bytes | None = None

    @property
    def ends_wait(self) -> bool:
        """Whether this is the outcome of a wait, a gate or a child, and not of an attempt."""
        return self.kind in _OUTCOMES and "attempt" not in self.facts


def from_columns(
    row: str, kind: str, at: int, call: int | None, facts: str, body: bytes | None
) -> Entry:
    parsed = codec.parse(facts, row)
    if kind not in _KINDS or type(parsed) is not dict or not is_instant(at):
        raise Corrupt(f"{row} is unreadable", row=row)
    return Entry(_KINDS[kind], at, call, parsed, body)


_KINDS = {kind.value: kind for kind in Kind}
_OUTCOMES = frozenset({Kind.SUCCEEDED, Kind.FAILED, Kind.CLEARED})
