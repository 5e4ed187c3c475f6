"""What takes the place of a decorated function: in workflow code, a call becomes a request."""

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from casework.engine.definitions.functions import CallDefinition
from casework.engine.guard.scan import CallSite
from casework.engine.loop.event_loop import running_run_loop
from casework.errors import Invalid
from casework.journal.kinds import CallKind

if TYPE_CHECKING:
    from casework.engine.core.instance import WorkflowInstance

#: Set by an agent's adapter inside a step, to tell afterwards whether each call was awaited.
noticed_effects: ContextVar[list[tuple[str, Coroutine[Any, Any, Any]]] | None] = ContextVar(
    "noticed_effects", default=None
)


@functools.cache
def _engine() -> SimpleNamespace:
    """What a call needs, and a definition does not. Importing at each call would slow it."""
    from casework.engine.calls.function import FunctionRequest
    from casework.engine.worker.current import current, intercept
    from casework.engine.worker.invoking import invoke

    return SimpleNamespace(
        request=FunctionRequest, current=current, intercept=intercept, invoke=invoke
    )


def wrap(definition: CallDefinition) -> Callable[..., Any]:
    @functools.wraps(definition.function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        engine = _engine()
        if definition.kind is not CallKind.STEP and (adapter := engine.intercept.get()):
            return await adapter(definition, args, kwargs)
        if loop := running_run_loop():
            request = engine.request(definition, definition.bind(args, kwargs))
            return await loop.host.call(request)
        is_fake = getattr(engine.current.get(), "_is_fake", False)
        if definition.kind is not CallKind.STEP and not is_fake:
            raise Invalid(
                f"the {definition.kind} {definition.name} was called outside a workflow's own"
                " code, where nothing would stop it from happening twice:"
                " call it from a workflow, or in a test under casework.testing.fake_call()"
            )
        body = functools.partial(definition.body, *args, **kwargs)
        return await engine.invoke(definition.name, body, definition.is_async)

    decorated = call if definition.kind is CallKind.STEP else _noticing(call, definition.name)
    vars(decorated).update(_casework_name=definition.name, __wrapped__=definition.function)
    return decorated


def _noticing(call: Callable[..., Coroutine[Any, Any, Any]], name: str) -> Callable[..., Any]:
    """Has the run remember a call until it has been awaited, so that it can tell if it never is."""

    async def awaited(site: CallSite, run: "WorkflowInstance", args: Any, kwargs: Any) -> Any:
        try:
            return await call(*args, **kwargs)
        finally:
            del run.unawaited[site]

    @functools.wraps(call)
    def notice(*args: Any, **kwargs: Any) -> Any:
        if (loop := running_run_loop()) is None:
            coroutine = call(*args, **kwargs)
            if (noted := noticed_effects.get()) is not None:
                noted.append((name, coroutine))
            return coroutine
        caller = sys._getframe(1)
        site = CallSite(name, caller.f_code.co_filename, caller.f_lineno, loop.cancellations)
        loop.host.unawaited[site] = coroutine = awaited(site, loop.host, args, kwargs)
        return coroutine

    if sys.version_info >= (3, 12):
        return inspect.markcoroutinefunction(notice)
    marked: Any = notice
    flags = marked.__code__.co_flags | inspect.CO_COROUTINE
    marked.__code__ = marked.__code__.replace(co_flags=flags)
    return notice
