"""The records of a journal. docs/architecture.md lists each kind's facts and payload."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from casework import codec
from casework.clock import is_instant
from casework.errors import Corrupt


class Kind(StrEnum):
    # The run
    STARTED = "started"
    BEGAN = "began"
    PATCHED = "patched"
    PAUSED = "paused"
    RESUMED = "resumed"
    CANCEL_REQUESTED = "cancel_requested"
    SPOILED = "spoiled"  # a memory that its replay needs has been erased
    ENDED = "ended"
    # A call on its way
    CALLED = "called"
    ATTEMPTED = "attempted"
    MISSED = "missed"  # an attempt did not happen, or a step's attempt failed
    DOUBTED = "doubted"
    CHECKED = "checked"
    STUCK = "stuck"
    REPAIRED = "repaired"
    CHILD_CANCELLED = "child_cancelled"
    # How a call ended
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"
    WITHDRAWN = "withdrawn"


class CallKind(StrEnum):
    """What a call uses."""

    STEP = "step"
    EFFECT = "effect"
    TIMER = "timer"
    WAIT = "wait"
    CHILD = "child"
    TASK = "task"
    DEADLINE = "deadline"
    DATA = "data"  # casework's own data, through `ctx`


class Cause(StrEnum):
    """Why an attempt gave no result."""

    ERROR = "error"
    REFUSED = "refused"  # an exception in `fails_on`
    TIMEOUT = "timeout"
    CRASH = "crash"  # its worker died or lost its lease
    STOPPED = "stopped"  # its worker shut down
    UNSENT = "unsent"  # the intent was committed, and the function was never called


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


@dataclass(slots=True)
class Entry:
    """`facts` stay for good, so they hold no content; `body` is the payload, and can be erased."""

    kind: Kind
    at: int
    call: int | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    body: bytes | None = None
    #: Never stored: the memories that `body` refers to, if its facts say that it does.
    resolved: bytes | None = None

    @property
    def ends_wait(self) -> bool:
        """Whether this is the outcome of a wait or a child, and not of an attempt."""
        return self.kind in (Kind.SUCCEEDED, Kind.FAILED) and "attempt" not in self.facts


def from_columns(
    row: str, kind: str, at: int, call: int | None, facts: str, body: bytes | None
) -> Entry:
    parsed = codec.parse(facts, row)
    if kind not in _KINDS or type(parsed) is not dict or not is_instant(at):
        raise Corrupt(f"{row} is unreadable", row=row)
    return Entry(_KINDS[kind], at, call, parsed, body)


_KINDS = {kind.value: kind for kind in Kind}
