"""Validating a value against an untrusted JSON Schema, in time linear in the value.

jsonschema's own `pattern` backtracks, its `uniqueItems` compares all pairs, and a schema that
refers to itself twice takes twice as long for each level of the value.
"""

import copy
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from casework.codec import hasty

_STEPS, _STEPS_A_VALUE = 20_000, 1_000
_STOCK: dict[str, Any] = dict(Draft202012Validator.VALIDATORS)
_steps_left: ContextVar[Iterator[int]] = ContextVar("steps_left")
_ignored: ContextVar[str | None] = ContextVar("ignored")

Keyword = Callable[[Any, Any, Any, Any], Any]


class TooHard(Exception):
    """The value can be neither accepted nor refused."""


def parts(schema: Any) -> Iterator[dict[str, Any]]:
    """The schema, and all that lie within it."""
    if isinstance(schema, dict):
        yield schema
        for part in DRAFT202012.subresources_of(schema):
            yield from parts(part)


@lru_cache(maxsize=256)
def searcher(pattern: str) -> Callable[[str], bool]:
    """By Rust's regex, which never backtracks. Raises `TooHard` for what it does not have."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError as error:
        raise TooHard(str(error).rpartition("error: ")[2].strip()) from None


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not searcher(pattern)(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> Iterator[Any]:
    for pattern, part in patterns.items() if isinstance(value, dict) else ():
        for name in filter(searcher(pattern), value):
            yield from validator.descend(value[name], part, path=name, schema_path=pattern)


def _additional_properties(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        known = schema.get("properties", {})
        searchers = [searcher(pattern) for pattern in schema.get("patternProperties", ())]
        for name in value:
            if name in known or any(search(name) for search in searchers):
                continue
            if rule is False:
                yield ValidationError(f"the property {name!r} is not allowed")
            else:
                yield from validator.descend(value[name], rule, path=name)


def _unique_items(validator: Any, wanted: bool, value: Any, schema: Any) -> Iterator[Any]:
    if wanted and isinstance(value, list) and len(set(map(hashable, value))) < len(value):
        yield ValidationError("an item is repeated")


def hashable(value: Any) -> Any:
    """Equal where JSON values are: 1 is 1.0, and is not true."""
    if isinstance(value, dict):
        return frozenset((key, hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return ("list", *map(hashable, value))
    return ("boolean", value) if isinstance(value, bool) else value


def _counted(keyword: Keyword) -> Keyword:
    def step(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
        if next(_steps_left.get(), None) is None:
            raise TooHard("it takes too many steps")
        return keyword(validator, rule, value, schema)

    return step


_OWN = {
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "uniqueItems": _unique_items,
}
_Counting: Any = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, {name: _counted(keyword) for name, keyword in (_STOCK | _OWN).items()}
)
# `anyOf` keeps all the errors of each of its choices.
_Validator = hasty.limited(_Counting, 1, lambda error: error.validator != _ignored.get())


def _count(value: Any) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_count, items))


def first_error(
    schema: dict[str, Any], value: Any, *, ignoring: str | None = None
) -> ValidationError | None:
    """Both are JSON data. `ignoring` is a keyword."""
    if any("$schema" in part for part in parts(schema)):  # which would bring the stock class back
        schema = copy.deepcopy(schema)
        for part in parts(schema):
            part.pop("$schema", None)
    _steps_left.set(iter(range(_STEPS + _STEPS_A_VALUE * _count(value))))
    _ignored.set(ignoring)
    # An empty registry, so that no reference is ever fetched.
    errors = _Validator(schema, registry=Registry()).iter_errors(value)
    try:
        return next((e for e in errors if ignoring is None or e.validator != ignoring), None)
    except (RecursionError, ArithmeticError, ValueError):
        raise TooHard("it is too deep, or a number is too large") from None
