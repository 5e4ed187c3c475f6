"""Secrets stay wrapped even where classes are lost, so whatever shows them masks them."""

from collections.abc import Iterator
from typing import Any

from casework.codec import shapes

MASK = "**********"
_MASKS = (MASK, MASK.encode(), str(MASK.encode()))
_OWN = frozenset(f"pydantic.types:{name}" for name in ("Secret", "SecretStr", "SecretBytes"))


def is_mask(value: Any) -> bool:
    return isinstance(value, str | bytes) and value in _MASKS


def is_stored(tree: Any) -> bool:
    """Whether the tree is that of a secret."""
    if type(tree) is not dict or tree.get("$") != "textual":
        return False
    if "secret" in tree or tree["class"] in _OWN:
        return True
    cls = shapes.loaded(tree["class"])  # format 1 did not mark a subclass
    return cls is not None and shapes.is_secret(cls)


def wrap(content: Any) -> Any:
    import pydantic

    kinds: dict[type, Any] = {str: pydantic.SecretStr, bytes: pydantic.SecretBytes}
    return kinds.get(type(content), pydantic.Secret)(content)


def within(tree: Any) -> Iterator[dict[str, Any]]:
    if is_stored(tree):
        yield tree
    elif type(tree) in (dict, list):
        for part in tree.values() if type(tree) is dict else tree:
            yield from within(part)
