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
    """The tenant has no such thing.

    Attributes:
        what: The sort of thing, such as `"run"`.
        id: The id or name that was asked for.
    """

    what: str
    id: str | None = None


class Conflict(CaseworkError):
    """The request contradicts what is stored. Nothing was changed.

    Attributes:
        expected: For a stale write, the version, generation or limit that it named.
        actual: The stored one.
        run_id: The run that is in the way.
        status: The status of the run that holds an exclusive name.
        case_id: The case that is in the way.
        task_id: The task that is in the way.
    """

    expected: Any = None
    actual: Any = None
    run_id: str | None = None
    status: str | None = None
    case_id: str | None = None
    task_id: str | None = None


class Invalid(CaseworkError):
    """The request is malformed or past a limit. Nothing was changed.

    Attributes:
        problems: For a graph's document, all that is wrong with it.
        size: For a name or a value that is too large or too deep, its size.
        limit: The most that is allowed.
    """

    problems: tuple[Any, ...] = ()
    size: int | None = None
    limit: int | None = None


class Corrupt(CaseworkError):
    """A stored row cannot be read, or a journal fails its check.

    Attributes:
        row: Names the row.
    """

    row: str


class Unavailable(CaseworkError):
    """The database cannot be used now.

    Attributes:
        may_have_committed: Whether the write may have happened all the same. If so, repeat it with
            the same run key or event id.
    """

    may_have_committed: bool = False


class TimedOut(CaseworkError, TimeoutError):
    """A wait or an attempt ran out of time.

    Attributes:
        run_id: The run whose result was awaited.
        kind: The kind of event that was awaited.
        id: The id of the update whose outcome was awaited.
    """

    run_id: str | None = None
    kind: str | None = None
    id: str | None = None


class AlreadyFinal(CaseworkError):
    """The thing has ended and can no longer change.

    Attributes:
        status: How it ended.
    """

    status: str


class Forgotten(NotFound):
    """The thing existed, and its content has been removed."""


class InDoubt(CaseworkError):
    """Nobody knows whether an effect happened. It will not be tried again.

    Attributes:
        call: The call's id in the run's history.
        name: The effect's name.
        key: The call's key, to look for in the outside system.
    """

    call: int
    name: str
    key: str


class CallFailed(CaseworkError):
    """A call failed without an exception of its own, as when an operator rules that it did.

    Attributes:
        name: The name of the effect or the operation.
        reason: What the operator or the observation said.
        by: The operator, if it was one.
    """

    name: str
    reason: str
    by: str | None = None


class RunFailed(CaseworkError):
    """A run ended with an exception.

    Attributes:
        run_id: The run's id.
        error: The name of the exception's class.
        message: The exception's text.
        traceback: Where it was raised, as text.
    """

    run_id: str
    error: str
    message: str
    traceback: str


class RunCancelled(CaseworkError):
    """A run was cancelled.

    Attributes:
        run_id: The run's id.
    """

    run_id: str


class NeedsRepair(CaseworkError):
    """A run cannot go on until a person acts.

    Attributes:
        run_id: The run to repair: the one that was awaited, or one of its descendants.
        reason: Why it has stopped.
    """

    run_id: str
    reason: str


class Outstanding(CaseworkError):
    """Something cannot be done while other things are unfinished.

    Attributes:
        count: How many of those there are.
        runs: The live runs that prevent an erasure.
    """

    count: int
    runs: Sequence[str] = ()


class Excluded(CaseworkError):
    """This person may never act on the task, or give the grant, whatever their roles.

    Attributes:
        task_id: The task's id, or `None` for a grant.
        actor: The person's name.
    """

    task_id: str | None = None
    actor: str


class WrongRole(CaseworkError):
    """The task or the grant needs one of `roles`, and this person has none of them.

    Attributes:
        task_id: The task's id, or `None` for a grant.
        roles: The roles, of which one is enough.
    """

    task_id: str | None = None
    roles: tuple[str, ...]


class NotPending(CaseworkError):
    """The task has been decided, has expired or was cancelled.

    Attributes:
        task_id: The task's id.
        state: Its `TaskState`.
    """

    task_id: str
    state: str


class AlreadyClaimed(Conflict):
    """Somebody else holds the task.

    Attributes:
        task_id: The task's id.
        holder: Who holds it.
    """

    task_id: str
    holder: str


class NotHolder(CaseworkError):
    """Only the person who holds a task can release it.

    Attributes:
        task_id: The task's id.
    """

    task_id: str


class OnHold(CaseworkError):
    """A legal hold covers something that the erasure would touch. Nothing was erased.

    Attributes:
        what: The sort of thing that is held.
        id: Its id.
    """

    what: str
    id: str


class Denied(CaseworkError):
    """A call was not made: its approval was denied or expired, or it lies past `limit`.

    Attributes:
        task_id: The task that asked for approval.
        by: Who denied it.
        reason: Why they did.
        expired: Whether nobody decided in time.
        limit: The name of the limit that forbids the call.
    """

    task_id: str | None = None
    by: str | None = None
    reason: str | None = None
    expired: bool = False
    limit: str | None = None


class Rejected(CaseworkError):
    """A run did not carry out an update, and goes on.

    Attributes:
        error: The class of what its handler raised: `"Invalid"` too if the argument did not fit,
            and `"NotFound"` if the run had no such handler.
        message: That exception's message.
    """

    error: str
    message: str


# Nobody can catch these two. They reach users as the `error` of a `RunFailed`.


class NodeFailed(CaseworkError):
    """What a graph's run fails with: the `node`, and the `edge` if the fault lay on one."""

    node: str | None
    edge: str | None
    reason: str


class Exhausted(NodeFailed):
    """A loop's condition was still true at its bound. The run can be continued."""

    passes: int
