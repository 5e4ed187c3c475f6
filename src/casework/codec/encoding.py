"""Values to JSON. What JSON lacks becomes `{"$": tag, "v": content}`."""

import base64
import hashlib
import inspect
import math
import re
import typing
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import partial
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from casework.codec import factories, shapes
from casework.codec.shapes import ANY, Shape, family, fields, is_model, label, unparametrized
from casework.errors import Invalid

MAX_VALUE_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 200

#: By the id of an object's tree: its fields that no digest may depend on.
Filled = dict[int, list[str]]

_SURROGATE = re.compile("[\ud800-\udfff]")
_to_text = msgspec.json.Encoder().encode
_to_sorted_text = msgspec.json.Encoder(order="sorted").encode


class Refused(Exception):
    """Collects the path to the offending part while the recursion unwinds."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []

    def explain(self, what: str) -> Invalid:
        path = "".join(reversed(self.path))
        return Invalid(f"{what}{f' at {path}' if path else ''} {self.problem}", path=path)


class Encoded:
    """A tree where a value is expected. It is stored as it is, so its classes need not be known."""

    __slots__ = ("tree",)

    def __init__(self, tree: Any) -> None:
        self.tree = tree


def is_bare(value: Any) -> bool:
    """Whether the value is its own tree, its own canonical form and its own copy."""
    cls = type(value)
    if cls is str:
        return bool(len(value) < 65_536 and value.isascii())
    return value is None or cls is bool or (cls is int and value.bit_length() < 64)


def encode(value: Any, shape: Shape | None, what: str) -> Any:
    """The value as a JSON tree. With a shape, only classes that it can rebuild are accepted."""
    if is_bare(value):
        return value
    return _Encoder(what, checked=shape is not None).run(value, shape or ANY)


def canonical(value: Any, shape: Shape, what: str) -> Any:
    """A tree that is the same for equal values: sorted, and without defaults."""
    return _Encoder(what, canonical=True).run(value, shape)


def store_with_digest(value: Any, shape: Shape, what: str) -> tuple[bytes, str]:
    encoder = _Encoder(what, checked=True)
    tree = encoder.run(value, shape)
    return dump(tree, what), digest(tree if encoder.is_plain else canonical(value, shape, what))


def encode_with_classes(value: Any, what: str) -> tuple[Any, dict[str, Any], Filled, bool]:
    """The tree, what else a copy needs that never leaves this process, and if it is canonical."""
    encoder = _Encoder(what)
    encoder.stays = True
    return encoder.run(value, ANY), encoder.classes, encoder.filled, encoder.is_plain


def digest(tree: Any) -> str:
    return hashlib.sha256(_to_sorted_text(tree)).hexdigest()


def dump(tree: Any, what: str | None = None) -> bytes:
    """A tree as UTF-8. Given `what`, it is a user's value and is held to the size limit."""
    return within_limit(_to_text(tree), what) if what else _to_text(tree)


def within_limit(data: bytes, what: str | None) -> bytes:
    if what and len(data) > MAX_VALUE_BYTES:
        raise _too_large(what, len(data), "")
    return data


def store(value: Any, shape: Shape | None, what: str) -> bytes:
    return dump(encode(value, shape, what), what)


def _too_large(what: str, size: int, qualifier: str) -> Invalid:
    return Invalid(
        f"{what} is {qualifier}{size:,} bytes; the limit is {MAX_VALUE_BYTES:,} (16 MiB)",
        size=size,
        limit=MAX_VALUE_BYTES,
    )


def _moment(value: datetime | time) -> list[Any]:
    zone = value.tzinfo
    key = zone.key if isinstance(zone, ZoneInfo) else None
    if zone is not None and key is None and zone.utcoffset(None) is None:
        raise Refused(f"has a time zone of type {type(zone).__name__}: use zoneinfo.ZoneInfo")
    return [value.isoformat(), key, value.fold]


def _without_trailing_zeros(amount: Decimal) -> Decimal:
    """19.90 and 19.9 are one amount. The default context would round a long one."""
    exact = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
    return amount.normalize(exact) if amount else Decimal(0)


_COLLECTIONS = {deque, OrderedDict, Counter, defaultdict}
#: What a stored `defaultdict` can have as its factory.
FACTORIES = {
    cls.__name__: cls
    for cls in (list, dict, set, tuple, int, float, bool, str, Decimal, Counter, deque, timedelta)
}

_LEAVES: dict[type, tuple[str, Callable[[Any], Any]]] = {
    Decimal: ("decimal", str),
    UUID: ("uuid", str),
    date: ("date", date.isoformat),
    datetime: ("datetime", _moment),
    time: ("time", _moment),
    timedelta: ("timedelta", lambda span: [span.days, span.seconds, span.microseconds]),
    bytes: ("bytes", lambda data: base64.b64encode(data).decode()),
}


class _Encoder:
    __slots__ = ("canonical", "checked", "classes", "filled", "is_plain", "size", "stays", "what")

    def __init__(self, what: str, *, checked: bool = False, canonical: bool = False) -> None:
        self.what = what
        self.checked = checked
        self.canonical = canonical
        self.size = 0  # a lower bound, to stop early on a value that shares its parts
        self.classes: dict[str, Any] = {}
        self.filled: Filled = {}
        self.stays = False  # in this process, where `classes` goes with the tree
        self.is_plain = True  # so far it has met nothing whose canonical form could differ

    def run(self, value: Any, shape: Shape) -> Any:
        try:
            return self.value(value, shape, 1)
        except Refused as refusal:
            raise refusal.explain(self.what) from None

    def count(self, size: int) -> None:
        self.size += size
        if self.size > MAX_VALUE_BYTES:
            raise _too_large(self.what, self.size, "at least ")

    def value(self, value: Any, shape: Shape, depth: int) -> Any:
        cls = type(value)
        if cls is str:
            self.count(len(value))
            if value.isascii() or not _SURROGATE.search(value):
                return value
            return {"$": "text", "v": value.encode(errors="surrogatepass").hex()}
        if cls is int:
            return value if value.bit_length() < 64 else self.leaf("int", hex(value))
        if value is None or cls is bool:
            return value
        self.is_plain = self.is_plain and (cls is dict or cls is list)
        if cls is float:
            if self.canonical:  # a digest must not depend on how a library prints floats
                return self.leaf("float", value.hex())
            return value if math.isfinite(value) else self.leaf("float", repr(value))
        if cls is Decimal and self.canonical and value.is_finite():
            value = _without_trailing_zeros(value)
        if cls in _LEAVES:
            tag, convert = _LEAVES[cls]
            return self.leaf(tag, convert(value))
        if depth > MAX_DEPTH:
            raise Invalid(
                f"{self.what} is at least {depth} levels deep, or contains itself; "
                f"the limit is {MAX_DEPTH}",
                size=depth,
                limit=MAX_DEPTH,
            )
        if cls is list:
            return self.items(value, shape, depth)
        if cls is dict:
            return self.mapping(value, shape, depth)
        if cls is tuple:
            return {"$": "tuple", "v": self.items(value, shape, depth)}
        if cls is set or cls is frozenset:
            members = sorted(self.items(value, shape, depth), key=_to_sorted_text)
            return {"$": cls.__name__, "v": members}
        return (self.collection if cls in _COLLECTIONS else self.instance)(value, shape, depth)

    def leaf(self, tag: str, content: Any) -> Any:
        self.count(len(content) + len(tag))
        return {"$": tag, "v": content}

    def items(self, items: Iterable[Any], shape: Shape, depth: int) -> list[Any]:
        encoded: list[Any] = []
        try:
            for item in items:
                encoded.append(self.value(item, shape, depth + 1))
        except Refused as refusal:
            refusal.path.append(f"[{len(encoded)}]")
            raise
        self.count(2 * len(encoded) + 1)
        return encoded

    def mapping(self, mapping: dict[Any, Any], shape: Shape, depth: int) -> Any:
        pairs, size = [], 5 * len(mapping) + 1
        has_plain_keys = "$" not in mapping
        for key, item in mapping.items():
            try:
                # The usual keys and values are spared a call each.
                if type(key) is str and key.isascii():
                    name, size = key, size + len(key)
                else:
                    name = self.value(key, shape, depth + 1)
                    has_plain_keys = has_plain_keys and type(name) is str
                if type(item) is str and item.isascii():
                    size += len(item)
                elif type(item) is not int or item.bit_length() >= 64:
                    item = self.value(item, shape, depth + 1)
            except Refused as refusal:
                refusal.path.append(f"[{key!r:.80}]")
                raise
            pairs.append((name, item))
        self.count(size)
        if has_plain_keys:
            return dict(pairs)
        self.is_plain = False
        if self.canonical:
            pairs.sort(key=lambda pair: _to_sorted_text(pair[0]))
        # Flat, so that a value at the depth limit stays within the JSON parser's own.
        return {"$": "dict", "v": [part for pair in pairs for part in pair]}

    def collection(self, value: Any, shape: Shape, depth: int) -> Any:
        """A tuple or a dict to any reader that does not care for the class."""
        cls = type(value)
        if cls is deque:
            members = self.items(value, shape, depth)
            return {"$": "tuple", "v": members, "as": "deque", "maxlen": value.maxlen}
        if self.canonical and cls is not OrderedDict:
            return self.mapping(value, shape, depth)
        tree = {"$": "dict", "as": cls.__name__}
        if factory := getattr(value, "default_factory", None):
            factory = typing.get_origin(factory) or factory
            if factory in FACTORIES.values():
                tree["factory"] = factory.__name__
            elif self.stays:
                tree["factory"] = f"factory {len(self.classes)}"
                self.classes[tree["factory"]] = factory
            elif defaultdict in shape.named:
                raise Refused("is a defaultdict whose factory cannot be stored: use a dict")
            else:
                return self.mapping(value, shape, depth)
        parts = (part for pair in value.items() for part in pair)
        return tree | {"v": self.items(parts, shape, depth)}

    def instance(self, value: Any, shape: Shape, depth: int) -> Any:
        cls = type(value)
        if cls is Encoded or shapes.is_secret(cls):
            return value.tree if cls is Encoded else self.secret(value, shape, depth)
        kind = family(cls)
        if kind is None:
            raise Refused(f"is of type {cls.__qualname__}, which cannot be stored")
        annotated = shape.pick(label(cls))
        unnamed = self.checked and (annotated is None or label(annotated) != label(cls))
        if kind == "scalar" and (unnamed or self.canonical):
            if unnamed and getattr(value, "__dict__", None) and not _base_is_named(cls, shape):
                raise _unnamed(cls, shape)  # it has more to it than its value
            return self.value(_scalar(value), ANY, depth)
        if unnamed and kind == "enum" and _base_is_named(cls, shape):
            return self.value(_scalar(value), ANY, depth)
        if unnamed and kind != "tuple" and not shapes.standard(label(cls)):
            raise _unnamed(cls, shape)
        tree: dict[str, Any] = {"$": kind}
        if not self.canonical:
            tree["class"] = label(cls)
            self.classes[label(cls)] = cls
        elif kind in ("object", "enum") and annotated not in shape.leading:
            # The class that is annotated first goes unnamed, so renaming it changes no digest.
            tree["class"] = unparametrized(cls).__name__
        if kind == "textual":
            tree["v"] = self.value(str(value), ANY, depth)
        elif kind == "enum":
            self.member(tree, value, depth)
        elif kind == "tuple":
            self.named_tuple(tree, value, shape, annotated, depth)
        else:
            if kind == "scalar":
                tree["v"] = self.value(_scalar(value), ANY, depth)
            else:
                tree["v"] = self.fields(value, shape.members(annotated or cls), depth)
            if not self.canonical:
                self.private_state(tree, value, shape, depth)
        return tree

    def named_tuple(
        self, tree: dict[str, Any], value: Any, shape: Shape, annotated: type | None, depth: int
    ) -> None:
        members = shape.members(annotated) if annotated else {}
        tree["v"] = [
            self.attribute(name, item, members.get(name, shape), depth)
            for name, item in zip(value._fields, value, strict=True)
        ]
        if not self.canonical:
            tree["names"] = list(value._fields)

    def attribute(self, name: str, item: Any, shape: Shape, depth: int) -> Any:
        self.count(len(name))
        try:
            return self.value(item, shape, depth + 1)
        except Refused as refusal:
            refusal.path.append(f".{name}")
            raise

    def secret(self, value: Any, shape: Shape, depth: int) -> Any:
        """Needs no annotation, since it can always be rebuilt as one of pydantic's own."""
        tree = {"$": "textual", "v": self.value(value.get_secret_value(), shape, depth + 1)}
        if self.canonical:
            return tree
        self.classes[label(type(value))] = type(value)
        return {**tree, "class": label(type(value)), "secret": True}

    def member(self, tree: dict[str, Any], member: Any, depth: int) -> None:
        with suppress(Refused):  # a member is found by name if its value cannot be stored
            tree["v"] = self.value(member.value, ANY, depth + 1)
        if not self.canonical or "v" not in tree:
            tree["name"] = member.name

    def fields(self, value: Any, members: dict[str, Shape], depth: int) -> dict[str, Any]:
        encoded = {}
        extra = getattr(value, "__pydantic_extra__", None) or {}
        drawn = shapes.drawn_fields(type(value)) if self.canonical else ()
        for name, default in {**fields(type(value)), **dict.fromkeys(extra)}.items():
            if name not in extra and not hasattr(value, name):
                continue
            item = extra[name] if name in extra else getattr(value, name)
            shape = members.get(name, ANY)
            self.count(len(name))
            try:  # not through `attribute`, to spare the stack a frame at each level
                tree = self.value(item, shape, depth + 1)
            except Refused as refusal:
                refusal.path.append(f".{name}")
                raise
            if self.canonical and default:
                is_the_default = partial(_is_given_by, default, tree, shape)
                if (
                    factories.leaves_out(value, name, is_the_default)
                    if name in drawn
                    else is_the_default()
                ):
                    continue
            encoded[name] = tree
        return encoded

    def private_state(self, tree: dict[str, Any], value: Any, shape: Shape, depth: int) -> None:
        """Keeps what an object holds beside its fields, or refuses the object."""
        cls: Any = type(value)
        if self.stays and (names := factories.still_filled(value)):
            self.filled[id(tree)] = names
        known = tree["v"] if tree["$"] == "object" else {}
        if bases := [b.__name__ for b in cls.__mro__[1:] if family(b) == "object" and fields(b)]:
            tree["bases"] = bases
        if is_model(cls):
            held = vars(value) | (value.__pydantic_private__ or {})
            if unset := [name for name in known if name not in value.model_fields_set]:
                tree["unset"] = unset
        else:
            state: Any = object.__getstate__(value) or {}
            held = {**(state[0] or {}), **state[1]} if type(state) is tuple else state
        for name, item in held.items():
            if name in known or name.startswith("__") or name == "_sa_instance_state":
                continue  # the last two are the bookkeeping of `typing` and of SQLAlchemy
            if _is_made_again(cls, name, item):
                with suppress(Invalid):
                    if not (is_model(cls) or family(type(item))):
                        kept = encode(item, ANY, name)
                        tree.setdefault("private", {})[name] = kept
            else:
                kept = self.attribute(name, item, shape.private(cls, name), depth)
                tree.setdefault("private", {})[name] = kept


def _is_made_again(cls: Any, name: str, item: Any) -> bool:
    """A cached property, or such a thing as a lock from a private attribute's factory."""
    if declared := getattr(cls, "__private_attributes__", {}).get(name):
        return declared.default_factory is not None and not can_hold(type(item))
    found = inspect.getattr_static(cls, name, None)
    return hasattr(found, "__get__") and not inspect.ismemberdescriptor(found)


BUILT_IN = (
    *(type(None), bool, *shapes.SCALARS, *_LEAVES),
    *(list, tuple, set, frozenset, dict, *_COLLECTIONS),
)


def can_hold(cls: type) -> bool:
    """Whether an instance of this very class can be stored, if its parts can."""
    return cls in BUILT_IN or family(cls) is not None


def _scalar(value: Any) -> Any:
    """The built-in value, whatever the class has made of `str()` and `int()`."""
    if shapes.is_numpy(type(value)):
        item = value.item()
        # Nanoseconds come as a bare number, and a long double as itself.
        if type(item) not in BUILT_IN or (value.dtype.kind in "mM" and type(item) is int):
            raise Refused(f"is of numpy's type {value.dtype}, which cannot be stored")
        return item
    if isinstance(value, str):
        return str.__str__(value)
    return int.__int__(value) if isinstance(value, int) else float.__float__(value)


def _base_is_named(cls: type, shape: Shape) -> bool:
    return any(issubclass(cls, base) and base in shape.named for base in shapes.SCALARS)


def _unnamed(cls: type, shape: Shape) -> Refused:
    if shape.problem:
        return Refused(f"is of type {cls.__qualname__}, and {shapes.unresolved(shape.problem)}")
    return Refused(f"is of type {cls.__qualname__}, which its annotation does not name")


def _is_given_by(default: Callable[[], Any], tree: Any, shape: Shape) -> bool:
    return is_default(tree, default(), shape)


def is_default(tree: Any, default: Any, shape: Shape) -> bool:
    """Compares as text, since Python holds that 1, 1.0 and True are equal."""
    encoder = _Encoder("a default", canonical=True)
    try:
        return _to_sorted_text(encoder.run(default, shape)) == _to_sorted_text(tree)
    except Invalid:
        return False
