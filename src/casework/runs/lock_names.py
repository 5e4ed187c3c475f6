"""Which locks a call asks for, and how it shares them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from casework.errors import Invalid
from casework.names import check_count, check_name

MAX_LOCKS = 100

#: For each name, how it is shared: not at all, by any number, or by one less than a higher value.
Wanted = Mapping[str, int]
_ALONE, ANY_NUMBER = 0, 1


@dataclass(frozen=True)
class Shared:
    """A lock that any number of calls can hold together, while none holds it exclusively.

    Args:
        name: The lock's name.
        most: How many calls may hold it at once. By default any number.

    Raises:
        Invalid: `most` is not a whole number above zero.
    """

    name: str
    most: int | None = None

    def __post_init__(self) -> None:
        if self.most is not None:
            check_count(self.most, "most", 1, 10**6)


def check_locks(given: str | Shared | Iterable[str | Shared]) -> Wanted:
    if not isinstance(given, Shared | Iterable):
        raise Invalid(f"locks must be a list of names, not {type(given).__name__}")
    wanted: dict[str, int] = {}
    for count, each in enumerate([given] if isinstance(given, str | Shared) else given):
        if count == MAX_LOCKS:
            raise Invalid(f"a call can take at most {MAX_LOCKS} locks")
        name = check_name(each.name if isinstance(each, Shared) else each, "a lock's name")
        sharing = _ALONE if isinstance(each, str) else ANY_NUMBER + (each.most or 0)
        wanted[name] = min(sharing, wanted.get(name, sharing), key=capacity)
    return wanted


def capacity(sharing: int) -> float:
    return {_ALONE: 0, ANY_NUMBER: math.inf}.get(sharing, sharing - ANY_NUMBER)
