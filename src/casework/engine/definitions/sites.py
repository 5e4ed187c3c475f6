"""Where in the user's code a function was decorated."""

import inspect
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

_TYPE_MODULES = ("typing", "typing_extensions", "types")


class Site:
    def __init__(self, frame: types.FrameType) -> None:
        self._module, self._code, self._line = frame.f_globals, frame.f_code, frame.f_lineno
        names = frame.f_locals
        self._is_top_level = names is frame.f_globals
        #: Postponed annotations cannot see the types of an enclosing function by themselves.
        self.nearby = {} if self._is_top_level else {k: v for k, v in names.items() if _is_type(v)}
        self._frame = None if self._is_top_level else frame

    def settle(self, function: Callable[..., Any]) -> None:
        """Lets go of the enclosing function's variables, unless another decorator is to come."""
        code = getattr(inspect.unwrap(function), "__code__", None)
        if not (code in self._code.co_consts and code and code.co_firstlineno < self._line):
            self._frame = None

    def repeats(self, other: "Site") -> bool:
        """Whether the same module's top level has run again, as in a notebook or a reload."""
        top = self._is_top_level and other._is_top_level
        return top and self._module is other._module and self._code is not other._code

    def wrapper_of(self, function: Callable[..., Any]) -> object | None:
        """The wrapper around the function, if its name has come to stand for one."""
        names = self._frame.f_locals if self._frame else self._module
        named = names.get(getattr(function, "__name__", ""), function)
        if named is function or isinstance(named, staticmethod) or not callable(named):
            return None
        return named if wraps(named, function) else None


def wraps(wrapper: object, function: object, depth: int = 4) -> bool:
    held = (each for each in _held(wrapper) if callable(each) and not isinstance(each, type))
    return any(each is function or (depth and wraps(each, function, depth - 1)) for each in held)


def _held(wrapper: Any) -> Iterator[Any]:
    yield from (getattr(wrapper, name, None) for name in ("__wrapped__", "func"))
    yield from getattr(wrapper, "__dict__", {}).values()
    for cell in getattr(wrapper, "__closure__", None) or ():
        with suppress(ValueError):  # an empty one
            yield cell.cell_contents


def _is_type(value: Any) -> bool:
    cls = type(value)
    return issubclass(cls, type | types.ModuleType) or cls.__module__ in _TYPE_MODULES
