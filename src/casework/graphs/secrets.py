"""Finds values in fields that are named like secrets, which a document must not hold."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from casework.graphs.reading import Place

ADVICE = "this looks like a secret: let the handler read it from its environment"

_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credential|(api|private|secret|access)key"
    r"|(access|refresh|auth|api|bearer|session)token)s?$|^(token|authorization)$"
)
_LITERAL_IN_CEL = re.compile(r"""["']([\w-]{1,64})["']\s*:\s*["'][^"']""")
_SCHEMAS = ("input", "output", "schema")
_DECLARING = ("properties", "patternProperties", "$defs", "dependentRequired", "dependentSchemas")
_GIVING = ("default", "const", "enum", "examples")


@lru_cache(maxsize=1024)
def _is_secret(name: str) -> bool:
    return bool(_NAME.search(re.sub(r"[\W_]", "", name.casefold())))


def in_data(value: Any, place: Place) -> Iterator[Place]:
    for key, item in _parts(value):
        if isinstance(key, str) and item is not None and _is_secret(key):
            yield (*place, key)
        else:
            yield from in_data(item, (*place, key))


def in_document(value: Any, place: Place = ()) -> Iterator[Place]:
    """Works on any data, because a draft need not be valid."""
    for key, item in _parts(value):
        inner = (*place, key)
        if place in (("nodes",), ("layout",)):  # a node's id is no field
            yield from in_document(item, inner)
        elif key in _SCHEMAS and "layout" not in place:
            yield from _in_schema(item, inner, secret=False)
        elif key == "transform" and isinstance(item, str):
            if any(map(_is_secret, _LITERAL_IN_CEL.findall(item))):
                yield inner
        elif key == "defaults" or (isinstance(key, str) and _is_secret(key)):
            yield from in_data({key: item}, place)
        elif isinstance(item, dict | list):
            yield from in_document(item, inner)


def _in_schema(schema: Any, place: Place, *, secret: bool) -> Iterator[Place]:
    """Declaring a secret field is fine. Giving it a default or an example is not."""
    for key, item in _parts(schema):
        inner = (*place, key)
        if key in _DECLARING:
            for name, part in _parts(item):
                named = secret or _is_secret(str(name))
                if isinstance(part, dict | list | bool):
                    yield from _in_schema(part, (*inner, name), secret=named)
                elif named:
                    yield (*inner, name)
        elif key in _GIVING and secret and item is not None:
            yield inner
        elif key in _GIVING or (isinstance(key, str) and _is_secret(key)):
            yield from in_data({key: item}, place)
        else:
            yield from _in_schema(item, inner, secret=secret)


def _parts(value: Any) -> Iterator[tuple[str | int, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list):
        yield from enumerate(value)
