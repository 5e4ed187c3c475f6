"""The records of a journal, one class for each kind. This file defines the stored format.

A record's own fields are its *facts*: ids, names and numbers, which are hashed and kept for good.
Content goes in `body`, which can be erased. Facts are written as JSON in the order in which they
are declared here, less those that have their default.
"""

import inspect
from collections.abc import Callable
from enum import StrEnum
from functools import cache
from operator import attrgetter
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from casework.clock import is_instant
from casework.errors import Corrupt
from casework.journal.kinds import CallKind as CallKind
from casework.journal.kinds import Cause as Cause
from casework.journal.kinds import Seen as Seen

#: Raised when a release would replay older journals differently. Older workers refuse newer runs.
ENGINE = 1


#: The kinds that change the outside world, and those that run a function in attempts.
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


NO_VERDICT = frozenset({Seen.RUNNING, Seen.PAUSED, Seen.ERROR})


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


class Record(Struct, gc=False):
    """The first three fields are columns. The others are facts that any record may have."""

    kind: ClassVar[str]

    at: int = 0
    #: The number of the call that it is about, or 0 if it is about the run.
    call: int = 0
    body: bytes | None = None
    #: A decimal, which is added to what the run has spent.
    spent: str | None = None
    #: When the run's owner took it from the mailbox. Workflow code lives by this time.
    read_at: int | None = None
    #: Whether the code had been stopped for repair, and so has not got past this record.
    unseen: bool = False

    @property
    def ends_wait(self) -> bool:
        """Whether it is the outcome of a wait, a gate or a child. All other mail is urgent."""
        return False

    def facts(self) -> dict[str, Any]:
        return {
            key: value
            for name, key, default in _FACTS[type(self)]
            if (value := getattr(self, name)) != default
        }


# The run


class Started(Record, kw_only=True):
    """The run exists. Its body has the input, that input's digest, and the run's secret."""

    kind = "started"
    workflow: str
    engine: int
    trace: str | None = None
    queue: str | None = None
    earlier_starters: tuple[str, ...] = ()
    case: str | None = None
    limits: dict[str, Any] | None = None
    spent: str | None = None
    #: When the copy of the store was taken that its parent is in.
    taken_at: int | None = None


class Began(Record, kw_only=True):
    """The code was first entered."""

    kind = "began"
    checks: Checks = Checks.NONE


class Upgraded(Record):
    """From here on, a run that format 1 began has its I/O checked."""

    kind = "upgraded"


class Patched(Record, kw_only=True):
    """`ctx.patched` answered `True`."""

    kind = "patched"
    name: str


class Rewound(Record):
    """The clock has been put back, and the code's time goes back with it."""

    kind = "rewound"


class Requested(Record, kw_only=True):
    """An update, recorded when its handler begins. The body has its argument."""

    kind = "requested"
    update: str
    name: str
    #: Whether the code had no such handler. One that is added later must not run in a replay.
    unhandled: bool = False

    @property
    def ends_wait(self) -> bool:
        return True


class Emitted(Record):
    """The code's chunks so far are in the run's stream, and a replay must not add them again."""

    kind = "emitted"


class Spoiled(Record):
    """A memory that the run's replay needs has been erased."""

    kind = "spoiled"


class Flagged(Record, kw_only=True):
    """Someone should compare the run with the outside system."""

    kind = "flagged"
    why: str


class Ended(Record, kw_only=True):
    """The run's final status. Its body is the result or the exception."""

    kind = "ended"
    status: str
    #: For a retry: how many records the code had seen when the failure began, the calls that
    #: raised it, and whether it was a timeout of the code's own.
    since: int | None = None
    failed: list[int] | None = None
    timeout: bool | None = None
    successor: str | None = None


# What operators do. The body has their reason.


class OperatorRecord(Record, kw_only=True):
    by: str


class Paused(OperatorRecord):
    kind = "paused"


class Resumed(OperatorRecord):
    kind = "resumed"


class CancelRequested(OperatorRecord, kw_only=True):
    kind = "cancel_requested"
    force: bool
    #: Whether the run's deadline asked for it.
    overdue: bool = False


class Retried(OperatorRecord, kw_only=True):
    """A failed run goes on."""

    kind = "retried"
    #: The calls to make again, and those of them that go on with their failed child.
    again: list[int]
    adopt: list[int]
    #: The first and last of the calls made after the failure, which a replay may not meet.
    loose: tuple[int, int] | None


class Limited(OperatorRecord, kw_only=True):
    """A limit was raised."""

    kind = "limited"
    limit: str
    old: Any
    new: Any


class Granted(OperatorRecord, kw_only=True):
    """An approval was given in advance. The body also has the arguments that it covers."""

    kind = "granted"
    grant: int
    effect: str
    roles: tuple[str, ...]
    uses: int | None = None
    expires: int | None = None


class Revoked(OperatorRecord, kw_only=True):
    kind = "revoked"
    grant: int


class Moved(OperatorRecord, kw_only=True):
    """The run was moved to another version of its workflow."""

    kind = "moved"
    old: str | None
    new: str | None


class Detached(OperatorRecord):
    """The run gave up its exclusive name."""

    kind = "detached"


class Copied(OperatorRecord, kw_only=True):
    """The store is a copy, so its original may have taken the run further."""

    kind = "copied"
    taken_at: int


class Trusted(OperatorRecord):
    """The copy is known to be up to date."""

    kind = "trusted"


class Noted(OperatorRecord, kw_only=True):
    """A message for the run's code: an edit to its graph."""

    kind = "noted"
    edit: str | None
    revision: int


class Repaired(OperatorRecord, kw_only=True):
    """A verdict on a call in doubt. The body also has the result, if it is said to have one."""

    kind = "repaired"
    verdict: Verdict
    by: str
    on_attempt: int | None = None
    #: Whether the result failed the model's validators, so that the verdict does not count.
    rejected: bool = False


# A call on its way


class Called(Record, kw_only=True):
    """The code made a call. Its body has the digest, the arguments and an effect's key.

    If it names a worker, it is also the intent of the first attempt, which saves a commit.
    """

    kind = "called"
    call_kind: CallKind = msgspec.field(name="kind")
    name: str
    label: str | None = None
    due: int | None = None
    child: str | None = None
    #: Whether it goes on with a child that failed before a retry.
    adopted: bool = False
    spent: str | None = None
    grant: int | None = None
    approved_by: str | None = None
    gate: Gate | None = None
    task: str | None = None
    #: The call that took the `once` name under which this effect is made.
    once: int | None = None
    worker: str | None = None
    generation: int | None = None
    timeout: int | None = None


class Gated(Record):
    """The call waits for a lock."""

    kind = "gated"


class Throttled(Record, kw_only=True):
    """The call waits for its turn under a rate."""

    kind = "throttled"
    due: int


class Cleared(Record, kw_only=True):
    """The call was approved, or may try for its locks again. The body is the decision."""

    kind = "cleared"
    gate: Gate
    approved_by: str | None = None

    @property
    def ends_wait(self) -> bool:
        return True


class Attempted(Record, kw_only=True):
    """The intent of an attempt. It is durable before the function is called."""

    kind = "attempted"
    worker: str | None = None
    generation: int | None = None
    #: An effect's, for whoever finds the worker gone.
    timeout: int | None = None
    locks: bool = False
    number: int | None = None


class Suspected(Record, kw_only=True):
    """The original of this copy may have made an attempt."""

    kind = "suspected"
    cause: Cause
    taken_at: int


class Spent(Record, kw_only=True):
    """What an attempt that is still at work has spent since its last such report."""

    kind = "spent"
    attempt: int
    number: int


class Setback(Record, kw_only=True):
    """An attempt gave no result. The body is its exception, if it raised one."""

    attempt: int
    cause: Cause
    #: Whether this was inferred, from a crash or a timeout. The attempt may still report.
    presumed: bool = False
    #: When the next attempt may start.
    due: int | None = None


class Missed(Setback):
    """An effect's attempt did not happen, or a step's failed."""

    kind = "missed"


class Doubted(Setback, kw_only=True):
    """Nobody knows whether an effect's attempt happened."""

    kind = "doubted"
    #: When it stopped sending, or can be taken to have. Unset while its code still runs.
    quiet: int | None = None
    #: What was wrong with a result that could not be stored.
    why: str | None = None
    #: Whether work that it had started was still running when it raised.
    left_work: bool = False


class Checked(Record, kw_only=True):
    """A check did not find the effect. The body is its exception, if it raised one."""

    kind = "checked"
    answer: Answer
    #: When to check again. `None` is when the attempt has returned.
    due: int | None = 0
    #: When "not landed" begins to count, by the steady clock.
    settled_at: int | None = None


class Stuck(Record, kw_only=True):
    """The call needs a person. The body has the schema of its result."""

    kind = "stuck"
    why: str


class Observed(Record, kw_only=True):
    """News of an operation's job. The body is its result or its failure."""

    kind = "observed"
    state: Seen
    job: int
    why: str | None = None
    due: int | None = None
    spent: str | None = None
    #: Whether it was cancelled because the run asked for that.
    wished: bool = False


class GivenUp(Record):
    """The code no longer wants a child or an operation, which is to be cancelled."""

    kind = "given_up"


# How a call ended


class Succeeded(Record, kw_only=True):
    """The body is the result."""

    kind = "succeeded"
    #: Where the result is from: an attempt, a check, or an event with this source and id.
    attempt: int | None = None
    checked: bool = False
    event: tuple[str, str] | None = None
    sent_at: int | None = None
    #: Whether the body holds references to memories in place of the memories.
    refers: bool = False
    #: Whether a decision's amendment has passed the model's validators.
    judged: bool = False
    #: Never stored: the memories that the body refers to.
    resolved: bytes | None = None

    @property
    def ends_wait(self) -> bool:
        return self.attempt is None


class Failed(Record, kw_only=True):
    """The body is the exception, unless that of the last attempt stands."""

    kind = "failed"
    #: A child's final status, or whether a limit kept it from starting.
    status: str | None = None
    refused: bool = False
    #: Of an approval that was not given: whether its task was decided, or only closed.
    gate: Gate | None = None
    decided: bool | None = None
    #: Whether the effect made no attempt because its run no longer has its `once` name.
    name_lost: bool = False

    @property
    def ends_wait(self) -> bool:
        return True


class Unknown(Record):
    """The doubt stays for good, and the code gets `InDoubt`."""

    kind = "unknown"


class Withdrawn(Record):
    """The code cancelled the call."""

    kind = "withdrawn"


def attempt_of(record: Record) -> int | None:
    """The attempt whose end the record reports, if it is such a report."""
    return record.attempt if isinstance(record, Setback | Succeeded) else None


def event_of(record: Record) -> tuple[str, str] | None:
    return record.event if isinstance(record, Succeeded) else None


def encode(record: Record) -> str:
    form, read = _stored_form(type(record))
    return _ENCODER.encode(form(*read(record))).decode()


@cache
def _stored_form(cls: type[Record]) -> tuple[type[Struct], Callable[[Record], Any]]:
    """A struct of the facts alone, since msgspec leaves out defaults faster than Python can."""
    facts, required = _FACTS[cls], object()
    fields = [(key, Any, required if d is msgspec.NODEFAULT else d) for _, key, d in facts]
    form = msgspec.defstruct(cls.__name__, fields, omit_defaults=True, gc=False)
    return form, attrgetter(*(name for name, _, _ in facts))


def decode(
    row: str, kind: str, at: int, call: int | None, facts: str, body: bytes | None
) -> Record:
    """`row` names the stored row, for the error."""
    try:
        record: Record = _DECODERS[kind].decode(facts)
    except (KeyError, TypeError, ValueError, RecursionError, msgspec.DecodeError):
        raise Corrupt(f"{row} is unreadable", row=row) from None
    if not is_instant(at):
        raise Corrupt(f"{row} is unreadable", row=row)
    record.at, record.call, record.body = at, call or 0, body
    return record


def _stored_facts(cls: type[Record]) -> list[tuple[str, str, Any]]:
    """Each one's attribute, key and default. The common ones come last, unless declared again."""
    own = [
        name
        for base in cls.__mro__[cls.__mro__.index(Record) - 1 :: -1]
        for name in inspect.get_annotations(base)
    ]
    names = [*reversed(dict.fromkeys(reversed(own))), "spent", "read_at", "unseen"]
    fields = {each.name: each for each in msgspec.structs.fields(cls)}
    stored = (fields[name] for name in dict.fromkeys(names) if name != "resolved")
    return [(each.name, each.encode_name, each.default) for each in stored]


_CLASSES = [
    cls
    for cls in list(globals().values())
    if isinstance(cls, type) and issubclass(cls, Record) and "kind" in vars(cls)
]
_FACTS = {cls: _stored_facts(cls) for cls in _CLASSES}
_DECODERS = {cls.kind: msgspec.json.Decoder(cls) for cls in _CLASSES}
_ENCODER = msgspec.json.Encoder()
