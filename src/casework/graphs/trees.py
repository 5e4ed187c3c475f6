"""The values on a graph's edges. They are kept as trees: the codec's JSON, with class names.

A list or a map of trees is a tree, so joins and fan-outs need no classes. A model is rebuilt only
for a handler whose annotation names its class, and no validator runs for that.
"""

import types
import typing
from collections import deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

from casework import codec
from casework.codec import shapes
from casework.graphs import values

Tree: TypeAlias = Any

_WHAT = "a value on an edge"


def of(value: Any, what: str) -> Tree:
    return codec.encode(value, None, what)


def plain(tree: Tree) -> Any:
    """Without classes, as schemas, expressions and handlers with no annotation see it."""
    return values.plain(codec.Encoded(tree), _WHAT) if type(tree) in (dict, list) else tree


def is_model(tree: Tree) -> bool:
    """A dataclass counts as one."""
    return type(tree) is dict and tree.get("$") == "object"


def fields(tree: Tree) -> dict[str, Tree] | None:
    """The parts of a model, or of a map whose keys are all text."""
    if type(tree) is not dict:
        return None
    if tree.get("$") == "dict":
        keys, items = tree["v"][::2], tree["v"][1::2]
        are_text = all(type(key) is str for key in keys)
        return dict(zip(keys, items, strict=True)) if are_text else None
    return tree["v"] if is_model(tree) else None if "$" in tree else tree


def items(tree: Tree) -> list[Tree] | None:
    """The elements of a list, a tuple or a set. A set's come in one order in every process."""
    if type(tree) is dict and tree.get("$") in ("set", "frozenset"):
        return sorted(tree["v"], key=lambda item: repr(plain(item)))
    if type(tree) is dict and tree.get("$") == "tuple":
        return list(tree["v"])
    return tree if type(tree) is list else None


def without_root(tree: Tree) -> Tree:
    """What a pydantic `RootModel` wraps."""
    return tree["v"]["root"] if is_model(tree) and "RootModel" in tree.get("bases", ()) else tree


def argument(tree: Tree, shape: codec.Shape) -> Any:
    """The value for an annotation to check: the models that it names, and plain data otherwise."""
    if shape.annotation in (Any, object, dict):
        return plain(tree)
    classes, inner = _parts(shape)
    named = _named(tree, shape)
    if named and (not is_model(tree) or issubclass(named, classes)):
        return codec.plain(tree, _WHAT, shape)
    if (wrapped := without_root(tree)) is not tree:
        return argument(wrapped, shape)
    if roots := [cls for cls in classes if getattr(cls, "__pydantic_root_model__", False)]:
        return argument(tree, shape.members(roots[0])["root"])
    if (elements := items(tree)) is not None:
        listed = [argument(item, inner) for item in elements]
        if type(tree) is dict and tree.get("maxlen") is not None:
            return deque(listed, tree["maxlen"])
        return tuple(listed) if type(tree) is dict and tree["$"] == "tuple" else listed
    if (parts := fields(tree)) is not None:
        return _mapping(parts, shape)
    if type(tree) is dict and tree["$"] == "dict":
        rebuilt = (argument(item, inner) for item in tree["v"][1::2])
        keys = (
            codec.plain(key, _WHAT, shape) if _named(key, shape) else bare
            for key, bare in zip(tree["v"][::2], plain(tree), strict=True)
        )
        return dict(zip(keys, rebuilt, strict=True))
    return plain(tree)


def _named(tree: Tree, shape: codec.Shape) -> type | None:
    """The value's class, if the annotation names it."""
    has_class = type(tree) is dict and "$" in tree and "class" in tree
    return shape.pick(tree["class"]) if has_class else None


def _mapping(parts: dict[str, Tree], shape: codec.Shape) -> dict[str, Any]:
    """Edges name a field by its name, and pydantic would drop one that it knows by an alias."""
    classes, inner = _parts(shape)
    given: dict[str, Any] = {}
    for name, item in parts.items():
        owners = [cls for cls in classes if name in shape.members(cls)]
        paths = {_alias(cls, name) for cls in owners}
        path = paths.pop() if len(paths) == 1 else (name,)
        *outer, key = (name,) if path[0] in parts else path
        place = given
        for step in outer:
            place = place.setdefault(step, {})
        place[key] = argument(item, shape.members(owners[0])[name] if owners else inner)
    return given


def _alias(cls: type, name: str) -> tuple[str, ...]:
    """The keys under which a class looks for a field."""
    field = getattr(cls, "__pydantic_fields__", {}).get(name)
    alias = field and field.validation_alias
    if not alias or getattr(cls, "model_config", {}).get("validate_by_alias") is False:
        return (name,)
    first = getattr(alias, "choices", [alias])[0]
    path = tuple(getattr(first, "path", [first]))
    return path if all(isinstance(step, str) for step in path) else (name,)


@lru_cache(maxsize=1024)
def _parts(shape: codec.Shape) -> tuple[tuple[type, ...], codec.Shape]:
    """The classes with fields that the value may have, and the shape of a container's contents."""
    classes: list[type] = []
    contents: list[Any] = []
    for option in _options(shape.annotation):
        cls = typing.get_origin(option) or option
        if isinstance(cls, type) and shapes.family(cls) == "object":
            classes.append(cls)
        elif hasattr(cls, "__total__") or hasattr(cls, "_fields"):  # a TypedDict or a NamedTuple
            contents += codec.hints(cls).values()
        elif isinstance(cls, type):
            parts = typing.get_args(option)
            contents += parts[1:] if issubclass(cls, Mapping) else parts
    contents = [each for each in contents if each is not ...] or [Any]
    return tuple(classes), codec.Shape(typing.Union[tuple(contents)], shape)  # noqa: UP007


def _options(annotation: Any) -> Iterator[Any]:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        for part in parts[:1] if origin is typing.Annotated else parts:
            yield from _options(part)
    elif meant := getattr(annotation, "__supertype__", getattr(annotation, "__value__", None)):
        yield from _options(meant)  # of a NewType, or of an alias made by `type`
    else:
        yield annotation
