"""Deadlines as users see them."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class DeadlineState(StrEnum):
    """Where a deadline stands. `met`, `breached` and `cancelled` are final.

    Attributes:
        PENDING: It is outstanding.
        WARNED: It is outstanding, and its warning has come.
        MET: It was met in time.
        BREACHED: Its due instant passed first.
        CANCELLED: It was withdrawn in time.
    """

    PENDING = "pending"
    WARNED = "warned"
    MET = "met"
    BREACHED = "breached"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Acknowledgement:
    """Somebody's account of a breach.

    Attributes:
        by: Who gave it.
        note: What they said.
        at: When they gave it.
        recorded_at: When it was written, which differs from `at` if it was backdated.
    """

    by: str
    note: str | None
    at: datetime
    recorded_at: datetime


@dataclass(frozen=True)
class Deadline:
    """An instant by which something in a case must be done.

    Attributes:
        case_id: The id of its case.
        name: Its name, which is unique in that case.
        due: The last instant that is in time.
        warn_at: When it becomes `warned`, if ever.
        calendar: The digest of the calendar that gave `due`.
        state: Where it stands.
        ended_at: When it ended, if it has.
        recorded_at: When its end was written, which differs from `ended_at` if backdated.
        acknowledgement: The account of its breach, if there is one.
        later_acknowledgements: The accounts that were given after that one, in order.
    """

    case_id: str
    name: str
    due: datetime
    warn_at: datetime | None
    calendar: str | None
    state: DeadlineState
    ended_at: datetime | None = None
    recorded_at: datetime | None = None
    acknowledgement: Acknowledgement | None = None
    later_acknowledgements: tuple[Acknowledgement, ...] = ()


@dataclass(frozen=True)
class DeadlineSweep:
    """What one sweep did itself.

    Attributes:
        warned: How many deadlines it warned.
        breached: How many it breached.
        unreadable: The rows that it could not read, and passed over.
    """

    warned: int = 0
    breached: int = 0
    unreadable: tuple[str, ...] = ()
