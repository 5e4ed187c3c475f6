"""Rates: how many attempts a tenant may start in a window of time, on all workers together.

The times of recent attempts decide whether one more may go. A call that may not gets a time in a
queue, so that ten thousand waiting calls are each woken about once.
"""

from dataclasses import dataclass
from typing import NamedTuple

from casework import codec
from casework.clock import Duration, from_duration
from casework.db import Table, Transaction
from casework.names import check_count, check_optional_name

# An attempt starts a moment after the commit that admits it, so the window is a little longer than
# asked. The queue is a little slower again, so that a call which wakes late holds up no others.
_WINDOW, _QUEUE = 1.05, 1.07
# Attempts that are closer than this part of a window are remembered together.
_GRAIN = 200


@dataclass(frozen=True)
class Rate:
    """A limit on how often a step or an effect is attempted, for one tenant, on all workers.

    Args:
        count: The most attempts in any window.
        per: The length of the window.
        name: Functions with the same name share the rate, and must agree on it. By default each
            has its own.

    Raises:
        Invalid: The count or the window is not above zero.
    """

    count: int
    per: Duration = 1
    name: str | None = None

    def __post_init__(self) -> None:
        check_count(self.count, "the rate's count", 1, 10**9)
        from_duration(self.per, "per", allow_zero=False)
        check_optional_name(self.name, "the rate's name")

    @property
    def _pace(self) -> tuple[int, int]:
        return self.count, from_duration(self.per, "per")


class _Stored(NamedTuple):
    tenant: str
    name: str
    next_at: int
    recent: str


_RATES = Table("rates", _Stored._fields, key=2)


def guard(tenant: str, name: str) -> str:
    """The advisory lock to take before making a `Meter`."""
    return f"rate\0{tenant}\0{name}"


class Meter:
    """One rate, for one attempt."""

    def __init__(self, tx: Transaction, tenant: str, name: str, rate: Rate, now: int) -> None:
        self._tx, self._key, self._count, self._now = tx, (tenant, name), rate.count, now
        per = from_duration(rate.per, "per")
        self._window, self._spacing = round(per * _WINDOW), round(per * _QUEUE / rate.count)
        found = [_Stored(*columns) for columns in tx.fetch(_RATES, [self._key])]
        self._exists = bool(found)
        earlier = codec.typed(found[0].recent, list[list[int]], "a rate") if found else []
        # Times far ahead come from a clock that was wrong.
        earlier = [each for each in earlier if each[0] < now + self._window]
        self._recent = [each for each in earlier if each[0] > now - self._window]
        # If nothing has gone for so long, those in the queue have been cancelled or have no worker.
        is_moving = earlier and earlier[-1][0] > now - 2 * self._window
        self._last = earlier[-1:]
        self._next_at = found[0].next_at if is_moving else 0

    def wait_until(self, queued_for: int | None) -> int | None:
        """`None` if the attempt may go now. `queued_for` is the time that its call was given."""
        is_full = sum(count for _, count in self._recent) >= self._count
        room_at = self._recent[0][0] + self._window if is_full else self._now
        if not is_full and (queued_for is not None or self._next_at <= self._now):
            return None
        if queued_for is not None and queued_for > self._now - self._window:
            return room_at
        due = max(room_at, self._next_at + self._spacing)
        self._next_at = due
        self._save()
        return due

    def count_attempt(self) -> None:
        grain = max(self._window // _GRAIN, 1)
        if self._recent and self._recent[-1][0] // grain >= self._now // grain:
            self._recent[-1] = [max(self._recent[-1][0], self._now), self._recent[-1][1] + 1]
        else:
            self._recent.append([self._now, 1])
        self._save()

    def _save(self) -> None:
        recent = codec.dump(self._recent or self._last).decode()
        write = self._tx.update if self._exists else self._tx.insert
        write(_RATES, _Stored(*self._key, self._next_at, recent))
