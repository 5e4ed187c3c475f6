"""Deadlines as users see them."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class DeadlineState(StrEnum):
    """`met`, `breached` and `cancelled` are final."""

    PENDING = "pending"
    WARNED = "warned"
    MET = "met"
    BREACHED = "breached"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Acknowledgement:
    """Somebody's account of a breach. `recorded_at` differs from `at` if it was backdated."""

    by: str
    note: str | None
    at: datetime
    recorded_at: datetime


@dataclass(frozen=True)
class Deadline:
    """`recorded_at` is when its end was written, which differs from `ended_at` if backdated."""

    case_id: str
    name: str
    due: datetime
    warn_at: datetime | None
    #: The digest of the calendar that gave `due`.
    calendar: str | None
    state: DeadlineState
    ended_at: datetime | None = None
    recorded_at: datetime | None = None
    acknowledgement: Acknowledgement | None = None


@dataclass(frozen=True)
class DeadlineSweep:
    """What this sweep did itself, and the rows that it could not read."""

    warned: int = 0
    breached: int = 0
    unreadable: tuple[str, ...] = ()
