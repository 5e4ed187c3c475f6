"""Sees reads of the clock and of chance as they happen. It is slow, so few runs get it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from pydantic import BaseModel

from casework.engine.guard import refusals, sources
from casework.engine.guard.refusals import Guard
from casework.engine.guard.sources import Source

_MODEL_MAKERS = ("__init__", "model_validate", "model_validate_json", "validate_python")


@contextmanager
def watching(guard: Guard) -> Iterator[None]:
    """Does nothing under a profiler, since a thread has only one such hook."""

    def observe(frame: FrameType, event: str, argument: Any) -> None:
        caller: FrameType | None = frame
        if event == "c_call":
            source = sources.of_function(argument)
        elif event == "call":
            source, caller = sources.of_frame(frame), frame.f_back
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
    older = {id(each) for each in _models([values.get(name) for name in ("data", "obj", "object")])}
    if (made := values.get("__dataclass_self__")) is not None:
        positional = list(made.__pydantic_fields__)[: len(values["args"])]
        return _drawn(made, {*positional, *values["kwargs"]}, package)
    for model in _models(values.get("self") if returned is None else returned):
        if id(model) not in older and (source := _drawn(model, model.model_fields_set, package)):
            return source
    return None


def _models(value: Any) -> Iterator[BaseModel]:
    remaining, seen = [value], set()
    while remaining:
        if id(each := remaining.pop()) in seen:
            continue
        seen.add(id(each))
        if type(each) in (dict, list, tuple):
            remaining += each.values() if type(each) is dict else each
        elif issubclass(type(each), BaseModel) and hasattr(each, "__pydantic_fields_set__"):
            yield each
            remaining += vars(each).values()


def _drawn(made: Any, given: set[str], package: str) -> Source | None:
    cls = type(made)
    for name, field in cls.__pydantic_fields__.items():
        source = None if name in given else sources.of_function(field.default_factory)
        if source and refusals.is_ours(cls, package):
            advice = f"it is the factory of {cls.__name__}.{name}. Give that field a value, and"
            return source._replace(advice=f"{advice} {source.advice}")
    return None
