"""Cases as users see them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any


class CaseStatus(StrEnum):
    """Where a case stands."""

    OPEN = "open"
    AWAITING_EXTERNAL = "awaiting_external"
    AWAITING_HUMAN = "awaiting_human"
    ESCALATED = "escalated"
    CLOSED = "closed"


@dataclass(frozen=True)
class Case:
    """`keys` lists every key that it ever had, and `runs` its runs in the order of attaching."""

    id: str
    kind: str
    status: CaseStatus
    keys: tuple[tuple[str, str], ...]
    state: Any
    version: int
    opened_at: datetime
    runs: tuple[str, ...]


@dataclass(frozen=True)
class Opening:
    """The case that holds the keys. `opened` is false if it was there already."""

    case: Case
    opened: bool


@dataclass(frozen=True)
class Census:
    """Cases that are not closed, outstanding deadlines past due, and unacknowledged breaches."""

    open: int
    oldest_age: timedelta | None
    due: int
    breached: int


@dataclass(frozen=True)
class LoggedEvent:
    """A row of an imported event log. `attributes` holds its other columns."""

    id: str
    at: datetime
    activity: str
    actor: str | None
    attributes: dict[str, str]
