"""Telling from an annotation alone that no value of it could be stored."""

import types
import typing
from collections.abc import Awaitable
from pathlib import PurePath
from typing import Any

from casework.codec.annotations import hint
from casework.codec.encoding import BUILT_IN
from casework.codec.shapes import family, fields, is_model


def never_stored(annotation: Any, within: tuple[type, ...] = ()) -> type | None:
    """A class that every value of the annotation needs, and of which none can be stored."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        found = [never_stored(part) for part in parts if part is not type(None)]
        return found[0] if all(found) else None
    if origin is typing.Annotated:
        return never_stored(parts[0])
    cls = origin or annotation
    if not isinstance(cls, type) or cls is Any or cls in within:
        return None
    if family(cls):
        needed = _required_classes(cls) if family(cls) == "object" else ()
        return next(filter(None, (never_stored(each, (*within, cls)) for each in needed)), None)
    if issubclass(cls, Awaitable):
        return never_stored(parts[-1]) if parts else None
    if any(hasattr(cls, mark) for mark in ("__total__", "__get_pydantic_core_schema__")):
        return None  # a TypedDict, or a constraint such as EmailStr: neither has instances
    if vars(cls).get("_is_protocol"):
        return None
    if not any(issubclass(each, cls) for each in (*BUILT_IN, PurePath)):
        return cls
    return next(filter(None, map(never_stored, parts)), None)


def _required_classes(cls: Any) -> list[type]:
    """Of the fields with no default that are annotated with one class and nothing else."""
    required = [name for name, default in fields(cls).items() if default is None]
    if is_model(cls):
        found = [f.annotation for f in map(cls.model_fields.get, required) if not f.metadata]
    else:
        found = [hint(cls, name, importing=False).annotation for name in required]
    return [each for each in found if isinstance(each, type)]
