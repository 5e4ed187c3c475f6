"""Runs and calls as users see them."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from casework.journal.calls import CallStatus
from casework.journal.entries import CallKind
from casework.journal.rows import RunStatus


@dataclass(frozen=True)
class Run:
    """One execution of a workflow. `reason` says why it is not moving, or why it ended badly."""

    id: str
    workflow: str
    status: RunStatus
    reason: str | None
    key: str | None
    label: str | None
    case_id: str | None
    parent_id: str | None
    started_by: str | None
    created_at: datetime
    updated_at: datetime
    #: Set when a late result contradicted a verdict, or a call linked an external id that another
    #: call has. Resuming the run acknowledges it.
    flag: str | None
    #: What its calls and its finished children have reported with `current_call().spend`.
    spent: Decimal
    erased: bool
    version: str | None
    priority: int
    exclusive: str | None
    #: The run that goes on in its place, if it ended with `ctx.restart`.
    successor_id: str | None
    #: The limit that has paused it.
    exhausted: str | None


@dataclass(frozen=True)
class Attempt:
    """One try of a step or an effect."""

    number: int
    status: CallStatus
    worker: str
    started_at: datetime
    ended_at: datetime | None
    error: str | None
    spent: Decimal
    #: As given to `current_call().link`.
    external_id: str | None


@dataclass(frozen=True)
class Call:
    """One use of a step, effect, operation, timer, wait or child. Values come as plain data."""

    id: int
    kind: CallKind
    name: str
    status: CallStatus
    #: By name. A step's are not kept.
    arguments: dict[str, Any] | None
    #: Of the arguments that the result belongs to.
    digest: str | None
    #: An effect's, the same in every attempt.
    key: str | None
    attempts: tuple[Attempt, ...]
    started_at: datetime
    ended_at: datetime | None
    #: When a timer or wait is over, or when the next attempt may start.
    due: datetime | None
    result: Any
    error: str | None
    traceback: str | None
    child_id: str | None
    task_id: str | None
    #: What ended the doubt, if there was one: `"check"` or `"repair"`.
    settled_by: str | None
    #: Whether an attempt reported late, and otherwise than a check or a repair had ruled.
    contradicted: bool
    #: An operation's, once it has been submitted.
    receipt: Any
    #: In a graph, the node that made it.
    label: str | None
    #: Who approved it, in a task or by a grant.
    approved_by: str | None
    #: `"approval"` or `"locks"`, while its next attempt waits for that.
    waits_for: str | None
    #: While it can be repaired, names this very doubt. Give it to `runs.repair`.
    doubt: str | None = None


@dataclass(frozen=True)
class Intervention:
    """Something an operator did to a run, such as `pause`, `repair`, `retry` or `grant`."""

    action: str
    at: datetime
    by: str
    reason: str | None
    call: int | None = None
    verdict: str | None = None
    force: bool = False
    #: Why the worker turned down a repair's result.
    rejected: str | None = None
    #: What a raised limit, a move or a grant changed.
    detail: str | None = None
    #: The attempt that a repair's verdict was about.
    attempt: int | None = None


@dataclass(frozen=True)
class Grant:
    """An approval given in advance. It covers calls that have at least these `arguments`."""

    id: int
    effect: str
    by: str
    at: datetime
    arguments: dict[str, Any]
    #: `None` for any number.
    uses: int | None
    used: int
    expires_at: datetime | None
    revoked: bool


@dataclass(frozen=True)
class Grounds:
    """A decision that the workflow recorded with `ctx.record`."""

    name: str
    value: Any
    at: datetime
    call: int


@dataclass(frozen=True)
class Chunk:
    """Something that a call emitted. Drop those of an attempt once a later one has begun."""

    position: int
    call: int
    attempt: int
    value: Any
    at: datetime


@dataclass(frozen=True)
class Link:
    """The attempt that an external id belongs to."""

    external_id: str
    run_id: str
    call: int
    attempt: int


@dataclass(frozen=True)
class VersionInUse:
    """A version that live runs need, and whether any worker has it."""

    workflow: str
    version: str | None
    runs: int
    served: bool
