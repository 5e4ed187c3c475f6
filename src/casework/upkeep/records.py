"""What upkeep answers with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

#: Takes how much is done, and of how much.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Backup:
    """A backup or an export that has been written, checked and synced."""

    path: str
    sha256: str
    size: int
    at: datetime


@dataclass(frozen=True)
class Transfer:
    """What an import or a move brought in. `paused` counts the live runs marked as copies."""

    tenants: tuple[str, ...]
    rows: int
    paused: int = 0


@dataclass(frozen=True)
class Migration:
    """The receipt of a migration. On PostgreSQL it has no backup."""

    old_format: int
    new_format: int
    at: datetime
    backup: str | None
    sha256: str | None


@dataclass(frozen=True)
class CopyStatus:
    """Says that a tenant's data is a copy, and that no operator has answered yet.

    Attributes:
        reason: How casework knows.
        marked_at: When its runs were paused. `None` until a program first writes to it.
    """

    reason: str
    marked_at: datetime | None


@dataclass(frozen=True)
class Pruned:
    """How much was removed. `tasks` are those of no run or case, and `events` lost content."""

    runs: int = 0
    cases: int = 0
    tasks: int = 0
    events: int = 0
    changes: int = 0


class Ailment(StrEnum):
    """What the doctor looks for."""

    COPY = "copy"
    DAMAGED_FILE = "damaged_file"
    BROKEN_CHAIN = "broken_chain"
    UNREADABLE = "unreadable"
    WRONG_STATUS = "wrong_status"
    IN_DOUBT = "in_doubt"
    NO_WORKER = "no_worker"
    NEVER_WAKES = "never_wakes"
    DANGLING = "dangling"


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, and what to do. It quotes no content."""

    kind: Ailment
    tenant: str | None
    problem: str
    advice: str


@dataclass(frozen=True)
class Checkup:
    """`counts` covers all that was found, and `findings` the first 1,000 of each kind."""

    healthy: bool
    runs: int
    counts: Mapping[Ailment, int]
    findings: tuple[Finding, ...]

    def __bool__(self) -> bool:
        return self.healthy
