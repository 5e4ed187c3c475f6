"""Batches as users see them."""

from dataclasses import dataclass
from decimal import Decimal

from casework.journal.rows import RunStatus


@dataclass(frozen=True)
class BatchReport:
    """Where a batch's items stand. Each of the three lists of names holds at most 1,000."""

    id: str
    workflow: str
    #: Items by their run's status. A status that none has is left out.
    counts: dict[RunStatus, int]
    #: Items whose run has been removed since it ended.
    removed: int
    spent: Decimal
    #: The key of the last item of the unbroken finished prefix.
    cursor: str | None
    #: Keys whose run failed, was cancelled, is paused or flagged, or needs repair, and those
    #: whose run has a descendant that is paused or needs repair.
    attention: tuple[str, ...]
    #: Keys that belong to a run with other content, each with the reason.
    conflicts: dict[str, str]
    #: Items that could not be started, by key or else by place, each with the reason.
    invalid: dict[str, str]
    #: How many names those three lists had no room for.
    unlisted: int
