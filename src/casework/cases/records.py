"""Cases as users see them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any


class CaseStatus(StrEnum):
    """Where a case stands. You set it, but for the escalation that a breach causes.

    Attributes:
        OPEN: It is being worked on.
        AWAITING_EXTERNAL: It waits for another party.
        AWAITING_HUMAN: It waits for one of your people.
        ESCALATED: It needs attention, as after a breached deadline.
        CLOSED: It is done, and holds no keys.
    """

    OPEN = "open"
    AWAITING_EXTERNAL = "awaiting_external"
    AWAITING_HUMAN = "awaiting_human"
    ESCALATED = "escalated"
    CLOSED = "closed"


@dataclass(frozen=True)
class Case:
    """A matter, such as a claim, that outlives any one run.

    Attributes:
        id: Its id.
        kind: What sort of matter it is.
        status: Where it stands.
        keys: Every business key that it ever had, as `(namespace, value)`.
        state: What `put_state` last stored, as plain data.
        version: The state's version, to pass to `put_state`.
        opened_at: When it was opened.
        runs: The ids of its runs, in the order of attaching. In a workflow it is `None`, unless
            asked for with `ctx.cases.get(id, runs=True)`.
    """

    id: str
    kind: str
    status: CaseStatus
    keys: tuple[tuple[str, str], ...]
    state: Any
    version: int
    opened_at: datetime
    runs: tuple[str, ...] | None


@dataclass(frozen=True)
class Opening:
    """What `cases.open` gives.

    Attributes:
        case: The case that holds the keys.
        opened: False if it was there already.
    """

    case: Case
    opened: bool


@dataclass(frozen=True)
class Census:
    """How much of a tenant's work is open or late.

    Attributes:
        open: Cases that are not closed.
        oldest_age: The age of the oldest of those, if there is one.
        due: Outstanding deadlines that are past due.
        breached: Breaches that nobody has acknowledged.
    """

    open: int
    oldest_age: timedelta | None
    due: int
    breached: int


@dataclass(frozen=True)
class LoggedEvent:
    """A row of an imported event log.

    Attributes:
        id: Its id within the case.
        at: When it happened.
        activity: What happened.
        actor: Who did it, if the log says.
        attributes: The row's other columns.
    """

    id: str
    at: datetime
    activity: str
    actor: str | None
    attributes: dict[str, str]
