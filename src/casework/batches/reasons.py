"""Why items were invalid. That can quote them, and no erasure would find an item without a run.

So the store is told only which ones, and the reasons go to the caller who gave the items.
"""

from dataclasses import replace
from heapq import nsmallest

from casework.batches.records import BatchReport
from casework.batches.store import MAX_LISTED, Refusal
from casework.codec.urls import masked
from casework.names import storable

_NOT_KEPT = "the reason is not stored: run the batch again to see it"


class Reasons:
    def __init__(self) -> None:
        self._by_name: dict[str, str] = {}

    def withhold(self, refusal: Refusal) -> Refusal:
        """Notes its reason, and returns what may be stored."""
        self._by_name.setdefault(refusal.name, storable(masked(refusal.reason)))
        if len(self._by_name) > 2 * MAX_LISTED:  # a report lists the first names only
            self._by_name = dict(nsmallest(MAX_LISTED, self._by_name.items()))
        return refusal._replace(reason=_NOT_KEPT)

    def added_to(self, report: BatchReport) -> BatchReport:
        invalid = {name: self._by_name.get(name, stored) for name, stored in report.invalid.items()}
        return replace(report, invalid=invalid)
