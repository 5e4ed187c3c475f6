"""What can be reached from the public modules without an underscore."""

import ast
import inspect
import re
from enum import Enum
from functools import cache, cached_property
from importlib import import_module
from typing import Any, get_args, get_type_hints, is_typeddict

import casework
from casework.api import decorators
from casework.engine.worker.worker import Worker
from casework.integrations.agents import options as agents
from casework.integrations.mcp import Tools

from support.surface import spelling

MODULES = [
    "casework",
    "casework.http",
    "casework.integrations.django",
    "casework.integrations.agents",
    "casework.integrations.langgraph",
    "casework.integrations.openai_agents",
    "casework.integrations.pydantic_ai",
    "casework.integrations.sqlalchemy",
    "casework.testing",
    "casework.testing.conformance",
]
#: casework makes all other objects itself, so their constructors are no promise.
MADE_BY_USERS = {
    *("Actor", "App", "Approval", "Calendar", "Landed", "Limits", "NotLanded", "Shared"),
    *("Database", "Router", "Durable", "MemoryStore", "Rate", "Checkpointer", "SingleSignOn"),
}
_DEFAULTS_OF_OPTIONS = {
    decorators.EffectOptions: decorators._effect.__kwdefaults__,
    agents.DurableOptions: agents.Options.__init__.__kwdefaults__,
}
_EMPTY = inspect.Parameter.empty


def signature_of(function):
    """With the annotations evaluated that its module has postponed."""
    module = inspect.getmodule(function)
    if not hasattr(module, "annotations"):
        return inspect.signature(function)
    return inspect.signature(function, eval_str=True, locals=_imported_for_checkers(module))


@cache
def _imported_for_checkers(module):
    names = {}
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec("\n".join(map(ast.unparse, node.body)), names)
    return names


def lines():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            path = f"{module.__name__}.{name}".removeprefix("casework.")
            yield from (of_class if isinstance(thing, type) else of_function)(path, thing)
    for path, part in parts().items():
        yield from _members(path, part)


def tool_lines():
    """Each public method is a tool."""
    return _members("tool", Tools)


def parts():
    """The classes that users reach only as attributes, and so never name."""
    app = casework.App("never-opened.db")
    found = {"App.worker()": Worker}
    for name, member in inspect.getmembers_static(casework.App):
        if isinstance(member, property) and not name.startswith("_"):
            found[f"App.{name}"] = type(getattr(app, name))
    for name, member in vars(casework.Context).items():
        if isinstance(member, cached_property):
            found[f"Context.{name}"] = signature_of(member.func).return_annotation
    return {path: cls for path, cls in found.items() if _is_ours(cls)}


def of_class(path, cls):
    is_record = "__dataclass_params__" in vars(cls) and cls.__dataclass_params__.frozen
    yield f"{path} is a {'frozen dataclass' if is_record else 'class'}"
    for base in cls.__mro__[1:]:
        if _is_promised_base(cls, base):
            yield f"{path} derives from {base.__name__}"
    if issubclass(cls, Enum):
        yield from (f"{path}.{member.name} = {member.value!r}" for member in cls)
        return
    if cls.__name__ in MADE_BY_USERS:
        yield from of_function(path, cls.__init__, returns=False)
    yield from _members(path, cls)


def _is_promised_base(cls, base):
    if _is_ours(base):
        return base.__name__ in casework.__all__
    return base.__name__ in ("Exception", "TimeoutError", "StrEnum", "Sequence", "BaseStore")


def _is_ours(cls):
    return isinstance(cls, type) and cls.__module__.startswith("casework.")


def own_names(cls):
    """What a base class of another library declares is that library's to change."""
    ours = [each for each in cls.__mro__ if _is_ours(each)]
    theirs = {name for each in cls.__mro__ if each not in ours for name in _declared(each)}
    names = {name for each in ours for name in (*_declared(each), *_set_on_self(each))}
    return sorted(name for name in names - theirs if not name.startswith("_"))


def _members(path, cls):
    ours = [each for each in cls.__mro__ if _is_ours(each)]
    hints = {
        name: (each, hint)
        for each in reversed(ours)
        for name, hint in inspect.get_annotations(each).items()
    }
    for protocol, method in (("async with", "__aenter__"), ("bool()", "__bool__")):
        if any(method in vars(each) for each in ours):
            yield f"{path} defines {protocol}"
    for name in own_names(cls):
        member = inspect.getattr_static(cls, name, _EMPTY)
        getter = getattr(member, "fget", None) or getattr(member, "func", None)
        if getter:
            gives = signature_of(getter).return_annotation
            is_part = isinstance(gives, str) or (_is_ours(gives) and not _is_exported(gives))
            yield f"{path}.{name}" + ("" if is_part else f": {spelling.kind(gives)}")
        elif name in hints:
            owner, hint = hints[name]
            optional = issubclass(cls, Exception) and name in vars(owner)
            default = f" = {spelling.value(member)}" if optional else ""
            yield f"{path}.{name}: {spelling.kind(hint)}{default}"
        elif inspect.isroutine(member):
            yield from of_function(f"{path}.{name}", getattr(cls, name))
        else:
            yield f"{path}.{name}"


def _is_exported(cls):
    return any(cls.__name__ in import_module(module).__all__ for module in MODULES)


def _declared(cls):
    return [*vars(cls), *getattr(cls, "__annotations__", ())]


def _set_on_self(cls):
    methods = [inspect.unwrap(each) for each in vars(cls).values() if inspect.isfunction(each)]
    file = inspect.getfile(cls)  # those that a dataclass generates have no source
    sources = [inspect.getsource(each) for each in methods if each.__code__.co_filename == file]
    return re.findall(r"\bself\.(\w+)", "".join(sources))


def of_function(path, function, *, returns=True):
    signature, head = signature_of(function), []
    for each in signature.parameters.values():
        if each.name == "self":
            continue
        yield from spelling.choices(f"{path}: {each.name}", each.annotation)
        if each.kind is each.VAR_KEYWORD and each.annotation is Any:  # another library's
            yield f"{path}: **{each.name}"
        elif each.kind is each.VAR_KEYWORD:
            yield from _options(path, *get_args(each.annotation))
        elif each.kind is each.KEYWORD_ONLY and each.default is not _EMPTY:
            yield f"{path}: {_parameter(each)}"
        else:
            head.append(each)
    call = ", ".join(_with_markers(head))
    awaited = ", async" if inspect.iscoroutinefunction(function) else ""
    yield f"{path}({call}){_result(signature.return_annotation) if returns else ''}{awaited}"


def _options(path, options):
    assert is_typeddict(options), f"{path} does not say which keywords it takes"
    defaults = _DEFAULTS_OF_OPTIONS.get(options, {})
    for name, hint in get_type_hints(options).items():
        yield f"{path}: {name}={spelling.value(defaults[name]) if name in defaults else ''}"
        yield from spelling.choices(f"{path}: {name}", hint)


def _parameter(each):
    if each.kind is each.VAR_POSITIONAL:
        return f"*{each.name}"
    return each.name if each.default is _EMPTY else f"{each.name}={spelling.value(each.default)}"


def _with_markers(parameters):
    by_kind = {kind: [] for kind in range(4)}
    for each in parameters:
        by_kind[each.kind].append(_parameter(each))
    only_by_position, either, rest, only_by_name = by_kind.values()
    yield from [*only_by_position, "/"] if only_by_position else []
    yield from either
    yield from rest or (["*"] if only_by_name else [])
    yield from sorted(only_by_name)


def _result(hint):
    if hint is _EMPTY or hint is Worker:
        return ""
    return f" -> {spelling.kind(hint)}"
