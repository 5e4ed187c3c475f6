"""Types and values as text that is the same in every version of Python."""

import typing
from datetime import timedelta
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin


def value(given):
    if isinstance(given, timedelta):
        return f"{given.total_seconds():.0f} seconds"
    if given is None or isinstance(given, bool | int | float | str | tuple):
        return repr(given)
    return given.__name__  # a function or a class


def kind(hint):
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return either(map(kind, inner))
    if origin:
        return f"{origin.__name__}[{', '.join(map(kind, inner))}]"
    if isinstance(hint, str | typing.ForwardRef):
        return getattr(hint, "__forward_arg__", hint)
    if isinstance(hint, list):  # a callable's parameters
        return f"[{', '.join(map(kind, hint))}]"
    if isinstance(hint, typing.TypeVar):
        return "T"
    return {NoneType: "None", None: "None", ...: "..."}.get(hint) or hint.__name__


def either(kinds):
    return " | ".join(sorted(set(kinds), key=lambda each: (each in ("None", "null"), each)))


def choices(subject, hint):
    """A line for each value that a `Literal` allows."""
    origin, inner = get_origin(hint), get_args(hint)
    if origin is Literal:
        yield from (f"{subject} may be {each!r}" for each in inner)
    elif origin in (Annotated, Union, UnionType):
        for each in inner:
            yield from choices(subject, each)
