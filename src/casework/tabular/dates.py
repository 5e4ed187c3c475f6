"""Dates and times as people spell them. Nothing that a cell leaves out is guessed."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time

from casework.names import check_choice, check_zone
from casework.tabular.conventions import Ambiguous, Convention

_ORDERS = ("dmy", "mdy", "ymd")
# Not the calendar module's names, which follow the process's locale.
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, None)
}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* ")
_DAY = re.compile(r"(\d{1,4}|[a-z]+)[-/., ]+(\d{1,2}|[a-z]+)[-/., ]+(\d{1,4})\.?")
_TIME = re.compile(
    r"(?:,? (?:at )?|t)(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?(?: ?([ap])\.?m\.?)?"
    r" ?(z|utc|gmt)? ?([+-]\d\d(?::?\d\d)?)?$"
)
_LONGEST = 100
#: A year of two digits is taken to be from 1969 to 2068, as in POSIX.
_PIVOT = 69


class Dates:
    def __init__(self, order: str | None, tz: str | None) -> None:
        if order is not None:
            check_choice(order, _ORDERS, "--dates")
        self._convention = Convention(order, "give the order with --dates dmy, mdy or ymd")
        self._zone = None if tz is None else check_zone(tz)

    def observe(self, text: str) -> None:
        if not _iso(text):
            with suppress(ValueError):
                meanings = _meanings(_split(text)[0])
                if isinstance(meanings, dict):
                    self._convention.observe(meanings)

    def day(self, text: str) -> date:
        written = self._as_written(text)
        if written.time() != time():
            raise ValueError(f"{text!r:.80} has a time of day, where a date is wanted")
        return written.date()

    def instant(self, text: str) -> datetime:
        written = self._as_written(text)
        if written.tzinfo is None:
            if self._zone is None:
                raise Ambiguous(f"{text!r} has no time zone: give --tz, such as Europe/Berlin")
            written = written.replace(tzinfo=self._zone)
            if written.utcoffset() != written.replace(fold=1).utcoffset():
                raise ValueError(
                    f"{text!r} came twice or not at all in {self._zone}, as the clocks changed:"
                    " add its offset, such as +01:00"
                )
        try:
            return written.astimezone(UTC)
        except OverflowError:
            raise ValueError(f"{text!r} lies outside the years 1 to 9999") from None

    def _as_written(self, text: str) -> datetime:
        if iso := _iso(text):
            return iso
        if re.fullmatch(r"\d{5}([.,]\d{1,20})?", text):
            raise ValueError(f"{text!r} is not a date: format the spreadsheet's column as dates")
        day, of_day = _split(text)
        meanings = _meanings(day)
        if isinstance(meanings, dict):
            meanings = self._convention.choose(text, meanings, "a date such as 2024-12-31")
        return datetime.combine(meanings, of_day)


def _iso(text: str) -> datetime | None:
    # Other runs of digits, such as seconds since 1970, can pass for its compact form.
    if re.match(r"\d{4}-\d\d-\d\d([T ]|$)|\d{8}(T|$)", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return None


def _split(text: str) -> tuple[str, time]:
    if len(text) > _LONGEST:
        return "", time()
    spelled = _WEEKDAY.sub("", " ".join(text.lower().split()))
    spelled = re.sub(r"(?<=\d)(st|nd|rd|th)\b( of)?", "", spelled)
    if not (match := _TIME.search(spelled)):
        return spelled, time()
    hour, minute, second, fraction, half, utc, offset = match.groups("")
    if half and 1 <= int(hour) <= 12:
        hour = str(int(hour) % 12 + (12 if half == "p" else 0))
    elif half:
        return "", time()
    zone = offset or ("Z" if utc else "")
    try:
        of_day = time.fromisoformat(f"{hour:0>2}:{minute}:{second or '00'}.{fraction or 0}{zone}")
    except ValueError:
        return "", time()
    return spelled[: match.start()], of_day


def _meanings(text: str) -> date | dict[str, date]:
    """A date whose spelling says which part is which, or else its date in each order."""
    if not (match := _DAY.fullmatch(text)):
        return {}
    parts = match.groups()
    if len(parts[0]) == 4 and parts[0].isdigit():
        return _in_order(parts, "ymd") or {}
    if parts[0].isalpha() or parts[1].isalpha():
        return _in_order(parts, "mdy" if parts[0].isalpha() else "dmy") or {}
    return {order: day for order in _ORDERS if (day := _in_order(parts, order))}


def _in_order(parts: tuple[str, ...], order: str) -> date | None:
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    try:
        century = 0 if len(year) == 4 else 1900 if int(year) >= _PIVOT else 2000
        return date(century + int(year), int(_MONTH_NUMBERS.get(month, month)), int(day))
    except ValueError:
        return None
