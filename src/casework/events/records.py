"""Events as users see them."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Generic, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Delivery(StrEnum):
    """What became of an event that was sent."""

    DELIVERED = "delivered"
    BUFFERED = "buffered"
    DUPLICATE = "duplicate"
    NOT_WAITING = "not_waiting"


@dataclass(frozen=True)
class Event(Generic[T_co]):
    """What a wait returns. `source` and `id` together identify it."""

    source: str
    id: str
    kind: str
    keys: tuple[tuple[str, str], ...]
    payload: T_co
    sent_at: datetime


@dataclass(frozen=True)
class DeadLetter(Event[T_co]):
    """An event that no run claimed in time."""

    expired_at: datetime
    reason: str
