"""Values to JSON. What JSON lacks becomes `{"$": tag, "v": content}`."""

import base64
import hashlib
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from casework.codec.shapes import ANY, Shape, family, fields, is_model, label, unparametrized
from casework.errors import Invalid

MAX_VALUE_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 200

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


def encode_with_classes(value: Any, what: str) -> tuple[Any, dict[str, type]]:
    """The tree, and the classes met in it, for a copy that never leaves this process."""
    encoder = _Encoder(what)
    return encoder.run(value, ANY), encoder.classes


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
    __slots__ = ("canonical", "checked", "classes", "objects_deep", "size", "what")

    def __init__(self, what: str, *, checked: bool = False, canonical: bool = False) -> None:
        self.what = what
        self.checked = checked
        self.canonical = canonical
        self.size = 0  # a lower bound, to stop early on a value that shares its parts
        self.objects_deep = 0
        self.classes: dict[str, type] = {}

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
        return self.instance(value, shape, depth)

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
        pairs = []
        for key, item in mapping.items():
            try:
                pairs.append(
                    (self.value(key, shape, depth + 1), self.value(item, shape, depth + 1))
                )
            except Refused as refusal:
                refusal.path.append(f"[{key!r:.80}]")
                raise
        self.count(5 * len(pairs) + 1)
        if "$" not in mapping and all(type(key) is str for key, _ in pairs):
            return dict(pairs)
        if self.canonical:
            pairs.sort(key=lambda pair: _to_sorted_text(pair[0]))
        # Flat, so that a value at the depth limit stays within the JSON parser's own.
        return {"$": "dict", "v": [part for pair in pairs for part in pair]}

    def instance(self, value: Any, shape: Shape, depth: int) -> Any:
        cls = type(value)
        if cls is Encoded:
            return value.tree
        kind = family(cls)
        if kind is None or (kind == "textual" and not self.objects_deep):
            raise Refused(f"is of type {cls.__qualname__}, which cannot be stored")
        annotated = shape.pick(label(cls))
        if self.checked and (annotated is None or label(annotated) != label(cls)):
            raise Refused(f"is of type {cls.__qualname__}, which its annotation does not name")
        tree: dict[str, Any] = {"$": kind}
        if not self.canonical:
            tree["class"] = label(cls)
            self.classes[label(cls)] = cls
        elif kind != "textual" and annotated not in shape.classes[:1]:
            # The class that is annotated first goes unnamed, so renaming it changes no digest.
            tree["class"] = unparametrized(cls).__name__
        if kind == "textual":
            text = value.get_secret_value() if hasattr(value, "get_secret_value") else str(value)
            tree["v"] = self.value(text, ANY, depth)
        elif kind == "enum":
            self.member(tree, value, depth)
        else:
            self.objects_deep += 1
            tree["v"] = self.fields(value, shape.members(annotated or cls), depth)
            self.objects_deep -= 1
            if not self.canonical:
                _add_private_state(tree, value)
        return tree

    def member(self, tree: dict[str, Any], member: Any, depth: int) -> None:
        with suppress(Refused):  # a member is found by name if its value cannot be stored
            tree["v"] = self.value(member.value, ANY, depth + 1)
        if not self.canonical or "v" not in tree:
            tree["name"] = member.name

    def fields(self, value: Any, shapes: dict[str, Shape], depth: int) -> dict[str, Any]:
        encoded = {}
        extra = getattr(value, "__pydantic_extra__", None) or {}
        for name, default in {**fields(type(value)), **dict.fromkeys(extra)}.items():
            if name not in extra and not hasattr(value, name):
                continue
            item = extra[name] if name in extra else getattr(value, name)
            shape = shapes.get(name, ANY)
            self.count(len(name))
            try:
                tree = self.value(item, shape, depth + 1)
            except Refused as refusal:
                refusal.path.append(f".{name}")
                raise
            if not (self.canonical and default and is_default(tree, default(), shape)):
                encoded[name] = tree
        return encoded


def is_default(tree: Any, default: Any, shape: Shape) -> bool:
    """Compares as text, since Python holds that 1, 1.0 and True are equal."""
    encoder = _Encoder("a default", canonical=True)
    encoder.objects_deep = 1
    try:
        return _to_sorted_text(encoder.run(default, shape)) == _to_sorted_text(tree)
    except Invalid:
        return False


def _add_private_state(tree: dict[str, Any], value: Any) -> None:
    """Keeps what an object holds beside its fields, as far as that is plain data."""
    cls = type(value)
    if bases := [base.__name__ for base in cls.__mro__[1:] if family(base) and fields(base)]:
        tree["bases"] = bases
    if is_model(cls):
        private = value.__pydantic_private__ or {}
        if unset := [name for name in tree["v"] if name not in value.model_fields_set]:
            tree["unset"] = unset
    else:
        private = {k: v for k, v in getattr(value, "__dict__", {}).items() if k not in tree["v"]}
    for name, item in private.items():
        with suppress(Invalid):
            tree.setdefault("private", {})[name] = encode(item, ANY, name)
