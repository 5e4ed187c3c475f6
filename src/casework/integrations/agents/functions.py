"""What a tool's function is beneath its wrappers: an effect, the inside of one, or neither."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, TypeGuard

from casework.api.app import App
from casework.errors import Invalid
from casework.integrations.agents import engine, spend
from casework.integrations.agents.engine import CallDefinition

_MOST_LAYERS = 200
_FORWARDS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def call_behind(app: App, function: Any) -> CallDefinition | None:
    """The app's step or effect that the function is, or only wraps."""
    return next(filter(None, (_declared(app, each) for each in _layers(app, function))), None)


def is_effect(app: App, function: Any) -> bool:
    found = call_behind(app, function)
    return found is not None and found.kind != "step"


def calls_an_effect(app: App, function: Any) -> str | None:
    """The name of one that its own code names, unless it is an effect itself."""
    if is_effect(app, function):
        return None
    named = (each for layer in _layers(app, function) for each in _named_by(layer))
    found = (call_behind(app, each) for each in named)
    return next((each.name for each in found if each and each.kind != "step"), None)


def refuse_bare(app: App, tool: str, function: Any) -> None:
    """As a plain tool, an effect's function would need no approval and could run twice."""
    outer = [each for each in _layers(app, function) if not _is_effect(app, each)]
    reached = [
        inner
        for each in outer
        for named in (each, *_named_by(each))
        for inner in _layers(app, named)
        if not _is_effect(app, inner)
    ]
    for effect in engine.effects_of(app._registry.calls):
        # The second case is a wrapper between the two decorators that does not say what it wraps.
        inside = effect.function, inspect.unwrap(effect.function)
        if any(each in reached for each in inside) or function in _layers(app, effect.function):
            raise Invalid(
                f"the tool {tool} is, or calls, the undecorated function of the effect"
                f" {effect.name}: give the agent what app.effect returns, or put @app.effect below"
                " the tool's decorator"
            )


def refuse_unguarded(tool: str, listed: Mapping[str, Any], advice: str, *, changes: bool) -> None:
    """Outside workflow code, nothing opens a task, and a step that is made again repeats a tool."""
    options, meter = listed.get(tool, {}), spend.meter.get()
    in_step = meter is not None and meter.may_pause
    repeats = meter and in_step and (changes or tool in listed or tool in meter.effects)
    guarded = options.get("approval") or options.get("once")
    if repeats or (guarded and not engine.is_faked()):
        raise Invalid(
            f"the tool {tool} is an effect, and was called outside a workflow's own code, where it"
            f" would need no approval and could happen twice: {advice}"
        )


def _declared(app: App, function: Any) -> CallDefinition | None:
    return app._registry.calls.get(getattr(function, "__dict__", {}).get("_casework_name", ""))


def _is_effect(app: App, function: Any) -> bool:
    found = _declared(app, function)
    return found is not None and found.kind != "step"


def _layers(app: App, function: Any) -> list[Any]:
    """The function and all that it wraps, outermost first, but not the inside of an effect."""
    layers = [function] if callable(function) else []
    for each in layers:
        if len(layers) < _MOST_LAYERS and not _is_effect(app, each):
            layers += [inner for inner in _wrapped_by(each) if not any(inner is x for x in layers)]
    return layers


def _wrapped_by(wrapper: Any) -> Iterator[Callable[..., Any]]:
    if inspect.isroutine(wrapper):
        held = [getattr(wrapper, "__wrapped__", None)]
        if isinstance(wrapper, FunctionType) and wrapper.__code__.co_flags & _FORWARDS:
            held += closure(wrapper)
    else:  # a `partial`, or a decorator that is a class
        held = [getattr(wrapper, "func", None), *getattr(wrapper, "__dict__", {}).values()]
    return filter(_is_function, held)


def _named_by(function: Any) -> Iterator[Callable[..., Any]]:
    """The functions that its code names."""
    function = getattr(function, "__func__", function)
    if not isinstance(function, FunctionType):
        return iter(())
    named = map(function.__globals__.get, names_in(function.__code__))
    return filter(_is_function, [*closure(function), *named])


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from names_in(constant) if isinstance(constant, CodeType) else ()


def closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty one
            yield cell.cell_contents


def _is_function(value: Any) -> TypeGuard[Callable[..., Any]]:
    return callable(value) and not isinstance(value, type)
