"""Turning "five working days from now" into an instant."""

import hashlib
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property, lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from casework.clock import from_datetime
from casework.errors import Invalid
from casework.names import check_count, check_name, check_zone

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MAX_DAYS = 36_500


class Calendar:
    """Turns a number of days, or of working days, into an instant.

    Args:
        tz: The time zone in which days begin, such as `"Europe/Berlin"`.
        country: The code of the country whose public holidays count, such as `"DE"`.
        subdivision: The code of its state or province.
        weekend: The free days, as names (`"fri"`) or numbers (0 for Monday). It defaults to the
            country's, or else to Saturday and Sunday.
        closed: Further dates on which nobody works.
        closing_hour: An hour or a `time`, which every result takes.

    Raises:
        Invalid: The zone, the place or a day is not known.
    """

    def __init__(
        self,
        tz: str | ZoneInfo,
        *,
        country: str | None = None,
        subdivision: str | None = None,
        weekend: Iterable[int | str] | None = None,
        closed: Iterable[date] = (),
        closing_hour: int | time | None = None,
    ) -> None:
        self._zone = check_zone(tz)
        self._holidays = _public_holidays(country, subdivision)
        if isinstance(weekend, str | int):
            raise Invalid("for the weekend, give a list such as ['sat', 'sun']")
        self._weekend = None if weekend is None else frozenset(map(_weekday, weekend))
        if self._weekend is None and self._holidays is None:
            self._weekend = frozenset({5, 6})
        if self._weekend is not None and len(self._weekend) == len(_WEEKDAYS):
            raise Invalid("a weekend of seven days leaves no working day")
        days = list(closed) if isinstance(closed, Iterable) else [None]
        if any(type(day) is not date for day in days):
            raise Invalid("closed must list dates, such as [date(2030, 12, 24)]")
        self._closed = frozenset(days)
        if closing_hour is not None and not isinstance(closing_hour, time):
            hour = check_count(closing_hour, "closing_hour", 0, 24)
            closing_hour = time.max if hour == 24 else time(hour)
        self._closing: time | None = closing_hour

    @cached_property
    def digest(self) -> str:
        """Changes with any setting, and with the release of the `holidays` package."""
        public = None
        if self._holidays is not None:
            from holidays.version import __version__

            public = (self._holidays.country, self._holidays.subdiv, __version__)
        weekend = None if self._weekend is None else sorted(self._weekend)
        closed = sorted(map(str, self._closed))
        settings = (str(self._zone), public, weekend, closed, str(self._closing))
        return hashlib.sha256(repr(settings).encode()).hexdigest()

    def is_working_day(self, day: date) -> bool:
        """Looks one date up.

        Args:
            day: The local date.

        Returns:
            False on a weekend, a public holiday or a closed day.

        Raises:
            Invalid: The country's holidays are not known for that year.
        """
        public = self._holidays
        if public is not None and not public.start_year <= day.year <= public.end_year:
            raise Invalid(f"the public holidays of {public.country} are not known for {day.year}")
        if day in self._closed:
            return False
        if public is not None:
            public = _holidays_in(public.country, public.subdiv, day.year)
        if self._weekend is None:
            return bool(public.is_working_day(day))
        return day.weekday() not in self._weekend and (public is None or day not in public)

    def add(
        self, instant: datetime, *, working_days: int | None = None, days: int | None = None
    ) -> datetime:
        """Counts days on from an instant, or back if their number is negative.

        The first day does not count. The local time of day is kept, unless there is a closing hour.

        Args:
            instant: Where to start, with a time zone.
            working_days: How many working days.
            days: How many calendar days instead. The result may be a closed day.

        Returns:
            The instant, in the calendar's zone.

        Raises:
            Invalid: Both numbers or neither are given, or a year's holidays are not known.
        """
        from_datetime(instant, "the instant")
        if (working_days is None) == (days is None):
            raise Invalid("give either working_days or days")
        try:
            local = instant.astimezone(self._zone)
            day = local.date()
            if days is not None:
                day += timedelta(check_count(days, "days", -_MAX_DAYS, _MAX_DAYS))
            elif working_days is not None:
                left = abs(check_count(working_days, "working_days", -_MAX_DAYS, _MAX_DAYS))
                while left:
                    day += timedelta(1 if working_days > 0 else -1)
                    left -= self.is_working_day(day)
            if self._closing is None and day == local.date():
                return local
            # By way of UTC, which moves a time that the clocks skip to the hour after.
            wanted = datetime.combine(
                day, self._closing or local.time().replace(fold=0), self._zone
            )
            return wanted.astimezone(UTC).astimezone(self._zone)
        except OverflowError:
            raise Invalid("the result lies outside the years 1 to 9999") from None


def _weekday(day: int | str) -> int:
    if not isinstance(day, str):
        return int(check_count(day, "a day of the weekend", 0, 6))
    for number, name in enumerate(_WEEKDAYS):
        if day.strip().lower() in (name, name[:3]):
            return number
    raise Invalid(f"{day!r} is not a day of the week: give a list such as ['sat', 'sun']")


@lru_cache(maxsize=1024)
def _holidays_in(country: str, subdivision: str | None, year: int) -> Any:
    """Builds a whole year before caching it. A lazy one would show threads a partial year."""
    import holidays

    return holidays.country_holidays(country, subdivision, years=year, expand=False)


def _public_holidays(country: str | None, subdivision: str | None) -> Any:
    if country is None:
        if subdivision is not None:
            raise Invalid("a subdivision needs its country")
        return None
    import holidays

    try:
        return holidays.country_holidays(check_name(country, "the country").upper(), subdivision)
    except NotImplementedError as error:
        raise Invalid(f"no public holidays are known for that place: {error}") from None
