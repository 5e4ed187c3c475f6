"""Erasures and holds as users see them."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Erased:
    """What an erasure takes, by id. A memory's id maps to the versions that lose their content."""

    memories: dict[str, tuple[int, ...]] = field(default_factory=dict)
    runs: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    #: For an attachment that is erased by itself, its case. A digest would confirm a guess.
    attachments: tuple[str, ...] = ()
    #: Each by source and id.
    events: tuple[tuple[str, str], ...] = ()
    tasks: tuple[str, ...] = ()
    #: Live runs, whose payloads cannot be erased yet.
    pending: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        """How many memories lose content."""
        return len(self.memories)


@dataclass(frozen=True, kw_only=True)
class Erasure(Erased):
    """The receipt of an erasure. It holds no content."""

    id: str
    at: datetime
    by: str
    reason: str | None
    #: False while SQLite's files may still hold traces. A worker then finishes the job.
    scrubbed: bool


@dataclass(frozen=True)
class Hold:
    """A legal hold on a memory, a run or a case."""

    kind: str
    id: str
    by: str
    reason: str
    at: datetime
    released_by: str | None
    release_reason: str | None
    released_at: datetime | None
