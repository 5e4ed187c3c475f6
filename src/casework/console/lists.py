"""What the lists share: a span of days to filter by, and a total."""

from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from casework.clock import from_datetime
from casework.console import wording
from casework.console.visits import Visit
from casework.errors import Invalid
from casework.paging import HIGHEST, LOWEST

#: A total stops here unless all is asked for, so that a long history slows no list.
MOST_COUNTED = 1000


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


def most_counted(visit: Visit) -> int:
    return HIGHEST if visit.query("count") else MOST_COUNTED + 1


class Total(NamedTuple):
    text: str
    #: The address at which the rest is counted.
    exact: str | None = None


def total(visit: Visit, count: int, noun: str) -> Total:
    if count < most_counted(visit):
        return Total(wording.counted(count, noun))
    return Total(f"More than {wording.counted(MOST_COUNTED, noun)}", visit.varied(count="all"))
