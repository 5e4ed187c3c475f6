"""Reads a workflow, and the application's functions that it reaches, before any of it runs.

A read of the clock that is sure to be reached is refused at once, before the run can pay. One that
only may be reached, as in `now or datetime.now()`, has the run watched while it executes.
"""

import dataclasses
import dis
import inspect
import random
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from types import CodeType, FrameType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from casework.engine.guard import bytecode, refusals, sources
from casework.engine.guard.bytecode import Use
from casework.engine.guard.refusals import CannotReplay

# What follows these may be left out for this run, or allowed.
_SWITCHES = ("patched", "unchecked")
_MAX_DEPTH = 50
_PLAIN = (str, bytes, int, float, bool, type(None))
_MAX_VALUES = 50_000
# A large table or cache would be walked once for each workflow that uses it.
_MAX_COLLECTIONS = 1_000


class CallSite:
    """Where a coroutine was made. Each call has its own."""

    __slots__ = ("_line", "_name", "_path", "cancellations")

    def __init__(self, name: str, path: str, line: int, cancellations: int = 0) -> None:
        self._name, self._path, self._line = name, path, line
        #: How many of the run's tasks had been cancelled by then.
        self.cancellations = cancellations

    def never_awaited(self) -> CannotReplay:
        what = f"calls {self._name}() and never awaits it, so nothing would happen"
        return refusals.refusal(f"{self._path}:{self._line}", what, "put `await` before it")


def noticing_discards(warn: Callable[[Any], None]) -> Callable[[Any], None]:
    """Wraps Python's warning about a coroutine, which sees the calls that no scan can resolve."""

    def notice(coroutine: Any) -> None:
        guard = refusals.current()
        if guard and guard.checks_all and not guard.dropped:
            frame = sys._getframe(1)
            code, line = frame.f_code, frame.f_lineno
            is_alone = dis.opname[code.co_code[frame.f_lasti]] == "POP_TOP"
            is_ours = refusals.is_application(frame.f_globals, guard.package)
            if is_alone and is_ours and not refusals.is_allowed(frame) and _follows_a_call(frame):
                site = CallSite(coroutine.__name__, code.co_filename, line)
                guard.refusal = guard.refusal or site.never_awaited()
                return
        warn(coroutine)

    return notice


def _follows_a_call(frame: FrameType) -> bool:
    earlier = [each for each in dis.get_instructions(frame.f_code) if each.offset < frame.f_lasti]
    return earlier[-1].opname.startswith("CALL")


def must_be_watched(workflow: Callable[..., Any], context: type, package: str) -> bool:
    """Raises `CannotReplay` for what is sure to go wrong. `context` is the class of `ctx`."""
    scan = _Scan(context, package, inspect.unwrap(getattr(workflow, "__func__", workflow)))
    try:
        scan.reach(workflow, sure=True)
    except CannotReplay:
        raise
    except Exception:  # such as the bytecode of a newer Python, which must strand no run
        return True
    return scan.has_suspects


class _Scan:
    def __init__(self, context: type, package: str, workflow: object) -> None:
        self._context, self._package, self._workflow = context, package, workflow
        self.has_suspects = self._has_switched = False
        # The objects are held, so that their ids stay their own.
        self._seen: dict[tuple[int, bool], object] = {}
        self._depth = self._collections = 0

    def reach(self, value: Any, *, sure: bool, owner: Any = None) -> None:
        """`sure` if the workflow's own code calls it, or a function that always does."""
        if type(value) in _PLAIN or (id(value), sure) in self._seen:
            return
        self._seen[id(value), sure] = value
        is_source = value is random.SystemRandom or sources.of_function(value)
        is_too_far = self._depth > _MAX_DEPTH or (not sure and len(self._seen) > _MAX_VALUES)
        if value is bytecode.NOT_IMPORTED or is_source or is_too_far:
            self.has_suspects = True
            return
        self._depth += 1
        kind = type(value)
        if kind is FunctionType:
            self._function(value, sure, owner)
        elif kind is MethodType:
            self.reach(value.__func__, sure=sure, owner=value.__self__)
        elif kind is partial:
            self.reach(value.func, sure=sure)
        elif sure:
            hooks = ("__init__", "__post_init__") if issubclass(kind, type) else ("__call__",)
            for hook in filter(inspect.isroutine, (bytecode.attribute(value, h) for h in hooks)):
                if type(getattr(hook, "__func__", hook)) is FunctionType:
                    self.reach(hook, sure=True)
        for each in self._parts(value):
            self.reach(each, sure=False)
        self._depth -= 1

    def _parts(self, value: Any) -> Iterator[Any]:
        """What code that has the value may come to call."""
        kind = type(value)
        if kind is FunctionType:
            yield from getattr(value, "registry", {}).values() if "dispatch" in vars(value) else ()
            with suppress(Exception):  # a name in an annotation may not be defined
                if refusals.is_ours(inspect.unwrap(value), self._package):
                    yield from typing.get_type_hints(value).values()
        elif kind in (classmethod, staticmethod, property, cached_property):
            yield from (getattr(value, name, None) for name in ("__func__", "fget", "func"))
        elif issubclass(kind, (dict, list, tuple, set, frozenset)):
            self._collections += 1
            if self._collections > _MAX_COLLECTIONS:
                self.has_suspects = True
                return
            base = next(b for b in (dict, list, tuple, set, frozenset) if issubclass(kind, b))
            members = dict.values(value) if base is dict else base.__iter__(value)
            yield from (*islice(members, 1000), kind)
        elif kind is SimpleNamespace:
            yield vars(value)
        elif kind.__module__ in ("typing", "types"):
            yield from typing.get_args(value)
        elif not issubclass(kind, type):
            yield bytecode.attribute(value, "__wrapped__") if callable(value) else None
            yield kind
            if refusals.is_ours(kind, self._package):
                with suppress(AttributeError):  # it has slots
                    yield object.__getattribute__(value, "__dict__")
        elif refusals.is_ours(value, self._package):
            yield from value.__bases__
            yield from list(vars(value).values())
            for factory, annotation in _fields(value):
                yield from (factory, annotation)

    def _function(self, function: FunctionType, sure: bool, owner: Any) -> None:
        if function.__globals__.get("__name__", "").partition(".")[0] == "casework":
            return  # if it stands for a step or an effect, that may do as it likes
        if not refusals.is_application(function.__globals__, self._package):
            self.reach(vars(function).get("__wrapped__"), sure=sure, owner=owner)
            return
        code, given = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty one
                given[name] = cell.cell_contents
        parameters = list(code.co_varnames[: code.co_argcount])
        if owner is not None and parameters:
            given[parameters.pop(0)] = owner
        is_workflow = function is self._workflow
        for name in parameters:
            if name == "ctx" or (is_workflow and name == parameters[0]):
                given[name] = self._context
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self.reach(default, sure=False)
        self._code(code, function.__globals__, given, sure=sure, is_own=is_workflow)

    def _code(
        self,
        code: CodeType,
        names: Mapping[str, Any],
        given: dict[str, Any],
        *,
        sure: bool,
        is_own: bool,
    ) -> None:
        """Every branch of the workflow's own code is there to be taken, so all of it counts."""
        for use in bytecode.uses(code, names, given):
            self._has_switched |= use.attribute in _SWITCHES
            sure = sure and not self._has_switched
            if type(use.value) is CodeType:
                free = {name: given[name] for name in use.value.co_freevars if name in given}
                # A nested function may be called only after a switch that stands below it.
                is_plain = use.value.co_name.endswith("comp>") or not {*_SWITCHES} & {
                    *code.co_names
                }
                self._code(use.value, names, free, sure=sure and is_own and is_plain, is_own=is_own)
            elif use.value is random.Random and (
                code.co_name == "__init__" or {"seed", "setstate"} & {*code.co_names}
            ):
                continue  # it may be seeded later, so it is judged when it is drawn from
            elif use.is_called:
                is_sure = sure and (is_own or not use.is_conditional)
                if is_sure:
                    _judge(use, code.co_filename)
                self.has_suspects |= bool(sources.of_function(use.value, use.arguments))
                self.reach(use.value, sure=is_sure)
            else:
                self.reach(use.value, sure=False)


def _judge(call: Use, path: str) -> None:
    callee = call.value
    if source := sources.of_function(callee, call.arguments) or _shared_generator(callee):
        raise refusals.refusal(f"{path}:{call.line}", source.complaint, source.advice)
    is_function = type(callee) in (FunctionType, MethodType)
    if call.is_discarded and is_function and inspect.iscoroutinefunction(callee):
        raise CallSite(callee.__name__, path, call.line).never_awaited()


def _shared_generator(callee: Any) -> sources.Source | None:
    """One that exists before the run does has been drawn from by others, however it was seeded."""
    if inspect.isroutine(callee) and type(getattr(callee, "__self__", None)) is random.Random:
        return sources.of_function(getattr(random, callee.__name__, None))
    return None


def _fields(cls: type) -> Iterator[tuple[Any, Any]]:
    for field in getattr(cls, "__pydantic_fields__", {}).values():
        yield field.default_factory, field.annotation
    if any(base.__module__ == "django.db.models.base" for base in cls.__mro__):
        for each in getattr(vars(cls).get("_meta"), "local_fields", ()):
            yield each.default, None
    if hasattr(cls, "__struct_defaults__"):
        yield from ((factory, None) for factory in sources.struct_factories(cls))
    if dataclasses.is_dataclass(cls):
        for each in dataclasses.fields(cls):
            yield each.default_factory, each.type
