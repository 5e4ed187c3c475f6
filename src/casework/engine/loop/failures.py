"""Where in its journal a run's failure began, so that a retry can go on from there."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

_MOST_REMEMBERED = 4096


class _Mark(NamedTuple):
    #: Held, so that its `id` stays its own.
    error: BaseException
    position: int
    call: int | None


class FailureOrigins:
    """Remembers when the run first met each exception."""

    def __init__(self) -> None:
        #: How many records the code has been through.
        self.position = 0
        self._marks: dict[int, _Mark] = {}

    def note(self, error: BaseException, call: int | None = None) -> None:
        self._marks.setdefault(id(error), _Mark(error, self.position, call))
        if len(self._marks) > _MOST_REMEMBERED:
            del self._marks[next(iter(self._marks))]

    def note_handled(self) -> None:
        """Called when the code starts anything: inside an `except`, that may be a compensation."""
        if (handled := sys.exception()) is not None:
            self.note(handled)

    def origin_of(self, error: BaseException) -> tuple[int, list[int], bool]:
        """The position at which it began, the calls behind it, and whether it is a timeout."""
        behind = [(each, self._marks.get(id(each))) for each in _behind(error)]
        marks = [mark for _, mark in behind if mark]
        timed_out = any(type(each) is TimeoutError and not (m and m.call) for each, m in behind)
        since = min((mark.position for mark in marks), default=self.position)
        return since, sorted(mark.call for mark in marks if mark.call), timed_out


def _behind(error: BaseException) -> Iterator[BaseException]:
    remaining: list[BaseException | None] = [error]
    seen = set()
    while remaining:
        if (each := remaining.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            yield each
            members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            remaining += [each.__cause__, each.__context__, *members]
