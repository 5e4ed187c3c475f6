"""JSON as people type it and as programs read it. No digit is lost in either direction."""

import base64
import dataclasses
import json
import math
from collections import Counter
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NoReturn

from casework.codec.shapes import is_model

# Python by default neither writes nor reads a longer integer in decimal.
_TOO_LONG = 10**4300


def from_json(text: str) -> Any:
    """Raises `ValueError`, with a message for whoever typed the text."""
    try:
        return json.loads(
            text,
            parse_float=_fraction,
            parse_int=lambda digits: int(Decimal(digits)),
            parse_constant=_refuse_constant,
            object_pairs_hook=_object,
        )
    except json.JSONDecodeError as error:
        advice = "" if '"' in text else "; text needs double quotes, which a shell may have removed"
        raise ValueError(f"not JSON: {error}{advice}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except ArithmeticError:
        raise ValueError("a number's exponent is too large") from None


def _fraction(text: str) -> float | Decimal:
    """A float where that gives the digits back. 19.90 and 0.1234567890123456789 do not."""
    exact, rounded = Decimal(text), Decimal(repr(float(text)))
    same = exact == rounded if "e" in text.lower() else exact.as_tuple() == rounded.as_tuple()
    return float(text) if same else exact


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"not JSON: {name} is not a number")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{name!r} is given {count} times in one object")
    return dict(pairs)


def to_json(value: Any, *, ensure_ascii: bool = True, indent: int | None = None) -> str:
    return json.dumps(_plain(value), ensure_ascii=ensure_ascii, indent=indent, allow_nan=False)


def fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value)
    if dataclasses.is_dataclass(value):
        return _mapping(fields(value))
    if isinstance(value, dict) or is_model(type(value)):
        return _mapping(dict(iter(value)) if is_model(type(value)) else value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=json.dumps)
    return _leaf(value)


def _mapping(mapping: dict[Any, Any]) -> Any:
    keys, items = list(map(_plain, mapping)), list(map(_plain, mapping.values()))
    names = [key if isinstance(key, str) else json.dumps(key) for key in keys]
    if len(set(names)) < len(names):  # such as 1 and "1"
        return list(zip(keys, items, strict=True))
    return dict(zip(names, items, strict=True))


def _leaf(value: Any) -> Any:
    if value is None or isinstance(value, str):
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
