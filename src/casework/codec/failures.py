"""Exceptions to JSON and back, so that the same `except` clause catches them on every replay."""

import traceback
import types
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from casework.codec.decoding import decode, parse
from casework.codec.encoding import dump, encode
from casework.codec.shapes import Shape, hints, label, loaded, short_name, subclasses
from casework.errors import Invalid
from casework.names import storable

_MAX_ATTRIBUTE_BYTES = 1024 * 1024
_MAX_NESTING = 8
_VALIDATION_ERROR = "pydantic_core._pydantic_core:ValidationError"

# Tells apart classes that share a name because one function defined them twice.
_last_raised: weakref.WeakValueDictionary[tuple[str, ...], type] = weakref.WeakValueDictionary()


class OriginalTraceback(Exception):
    """The cause of a rebuilt exception: where it was first raised, as text."""

    #: Stands in if the rebuilt exception's `__str__` needs an attribute that was not stored.
    message = ""


def capture(error: BaseException) -> bytes:
    try:
        tree = _describe(error, 0)
        dump(tree)
    except Exception:  # a class can make even `args` or its attributes' names unusable
        tree = _bare(error)
    try:
        lines = traceback.format_exception(error)
    except Exception:  # formatting reads attributes, and so runs the class's own code
        lines = traceback.format_tb(error.__traceback__)
    tree["traceback"] = storable("".join(lines)[-8000:])
    return dump(tree)


def summary(failure: bytes, row: str) -> tuple[str, str, str]:
    """The class's name, the message and the traceback. Needs no class to be loaded."""
    tree = parse(failure, row)
    return short_name(tree["class"]), tree["message"], tree["traceback"]


def one_line(failure: bytes, row: str) -> str:
    name, message, _ = summary(failure, row)
    return f"{name}: {message}" if message else name


def rebuild(failure: bytes, row: str) -> BaseException:
    """Raises `Invalid` if the class is not loaded."""
    tree = parse(failure, row)
    error = _rebuild(tree, row)
    cause = OriginalTraceback("\n" + tree["traceback"])
    cause.message = tree["message"]
    # Not by assignment, which a frozen dataclass refuses.
    BaseException.__setattr__(error, "__cause__", cause)
    return error


def _bare(error: BaseException) -> dict[str, Any]:
    cls = next(base for base in type(error).__mro__ if _can_rebuild(base))
    cause = error.__cause__
    _last_raised[label(cls), *_lineage(cls)] = cls
    message = _text(error, cause.message if isinstance(cause, OriginalTraceback) else None)
    return {
        "class": label(cls),
        "bases": _lineage(cls),
        "message": message,
        "args": [message],
        "attributes": {},
    }


def _describe(error: BaseException, nesting: int) -> dict[str, Any]:
    tree = _bare(error)
    tree["args"] = [_argument(argument) for argument in error.args]
    annotations = _annotations(type(error))
    for name, value in _attributes(error):
        with suppress(Invalid):
            tree["attributes"][name] = _bounded(value, Shape(annotations.get(name, Any)))
    if isinstance(error, BaseExceptionGroup):
        members = error.exceptions if nesting < _MAX_NESTING else [Exception("nested too deeply")]
        tree["args"] = [storable(error.message)]
        tree["members"] = [_describe(member, nesting + 1) for member in members]
    elif tree["class"] == _VALIDATION_ERROR:
        invalid: Any = error
        tree["args"] = [invalid.title]
        tree["problems"] = [
            [problem["type"], storable(problem["msg"]), problem["loc"], _argument(problem["input"])]
            for problem in invalid.errors()[:100]
        ]
    return tree


def _text(value: object, otherwise: str | None = None) -> str:
    try:
        return storable(str(value))
    except Exception:
        return otherwise or f"<{type(value).__name__}>"


def _bounded(value: Any, shape: Shape) -> Any:
    tree = encode(value, shape, "an attribute")
    if len(dump(tree)) > _MAX_ATTRIBUTE_BYTES:
        raise Invalid("an attribute is too large")
    return tree


def _argument(value: Any) -> Any:
    try:
        return _bounded(value, Shape(Any))
    except Invalid:
        return _text(value)


def _annotations(cls: Any) -> dict[str, Any]:
    written_in_python = isinstance(cls.__init__, types.FunctionType)
    return (hints(cls.__init__) if written_in_python else {}) | hints(cls)


def _attributes(error: BaseException) -> Iterator[tuple[str, Any]]:
    yield from vars(error).items()
    for cls in type(error).__mro__:
        for name, slot in vars(cls).items():
            if isinstance(slot, types.MemberDescriptorType) and not name.startswith("__"):
                with suppress(AttributeError):
                    value = slot.__get__(error)
                    # Built-in errors print an unset slot differently from one set to None.
                    if value is not None or cls.__module__ != "builtins":
                        yield name, value


def _lineage(cls: type) -> list[str]:
    return [base.__name__ for base in cls.__mro__[1:-2]]


def _blank(cls: Any, *arguments: Any) -> BaseException:
    # With several built-in bases, only the one that gives the class its layout can make it.
    for base in cls.__mro__:
        if isinstance(base.__new__, types.BuiltinMethodType) and issubclass(base, BaseException):
            with suppress(TypeError):
                error: BaseException = base.__new__(cls, *arguments)
                return error
    raise TypeError(f"{cls.__name__} cannot be made without its constructor")


def _can_rebuild(cls: type) -> bool:
    """Some classes of compiled extensions cannot be made blank; their base stands in."""
    if not issubclass(cls, BaseException):
        return False
    if issubclass(cls, BaseExceptionGroup) or label(cls) == _VALIDATION_ERROR:
        return True
    try:
        _blank(cls)
    except Exception:
        return False
    return True


def _find(tree: dict[str, Any]) -> type | None:
    stored = tree["class"]
    module, _, path = stored.partition(":")
    found = loaded(stored)
    if found and issubclass(found, BaseException):
        # A library may give a subclass the name of its base.
        alike = (cls for cls in (found, *subclasses(found)) if label(cls) == stored)
        return next((cls for cls in alike if _lineage(cls) == tree["bases"]), found)
    if recent := _last_raised.get((stored, *tree["bases"])):
        return recent
    namesakes = list({cls: None for cls in subclasses(BaseException) if cls.__qualname__ == path})
    if same := [cls for cls in namesakes if cls.__module__ == module]:
        return next((cls for cls in reversed(same) if _lineage(cls) == tree["bases"]), same[-1])
    # Its file may have moved, or have been `__main__` in the process that raised it.
    moved = [cls for cls in namesakes if _lineage(cls) == tree["bases"]]
    return moved[0] if len(moved) == 1 else None


def _rebuild(tree: dict[str, Any], row: str) -> BaseException:
    cls = _find(tree)
    if cls is None:
        raise Invalid(f"{row} holds the exception {tree['class']}, whose class is not loaded")
    arguments = decode(tree["args"], Shape(Any), row)
    if "problems" in tree:
        return _validation_error(cls, arguments[0], tree["problems"], row)
    if "members" in tree:
        arguments.append([_rebuild(member, row) for member in tree["members"]])
    error = _blank(cls, *arguments) if "members" in tree else _blank(cls)
    vars(BaseException)["args"].__set__(error, tuple(arguments))
    annotations = _annotations(cls)
    for name, stored in tree["attributes"].items():
        value = decode(stored, Shape(annotations.get(name, Any)), row)
        if isinstance(slot := getattr(cls, name, None), types.MemberDescriptorType):
            with suppress(AttributeError):  # some are read-only
                slot.__set__(error, value)
        else:
            vars(error)[name] = value
    if hasattr(
        cls, "__getattr__"
    ):  # it may fail without what was lost, and tracebacks ask for this
        vars(error).setdefault("__notes__", [])
    return error


def _validation_error(cls: Any, title: str, problems: list[Any], row: str) -> BaseException:
    """pydantic's error is too common in steps to fall back to its base, `ValueError`."""
    from pydantic_core import PydanticCustomError

    details = [
        {
            "type": PydanticCustomError(kind, message),
            "loc": tuple(place),
            "input": decode(given, Shape(Any), row),
        }
        for kind, message, place, given in problems
    ]
    error: BaseException = cls.from_exception_data(title, details)
    return error
