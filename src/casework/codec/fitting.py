"""Checking a value against a type whose code may be in another process."""

import weakref
from decimal import Decimal
from functools import lru_cache
from typing import Any

from casework.codec import shapes
from casework.codec.decoding import revealed
from casework.codec.encoding import encode
from casework.codec.shapes import Shape
from casework.errors import Invalid

_shape_of = lru_cache(maxsize=256)(Shape)
# Finds again the classes that were defined inside a function.
_seen: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def shape_like(value: Any) -> Shape:
    """The annotation that a value would have had: its class, or a list of its items' class."""
    cls, listed = _class_of(value)
    return _shape_of(list[cls] if listed else cls)  # type: ignore[valid-type]


def _class_of(value: Any) -> tuple[type, bool]:
    classes = {type(item) for item in value} if type(value) is list else set()
    if len(classes) == 1 and shapes.family(*classes):
        return classes.pop(), True
    return type(value), False


def describe_type(value: Any) -> dict[str, Any]:
    """What `fit_type` needs in order to hold another value to this one's type."""
    cls, listed = _class_of(value)
    _seen[shapes.label(cls)] = cls
    built_in = cls.__module__ == "builtins"
    schema = None if built_in else shape_like(value).json_schema()
    return {"class": shapes.label(cls), "list": listed, "schema": schema}


def fit_type(value: Any, described: dict[str, Any], what: str) -> Any:
    cls = shapes.loaded(described["class"]) or _seen.get(described["class"])
    shape = _shape_of(list[cls] if described["list"] else cls) if cls else None  # type: ignore[valid-type]
    return fit(value, shape, described["schema"], what)


def fit(value: Any, shape: Shape | None, schema: dict[str, Any] | None, what: str) -> Any:
    """The value's tree, checked by the annotation if it is at hand, and else by its schema."""
    if shape is not None:
        return encode(shape.conform(value, what), None, what)
    tree = encode(value, None, what)
    if schema:
        import jsonschema
        import referencing

        # An empty registry, so that no reference in a stored schema is ever fetched.
        validator = jsonschema.Draft202012Validator(schema, registry=referencing.Registry())
        _refuse(jsonschema.exceptions.best_match(validator.iter_errors(_as_json(tree, what))), what)
    return tree


def fit_untrusted(value: Any, schema: dict[str, Any], what: str) -> Any:
    """As `fit`, for a schema that came as data and not from code, so its time must be bounded."""
    from casework.codec import matching

    tree = encode(value, None, what)
    try:
        _refuse(matching.first_error(schema, _as_json(tree, what)), what)
    except matching.TooHard as refusal:
        raise Invalid(f"{what} cannot be checked against its schema: {refusal}") from None
    return tree


def _refuse(error: Any, what: str) -> None:
    if error:
        place = f" at {error.json_path[1:]}" if error.absolute_path else ""
        raise Invalid(f"{what} does not fit its schema{place}: {error.message}")


def _as_json(tree: Any, what: str) -> Any:
    import pydantic_core

    return pydantic_core.to_jsonable_python(as_numbers(revealed(tree, what)), bytes_mode="base64")


def as_numbers(value: Any) -> Any:
    """A schema for a float refuses text, which is what pydantic would make of a `Decimal`."""
    if isinstance(value, dict):
        return {key: as_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_numbers(item) for item in value]
    return float(value) if isinstance(value, Decimal) and value.is_finite() else value
