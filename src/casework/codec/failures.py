"""Exceptions to JSON and back, so that the same `except` clause catches them on every replay."""

import traceback
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from casework.codec import exception_classes, sdks
from casework.codec.decoding import decode, parse
from casework.codec.encoding import dump, encode
from casework.codec.secrets import masked
from casework.codec.shapes import Shape, hints, label, short_name
from casework.errors import Invalid
from casework.names import storable

_MAX_ATTRIBUTE_BYTES = 1024 * 1024
_MAX_NESTING = 8
_MAX_HELD_NESTING = 2
_VALIDATION_ERROR = "pydantic_core._pydantic_core:ValidationError"
_DJANGO_ERROR = "django.core.exceptions:ValidationError"


class OriginalTraceback(Exception):
    """The cause of a rebuilt exception: where it was first raised, as text."""

    #: Stands in if the rebuilt exception cannot be printed.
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
    tree["traceback"] = storable(masked("".join(lines))[-8000:])
    return dump(tree)


def summary(failure: bytes, row: str) -> tuple[str, str, str]:
    """The class's name, the message and the traceback. Needs no class to be loaded."""
    tree = parse(failure, row)
    # Masked again for the sake of what format 1 stored.
    return short_name(tree["class"]), masked(tree["message"]), masked(tree["traceback"])


def one_line(failure: bytes, row: str) -> str:
    name, message, _ = summary(failure, row)
    return f"{name}: {message}" if message else name


def rebuild(failure: bytes, row: str) -> BaseException:
    """Raises `Invalid` if the class is gone from its module."""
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
    message = _text(error, cause.message if isinstance(cause, OriginalTraceback) else None)
    return exception_classes.describe(cls) | {
        "message": message,
        "args": [message],
        "attributes": {},
    }


def _describe(error: BaseException, nesting: int) -> dict[str, Any]:
    tree = _bare(error)
    tree["args"] = []
    for place, value in enumerate(error.args):
        is_part = _add_part(tree, str(place), value)
        tree["args"].append(None if is_part else _argument(sdks.cleaned(error, value)))
    annotations = _annotations(type(error))
    for name, value in _attributes(error):
        if not _add_part(tree, name, value):
            try:
                shape = Shape(annotations.get(name, Any))
                tree["attributes"][name] = _bounded(sdks.cleaned(error, value), shape)
            except Invalid:
                # Such as the `reason` of a `URLError`.
                if isinstance(value, Exception) and nesting < _MAX_HELD_NESTING:
                    tree.setdefault("held", {})[name] = _describe(value, nesting + 1)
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
    elif _django_base(type(error)):
        tree["held"], tree["django"] = {}, _bounded(_django_messages(error), Shape(Any))
    return tree


def _django_base(cls: type) -> Any:
    return next((base for base in cls.__mro__ if label(base) == _DJANGO_ERROR), None)


def _django_messages(error: Any) -> Any:
    """Django's error is made of others like it, whose texts are translated only when read."""
    if isinstance(error, list):
        return [_django_messages(each) for each in error]
    if hasattr(error, "error_dict"):
        return {field: _django_messages(each) for field, each in error.error_dict.items()}
    if hasattr(error, "message"):
        return _text(error.messages[0]), error.code
    return _django_messages(error.error_list)


def _django_arguments(base: Any, stored: Any) -> tuple[Any, ...]:
    if isinstance(stored, dict):
        return ({field: _django_arguments(base, each)[0] for field, each in stored.items()},)
    return ([base(*each) for each in stored],) if isinstance(stored, list) else tuple(stored)


def _add_part(tree: dict[str, Any], name: str, value: Any) -> bool:
    """Keeps an HTTP client's object. An argument is named by its place."""
    with suppress(Exception):  # a test's double may lack what the real one has
        if part := sdks.describe(value):
            tree.setdefault("parts", {})[name] = [part[0], _bounded(part[1], Shape(Any))]
            return True
    return False


def _text(value: object, otherwise: str | None = None) -> str:
    try:
        return storable(masked(str(value)))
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


def _rebuild(tree: dict[str, Any], row: str) -> BaseException:
    if "problems" in tree:
        return _validation_error(decode(tree["args"], Shape(Any), row)[0], tree["problems"], row)
    cls = exception_classes.resolve(tree)
    if cls is None:
        raise Invalid(f"{row} holds the exception {tree['class']}, whose class is not loaded")
    error = _build(cls, tree, row)
    try:
        str(error)
    except Exception:  # its `__str__` needs an attribute that could not be stored
        if printable := exception_classes.stand_in(tree, [cls]):
            return _build(printable, tree, row)
    return error


def _build(cls: type, tree: dict[str, Any], row: str) -> BaseException:
    values = {
        name: sdks.build(kind, decode(data, Shape(Any), row), row)
        for name, (kind, data) in tree.get("parts", {}).items()
    }
    stored = decode(tree["args"], Shape(Any), row)
    arguments = [values.pop(str(place), value) for place, value in enumerate(stored)]
    if "members" in tree:
        arguments.append([_rebuild(member, row) for member in tree["members"]])
    error = _blank(cls, *arguments) if "members" in tree else _blank(cls)
    vars(BaseException)["args"].__set__(error, tuple(arguments))
    annotations = _annotations(cls)
    for name, stored in tree["attributes"].items():
        values[name] = decode(stored, Shape(annotations.get(name, Any)), row)
    values |= {name: _rebuild(held, row) for name, held in tree.get("held", {}).items()}
    for name, value in values.items():
        if isinstance(slot := getattr(cls, name, None), types.MemberDescriptorType):
            with suppress(AttributeError):  # some are read-only
                slot.__set__(error, value)
        else:
            vars(error)[name] = value
    sdks.complete(error)
    if "django" in tree and (base := _django_base(cls)):
        base.__init__(error, *_django_arguments(base, decode(tree["django"], Shape(Any), row)))
    # It may fail without what was lost, and tracebacks ask for this.
    if hasattr(cls, "__getattr__"):
        vars(error).setdefault("__notes__", [])
    return error


def _validation_error(title: str, problems: list[Any], row: str) -> BaseException:
    """pydantic's error is too common in steps to fall back to its base, `ValueError`."""
    from pydantic_core import PydanticCustomError, ValidationError

    details: list[Any] = [
        {
            "type": PydanticCustomError(kind, message),
            "loc": tuple(place),
            "input": decode(given, Shape(Any), row),
        }
        for kind, message, place, given in problems
    ]
    return ValidationError.from_exception_data(title, details)
