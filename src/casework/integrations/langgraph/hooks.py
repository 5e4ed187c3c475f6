"""LangChain's callbacks can watch a tool or a model, but cannot answer for one.

So four of its methods are wrapped, and those of LangGraph that set a graph up and run a node.
Outside a durable graph's step, they do what they always did.
"""

import functools
import inspect
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel, _runner
from langgraph.types import PregelExecutableTask

#: Yields once to have the method called, on another object if it yields one, and is sent the
#: result. What it returns is the answer.
Around = Generator[Any, Any, Any]


class Hooks(Protocol):
    def around_defaults(self, graph: Any, *_: Any, **__: Any) -> Around: ...
    def around_node(self, task: PregelExecutableTask, *_: Any, **__: Any) -> Around: ...
    def around_body(self, body: Any, state: Any, *_: Any, **__: Any) -> Around: ...
    def around_tool(self, tool: BaseTool, tool_input: Any, *_: Any, **options: Any) -> Around: ...
    def around_model(self, model: BaseChatModel, messages: Any, *_: Any, **__: Any) -> Around: ...


current: ContextVar[Hooks | None] = ContextVar("graph", default=None)


@functools.cache
def install() -> None:
    for owner, names, hook in (
        (Pregel, ("_defaults",), "around_defaults"),
        (_runner, ("run_with_retry", "arun_with_retry"), "around_node"),
        (BaseTool, ("run", "arun"), "around_tool"),
        (BaseChatModel, ("generate", "agenerate"), "around_model"),
    ):
        for name in names:
            setattr(owner, name, wrapped(getattr(owner, name), hook))


def wrapped(
    method: Callable[..., Any], hook: str, find: Callable[[], object] = current.get
) -> Callable[..., Any]:
    def start(args: Any, kwargs: Any) -> Around:
        hooks = find()
        return getattr(hooks, hook)(*args, **kwargs) if hooks else _unchanged()

    def blocking(*args: Any, **kwargs: Any) -> Any:
        try:
            target = next(around := start(args, kwargs)) or args[0]
            try:
                result = method(target, *args[1:], **kwargs)
            except BaseException as error:
                around.throw(error)
            else:
                around.send(result)
        except StopIteration as done:
            return done.value

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        try:
            target = next(around := start(args, kwargs)) or args[0]
            try:
                result = await method(target, *args[1:], **kwargs)
            except BaseException as error:
                around.throw(error)
            else:
                around.send(result)
        except StopIteration as done:
            return done.value

    return functools.wraps(method)(awaiting if inspect.iscoroutinefunction(method) else blocking)


def _unchanged() -> Around:
    return (yield)
