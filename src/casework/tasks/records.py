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


class TaskState(StrEnum):
    """The first three are pending, and the others final."""

    OPEN = "open"
    CLAIMED = "claimed"
    ESCALATED = "escalated"
    DECIDED = "decided"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Priority(StrEnum):
    URGENT = "urgent"
    HIGH = "high"
    NORMAL = "normal"
    LOW = "low"


class OnExpiry(StrEnum):
    DENY = "deny"
    ESCALATE = "escalate"
    PROCEED = "proceed"


@dataclass(frozen=True, init=False)
class Actor:
    """A person, with the roles that your own system vouches for."""

    name: str
    roles: tuple[str, ...]

    def __init__(self, name: str, roles: Iterable[str] = ()) -> None:
        object.__setattr__(self, "name", check_name(name, "the actor's name"))
        object.__setattr__(self, "roles", check_names(roles, "roles"))


class _NotABoolean(Invalid, TypeError):
    pass


@dataclass(frozen=True)
class Decision(Generic[T_co]):
    """`proposal` is as amended. If it `expired`, nobody decided, and `by` is `None`."""

    task_id: str
    approved: bool
    proposal: T_co
    amended: bool
    by: str | None
    reason: str | None
    expired: bool
    at: datetime

    def __bool__(self) -> NoReturn:
        raise _NotABoolean("a decision would be true even when it denies: test decision.approved")


@dataclass(frozen=True)
class Task:
    """No `roles` means anyone. Values come as plain data, without their classes."""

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
    #: False with no proposal, for an effect's approval, and for a graph's that does not allow it.
    amendable: bool
    #: For a graph's input gate, the JSON Schema of the answer, which is given as the amendment.
    answer_schema: dict[str, Any] | None
    #: Why the run's worker refused the last approval, if the task is pending again for that.
    refusal: str | None = None


@dataclass(frozen=True)
class TaskChange:
    """One line of a task's history. `displaced` is who lost it to a take-over or an escalation."""

    action: str
    at: datetime
    recorded_at: datetime
    by: str | None
    displaced: str | None


@dataclass(frozen=True)
class TaskSweep:
    """What this sweep did itself, and the rows that it could not read."""

    expired: int = 0
    escalated: int = 0
    unreadable: tuple[str, ...] = ()
