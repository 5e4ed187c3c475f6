"""Times and durations. Inside casework both are whole microseconds; instants count from 1970."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from casework.errors import Invalid

Duration = timedelta | float
Clock = Callable[[], int]

SECOND = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST, _LAST = (
    (end.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND for end in (datetime.min, datetime.max)
)
# Keeps "now plus a duration" inside what a datetime and a 64-bit column can hold.
LONGEST = 1000 * 365 * 86_400 * SECOND


def system_clock() -> int:
    return time.time_ns() // 1000


class SimulatedClock:
    """A test's. Its jumps stand for time that has passed, which those of other clocks do not."""

    def __init__(self, read: Clock) -> None:
        self._read = read

    def __call__(self) -> int:
        return self._read()


def from_datetime(instant: datetime, what: str) -> int:
    if not isinstance(instant, datetime):
        raise Invalid(f"{what} must be a datetime, not {type(instant).__name__}")
    if instant.utcoffset() is None:
        raise Invalid(f"{what} has no time zone: pass an aware datetime")
    if not is_instant(micros := (instant - _EPOCH) // _MICROSECOND):
        raise Invalid(f"{what} lies outside the years 1 to 9999")
    return micros


def is_instant(stored: object) -> bool:
    return type(stored) is int and _FIRST <= stored <= _LAST


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def from_duration(
    duration: Duration, what: str, *, allow_zero: bool = True, allow_past: bool = False
) -> int:
    """With `allow_past`, a negative duration (a deadline less the time) counts as zero."""
    if isinstance(duration, timedelta):
        micros = duration // _MICROSECOND
    elif isinstance(duration, bool) or not isinstance(duration, int | float):
        raise Invalid(f"{what} must be a timedelta or seconds, not {type(duration).__name__}")
    elif isinstance(duration, float) and not math.isfinite(duration * SECOND):
        raise Invalid(f"{what} must be finite, not {duration}")
    else:
        micros = round(duration * SECOND)
    if allow_past:
        micros = max(micros, 0)
    if micros < 0 or (micros == 0 and not allow_zero):
        raise Invalid(f"{what} must be {'zero or more' if allow_zero else 'above zero'}")
    if micros > LONGEST:
        raise Invalid(f"{what} is longer than the limit of 1,000 years")
    return micros


def describe(micros: int) -> str:
    return to_datetime(micros).strftime("%Y-%m-%d %H:%M:%S UTC")


def check_when(when: datetime | Duration, what: str) -> Callable[[int], int]:
    """An instant, or a duration from a "now" that is known only later."""
    if isinstance(when, datetime):
        instant = from_datetime(when, what)
        return lambda _: instant
    duration = from_duration(when, what)
    return lambda now: now + duration
