"""The report on a batch, as the API returns it."""

from dataclasses import dataclass
from decimal import Decimal

from casework.journal.rows import RunStatus


@dataclass(frozen=True)
class BatchReport:
    """Where a batch's items stand. Each of the three lists of names holds at most 1,000.

    Attributes:
        id: The batch's name.
        workflow: The name of its workflow.
        counts: Items by their run's status. A status that none has is left out.
        removed: Items whose run has been removed since it ended.
        spent: What its runs have spent together.
        cursor: The key of the last item of the unbroken finished prefix.
        attention: Keys whose run failed, was cancelled, is paused or flagged, or needs repair, and
            those whose run has a descendant that is paused or needs repair.
        conflicts: Keys that belong to a run with other content, each with the reason.
        invalid: Items that could not be started, by key or else by place, each with the reason.
        unlisted: How many names those three lists had no room for.
    """

    id: str
    workflow: str
    counts: dict[RunStatus, int]
    removed: int
    spent: Decimal
    cursor: str | None
    attention: tuple[str, ...]
    conflicts: dict[str, str]
    invalid: dict[str, str]
    unlisted: int
