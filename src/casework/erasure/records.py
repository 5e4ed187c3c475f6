"""Erasures and holds as users see them."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Erased:
    """What an erasure takes, by id.

    Attributes:
        memories: For each memory, the versions that lose their content.
        runs: The runs that lose their payloads.
        cases: The cases that lose their contents.
        attachments: For an attachment that is erased by itself, its case. A digest would confirm a
            guess.
        events: The events that lose their payload and keys, each by source and id.
        tasks: The tasks that lose their contents.
        pending: Live runs, whose payloads cannot be erased yet.
    """

    memories: dict[str, tuple[int, ...]] = field(default_factory=dict)
    runs: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    attachments: tuple[str, ...] = ()
    events: tuple[tuple[str, str], ...] = ()
    tasks: tuple[str, ...] = ()
    pending: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        """How many memories lose content."""
        return len(self.memories)


@dataclass(frozen=True, kw_only=True)
class Erasure(Erased):
    """The receipt of an erasure. It holds no content.

    Attributes:
        id: The receipt's id.
        at: When it was done.
        by: Who did it.
        reason: Why.
        scrubbed: False while SQLite's files may still hold traces. A worker then finishes the job.
    """

    id: str
    at: datetime
    by: str
    reason: str | None
    scrubbed: bool


@dataclass(frozen=True)
class Hold:
    """A legal hold on a memory, a run or a case.

    Attributes:
        kind: `"memory"`, `"run"` or `"case"`.
        id: The id of what is held.
        by: Who placed the hold.
        reason: Why.
        at: When.
        released_by: Who lifted it, if it has been lifted.
        release_reason: Why they did.
        released_at: When they did.
    """

    kind: str
    id: str
    by: str
    reason: str
    at: datetime
    released_by: str | None
    release_reason: str | None
    released_at: datetime | None
