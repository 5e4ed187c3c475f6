"""JSON as people type it and as programs read it. No digit is lost in either direction."""

import base64
import dataclasses
import json
import math
from collections import Counter, deque
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, NoReturn

from casework.codec.secrets import MASK
from casework.codec.shapes import is_model, is_numpy, is_secret

# Python by default neither writes nor reads a longer integer in decimal.
_TOO_LONG = 10**4300
# Making an integer of a number, as validation does, takes seconds for 1e-9999999.
_MOST_DIGITS, _LARGEST_EXPONENT = 10_000, 1000


class Unquoted(ValueError):
    """What was typed is not JSON, and has no double quote at all."""


def from_json(text: str) -> Any:
    """Raises `ValueError`, with a message for whoever typed the text."""
    try:
        return load_strictly(text, _fraction, lambda digits: int(exact_number(digits)))
    except json.JSONDecodeError as error:
        if '"' in text:
            raise ValueError(f"not JSON: {error}") from None
        raise Unquoted(f"not JSON: {error}; text needs double quotes") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def load_strictly(
    text: str | bytes, fraction: Callable[[str], Any], whole: Callable[[str], int] = int
) -> Any:
    return json.loads(
        text,
        parse_float=fraction,
        parse_int=whole,
        parse_constant=_refuse_constant,
        object_pairs_hook=_object,
    )


def exact_number(text: str) -> Decimal:
    """Of a number in JSON's notation. Raises `ValueError` past the limits."""
    if len(text) > _MOST_DIGITS:
        raise ValueError(f"a number has more than {_MOST_DIGITS:,} digits")
    if abs(float(text.lower().partition("e")[2] or 0)) > _LARGEST_EXPONENT:
        raise ValueError(f"a number's exponent lies beyond {_LARGEST_EXPONENT:,} either way")
    return Decimal(text)


def _fraction(text: str) -> float | Decimal:
    """A float where that gives the digits back. 19.90 and 0.1234567890123456789 do not."""
    exact, rounded = exact_number(text), Decimal(repr(float(text)))
    same = exact == rounded if "e" in text.lower() else exact.as_tuple() == rounded.as_tuple()
    return float(text) if same else exact


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsers differ on which of two values wins, and a signature must cover the one used."""
    if len(members := dict(pairs)) < len(pairs):
        [(name, count)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"{name!r:.100} is given {count} times in one object")
    return members


def to_json(value: Any, *, ensure_ascii: bool = True, indent: int | None = None) -> str:
    return _encoder(ensure_ascii, indent).encode(_plain(value))


@lru_cache
def _encoder(ensure_ascii: bool, indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, allow_nan=False, check_circular=False
    )


def fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}


def _plain(value: Any) -> Any:
    cls: type = type(value)
    return value if cls is str or value is None else _converter(cls)(value)


@lru_cache(maxsize=1024)
def _converter(cls: type) -> Callable[[Any], Any]:
    """Chosen once for each class, since every answer of the HTTP API comes through here."""
    if issubclass(cls, Enum):
        return lambda member: _plain(member.value)
    if is_secret(cls):
        return lambda secret: MASK
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        return lambda record: {name: _plain(getattr(record, name, None)) for name in names}
    if is_model(cls):
        return lambda model: _mapping(dict(iter(model)))
    if issubclass(cls, dict):
        return _mapping
    if issubclass(cls, list | tuple | deque):
        return lambda items: list(map(_plain, items))
    if issubclass(cls, set | frozenset):
        return lambda items: sorted(map(_plain, items), key=json.dumps)
    if is_numpy(cls):
        return lambda scalar: _leaf(scalar.item())
    return _leaf


def _mapping(mapping: dict[Any, Any]) -> Any:
    items = list(map(_plain, mapping.values()))
    if set(map(type, mapping)) <= {str}:
        return dict(zip(mapping, items, strict=True))
    keys = list(map(_plain, mapping))
    names = [key if isinstance(key, str) else json.dumps(key) for key in keys]
    if len(set(names)) < len(names):  # such as 1 and "1"
        return list(zip(keys, items, strict=True))
    return dict(zip(names, items, strict=True))


def _leaf(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return value if abs(value) < _TOO_LONG else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(value)
    return str(value)
