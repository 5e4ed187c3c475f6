"""The span of days by which a list is filtered."""

from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from casework.clock import from_datetime
from casework.console.visits import Visit
from casework.errors import Invalid
from casework.paging import HIGHEST, LOWEST


class Span(NamedTuple):
    since: datetime | None
    until: datetime | None

    @property
    def bounds(self) -> tuple[int, int]:
        return (
            from_datetime(self.since, "the first day") if self.since else LOWEST,
            from_datetime(self.until, "the last day") if self.until else HIGHEST,
        )


def span(visit: Visit) -> Span:
    """From the start of the day `from` to the end of the day `to`, in the viewer's zone."""

    def midnight(name: str, days_on: int) -> datetime | None:
        if (typed := visit.query(name)) is None:
            return None
        try:
            day = date.fromisoformat(typed.strip()) + timedelta(days_on)
        except (ValueError, OverflowError):
            raise Invalid(f"“{name}” must be a date such as 2030-01-31") from None
        return datetime.combine(day, time(), visit.zone)

    return Span(midnight("from", 0), midnight("to", 1))
