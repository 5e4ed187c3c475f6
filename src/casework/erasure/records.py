"""Erasures and holds as users see them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

Reach = Literal["tables", "files", "backups"]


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
        threads: The LangGraph threads that lose all their checkpoints. These ids are the store's,
            since a thread's own may name a person.
        pending: Live runs, which lose their payloads once they have ended.
        blocking: Those of them that are the subject's own. They prevent the erasure unless it
            cancels them. The others only hold a copy, and are left to end.
        reasons: Why each run is included. It is about the `"subject"`, used its `"memory"`, is
            `"attached"` to an erased case, was `"named"`, or has such a `"parent"`. Or it only
            holds a copy: of an `"event"`, a `"task"`, a `"case"`, a `"child"`'s data, the result
            of an effect with `"once"`, what it read of another `"run"`, or the input of a
            `"restart"`.
        others: In a preview through `app`, the other subjects that each run concerns. One whose
            name is no longer stored is given as `sha256:` and the start of its digest. A receipt
            names nobody, so there it is empty.
    """

    memories: dict[str, tuple[int, ...]] = field(default_factory=dict)
    runs: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    attachments: tuple[str, ...] = ()
    events: tuple[tuple[str, str], ...] = ()
    tasks: tuple[str, ...] = ()
    pending: tuple[str, ...] = ()
    threads: tuple[str, ...] = ()
    blocking: tuple[str, ...] = field(default=(), compare=False)
    reasons: dict[str, str] = field(default_factory=dict, compare=False)
    others: dict[str, tuple[str, ...]] = field(default_factory=dict, compare=False)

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
        scrubbed: False while casework has yet to clear SQLite's files or destroy keys, which a
            worker then does. It never clears PostgreSQL's files, so go by `reach`.
        reach: How far what was erased is known to be gone: from the `"tables"`, from the
            database's `"files"` too, or, with a key store, from its `"backups"` as well.
        open: Whether it still waits for `pending` runs. A worker erases each once it has ended,
            unless a hold has come since, and adds it to this receipt.
    """

    id: str
    at: datetime
    by: str
    reason: str | None
    scrubbed: bool
    reach: Reach = "tables"
    open: bool = False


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
