"""The parts of the stored format that a definition needs too, and that load without the rest."""

from enum import StrEnum
from typing import NamedTuple, Self


class Traits(NamedTuple):
    """What the engine, and whoever reads a journal without the code, know of a kind of call."""

    #: The reason of a run that waits for such a call. It may name the fields of `Called`.
    waiting: str = "waiting for {call_kind} {name}"
    #: Whether it waits for someone outside the run, who has to be told if the run gives it up.
    is_external: bool = False
    #: Whether it changes nothing, so that a request whose run made it can be served again.
    is_harmless: bool = False
    #: The `TimedOut` that it ends with when it is due. Without one it succeeds then.
    timed_out: str | None = None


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
        ONCE: Taking the name of an effect with `once=`, or the result of its first call.
        UPDATE: A handler's reply to an update.
    """

    traits: Traits

    def __new__(cls, value: str, traits: Traits | None = None) -> Self:
        member = str.__new__(cls, value)
        member._value_, member.traits = value, traits or Traits()
        return member

    STEP = "step", Traits(is_harmless=True)
    EFFECT = "effect"
    OPERATION = "operation"
    TIMER = "timer", Traits("sleeping{until}", is_harmless=True)
    WAIT = (
        "wait",
        Traits(
            "waiting for the event {name}{until}",
            is_external=True,
            timed_out="no event {name} came in time",
        ),
    )
    CHILD = "child", Traits("waiting for child {name} (run {child})")
    TASK = "task", Traits("waiting for a person to decide task {task}", is_external=True)
    DEADLINE = (
        "deadline",
        Traits("waiting for the deadline {name}", is_external=True, is_harmless=True),
    )
    ONCE = "once", Traits("waiting for another call of {name} with its `once` name", True)
    UPDATE = "update"
    DATA = "data"


class Seen(StrEnum):
    """What observing an operation's job found. The first three are no verdict."""

    RUNNING = "running"
    PAUSED = "paused"
    ERROR = "error"  # observing itself failed
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RETRYABLE = "retryable"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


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
