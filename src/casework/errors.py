"""Every error that casework raises. Each carries its facts as attributes.

A fact with a default is one that only some causes have.
"""

from collections.abc import Sequence
from typing import Any


class CaseworkError(Exception):
    """The root of all of casework's errors."""

    def __init__(self, message: str = "", /, **facts: Any) -> None:
        super().__init__(message)
        self.__dict__.update(facts)


class NotFound(CaseworkError):
    """The tenant has no such thing."""

    what: str
    id: str | None = None


class Conflict(CaseworkError):
    """The request contradicts what is stored. Nothing was changed."""

    #: For a stale write: the version, generation or limit that it named, and the stored one.
    expected: Any = None
    actual: Any = None
    #: What is in the way. `status` is that of the run which holds an exclusive name.
    run_id: str | None = None
    status: str | None = None
    case_id: str | None = None
    task_id: str | None = None


class Invalid(CaseworkError):
    """The request is malformed or past a limit. Nothing was changed."""

    #: For a graph's document, all that is wrong with it.
    problems: tuple[Any, ...] = ()
    #: For a name or a value that is too large or too deep.
    size: int | None = None
    limit: int | None = None


class Corrupt(CaseworkError):
    """A stored row cannot be read, or a journal fails its check."""

    row: str


class Unavailable(CaseworkError):
    """The database cannot be used now. With `may_have_committed`, the write may have happened."""

    may_have_committed: bool = False


class TimedOut(CaseworkError, TimeoutError):
    """A wait or an attempt ran out of time."""

    #: The run whose result, or the kind of event, that was awaited.
    run_id: str | None = None
    kind: str | None = None


class AlreadyFinal(CaseworkError):
    """The thing has ended and can no longer change."""

    status: str


class Forgotten(NotFound):
    """The thing existed, and its content has been removed."""


class InDoubt(CaseworkError):
    """Nobody knows whether an effect happened. It will not be tried again."""

    call: int
    name: str
    key: str


class CallFailed(CaseworkError):
    """A call failed without an exception of its own, as when an operator rules that it did."""

    name: str
    reason: str
    by: str | None = None


class RunFailed(CaseworkError):
    """A run ended with an exception: `error` names its class."""

    run_id: str
    error: str
    message: str
    traceback: str


class RunCancelled(CaseworkError):
    """A run was cancelled."""

    run_id: str


class NeedsRepair(CaseworkError):
    """A run cannot go on until a person acts.

    `run_id` names the run to repair: the one that was awaited, or one of its descendants.
    """

    run_id: str
    reason: str


class Outstanding(CaseworkError):
    """Something cannot be done while `count` other things are unfinished."""

    count: int
    #: The live runs that prevent an erasure.
    runs: Sequence[str] = ()


class Excluded(CaseworkError):
    """This person may never act on the task, or give the grant, whatever their roles."""

    task_id: str | None = None
    actor: str


class WrongRole(CaseworkError):
    """The task or the grant needs one of `roles`, and this person has none of them."""

    task_id: str | None = None
    roles: tuple[str, ...]


class NotPending(CaseworkError):
    """The task has been decided, has expired or was cancelled."""

    task_id: str
    state: str


class AlreadyClaimed(Conflict):
    """Somebody else holds the task."""

    task_id: str
    holder: str


class NotHolder(CaseworkError):
    """Only the person who holds a task can release it."""

    task_id: str


class OnHold(CaseworkError):
    """A legal hold covers something that the erasure would touch. Nothing was erased."""

    what: str
    id: str


class Denied(CaseworkError):
    """A call was not made: its approval was denied or expired, or it lies past `limit`."""

    task_id: str | None = None
    by: str | None = None
    reason: str | None = None
    expired: bool = False
    limit: str | None = None


# Nobody can catch these two. They reach users as the `error` of a `RunFailed`.


class NodeFailed(CaseworkError):
    """What a graph's run fails with: the `node`, and the `edge` if the fault lay on one."""

    node: str | None
    edge: str | None
    reason: str


class Exhausted(NodeFailed):
    """A loop's condition was still true at its bound. The run can be continued."""

    passes: int
