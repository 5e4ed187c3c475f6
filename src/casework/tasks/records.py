"""Tasks as users see them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, Generic, NoReturn, TypeVar

from casework.errors import Invalid
from casework.names import check_name, check_names

T_co = TypeVar("T_co", covariant=True)

#: The kinds of task that an agent opens: for a tool's call, and for a LangGraph `interrupt`.
TOOL_APPROVAL, INTERRUPT = "tool_approval", "agent_interrupt"


class TaskState(StrEnum):
    """Where a task stands. The first three are pending, and the others final.

    Attributes:
        OPEN: It is in the queue.
        CLAIMED: One person holds it.
        ESCALATED: Its due instant has passed, and further roles may decide it.
        DECIDED: A person has approved or denied it.
        EXPIRED: Nobody decided in time.
        CANCELLED: The question was withdrawn.
    """

    OPEN = "open"
    CLAIMED = "claimed"
    ESCALATED = "escalated"
    DECIDED = "decided"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Priority(StrEnum):
    """A task's place in the queue.

    Attributes:
        URGENT: First.
        HIGH: Before the usual.
        NORMAL: The default.
        LOW: Last.
    """

    URGENT = "urgent"
    HIGH = "high"
    NORMAL = "normal"
    LOW = "low"


class OnExpiry(StrEnum):
    """What it means when nobody has decided a task by its due instant.

    Attributes:
        DENY: It counts as denied.
        ESCALATE: The roles in `escalate_to` are added, and it waits on.
        PROCEED: It counts as approved. This needs `unattended=True`.
    """

    DENY = "deny"
    ESCALATE = "escalate"
    PROCEED = "proceed"


@dataclass(frozen=True, init=False)
class Actor:
    """A person, with the roles that your own system vouches for.

    Args:
        name: A stable id. Names and roles are compared exactly.
        roles: What they may decide, such as `["finance"]`.

    Raises:
        Invalid: The name or a role is malformed.
    """

    name: str
    roles: tuple[str, ...]

    def __init__(self, name: str, roles: Iterable[str] = ()) -> None:
        object.__setattr__(self, "name", check_name(name, "the actor's name"))
        object.__setattr__(self, "roles", check_names(roles, "roles"))


class _NotABoolean(Invalid, TypeError):
    pass


@dataclass(frozen=True)
class Decision(Generic[T_co]):
    """How a task ended. Test `approved`: using the decision itself as a condition raises.

    Attributes:
        task_id: The task's id.
        approved: Whether to go ahead.
        proposal: The proposal, as amended.
        amended: Whether the person changed it.
        by: Who decided, or `None` if it expired.
        reason: Why.
        expired: Whether nobody decided in time.
        at: When it was decided, or expired.
        approvers: All who approved it, in order. Empty for a denial and an expiry.
    """

    task_id: str
    approved: bool
    proposal: T_co
    amended: bool
    by: str | None
    reason: str | None
    expired: bool
    at: datetime
    approvers: tuple[str, ...] = ()

    def __bool__(self) -> NoReturn:
        raise _NotABoolean("a decision would be true even when it denies: test decision.approved")


@dataclass(frozen=True)
class Task:
    """A question for a person. Values come as plain data, without their classes.

    Attributes:
        id: Its id.
        kind: What sort of question it is.
        summary: The question.
        proposal: What is to be approved. While it is pending, that is as last amended.
        evidence: What helps to decide.
        confidence: How sure the proposer is, from 0 to 1.
        cost: What the proposal would cost.
        roles: A person needs one of these. With none, anyone may act.
        exclude: The people who may never act.
        priority: Its place in the queue.
        due: When it expires, if ever.
        on_expiry: What happens then.
        escalate_to: The roles that an escalation adds.
        case_id: The case that it belongs to.
        run_id: The run that opened it.
        opened_at: When it was opened.
        state: Where it stands.
        holder: Who has claimed it.
        decision: How it was decided, once it has been or has expired.
        amendable: False with no proposal, for an effect's approval, and where it was opened so.
        answer_schema: For a graph's input gate, the JSON Schema of the answer, which is given as
            the amendment.
        refusal: Why the run's worker refused the last approval, if the task is pending again for
            that.
        count: How many different people must approve.
        approvers: While it is pending, those who have approved so far.
        revision: Counts the changes to its proposal. Give it to `decide`.
        remarks: The reasons that `decision` does not have, each after its person's name: those
            of earlier approvers, and of approvals that the run's worker refused.
    """

    id: str
    kind: str
    summary: str
    proposal: Any
    evidence: Any
    confidence: float | None
    cost: Decimal | None
    roles: tuple[str, ...]
    exclude: tuple[str, ...]
    priority: Priority
    due: datetime | None
    on_expiry: OnExpiry
    escalate_to: tuple[str, ...]
    case_id: str | None
    run_id: str | None
    opened_at: datetime
    state: TaskState
    holder: str | None
    decision: Decision[Any] | None
    amendable: bool
    answer_schema: dict[str, Any] | None
    refusal: str | None = None
    count: int = 1
    approvers: tuple[str, ...] = ()
    revision: int = 0
    remarks: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class TaskChange:
    """One line of a task's history.

    Attributes:
        action: What was done, such as `claimed` or `approved`.
        at: When.
        recorded_at: When it was written, which differs from `at` if it was backdated.
        by: Who did it.
        displaced: Who lost the task to a take-over or an escalation.
    """

    action: str
    at: datetime
    recorded_at: datetime
    by: str | None
    displaced: str | None


@dataclass(frozen=True)
class TaskSweep:
    """What one sweep did itself.

    Attributes:
        expired: How many tasks it expired.
        escalated: How many it escalated.
        unreadable: The rows that it could not read, and passed over.
    """

    expired: int = 0
    escalated: int = 0
    unreadable: tuple[str, ...] = ()
