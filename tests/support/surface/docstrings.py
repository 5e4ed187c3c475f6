"""What the docstring of each public name lacks, or says that is not so."""

import builtins
import inspect
import re
from enum import Enum
from importlib import import_module
from typing import NoReturn, get_args, get_type_hints

import casework

from support.surface import library

_SECTION = re.compile(r"^(\w+):\n((?:    .*\n?)+)", re.M)
_ENTRY = re.compile(r"^    (\*{0,2}\w+):", re.M)
_GIVES_NOTHING = (None, "None", NoReturn)


def public():
    """Each public class, function and property once, under the first name that reaches it."""
    found = {}
    for module in map(import_module, library.MODULES):
        for name in module.__all__:
            found.setdefault(getattr(module, name), f"{module.__name__}.{name}")
    for path, part in library.parts().items():
        found.setdefault(part, path)
    for cls, path in list(found.items()):
        if isinstance(cls, type):
            for name, member in _members(cls):
                found.setdefault(member, f"{path}.{name}")
    return {path: thing for thing, path in found.items()}


def _members(cls):
    for name in library.own_names(cls):
        member = inspect.getattr_static(cls, name, None)
        if getattr(member, "fget", None) or getattr(member, "func", None):
            yield name, member
        elif inspect.isroutine(member):
            yield name, getattr(member, "__func__", member)


def faults(thing):
    text = inspect.cleandoc(thing.__doc__ or "")
    # A dataclass or an enum with no docstring is given one that says nothing.
    if not text or text.startswith((f"{getattr(thing, '__name__', '')}(", "An enumeration")):
        yield "has no docstring"
        return
    sections = dict(_SECTION.findall(text))
    entries = {title: _ENTRY.findall(body) for title, body in sections.items()}
    for error in entries.get("Raises", []):
        if not hasattr(casework, error) and not hasattr(builtins, error):
            yield f"raises {error}, which is no public error"
    if isinstance(thing, type):
        yield from _of_class(thing, entries)
    elif inspect.isfunction(thing):
        yield from _of_arguments(thing, entries.get("Args", []))
        gives = library.signature_of(thing).return_annotation not in _GIVES_NOTHING
        if gives and not sections.keys() & {"Returns", "Yields"}:
            yield "does not say what it returns"


def _of_class(cls, entries):
    described = entries.get("Attributes", []) + entries.get("Args", [])
    if issubclass(cls, Enum):
        fields = list(cls.__members__)
    else:
        fields = [name for name in inspect.get_annotations(cls) if not name.startswith("_")]
    yield from (f"does not describe {name}" for name in fields if name not in described)
    if cls.__name__ in library.MADE_BY_USERS:
        yield from _of_arguments(cls.__init__, entries.get("Args", []))


def _of_arguments(function, described):
    """`**options` is described as a whole, or keyword by keyword."""
    taken = []
    for each in library.signature_of(function).parameters.values():
        if each.kind is each.VAR_KEYWORD:
            keywords = [name for it in get_args(each.annotation) for name in get_type_hints(it)]
            whole = f"**{each.name}"
            taken += [whole] if whole in described or not keywords else keywords
        elif each.name not in ("self", "cls"):
            taken.append(f"*{each.name}" if each.kind is each.VAR_POSITIONAL else each.name)
    yield from (f"does not describe {name}" for name in taken if name not in described)
    yield from (
        f"describes {name}, which it does not take" for name in described if name not in taken
    )
