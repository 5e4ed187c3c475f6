"""Sees reads of the clock and of chance as they happen. It is slow, so few runs get it."""

import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, MappingView
from contextlib import contextmanager
from functools import partial, wraps
from types import FrameType
from typing import Any

from casework.engine.guard import bytecode, refusals, sources
from casework.engine.guard.refusals import Guard
from casework.engine.guard.sources import Source

_MODEL_MAKERS = (
    "__init__",
    "model_construct",
    "model_validate",
    "model_validate_json",
    "validate_json",
    "validate_python",
)
_DJANGO_DEFAULT = ("django.db.models.fields", "get_default")
_ENGINE = {
    "asyncio",
    *(f"casework.{name}" for name in ("api", "codec", "engine")),
    *(f"casework.engine.{name}" for name in ("calls", "core", "definitions", "guard", "loop")),
}
_INPUTS = ("data", "obj", "object", "root", "values")
_COLLECTIONS = (list, tuple, set, frozenset, deque, MappingView)


@contextmanager
def watching(guard: Guard) -> Iterator[None]:
    """Does nothing under a profiler, since a thread has only one such hook."""

    def observe(frame: FrameType, event: str, argument: Any) -> None:
        if frame.f_globals.get("__package__") in _ENGINE:  # where nearly all events come from
            return
        caller: FrameType | None = frame
        if event == "c_call" and refusals.is_application(frame.f_globals, guard.package):
            source = sources.of_function(argument) or _by_default(argument, frame, guard.package)
        elif event == "call":
            source, caller = sources.of_frame(frame), frame.f_back
            if source and caller and _is_a_fields_default(caller, guard.package):
                caller = _nearest_of_ours(caller, guard.package)
        elif event == "return" and frame.f_code.co_name in _MODEL_MAKERS:
            source, caller = _factory_used(frame, argument, guard.package), frame.f_back
        else:
            return
        if source and caller and not _is_exempt(caller, guard.package):
            guard.refuse(source.complaint, source.advice, caller)

    if sys.getprofile() is not None:
        yield
        return
    sys.setprofile(observe)
    try:
        yield
    finally:
        sys.setprofile(None)


def _by_default(function: Any, caller: FrameType, package: str) -> Source | None:
    """The hook is not told a compiled function's arguments, so the caller's code is read."""
    if sources.of_function(function, 0) and refusals.is_application(caller.f_globals, package):
        found = [
            sources.of_function(function, use.arguments)
            for use in bytecode.uses(caller.f_code, caller.f_globals, {})
            if use.is_called and use.value is function and use.line == caller.f_lineno
        ]
        return found[0] if found and all(found) else None
    return None


def refuse_drawn(value: Any) -> None:
    """For models that a library has just made in workflow code, out of the hook's sight."""
    guard = refusals.current()
    if guard and guard.checks_all and not refusals.is_allowed(sys._getframe(1)):
        for model in filter(_is_model, _parts(value)):
            if source := _drawn(model, model.model_fields_set, guard.package):
                guard.refuse(source.complaint, source.advice)


def noticing_no_seed(seed: Callable[..., None]) -> Callable[..., None]:
    """Wraps a way to seed `Random`. In any run, one that got no seed refuses to be drawn from."""

    @wraps(seed)
    def noticed(generator: random.Random, *args: Any, **kwargs: Any) -> None:
        seed(generator, *args, **kwargs)
        if type(generator) is random.Random:
            given = args[0] if args else kwargs.get("a", kwargs.get("state"))
            for name in ("random", "getrandbits"):
                vars(generator).pop(name, None)
                if given is None and refusals.current():
                    setattr(generator, name, partial(_draw_unseeded, getattr(generator, name)))

    return noticed


def _draw_unseeded(draw: Callable[..., Any], *args: Any) -> Any:
    if (guard := refusals.current()) and guard.checks_all:
        frames = refusals.callers(sys._getframe(1))
        caller = next((f for f in frames if f.f_globals.get("__name__") != "random"), None)
        if caller and not _is_exempt(caller, guard.package):
            guard.refuse(sources.UNSEEDED.complaint, sources.UNSEEDED.advice, caller)
    return draw(*args)


def _is_a_fields_default(caller: FrameType, package: str) -> bool:
    if (caller.f_globals.get("__name__"), caller.f_code.co_name) != _DJANGO_DEFAULT:
        return False
    return refusals.is_ours(getattr(caller.f_locals["self"], "model", object), package)


def _nearest_of_ours(frame: FrameType, package: str) -> FrameType | None:
    frames = refusals.callers(frame)
    return next((f for f in frames if refusals.is_application(f.f_globals, package)), None)


def _is_exempt(caller: FrameType, package: str) -> bool:
    if not refusals.is_application(caller.f_globals, package) or refusals.is_allowed(caller):
        return True
    # The codec calls factories and validators itself, and evens out what they draw.
    modules = (frame.f_globals.get("__name__", "") for frame in refusals.callers(caller))
    return any(module.startswith("casework.codec.") for module in modules)


def _factory_used(frame: FrameType, returned: Any, package: str) -> Source | None:
    """Pydantic calls factories from compiled code, where the hook sees no call or no caller."""
    if not frame.f_globals.get("__name__", "").startswith("pydantic."):
        return None
    values = frame.f_locals
    given = list(_parts([values.get(name) for name in _INPUTS]))
    older = set(map(id, given))
    if (made := values.get("__dataclass_self__")) is not None:
        positional = list(made.__pydantic_fields__)[: len(values["args"])]
        return _drawn(made, {*positional, *values["kwargs"]}, package)
    outermost = values.get("self") if returned is None else returned
    # Models that came out of a generator or of an object's attributes cannot be told from new ones.
    is_opaque = values.get("from_attributes") or any(hasattr(type(g), "__next__") for g in given)
    models: list[Any] = [outermost] if is_opaque else list(_parts(outermost))
    for model in filter(_is_model, models):
        if id(model) not in older and (source := _drawn(model, model.model_fields_set, package)):
            return source
    return None


def _is_model(value: Any) -> bool:
    # Importing pydantic is slow, and no model exists before something else has imported it.
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", ())
    return issubclass(type(value), base) and hasattr(value, "__pydantic_fields_set__")


def _parts(value: Any) -> Iterator[Any]:
    remaining, seen = [value], set()
    while remaining:
        if id(each := remaining.pop()) in seen:
            continue
        seen.add(id(each))
        yield each
        if issubclass(kind := type(each), dict):
            remaining += dict.values(each)
        elif issubclass(kind, _COLLECTIONS):
            remaining += each
        elif _is_model(each) or hasattr(kind, "__dataclass_fields__"):
            remaining += getattr(each, "__dict__", {}).values()


def _drawn(made: Any, given: set[str], package: str) -> Source | None:
    cls = type(made)
    for name, field in cls.__pydantic_fields__.items():
        source = None if name in given else sources.of_function(field.default_factory)
        if source and refusals.is_ours(cls, package):
            advice = f"it is the factory of {cls.__name__}.{name}. Give that field a value, and"
            return source._replace(advice=f"{advice} {source.advice}")
    return None
