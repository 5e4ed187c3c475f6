"""The results of `app.db`'s methods."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

#: Takes how much is done, and of how much.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Backup:
    """A backup or an export that has been written, checked and synced.

    Attributes:
        path: Where the file is.
        sha256: Its digest.
        size: Its size in bytes.
        at: The instant that it shows.
    """

    path: str
    sha256: str
    size: int
    at: datetime


@dataclass(frozen=True)
class Transfer:
    """What an import or a move brought in.

    Attributes:
        tenants: Their names.
        rows: How many rows there were.
        paused: How many live runs were marked as copies.
    """

    tenants: tuple[str, ...]
    rows: int
    paused: int = 0


@dataclass(frozen=True)
class Migration:
    """The receipt of a migration. On PostgreSQL it has no backup.

    Attributes:
        old_format: The format that the store had.
        new_format: The one that it has now.
        at: When it was migrated.
        backup: The path of the backup that was taken first.
        sha256: That backup's digest.
    """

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
    """How much was removed.

    Attributes:
        runs: Runs, with their descendants.
        cases: Closed cases.
        tasks: Tasks of no run or case.
        events: Events that lost their content.
        changes: Lines of the feed.
    """

    runs: int = 0
    cases: int = 0
    tasks: int = 0
    events: int = 0
    changes: int = 0


class Ailment(StrEnum):
    """What the doctor looks for.

    Attributes:
        COPY: The store is a copy, and no operator has answered for it.
        KEYS: The store is encrypted, and its key store is missing, another, or older than it.
        DAMAGED_FILE: SQLite's own integrity check fails.
        BROKEN_CHAIN: A journal record or payload was changed, removed or added.
        UNREADABLE: A row holds an unknown status, broken JSON, a wrong digest or the wrong type.
        WRONG_STATUS: A run's status disagrees with its journal.
        IN_DOUBT: A call is in doubt, or a late result contradicted a verdict.
        NO_WORKER: A run is due, and no worker can take it.
        NEVER_WAKES: A run waits for something that will never answer.
        DANGLING: A row names another that does not exist.
        KEPT_MEMORY: A memory has expired, and stays stored because a waiting run needs it.
    """

    COPY = "copy"
    KEYS = "keys"
    DAMAGED_FILE = "damaged_file"
    BROKEN_CHAIN = "broken_chain"
    UNREADABLE = "unreadable"
    WRONG_STATUS = "wrong_status"
    IN_DOUBT = "in_doubt"
    NO_WORKER = "no_worker"
    NEVER_WAKES = "never_wakes"
    DANGLING = "dangling"
    KEPT_MEMORY = "kept_memory"


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, and what to do. It quotes no content.

    Attributes:
        kind: The sort of thing that is wrong.
        tenant: Whose it is, or `None` if it concerns the whole store.
        problem: What was found.
        advice: What to do.
    """

    kind: Ailment
    tenant: str | None
    problem: str
    advice: str


@dataclass(frozen=True)
class Checkup:
    """What the doctor found. It is true if the store is healthy.

    Attributes:
        healthy: Whether nothing was found.
        runs: How many runs were examined.
        counts: How many findings there are of each kind.
        findings: The first 1,000 of each kind.
    """

    healthy: bool
    runs: int
    counts: Mapping[Ailment, int]
    findings: tuple[Finding, ...]

    def __bool__(self) -> bool:
        return self.healthy
