"""Runs and calls as users see them."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from casework.journal.calls import CallStatus
from casework.journal.records import CallKind
from casework.journal.rows import RunStatus


@dataclass(frozen=True)
class Run:
    """One execution of a workflow.

    Attributes:
        id: Its id.
        workflow: The name of its workflow or graph.
        status: Where it stands.
        reason: Why it is not moving, or why it ended badly.
        key: The key that it was started with.
        label: The text to search for it by.
        case_id: The case that it belongs to.
        parent_id: The run whose child it is.
        started_by: Who started it.
        created_at: When it was stored.
        updated_at: When it last changed.
        flag: Set when a late result contradicted a verdict, or a call linked an external id that
            another call has. Resuming the run acknowledges it.
        spent: What its calls and its finished children have reported with `current_call().spend`.
        erased: Whether its payloads have been erased.
        version: The version of the workflow that it needs.
        priority: A higher number starts first.
        exclusive: The exclusive name that it was started with.
        successor_id: The run that goes on in its place, if it ended with `ctx.restart`.
        exhausted: The limit that has paused it.
        tags: Those that it was started with, or has inherited.
        progress: What its code last gave to `ctx.progress`, as plain data.
    """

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
    flag: str | None
    spent: Decimal
    erased: bool
    version: str | None
    priority: int
    exclusive: str | None
    successor_id: str | None
    exhausted: str | None
    tags: dict[str, str] = field(default_factory=dict, hash=False, kw_only=True)
    progress: Any = field(default=None, hash=False, kw_only=True)


@dataclass(frozen=True)
class Attempt:
    """One try of a step or an effect.

    Attributes:
        number: Its number within the call, from 1.
        status: Where it stands.
        worker: The worker that made it.
        started_at: When it began.
        ended_at: When it ended, if it has.
        error: What went wrong, if anything did.
        spent: What it reported with `current_call().spend`.
        external_id: As given to `current_call().link`.
    """

    number: int
    status: CallStatus
    worker: str
    started_at: datetime
    ended_at: datetime | None
    error: str | None
    spent: Decimal
    external_id: str | None


@dataclass(frozen=True)
class Call:
    """One use of a step, effect, operation, timer, wait or child. Values come as plain data.

    Attributes:
        id: Its number within the run, by which a repair names it.
        kind: What it uses.
        name: The name of the function, the event's kind, or the like.
        status: Where it stands.
        arguments: By name. A step's are not kept.
        digest: Of the arguments that the result belongs to.
        key: An effect's, the same in every attempt.
        attempts: Its tries, in order.
        started_at: When the workflow made it.
        ended_at: When it ended, if it has.
        due: When a timer or wait is over, or when the next attempt may start.
        result: What it gave, if it succeeded.
        error: What went wrong, if anything did.
        traceback: Where that was raised, as text.
        child_id: The run that it started, if it is a child.
        task_id: The task that it opened, if any.
        settled_by: What ended the doubt, if there was one: `"check"` or `"repair"`.
        contradicted: Whether an attempt reported late, and otherwise than a check or a repair had
            ruled.
        receipt: An operation's, once it has been submitted.
        label: In a graph, the node that made it.
        approved_by: Who approved it, in a task or by a grant.
        waits_for: `"approval"` or `"locks"`, while its next attempt waits for that.
        doubt: While it can be repaired, names this very doubt. Give it to `runs.repair`.
    """

    id: int
    kind: CallKind
    name: str
    status: CallStatus
    arguments: dict[str, Any] | None
    digest: str | None
    key: str | None
    attempts: tuple[Attempt, ...]
    started_at: datetime
    ended_at: datetime | None
    due: datetime | None
    result: Any
    error: str | None
    traceback: str | None
    child_id: str | None
    task_id: str | None
    settled_by: str | None
    contradicted: bool
    receipt: Any
    label: str | None
    approved_by: str | None
    waits_for: str | None
    doubt: str | None = None


@dataclass(frozen=True)
class Intervention:
    """Something an operator did to a run, such as `pause`, `repair`, `retry` or `grant`.

    Attributes:
        action: What was done.
        at: When.
        by: Who did it.
        reason: Why.
        call: For a repair, the call's id.
        verdict: For a repair, the verdict.
        force: For a cancel, whether it was by force.
        rejected: Why the worker turned down a repair's result.
        detail: What a raised limit, a move or a grant changed.
        attempt: The attempt that a repair's verdict was about.
    """

    action: str
    at: datetime
    by: str
    reason: str | None
    call: int | None = None
    verdict: str | None = None
    force: bool = False
    rejected: str | None = None
    detail: str | None = None
    attempt: int | None = None


@dataclass(frozen=True)
class Grant:
    """An approval given in advance.

    Attributes:
        id: Its number within the run, for `runs.revoke`.
        effect: The name of the effect that it approves.
        by: Who gave it.
        at: When.
        arguments: It covers calls that have at least these.
        uses: How many calls it covers, or `None` for any number.
        used: How many have used it.
        expires_at: When it ends, if ever.
        revoked: Whether it was revoked.
    """

    id: int
    effect: str
    by: str
    at: datetime
    arguments: dict[str, Any]
    uses: int | None
    used: int
    expires_at: datetime | None
    revoked: bool


@dataclass(frozen=True)
class Grounds:
    """A decision that the workflow recorded with `ctx.record`.

    Attributes:
        name: What was decided.
        value: The grounds, as plain data.
        at: When it was recorded.
        call: Its id in the run's history.
    """

    name: str
    value: Any
    at: datetime
    call: int


@dataclass(frozen=True)
class Chunk:
    """Something that a call emitted. Drop those of an attempt once a later one has begun.

    Attributes:
        position: Its place in the run's stream. Pass it as `after=` to go on from there.
        call: The id of the call that emitted it, or 0 for the workflow's own `ctx.emit`.
        attempt: The number of that call's attempt.
        value: What was emitted, as plain data.
        at: When.
    """

    position: int
    call: int
    attempt: int
    value: Any
    at: datetime


@dataclass(frozen=True)
class Link:
    """The attempt that an external id belongs to.

    Attributes:
        external_id: The id in the outside system.
        run_id: The run's id.
        call: The call's id in that run.
        attempt: The attempt's number.
    """

    external_id: str
    run_id: str
    call: int
    attempt: int


@dataclass(frozen=True)
class VersionInUse:
    """A version of a workflow that live runs need.

    Attributes:
        workflow: The workflow's name.
        version: The version, or `None` for the unversioned one.
        runs: How many live runs need it.
        served: Whether any worker has it.
    """

    workflow: str
    version: str | None
    runs: int
    served: bool


@dataclass(frozen=True)
class BulkReport:
    """What an action on many runs did.

    Attributes:
        done: How many runs it was applied to, or had been already.
        refused: For each of the others, by its id, the reason.
    """

    done: int
    refused: dict[str, str]


@dataclass(frozen=True)
class LockUser:
    """A call that holds a lock, or waits for it.

    Attributes:
        run_id: Its run.
        call: Its id in that run.
        shared: Whether it shares the lock with others that do.
        since: When it first asked for the lock.
    """

    run_id: str
    call: int
    shared: bool
    since: datetime


@dataclass(frozen=True)
class Lock:
    """A name that some call holds or waits for.

    Attributes:
        name: The lock's name, or its digest if only calls made by release 0.1 have asked for it.
        holders: The calls that have it, oldest first, up to 100.
        waiters: The calls that wait for it, oldest first, up to 100.
        waiting: How many wait in all.
    """

    name: str
    holders: tuple[LockUser, ...]
    waiters: tuple[LockUser, ...]
    waiting: int


@dataclass(frozen=True)
class ScheduleStatus:
    """One schedule of a workflow.

    Attributes:
        workflow: The workflow's name.
        cron: Its cron expression.
        tz: Its time zone.
        next_at: Its next slot. One that lies in the past means that no worker keeps the schedule.
        last_run: The id of the last run that it started.
        paused_by: Who has paused it, if anyone has.
        pause_reason: Why.
        skipped_at: The last slot that started no run.
        skipped_why: `"overlap"`, `"paused"` or `"missed"`.
    """

    workflow: str
    cron: str
    tz: str
    next_at: datetime | None
    last_run: str | None
    paused_by: str | None
    pause_reason: str | None
    skipped_at: datetime | None
    skipped_why: str | None
