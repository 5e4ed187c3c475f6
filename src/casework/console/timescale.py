"""Places instants along a bar, in per cent of its width."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import accumulate

from casework.console import wording

Stretch = tuple[datetime, datetime]

_MOST_TICKS = 5
_ROUND_STEPS = [
    *(timedelta(milliseconds=count) for count in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(timedelta(seconds=count) for count in (1, 2, 5, 10, 15, 30)),
    *(timedelta(minutes=count) for count in (1, 2, 5, 10, 15, 30)),
    *(timedelta(hours=count) for count in (1, 2, 3, 6, 12)),
    *(timedelta(days=count * 10**power) for power in range(7) for count in (1, 2, 5)),
]
# In per cent. A call of milliseconds in a run of days would not show at all.
_THINNEST = 0.7


class Timescale:
    """Only the given stretches of time take up room. They may overlap."""

    def __init__(self, stretches: Iterable[Stretch]) -> None:
        self._starts: list[datetime] = []
        self._ends: list[datetime] = []
        for start, end in sorted(stretches):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            else:
                self._starts.append(start)
                self._ends.append(max(start, end))  # workers' clocks may disagree
        lengths = (end - start for start, end in zip(self._starts, self._ends, strict=True))
        self._before = list(accumulate(lengths, initial=timedelta()))
        self.span = max(self._before[-1], _ROUND_STEPS[0])

    def _place(self, at: datetime) -> float:
        if (index := bisect_right(self._starts, at) - 1) < 0:
            return 0
        within = min(at, self._ends[index]) - self._starts[index]
        return self._share(self._before[index] + within)

    def _share(self, elapsed: timedelta) -> float:
        return round(elapsed / self.span * 100, 2)

    def bar(self, start: datetime, end: datetime | None) -> tuple[float, float]:
        """The left edge and the width. What has not ended reaches the end of the scale."""
        left = min(self._place(start), 100 - _THINNEST)
        return left, round(max((self._place(end) if end else 100) - left, _THINNEST), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        step = next(step for step in _ROUND_STEPS if self.span / step <= _MOST_TICKS)
        offsets = [step * number for number in range(1, _MOST_TICKS)]
        return [(0, "0")] + [
            (self._share(offset), wording.duration(offset))
            for offset in offsets
            if offset < self.span * 0.92  # beyond that, its label would not fit
        ]
