"""Helpers for plain data: its JSON form, strict equality, digests and merging."""

import re
from decimal import Decimal
from typing import Any

from casework import codec

NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_JSON_LEAVES = (str, int, float, bool, type(None))


def plain(value: Any, what: str) -> Any:
    """Models become dicts. A `Decimal` or a `datetime` stays one, for the next handler."""
    if codec.is_bare(value):
        return value
    return _without_sets(codec.revealed(codec.encode(value, None, what), what))


def _without_sets(value: Any) -> Any:
    """A set's order differs between processes, and would reach a handler that takes a list."""
    if isinstance(value, dict):
        return {key: _without_sets(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_without_sets, value), key=repr)
    return type(value)(map(_without_sets, value)) if type(value) in (list, tuple) else value


def as_json(value: Any) -> Any:
    """A `Decimal` is left as it is, for the caller to decide on."""
    cls = type(value)
    if cls in _JSON_LEAVES or cls is Decimal:
        return value
    if cls is dict:
        return {str(as_json(key)): as_json(item) for key, item in value.items()}
    if cls is list or cls is tuple:
        return [as_json(item) for item in value]
    if cls is set or cls is frozenset:
        return sorted(map(as_json, value), key=repr)
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, bytes_mode="base64")


def is_float(number: Decimal) -> bool:
    """Whether a float keeps all of its digits."""
    return number.is_finite() and Decimal(repr(float(number))) == number


def same(one: Any, other: Any) -> bool:
    """Stricter than `==`, for which `True` is 1."""
    return one is other or digest(one) == digest(other)


def digest(value: Any) -> str:
    return codec.digest(codec.canonical(value, codec.ANY, "a value"))


def merged(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge at every depth. Anything else, lists too, is replaced."""
    result = dict(defaults)
    for key, value in given.items():
        both = isinstance(value, dict) and isinstance(defaults.get(key), dict)
        result[key] = merged(defaults[key], value) if both else value
    return result
