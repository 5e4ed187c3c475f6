"""An amendment applied to a stored value. It works on trees, so it needs none of the classes."""

from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any, TypedDict

from casework.codec import secrets, values
from casework.codec.decoding import plain, revealed
from casework.codec.encoding import Refused, digest, dump, encode
from casework.codec.shapes import Shape, family, is_model, short_name

# What JSON can only give as text.
_SPELLED = frozenset({"decimal", "uuid", "date", "datetime", "time", "timedelta", "bytes"})
_MOST_SIBLINGS = 100
_ABSENT: Any = object()


class Naming(TypedDict):
    """Which keys a class takes beside the names of its fields."""

    aliases: dict[str, str]
    extra: bool
    #: The fields that may hold one of several classes.
    unions: list[str]


def naming(cls: Any) -> Naming:
    aliases = {
        alias: name
        for name, field in getattr(cls, "__pydantic_fields__", {}).items()
        for alias in (
            field.serialization_alias,
            *getattr(field.validation_alias, "choices", [field.validation_alias]),
        )
        if isinstance(alias, str)
    }
    members = Shape(cls).members(cls) if family(cls) == "object" else {}
    return {
        "aliases": aliases,
        "extra": is_model(cls) and cls.model_config.get("extra") == "allow",
        "unions": [
            name
            for name, shape in members.items()
            if sum(family(each) == "object" for each in shape.classes) > 1
        ],
    }


_UNKNOWN: Naming = {"aliases": {}, "extra": False, "unions": []}


def by_field(given: Mapping[Any, Any], names: Any, known: Naming, owner: str) -> dict[str, Any]:
    """Raises `Refused` for a key that is no field: ignoring a typo would approve the original."""
    found = {}
    for key, item in given.items():
        name = key if key in names else known["aliases"].get(key, key)
        if name not in names and not (known["extra"] and isinstance(name, str)):
            raise Refused(f"names {key!r:.80}, and {owner} has only {', '.join(names):.400}")
        if name in found:
            raise Refused(f"gives {name} twice, under two of its names")
        found[name] = item
    return found


def patch(stored: Any, amendment: Any, namings: Mapping[str, Naming], what: str) -> Any:
    """A mapping patches an object's fields; anything else replaces what was there.

    Whatever is sent back as it was shown keeps its stored class, type and secret.
    """
    try:
        return _Patcher(namings, any(secrets.within(stored))).merge(stored, amendment)
    except Refused as refusal:
        raise refusal.explain(what) from None


def same(one: Any, other: Any) -> bool:
    """Of trees. Stricter than `==`, for which `True` is 1."""
    return one is other or digest(one) == digest(other)


def _tag(tree: Any) -> str | None:
    if type(tree) is dict:
        return str(tree.get("$", "mapping"))
    return "list" if type(tree) is list else None


def _items(tree: Any) -> list[Any] | None:
    return tree if _tag(tree) == "list" else tree["v"] if _tag(tree) == "tuple" else None


def _tuple_like(old: Any, new: Any, items: list[Any]) -> Any:
    """A named tuple or a deque stays one, if it can hold these items."""
    for tree in (new, old):
        if _tag(tree) == "tuple" and (
            len(tree["names"]) == len(items)
            if "names" in tree
            else "as" in tree and len(items) <= (tree["maxlen"] or len(items))
        ):
            return {**tree, "v": items}
    return {"$": "tuple", "v": items}


def _shown(tree: Any) -> Any:
    """As a client that knows only JSON sees it."""
    return values.from_json(values.to_json(plain(tree, "the value")))


def _look(tree: Any) -> Any:
    from casework.codec.matching import hashable

    return hashable(_shown(tree))


class _Patcher:
    def __init__(self, namings: Mapping[str, Naming], has_secrets: bool) -> None:
        self.namings, self.has_secrets = namings, has_secrets

    def at(self, step: str, old: Any, new: Any, *, in_list: bool = False) -> Any:
        try:
            return self.merge(old, new, in_list=in_list)
        except Refused as refusal:
            refusal.path.append(step)
            raise

    def merge(self, old: Any, new: Any, *, in_list: bool = False) -> Any:
        if secrets.is_stored(old) or secrets.is_stored(new):
            return self.secret(old, new)
        was, now = _tag(old), _tag(new)
        if now == "object":  # a whole instance
            fields = self.origins(old, new["v"]) if was == "object" else {}
            return {**new, "v": self.keyed(fields, new["v"])}
        if was == "object" and [*old["v"]] == ["root"] and not (now == "mapping" and "root" in new):
            return self.fields(old, {"root": new}, in_list=False)
        if now == "mapping" and was == "object":
            return self.fields(old, new, in_list=in_list)
        if now == "mapping" and was == "mapping":
            return self.keyed(old, new)
        if (items := _items(new)) is not None and (stored := _items(old)) is not None:
            merged = self.items(stored, items)
            return _tuple_like(old, new, merged) if "tuple" in (was, now) else merged
        if old is not _ABSENT and self.looks_alike(old, new):
            return old
        if now in ("mapping", "dict") and was in ("mapping", "dict"):
            return self.pairs(old, new)
        if now == "mapping":
            return self.keyed({}, new)
        if now == "list":
            return self.items([], new)
        if self.has_secrets and secrets.is_mask(new):
            raise Refused("is a mask with no secret behind it: give the secret itself")
        return _like(old, new) if was in _SPELLED else new

    def looks_alike(self, old: Any, new: Any) -> bool:
        if any(not secrets.is_mask(revealed(each, "a secret")) for each in secrets.within(new)):
            return False
        if _tag(old) == "set" or _tag(old) == "frozenset":
            return _tag(new) == "list" and set(map(_look, old["v"])) == set(map(_look, new))
        return bool(_look(old) == _look(new))

    def secret(self, old: Any, new: Any) -> Any:
        if secrets.is_mask(revealed(new, "the secret")):
            if not secrets.is_stored(old):
                raise Refused("is a mask with no secret behind it: give the secret itself")
            return old
        if secrets.is_stored(new):  # read without its class, it has become one of pydantic's
            return old if secrets.is_stored(old) and same(old["v"], new["v"]) else new
        if new is None:
            return None
        if _tag(old["v"]) == "bytes" and isinstance(new, str):
            return {**old, "v": encode(new.encode(), None, "the secret")}
        content = self.merge(old["v"], new)
        if isinstance(old["v"], str) and not isinstance(content, str):
            raise Refused("must be text")
        return {**old, "v": content}

    def fields(self, old: dict[str, Any], new: dict[str, Any], *, in_list: bool) -> Any:
        stored = old["v"]
        known = self.namings.get(old["class"], _UNKNOWN)
        if in_list and not stored.keys() <= self.named(old, new):
            return self.keyed(stored, new)  # a new item, which inherits nothing from its place
        given = by_field(new, stored, known, short_name(old["class"]))
        given = self.keyed(self.origins(old, given), given)
        tree = {**old, "v": stored | given}
        edited = {name for name in given if name in stored and not same(stored[name], given[name])}
        if unset := [name for name in tree.pop("unset", ()) if name not in edited]:
            tree["unset"] = unset
        return tree

    def origins(self, old: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """The stored fields, but for those that are given another member of their union."""
        unions = self.namings.get(old["class"], _UNKNOWN)["unions"]
        return {
            name: item
            for name, item in old["v"].items()
            if not (name in unions and self.is_other(item, given.get(name)))
        }

    def named(self, old: dict[str, Any], new: dict[str, Any]) -> set[str]:
        aliases = self.namings.get(old["class"], _UNKNOWN)["aliases"]
        return {key if key in old["v"] else aliases.get(key, key) for key in new}

    def is_other(self, old: Any, new: Any) -> bool:
        """Whether the mapping has keys that the stored object's class has not."""
        are_alike = (_tag(old), _tag(new)) == ("object", "mapping")
        if not are_alike or self.namings.get(old["class"], _UNKNOWN)["extra"]:
            return False
        return not self.named(old, new) <= old["v"].keys()

    def keyed(self, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        return {key: self.at(f".{key}", old.get(key, _ABSENT), item) for key, item in new.items()}

    def pairs(self, old: Any, new: Any) -> Any:
        """Of a dict whose keys are not all text, which is all that JSON can make of them."""

        def listed(tree: Any) -> list[tuple[Any, Any]]:
            flat = tree["v"] if _tag(tree) == "dict" else None
            return list(tree.items() if flat is None else zip(flat[::2], flat[1::2], strict=True))

        def name(key: Any) -> str:
            return shown if isinstance(shown := _shown(key), str) else values.to_json(shown)

        stored = {name(key): (key, item) for key, item in listed(old)}
        merged = []
        for key, item in listed(new):
            kept, before = stored.get(name(key), (key, _ABSENT))
            merged += [kept, self.at(f"[{name(key):.80}]", before, item)]
        return {**(old if _tag(old) == "dict" else {}), "$": "dict", "v": merged}

    def items(self, old: list[Any], new: list[Any]) -> list[Any]:
        """A new item stands for the stored one that it looks like, else for that in its place."""
        before, after = list(map(_look, old)), list(map(_look, new))
        in_place = len(old) == len(new)
        origins = {n: n for n in range(len(new)) if in_place and before[n] == after[n]}
        spare: dict[Any, deque[int]] = defaultdict(deque)
        for n, look in enumerate(before):
            if n not in origins:
                spare[look].append(n)
        for n, look in enumerate(after):
            if n not in origins and spare[look]:
                origins[n] = spare[look].popleft()
        for n, origin in origins.items():  # of two that differ only in what is hidden, which went?
            left = spare[after[n]]
            if left and _has_mask(new[n]) and not (in_place or same(old[origin], old[left[-1]])):
                raise Refused("has items that differ only in their secrets: give those in full")
        if in_place:
            origins |= {n: n for n in set(range(len(new))) - {*origins, *origins.values()}}
        return [
            self.at(f"[{n}]", old[origins[n]], item, in_list=True)
            if n in origins
            else self.at(f"[{n}]", self.template(old, item), item, in_list=True)
            for n, item in enumerate(new)
        ]

    def template(self, siblings: list[Any], item: Any) -> Any:
        """An origin for an item that has none, so that it keeps its siblings' kind."""
        if _tag(item) == "mapping":
            alike = [
                each
                for each in siblings[:_MOST_SIBLINGS]
                if _tag(each) == "object" and each["v"].keys() == item.keys()
            ]
            if len({each["class"] for each in alike}) == 1:
                return {
                    **{key: alike[0][key] for key in ("$", "class", "bases") if key in alike[0]},
                    "v": dict.fromkeys(item),
                }
        return _ABSENT


def _has_mask(tree: Any) -> bool:
    return secrets.MASK.encode() in dump(tree)


def _like(old: Any, new: Any) -> Any:
    """Text or a number as the type that it replaces, if it can be one: money stays a `Decimal`."""
    kind: Any = type(plain(old, "the value"))
    if isinstance(new, str) or (kind is Decimal and type(new) in (int, float)):
        with suppress(ValueError):
            return encode(_reader(kind).validate_json(dump(str(new))), None, "the value")
    return new


@cache
def _reader(kind: type) -> Any:
    import pydantic

    return pydantic.TypeAdapter(kind, config=pydantic.ConfigDict(val_json_bytes="base64"))
