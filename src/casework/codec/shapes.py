"""What an annotation says about a value: which classes may be rebuilt in it, and what fits it."""

import dataclasses
import enum
import inspect
import ipaddress
import pathlib
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from casework.errors import Invalid

# Types that models often use for fields, and that their own text rebuilds.
_TEXT_LIKE = (pathlib.PurePath, ipaddress.IPv4Address, ipaddress.IPv6Address)
_PYDANTIC_TEXT_LIKE = {"AnyUrl", "SecretStr", "SecretBytes"}


def family(cls: type) -> str | None:
    """How instances of a class are stored, if they are stored by class at all."""
    if issubclass(cls, enum.Enum):
        return "enum"
    if is_model(cls) or dataclasses.is_dataclass(cls):
        return "object"
    if issubclass(cls, _TEXT_LIKE) or any(
        base.__name__ in _PYDANTIC_TEXT_LIKE and base.__module__.startswith("pydantic")
        for base in cls.__mro__
    ):
        return "textual"
    return None


def is_model(cls: type) -> bool:
    # Importing pydantic is slow, and no model exists before something else has imported it.
    module = sys.modules.get("pydantic.main")
    return issubclass(cls, getattr(module, "BaseModel", ()))


def unparametrized(cls: type) -> type:
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def label(cls: type) -> str:
    cls = unparametrized(cls)
    return f"{cls.__module__}:{cls.__qualname__}"


def short_name(label: str) -> str:
    return label.rpartition(":")[2].rpartition(".")[2]


def loaded(stored: str) -> type | None:
    """The class with this label, if its module has been imported already."""
    module, _, path = stored.partition(":")
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)  # getattr could start a lazy import
    return found if isinstance(found, type) else None


def subclasses(cls: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(cls)
    for subclass in direct:
        yield subclass
        yield from subclasses(subclass)


def hints(owner: Any, nearby: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The annotations of a function or class. One that cannot be resolved spoils no other."""
    resolved: dict[str, Any] = {}
    for part in reversed(owner.__mro__) if isinstance(owner, type) else [inspect.unwrap(owner)]:
        module = sys.modules.get(getattr(part, "__module__", ""))
        outer = getattr(part, "__globals__", None) or getattr(module, "__dict__", {})
        inner = {**(nearby or {}), **({part.__name__: part} if isinstance(part, type) else {})}
        for name, annotation in _written_annotations(part).items():
            holder = types.SimpleNamespace(__annotations__={name: annotation})
            try:
                resolved |= typing.get_type_hints(holder, outer, inner, include_extras=True)
            except (NameError, TypeError, AttributeError):
                resolved[name] = Any
    return resolved


def _written_annotations(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(owner)


def fields(cls: Any) -> dict[str, Callable[[], Any] | None]:
    """A model's or dataclass's fields, each with the function that gives its default."""
    if is_model(cls):
        return {name: _default(field) for name, field in cls.model_fields.items()}
    return {field.name: _default(field) for field in dataclasses.fields(cls)}


def _default(field: Any) -> Callable[[], Any] | None:
    if isinstance(field, dataclasses.Field):
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory
        return None if field.default is dataclasses.MISSING else lambda: field.default
    if field.is_required() or field.default_factory_takes_validated_data:
        return None
    return lambda: field.get_default(call_default_factory=True)


class Shape:
    """An annotation, read once. `outer` fills in the type variables of a generic class."""

    def __init__(self, annotation: Any, outer: "Shape | None" = None) -> None:
        self.annotation = type(None) if annotation is None else annotation
        self._outer = outer
        self._picked: dict[str, type] = {}
        self._members: dict[type, dict[str, Shape]] = {}

    @cached_property
    def classes(self) -> tuple[type, ...]:
        """The models, dataclasses and enums that the annotation names, in its order."""
        return tuple(dict.fromkeys(self._mentioned(self.annotation, [])))

    def _mentioned(self, annotation: Any, seen: list[Any]) -> Iterator[type]:
        if any(annotation is other for other in seen):
            return
        seen.append(annotation)
        origin = typing.get_origin(annotation)
        parts: tuple[Any, ...] = ()
        if origin is typing.Literal:
            parts = tuple(type(value) for value in typing.get_args(annotation))
        elif origin is not None:
            parts = (origin, *typing.get_args(annotation))
        elif isinstance(annotation, typing.TypeVar):
            yield from self._outer.classes if self._outer else ()
            parts = (annotation.__bound__, *annotation.__constraints__)
        elif not isinstance(annotation, type):  # a NewType, or an alias made by `type`
            parts = tuple(getattr(annotation, at, None) for at in ("__supertype__", "__value__"))
        elif family(annotation):
            yield annotation
        elif issubclass(annotation, dict):  # a TypedDict
            parts = tuple(hints(annotation).values())
        for part in parts:
            yield from self._mentioned(part, seen)

    def pick(self, stored: str) -> type | None:
        """The named class, among those annotated and their subclasses. It may have moved."""
        if stored not in self._picked:
            known = [*self.classes, *(sub for cls in self.classes for sub in subclasses(cls))]
            matches = [cls for cls in known if label(cls) == stored] or [
                cls for cls in known if short_name(label(cls)) == short_name(stored)
            ]
            if not matches:
                return None
            self._picked[stored] = matches[0]
        return self._picked[stored]

    def members(self, cls: Any) -> dict[str, "Shape"]:
        if cls not in self._members:
            if is_model(cls):
                annotations = {name: field.annotation for name, field in cls.model_fields.items()}
            else:
                annotations = hints(cls, {known.__name__: known for known in self.classes})
            self._members[cls] = {name: Shape(hint, self) for name, hint in annotations.items()}
        return self._members[cls]

    @cached_property
    def _adapter(self) -> Any:
        import pydantic

        try:
            return pydantic.TypeAdapter(self.annotation)
        except pydantic.PydanticUserError as error:
            cause = error.message.splitlines()[0]
            raise Invalid(f"values cannot be checked against {self.annotation}: {cause}") from None

    def conform(self, value: Any, what: str) -> Any:
        """A value from outside, such as parsed JSON, as the annotated type."""
        if self.annotation in (Any, object) or type(value) is self.annotation:
            return value
        import pydantic

        try:
            return self._adapter.validate_python(value, strict=False)
        except pydantic.ValidationError as error:
            problems = "; ".join(
                ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
                for problem in error.errors()[:10]
            )
            raise Invalid(f"{what} does not fit {error.title}: {problems}") from None

    def json_schema(self) -> dict[str, Any] | None:
        import pydantic

        try:
            return dict(self._adapter.json_schema())
        except (Invalid, pydantic.PydanticUserError):
            return None


ANY = Shape(Any)
