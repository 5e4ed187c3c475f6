"""Events as users see them."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Generic, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Delivery(StrEnum):
    """What became of an event that was sent.

    Attributes:
        DELIVERED: A waiting run has it.
        BUFFERED: It is kept for a later wait.
        DUPLICATE: It was sent before, and is not delivered again.
        NOT_WAITING: The run named in `to=` is not waiting for it. Nothing was stored.
    """

    DELIVERED = "delivered"
    BUFFERED = "buffered"
    DUPLICATE = "duplicate"
    NOT_WAITING = "not_waiting"


@dataclass(frozen=True)
class Event(Generic[T_co]):
    """What a wait returns.

    Attributes:
        source: Who sent it.
        id: Identifies it within its source.
        kind: What happened.
        keys: Its business keys, as `(namespace, value)`.
        payload: Its content, in the type that the wait asked for.
        sent_at: When it was stored.
    """

    source: str
    id: str
    kind: str
    keys: tuple[tuple[str, str], ...]
    payload: T_co
    sent_at: datetime


@dataclass(frozen=True)
class DeadLetter(Event[T_co]):
    """An event that no run claimed in time.

    Attributes:
        expired_at: When it stopped being on offer.
        reason: Why no run has it.
    """

    expired_at: datetime
    reason: str
