"""JSON back to values. Classes come from the annotation; no constructor or validator runs."""

import base64
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from os.path import commonprefix
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from casework.codec import factories, secrets, shapes
from casework.codec.encoding import FACTORIES, Filled, encode_with_classes
from casework.codec.shapes import ANY, Shape, family, fields, is_model, short_name
from casework.errors import Corrupt, Invalid

T = TypeVar("T")

_TELLING_LENGTH = 16

_from_text = msgspec.json.Decoder().decode


def parse(data: bytes | str | None, row: object) -> Any:
    """`row` names what holds the data, and is made text only if that is damaged."""
    try:
        return _from_text(data or "")
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError):
        raise Corrupt(f"{row} holds broken JSON", row=str(row)) from None


def typed(data: bytes | str, cls: type[T], row: str) -> T:
    """JSON that casework wrote in a shape of its own."""
    try:
        return msgspec.json.decode(data, type=cls)
    except (msgspec.DecodeError, TypeError):
        raise Corrupt(f"{row} is unreadable", row=row) from None


def decode(tree: Any, shape: Shape, row: object) -> Any:
    """The value as it was stored. Raises `Invalid` if the annotation can no longer hold it."""
    if type(tree) not in (dict, list):
        return tree
    return _Decoder(str(row), loose=False).run(tree, shape)


def plain(tree: Any, row: str, keep: Shape = ANY) -> Any:
    """Objects as dicts and enum members as their values, but for the classes that `keep` names.

    Secrets stay secrets, so it is safe to show.
    """
    return _Decoder(row, loose=True, bare=keep is ANY).run(tree, keep)


def revealed(tree: Any, row: str) -> Any:
    """As `plain`, with the content of each secret in its place. Never for showing."""
    return _Decoder(row, loose=True, bare=True, reveal=True).run(tree, ANY)


def without_secrets(message: str, *trees: Any) -> str:
    """Masks these trees' secrets in a message, since a validator may have quoted them."""
    contents = (revealed(secret, "a secret") for secret in secrets.within(list(trees)))
    texts = {
        text
        for content in contents
        for text in (str(content), repr(content).removeprefix("b").strip("'\""))
    }
    longest_first = sorted(filter(None, texts), key=len, reverse=True)
    for text in longest_first:
        message = message.replace(text, secrets.MASK)
    for text in longest_first:
        # Messages cut long values short, so a secret is known by its beginning.
        before, *quotes = message.split(start := text[:_TELLING_LENGTH])
        rest = text.removeprefix(start)
        kept = (quote[len(commonprefix([rest, quote])) :] for quote in quotes)  # noqa: RUF071
        message = secrets.MASK.join([before, *kept])
    return message


def rebuild(tree: Any, shape: Shape, classes: dict[str, type], row: str, *, loose: bool) -> Any:
    """As `decode`, with further classes by their labels. If `loose`, others become plain."""
    return _Decoder(row, loose=loose, classes=classes).run(tree, shape)


def load(data: bytes | str | None, row: str) -> Any:
    """Stored JSON as a `plain` value."""
    return plain(parse(data, row), row)


def adopt(tree: Any, shape: Shape, what: str) -> Any:
    """A value that was stored without this annotation at hand, checked against it."""
    return shape.conform(_Decoder(what, loose=True, reveal=True).run(tree, shape), what)


class Snapshot:
    """A value as it is now. Nothing done to the value or to a copy changes later copies."""

    __slots__ = ("_filled", "classes", "is_canonical", "tree")

    def __init__(self, value: Any, what: str) -> None:
        self.tree, self.classes, self._filled, self.is_canonical = encode_with_classes(value, what)

    def copy(self) -> Any:
        decoder = _Decoder("a copy", loose=False, classes=self.classes)
        decoder.filled = self._filled
        return decoder.run(self.tree, ANY)


def _moment(cls: type[datetime] | type[time], content: list[Any]) -> datetime | time:
    text, zone, fold = content
    moment = cls.fromisoformat(text).replace(fold=fold)
    return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment


_LEAVES: dict[str, Callable[[Any], Any]] = {
    "text": lambda digits: bytes.fromhex(digits).decode(errors="surrogatepass"),
    "int": lambda digits: int(digits, 16),
    "float": float,
    "decimal": Decimal,
    "uuid": UUID,
    "date": date.fromisoformat,
    "datetime": lambda content: _moment(datetime, content),
    "time": lambda content: _moment(time, content),
    "timedelta": lambda content: timedelta(*content),
    "bytes": base64.b64decode,
}


def _hashable(value: Any) -> Any:
    """A frozen object that is read without its class is a dict, which no set can hold."""
    try:
        hash(value)
    except TypeError:
        return repr(value)
    return value


_NESTED = (dict, list)


class _Decoder:
    __slots__ = ("bare", "classes", "filled", "loose", "reveal", "row")

    def __init__(
        self,
        row: str,
        *,
        loose: bool,
        bare: bool = False,
        reveal: bool = False,
        classes: dict[str, Any] | None = None,
    ) -> None:
        self.bare = bare  # whether only the built-in containers are wanted
        self.reveal = reveal
        self.classes = classes or {}
        self.filled: Filled = {}
        self.row = row
        self.loose = loose

    def run(self, tree: Any, shape: Shape) -> Any:
        try:
            return self.value(tree, shape)
        except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
            raise Corrupt(f"{self.row} holds an unreadable value", row=self.row) from error

    def value(self, tree: Any, shape: Shape) -> Any:
        if type(tree) is list:
            return [self.value(item, shape) for item in tree]
        if type(tree) is not dict:
            return tree
        if "$" not in tree:
            return {
                key: self.value(item, shape) if type(item) in _NESTED else item
                for key, item in tree.items()
            }
        tag = tree["$"]
        if tag in _LEAVES:
            return _LEAVES[tag](tree["v"])
        if tag in ("object", "enum", "textual", "scalar"):
            return self.instance(tree, shape)
        if "names" in tree and not self.bare:
            return self.named_tuple(tree, shape)
        items = [self.value(item, shape) for item in tree["v"]]
        special = "as" in tree and not self.bare
        if tag == "tuple":
            return deque(items, tree["maxlen"]) if special else tuple(items)
        if tag == "dict":
            mapping = dict(zip(map(_hashable, items[::2]), items[1::2], strict=True))
            return self.special_mapping(tree, mapping) if special else mapping
        return {"set": set, "frozenset": frozenset}[tag](map(_hashable, items))

    def special_mapping(self, tree: dict[str, Any], mapping: dict[Any, Any]) -> Any:
        if tree["as"] == "defaultdict":
            factory = tree.get("factory", "")
            return defaultdict(self.classes.get(factory) or FACTORIES.get(factory), mapping)
        return {"Counter": Counter, "OrderedDict": OrderedDict}[tree["as"]](mapping)

    def named_tuple(self, tree: dict[str, Any], shape: Shape) -> Any:
        cls: Any = self.classes.get(tree["class"]) or shape.pick(tree["class"])
        members = shape.members(cls) if cls else {}
        cls = cls or _stand_in(short_name(tree["class"]), *tree["names"])
        stored = zip(tree["names"], tree["v"], strict=True)
        values = cls._field_defaults | {k: self.value(v, members.get(k, shape)) for k, v in stored}
        if lacking := [name for name in cls._fields if name not in values]:
            raise Invalid(f"{self.row} lacks {cls.__name__}.{lacking[0]}, which has no default")
        return tuple.__new__(cls, [values[name] for name in cls._fields])

    def instance(self, tree: dict[str, Any], shape: Shape) -> Any:
        cls: Any = self.classes.get(tree["class"]) or shape.pick(tree["class"])
        if secrets.is_stored(tree):
            content = self.value(tree["v"], shape)
            if cls is None and not self.loose:
                cls = next(filter(shapes.is_secret, shape.classes), None)
            return cls(content) if cls else content if self.reveal else secrets.wrap(content)
        if cls is None and not self.loose:
            cls = shapes.standard(tree["class"]) or self.renamed(tree, shape)
        if tree["$"] == "object":
            members = shape.members(cls) if cls else {}
            values = {k: self.value(v, members.get(k, ANY)) for k, v in tree["v"].items()}
            return self.build(cls, values, tree, shape) if cls else values
        content = self.value(tree["v"], ANY) if "v" in tree else tree["name"]
        if cls is None:
            return content
        if tree["$"] == "enum" and tree["name"] in cls.__members__:
            return cls[tree["name"]]
        if tree["$"] == "scalar" and not shapes.is_numpy(cls):
            base: Any = type(content)
            return _with_attributes(base.__new__(cls, content), self.private(cls, tree, shape))
        try:
            return cls(content)
        except ValueError:
            raise Invalid(f"{self.row} holds a value that {cls.__name__} no longer has") from None

    def renamed(self, tree: dict[str, Any], shape: Shape) -> type:
        """The one annotated class that can stand for a stored class which is gone."""
        candidates = [
            cls
            for cls in shape.classes
            if family(cls) == tree["$"]
            and cls.__name__ not in tree.get("bases", ())
            and (tree["$"] != "object" or tree["v"].keys() <= fields(cls).keys())
        ]
        if len(candidates) != 1:
            name = short_name(tree["class"])
            raise Invalid(f"{self.row} holds a {name}, which its annotation no longer names")
        return candidates[0]

    def private(self, cls: type, tree: dict[str, Any], shape: Shape) -> dict[str, Any]:
        stored = tree.get("private")
        if not stored:
            return {}
        strict = _Decoder(self.row, loose=False, classes=self.classes)
        return {name: strict.value(item, shape.private(cls, name)) for name, item in stored.items()}

    def build(self, cls: Any, values: dict[str, Any], tree: dict[str, Any], shape: Shape) -> Any:
        state, filled = {}, {name: values[name] for name in self.filled.get(id(tree), ())}
        for name, default in fields(cls).items():
            if name in values:
                state[name] = values[name]
            elif default is not None:
                state[name] = filled[name] = default()
            elif is_model(cls) or cls.__dataclass_fields__[name].init:
                raise Invalid(f"{self.row} lacks {cls.__name__}.{name}, which has no default")
        private = self.private(cls, tree, shape)
        built = object.__new__(cls)
        if filled:
            factories.note_filled(built, filled)
        if is_model(cls):
            built.__setstate__(_model_state(cls, state, values, private, tree.get("unset", ())))
            return built
        return _with_attributes(built, state | {k: v for k, v in private.items() if k not in state})


def _with_attributes(built: Any, attributes: dict[str, Any]) -> Any:
    for name, item in attributes.items():
        try:
            object.__setattr__(built, name, item)
        except AttributeError:  # the class has since got slots, or a property of that name
            continue
    return built


@lru_cache(maxsize=256)
def _stand_in(name: str, *fields: str) -> type:
    """For a named tuple whose class no annotation names. It is equal, and has the same fields."""
    return namedtuple(name if name.isidentifier() else "Record", fields, rename=True)


def _model_state(
    cls: Any, state: dict[str, Any], values: dict[str, Any], private: dict[str, Any], unset: Any
) -> dict[str, Any]:
    from pydantic_core import PydanticUndefined

    extra = None
    if cls.model_config.get("extra") == "allow":
        extra = {name: item for name, item in values.items() if name not in state}
    declared = cls.__private_attributes__
    for name, attribute in declared.items():
        if name not in private:
            factory = attribute.default_factory
            if (
                default := factory() if factory else attribute.get_default()
            ) is not PydanticUndefined:
                private[name] = default
    return {
        "__dict__": {k: v for k, v in private.items() if k not in declared} | state,
        "__pydantic_fields_set__": {*state, *(extra or ())}.intersection(values).difference(unset),
        "__pydantic_extra__": extra,
        "__pydantic_private__": {k: private[k] for k in declared if k in private}
        if declared
        else None,
    }
