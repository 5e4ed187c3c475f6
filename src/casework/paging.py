"""Pages of a listing, and the cursors between them."""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from casework.errors import Invalid
from casework.names import check_count, check_name

T = TypeVar("T")
Row = TypeVar("Row")

MAX_PAGE = 1000
#: Before and after every stored time and position.
LOWEST, HIGHEST = -(2**62), 2**62


class Listing(Sequence[T]):
    """A record that can be used as the sequence of its `items`."""

    items: tuple[T, ...]

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        return self.items[index]

    def __len__(self) -> int:
        return len(self.items)


@dataclass(frozen=True)
class Page(Listing[T]):
    """Part of a listing. It can be used as the sequence of its items.

    Attributes:
        items: What is on this page.
        next: Pass it as `after=` for the rest. It is `None` on the last page.
    """

    items: tuple[T, ...]
    next: str | None = None


def check_limit(limit: int) -> int:
    return check_count(limit, "limit", 1, MAX_PAGE)


def make_page(
    rows: Sequence[Row],
    limit: int,
    item: Callable[[Row], T],
    position: Callable[[Row], Sequence[int | str]],
) -> Page[T]:
    """`rows` holds one more than `limit` if the listing goes on."""
    cursor = cursor_at(position(rows[limit - 1])) if len(rows) > limit else None
    return Page(tuple(item(row) for row in rows[:limit]), cursor)


def cursor_at(position: Sequence[int | str]) -> str:
    return base64.urlsafe_b64encode(json.dumps(position).encode()).decode()


def start_after(cursor: str | None, *first: int | str) -> tuple[Any, ...]:
    """The position that a page starts after. `first` is that of the first page."""
    return first if cursor is None else tuple(read_cursor(cursor, *map(type, first)))


def read_cursor(cursor: str, *types: type) -> list[Any]:
    try:
        position = list(json.loads(base64.urlsafe_b64decode(check_name(cursor, "after", 8192))))
        for part, expected in zip(position, types, strict=True):
            if type(part) is not expected or (isinstance(part, int) and abs(part) >= 2**63):
                raise ValueError(part)
            if isinstance(part, str):
                check_name(part, "after")
    except (ValueError, TypeError, RecursionError):
        raise Invalid("after is not a cursor of this listing: pass a page's `next`") from None
    return position
