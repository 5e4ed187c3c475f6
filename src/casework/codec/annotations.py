"""Reading annotations: postponed ones, imports for type checkers, and those behind a wrapper."""

import ast
import functools
import inspect
import linecache
import sys
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple


class Hint(NamedTuple):
    annotation: Any
    #: Whether it was found by following a wrapper, a local alias or an import for type checkers.
    indirect: bool = False
    #: Why it cannot be resolved.
    problem: str | None = None


def hints(owner: Any) -> dict[str, Any]:
    """The annotations of a function or class, with `Any` for each that cannot be resolved."""
    return {k: hint(owner, k, importing=False).annotation for k in annotated(owner)}


def annotated(owner: Any) -> list[str]:
    return list({name: None for part in _parts(owner) for name in _written(part)})


def hint(
    owner: Any, name: str, nearby: Mapping[str, Any] | None = None, *, importing: bool = True
) -> Hint:
    """One annotation. `nearby` has the names of an enclosing function."""
    part = next((each for each in reversed(_parts(owner)) if name in _written(each)), None)
    if part is None:
        return Hint(Any)
    module = sys.modules.get(getattr(part, "__module__", ""))
    outer = getattr(part, "__globals__", None) or getattr(module, "__dict__", {})
    spare = {each.__name__: each for each in getattr(part, "__type_params__", ())}
    spare |= nearby or {}
    inner = {key: value for key, value in spare.items() if isinstance(value, type)}
    inner |= {part.__name__: part} if isinstance(part, type) else {}
    holder = types.SimpleNamespace(__annotations__={name: _written(part)[name]})
    indirect = not isinstance(owner, type) and part is not inspect.unwrap(owner)
    while True:
        try:
            found = typing.get_type_hints(holder, outer, inner, include_extras=True)
        except NameError as error:
            missing = error.name or ""
            if importing and missing not in spare:
                spare |= _imported(missing, outer)
            if missing in inner or missing not in spare:
                return Hint(Any, problem=str(error))
            inner[missing], indirect = spare[missing], True
        except (TypeError, AttributeError, SyntaxError) as error:
            return Hint(Any, problem=str(error))
        else:
            return Hint(found[name], indirect)


def _parts(owner: Any) -> list[Any]:
    if isinstance(owner, type):
        return list(reversed(owner.__mro__))
    owner = inspect.unwrap(owner)
    if isinstance(owner, functools.partial):
        return _parts(owner.func)
    if inspect.isroutine(owner) or getattr(owner, "__annotations__", {}).get("return"):
        return [owner]
    return [inspect.unwrap(type(owner).__call__)]


def _written(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(owner)


def _imported(name: str, module: dict[str, Any]) -> dict[str, Any]:
    """Makes the import of this one name that the module has under `if TYPE_CHECKING:`."""
    for statement in _imports_for_checkers("".join(linecache.getlines(module.get("__file__", "")))):
        for alias in statement.names:
            if (alias.asname or alias.name.partition(".")[0]) == name:
                alone = type(statement)(**{**vars(statement), "names": [alias]})
                names = {key: module.get(key) for key in ("__name__", "__package__", "__spec__")}
                with suppress(ImportError):
                    exec(ast.unparse(alone), names)
                    return {name: names[name]}
    return {}


def _imports_for_checkers(source: str) -> Iterator[ast.Import | ast.ImportFrom]:
    with suppress(SyntaxError):  # the file may have been edited since it was loaded
        for block in ast.parse(source).body:
            if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
                yield from (s for s in block.body if isinstance(s, ast.Import | ast.ImportFrom))
