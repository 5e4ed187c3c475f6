"""A node's own code: whether it could change anything, and a stand-in that makes it an effect."""

import builtins
import copy
import inspect
import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from decimal import Decimal
from types import FunctionType
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.output_parsers import BaseOutputParser
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable, RunnableBinding, RunnableSequence
from langgraph.func import entrypoint
from langgraph.pregel import Pregel
from langgraph.types import Command, PregelExecutableTask, Send, interrupt
from pydantic import BaseModel

from casework.api.app import App
from casework.integrations.agents import functions
from casework.integrations.langgraph import hooks

#: Ends the name of a node's part, where a tool's has its call's id.
BODY = "(node)"

_TUPLE, _FINAL, _MODEL = "casework tuple", "casework final", "casework model"
#: In the result of a check or a repair, which cannot be a `Command`.
_GOTO = "__goto__"
_DATA = str, int, float, Decimal, type(None)
_READERS = BaseChatModel, BaseOutputParser, BasePromptTemplate, logging.Logger
_MAKERS = BaseMessage, Command, Send, Decimal, Exception
_NAMES = {
    *(name for each in (str, dict, list, logging.Logger, builtins) for name in dir(each)),
    *("invoke", "ainvoke", "text", "PARENT", *AIMessage.model_fields),
} - {"open", "exec", "eval", "getattr", "globals", "vars", "__import__"}


class Body(Runnable[Any, Any]):
    def __init__(self, node: str, inner: Runnable[Any, Any]) -> None:
        self.node, self._inner = node, inner

    def _invoke(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner.invoke(*args, **kwargs)

    async def _ainvoke(self, *args: Any, **kwargs: Any) -> Any:
        return await self._inner.ainvoke(*args, **kwargs)

    invoke = hooks.wrapped(_invoke, "around_body")
    ainvoke = hooks.wrapped(_ainvoke, "around_body")


def with_body(task: PregelExecutableTask) -> PregelExecutableTask:
    """The steps after the first write its update, and follow its edges."""
    proc: Any = copy.copy(task.proc)
    proc.steps = [Body(task.name, proc.steps[0]), *proc.steps[1:]]
    return replace(task, proc=proc)


def packed(update: Any) -> Any:
    """Marks what LangGraph would not give back as it was, since it never stores an update."""
    if type(update) is tuple:  # as a list, `("ai", "Paid.")` is two messages
        return {_TUPLE: [*map(packed, update)]}
    if isinstance(update, entrypoint.final):
        return {_FINAL: packed([update.value, update.save])}
    if isinstance(update, BaseModel):  # a `None` that was not set leaves the state's field alone
        return {_MODEL: [update, sorted(update.model_fields_set)]}
    return _each(packed, update)


def unpacked(update: Any) -> Any:
    keys = [*update] if isinstance(update, dict) else []
    if _GOTO in keys:
        return Command(goto=update[_GOTO], update={x: update[x] for x in keys if x != _GOTO})
    if keys == [_TUPLE]:
        return tuple(map(unpacked, update[_TUPLE]))
    if keys == [_FINAL]:
        value, save = unpacked(update[_FINAL])
        return entrypoint.final(value=value, save=save)
    if keys == [_MODEL]:
        model, given = update[_MODEL]
        if not isinstance(model, BaseModel):  # LangGraph could not import its class
            return {key: each for key, each in model.items() if each is not None or key in given}
        model.model_fields_set.intersection_update(given)
        return model
    return _each(unpacked, update)


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Command):
        return replace(value, update=change(value.update))
    if type(value) is dict:
        return {key: change(each) for key, each in value.items()}
    return [*map(change, value)] if type(value) is list else value


def function(task: PregelExecutableTask) -> Any:
    body = getattr(task.proc, "steps", [None])[0]
    return getattr(body, "func", None) or getattr(body, "afunc", None) or body


def is_own(task: PregelExecutableTask) -> bool:
    """Not a subgraph, a `ToolNode` or a node of `create_agent`, whose parts are judged singly."""
    code = function(task)
    module = str(getattr(code, "__module__", ""))
    return code is not None and not module.startswith(("langgraph.", "langchain.agents."))


def fields(state: Any) -> Mapping[str, Any]:
    return state if isinstance(state, Mapping) else getattr(state, "__dict__", {"input": state})


def may_change_anything(app: App, task: PregelExecutableTask, known: Collection[str]) -> bool:
    """Other than through the app's effects. `known` has the names of the state's fields."""
    code = function(task)
    if not is_own(task) or functions.is_effect(app, code) or functions.calls_an_effect(app, code):
        return False
    # Its config or its runtime could bring it anything.
    if isinstance(code, FunctionType) and len(inspect.signature(code).parameters) > 1:
        return True
    return not _is_harmless(code, {*_NAMES, *known}, set())


def _is_harmless(value: Any, names: set[str], seen: set[int]) -> bool:
    """Only what is known to be: all else might pay."""
    if id(value) in seen or value is interrupt or isinstance(value, (*_DATA, *_READERS, Pregel)):
        return True
    seen.add(id(value))
    match value:
        case type():
            return issubclass(value, _MAKERS)
        case tuple() | frozenset():
            held = [*value]
        case RunnableBinding():
            held = [value.bound]
        case RunnableSequence():
            held = value.steps
        case FunctionType():
            named, scope = {*functions.names_in(value.__code__)}, value.__globals__
            if named - scope.keys() - names:
                return False
            held = [*functions.closure(value), *(scope[each] for each in named & scope.keys())]
            held += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        case _:
            return False
    return all(_is_harmless(each, names, seen) for each in held)
