"""A user's value as labelled lines, which people read more easily than JSON."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any

from casework.codec import values
from casework.console import wording

Path = tuple[Any, ...]

_MOST_LINES = 60
# Other whole numbers may be years or ids, which take no separators.
_AMOUNT = re.compile(r"amount|total|price|cost(?!.?cent)|balance|cents", re.IGNORECASE)
_WRITTEN = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?")


@dataclass(frozen=True)
class Outline:
    """Either `lines`, or `text` for a single value or a large one."""

    lines: list[tuple[str, str]]
    text: str = ""
    is_json: bool = False
    left_out: int = 0


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def label(path: Path) -> str:
    parts = (f".{key}" if isinstance(key, str) else f"[{spell(key)}]" for key in path)
    return "".join(parts).removeprefix(".")


def spell(value: Any, indent: int | None = None) -> str:
    """Text, amounts and dates without quotes, and all else as JSON."""
    if isinstance(value, str):
        return value
    text = values.to_json(value, ensure_ascii=False, indent=indent)
    return values.from_json(text) if text.startswith('"') else text


def as_number(value: Any, path: Path = ()) -> Decimal | None:
    """Text counts too where its name is an amount's, since JSON has no other exact decimal."""
    is_written = type(value) is str and _names_amount(path) and _WRITTEN.fullmatch(value)
    if not (is_written or type(value) in (int, float, Decimal)):
        return None
    number = Decimal(value if type(value) is int else str(value))
    return number if number.is_finite() else None


def _names_amount(path: Path) -> bool:
    return bool(path and _AMOUNT.search(str(path[-1])))


def _legible(path: Path, leaf: Any) -> str:
    number, is_amount = as_number(leaf, path), type(leaf) is Decimal or _names_amount(path)
    return wording.amount(number) if number is not None and is_amount else spell(leaf)


def outline(value: Any, most_characters: int = 10_000) -> Outline:
    found = list(islice(leaves(value), _MOST_LINES + 1))
    if found[0][0] and len(found) <= _MOST_LINES:
        lines = [(label(path), _legible(path, leaf)) for path, leaf in found]
        if sum(len(name) + len(text) for name, text in lines) <= most_characters:
            return Outline(lines)
    text = spell(value, indent=2)
    left_out = max(len(text) - most_characters, 0)
    return Outline([], text[:most_characters], not isinstance(value, str), left_out)


def gist(value: Any, length: int = 120) -> str:
    """One short line."""
    found = islice(leaves(value), length // 4)
    parts = (
        f"{label(path)}: {_legible(path, leaf)}" if path else spell(leaf) for path, leaf in found
    )
    return wording.cut(" ".join(", ".join(parts)[: length * 4].split()), length)
