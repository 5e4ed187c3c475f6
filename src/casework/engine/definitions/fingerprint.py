"""Telling one worker's code from another's.

It may differ for the same code, which costs a replay in vain. It must change with any fix, so
it covers the application's files and the versions of its libraries.
"""

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import CodeType, ModuleType

from casework.engine.definitions.registry import Registry
from casework.engine.guard.refusals import is_application


def of(registry: Registry) -> str:
    definitions = [*registry.workflows.values(), *registry.calls.values()]
    packages = {each.package for each in definitions}
    parts = [each.name for each in definitions]
    for definition in definitions:  # a notebook's functions have no file
        parts += _instructions(getattr(inspect.unwrap(definition.function), "__code__", None))
    for name, module in list(sys.modules.items()):
        names = vars(module) if type(module) is ModuleType else {}
        top, path = name.partition(".")[0], names.get("__file__")
        if type(version := names.get("__version__")) is str and name == top:
            parts.append(f"{name} {version}")
        if type(path) is str and is_application(names, top if top in packages else ""):
            parts.append(_content(path))
    return sha256("\n".join(sorted(parts)).encode(errors="replace")).hexdigest()[:12]


@cache
def _content(path: str) -> str:
    """As it first was, since the process keeps running what it has imported."""
    with suppress(OSError):
        return sha256(Path(path).read_bytes()).hexdigest()
    return ""


def _instructions(code: CodeType | None) -> Iterator[str]:
    if code is not None:
        plain = [each for each in code.co_consts if not isinstance(each, CodeType | frozenset)]
        yield f"{code.co_code.hex()} {code.co_names} {plain}"
        for each in code.co_consts:
            yield from _instructions(each if isinstance(each, CodeType) else None)
