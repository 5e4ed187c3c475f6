"""Where in its journal a run's failure began, so that a retry can go on from there."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

_MARK = "__surfaced__"


class _Mark(NamedTuple):
    witness: object
    position: int
    call: int | None


class Surfacing:
    """Marks each exception when the run first meets it."""

    def __init__(self) -> None:
        #: How many records the code has been through.
        self.position = 0

    def note(self, error: BaseException, call: int | None = None) -> None:
        if self._mark(error) is None:
            vars(error)[_MARK] = _Mark(self, self.position, call)

    def note_handled(self) -> None:
        """For whatever the code sets going: if it is handling an exception, it may compensate."""
        if (handled := sys.exception()) is not None:
            self.note(handled)

    def _mark(self, error: BaseException) -> _Mark | None:
        mark: _Mark | None = vars(error).get(_MARK)
        return mark if mark and mark.witness is self else None

    def facts(self, error: BaseException) -> dict[str, Any]:
        behind = [(each, self._mark(each)) for each in _behind(error)]
        marks = [mark for _, mark in behind if mark]
        timed_out = any(type(each) is TimeoutError and not (m and m.call) for each, m in behind)
        return {
            "since": min((mark.position for mark in marks), default=self.position),
            "failed": sorted(mark.call for mark in marks if mark.call),
            "timeout": timed_out,
        }


def _behind(error: BaseException) -> Iterator[BaseException]:
    remaining: list[BaseException | None] = [error]
    seen = set()
    while remaining:
        if (each := remaining.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            yield each
            members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            remaining += [each.__cause__, each.__context__, *members]
