"""What an annotation says about a value: which classes may be rebuilt in it, and what fits it."""

import copy
import dataclasses
import enum
import ipaddress
import pathlib
import sys
import types
import typing
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from casework.codec import hasty
from casework.codec.annotations import Hint, annotated, hint
from casework.codec.annotations import hints as hints
from casework.errors import Invalid

# Types that models often use for fields, and that their own text rebuilds.
_TEXT_LIKE = (pathlib.PurePath, ipaddress.IPv4Address, ipaddress.IPv6Address)
_SECRETS = {"Secret", "SecretStr", "SecretBytes"}
_PYDANTIC_TEXT_LIKE = {"AnyUrl", *_SECRETS}
# These need no annotation. Their module's name differs between versions of Python.
_STANDARD = {
    cls.__name__: cls
    for base in (pathlib.PurePath, *_TEXT_LIKE[1:])
    for cls in (base, *base.__subclasses__(), type(pathlib.Path()))
}
SCALARS = (str, int, float)
# Factories that are known to give the same each time.
_CONSTANT = (list, dict, set, frozenset, tuple, bytes, bool, Counter, OrderedDict, deque, *SCALARS)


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
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "tuple"
    if is_numpy(cls) or (issubclass(cls, SCALARS) and cls not in (*SCALARS, bool)):
        return "scalar"
    return None


def is_numpy(cls: type) -> bool:
    return issubclass(cls, getattr(sys.modules.get("numpy"), "generic", ()))


def is_secret(cls: type) -> bool:
    return any(
        base.__name__ in _SECRETS and base.__module__ == "pydantic.types" for base in cls.__mro__
    )


def is_model(cls: type) -> bool:
    # Importing pydantic is slow, and no model exists before something else has imported it.
    module = sys.modules.get("pydantic.main")
    return issubclass(cls, getattr(module, "BaseModel", ()))


def unparametrized(cls: type) -> type:
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


# The store's format names casework's own records by these modules, wherever their code lives.
_STORED_MODULES = {
    "casework.access.records": "casework.tokens.records",
    "casework.cases.deadlines.records": "casework.deadlines.records",
}
_REAL_MODULES = {stored: real for real, stored in _STORED_MODULES.items()}


def label(cls: type) -> str:
    """The name under which a class is stored."""
    cls = unparametrized(cls)
    return f"{_STORED_MODULES.get(cls.__module__, cls.__module__)}:{cls.__qualname__}"


def short_name(label: str) -> str:
    return label.rpartition(":")[2].rpartition(".")[2]


def loaded(stored: str) -> type | None:
    """The class with this label, if its module has been imported already."""
    module, _, path = stored.partition(":")
    found: Any = sys.modules.get(_REAL_MODULES.get(module, module))
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)  # getattr could start a lazy import
    return found if isinstance(found, type) else None


def subclasses(cls: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(cls)
    for subclass in direct:
        yield subclass
        yield from subclasses(subclass)


def fields(cls: Any) -> dict[str, Callable[[], Any] | None]:
    """A model's or dataclass's fields, each with the function that gives its default."""
    if is_model(cls):
        return {name: _default(field) for name, field in cls.model_fields.items()}
    return {field.name: _default(field) for field in dataclasses.fields(cls)}


def drawn_fields(cls: Any) -> set[str]:
    """Those whose default comes from a factory that may give something else each time."""
    declared = cls.model_fields if is_model(cls) else cls.__dataclass_fields__
    return {
        name
        for name, field in declared.items()
        if callable(factory := field.default_factory)
        and (typing.get_origin(factory) or factory) not in _CONSTANT
    }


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

    #: Whether any class that is loaded will do, as for what an object keeps beside its fields.
    _open = False

    def __init__(self, annotation: Any, outer: "Shape | None" = None) -> None:
        self._find: Callable[[], Hint] = partial(Hint, annotation)
        self._outer = outer
        self._picked: dict[str, type] = {}
        self._members: dict[type, dict[str, Shape]] = {}
        self._private: dict[tuple[type, str], Shape] = {}
        if outer:
            self._open = outer._open

    @classmethod
    def of(
        cls, owner: Any, name: str, nearby: Mapping[str, Any], outer: "Shape | None" = None
    ) -> "Shape":
        """It is read only when it is needed: by then, all that it names should exist."""
        shape = cls(Any, outer)
        shape._find = partial(hint, owner, name, nearby)
        return shape

    @cached_property
    def _hint(self) -> Hint:
        return self._find()

    @cached_property
    def annotation(self) -> Any:
        return type(None) if self._hint.annotation is None else self._hint.annotation

    @property
    def problem(self) -> str | None:
        """Why the annotation cannot be resolved. Nothing can then be checked against it."""
        return self._hint.problem

    @cached_property
    def named(self) -> tuple[type, ...]:
        """All the classes that the annotation names, in its order."""
        return tuple(dict.fromkeys(self._mentioned(self.annotation, [], direct=False)))

    @cached_property
    def classes(self) -> tuple[type, ...]:
        """Those of them that are stored by class."""
        return tuple(filter(family, self.named))

    @cached_property
    def leading(self) -> tuple[type, ...]:
        """The class, if any, that digests leave unnamed. Stored digests depend on this choice."""
        found = () if self._hint.indirect else self._mentioned(self.annotation, [], direct=True)
        return tuple(cls for cls in found if family(cls) in ("enum", "object", "textual"))[:1]

    def _mentioned(self, annotation: Any, seen: list[Any], *, direct: bool) -> Iterator[type]:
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
            if self._outer:
                yield from self._outer.leading if direct else self._outer.named
            parts = (annotation.__bound__, *annotation.__constraints__)
        elif not isinstance(annotation, type):  # a NewType, or an alias made by `type`
            parts = tuple(getattr(annotation, at, None) for at in ("__supertype__", "__value__"))
        else:
            yield annotation
            if issubclass(annotation, dict) and not family(annotation):  # a TypedDict
                found = (hint(annotation, name) for name in annotated(annotation))
                parts = tuple(each.annotation for each in found if not (direct and each.indirect))
            if not direct:
                parts += _type_arguments(annotation)
        for part in parts:
            yield from self._mentioned(part, seen, direct=direct)

    def pick(self, stored: str) -> type | None:
        """The named class, among those annotated and their subclasses. It may have moved."""
        if stored not in self._picked:
            known = [*self.classes, *(sub for cls in self.classes for sub in subclasses(cls))]
            matches = [cls for cls in known if label(cls) == stored] or [
                cls for cls in known if short_name(label(cls)) == short_name(stored)
            ]
            if not matches:
                found = loaded(stored) if self._open else None
                return found if found and family(found) else None
            self._picked[stored] = matches[0]
        return self._picked[stored]

    def members(self, cls: Any) -> dict[str, "Shape"]:
        if cls not in self._members:
            outer = self
            if _type_arguments(cls):  # it fills in variables that the annotation knows nothing of
                outer = Shape(Any, self)
                outer.named, outer.leading = self.named + Shape(cls).named, self.leading
            if is_model(cls):
                # pydantic resolves a class that comes later at first use, and decoding is none.
                cls.model_rebuild(raise_errors=False)
                found = {k: Shape(field.annotation, outer) for k, field in cls.model_fields.items()}
            else:
                found = {k: Shape.of(cls, k, self._by_name, outer) for k in annotated(cls)}
            self._members[cls] = found
        return self._members[cls]

    def private(self, cls: type, name: str) -> "Shape":
        """For an attribute that is no field, and so seldom has an annotation."""
        if (cls, name) not in self._private:
            self._private[cls, name] = shape = Shape.of(cls, name, self._by_name, self)
            shape._open = True
        return self._private[cls, name]

    @property
    def _by_name(self) -> dict[str, type]:
        return {known.__name__: known for known in self.classes}

    @cached_property
    def _adapter(self) -> Any:
        import pydantic

        try:
            if any(family(cls) == "scalar" for cls in self.classes):
                with suppress(pydantic.PydanticUserError):  # a model brings its own configuration
                    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
                    return pydantic.TypeAdapter(self.annotation, config=config)
            adapter: Any = pydantic.TypeAdapter(self.annotation)
            adapter.rebuild(_types_namespace={})  # raises for a field that cannot be resolved
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            cause = error.message.splitlines()[0]
            raise Invalid(f"values cannot be checked against {self.annotation}: {cause}") from None
        return adapter

    @cached_property
    def _validator(self) -> Any:
        from pydantic_core import SchemaValidator

        schema = hasty.failing_fast(self._adapter.core_schema)
        # Or each model would bring its own validator, which goes through all of a bad list.
        return SchemaValidator(schema, _use_prebuilt=False)

    def conform(self, value: Any, what: str) -> Any:
        """A value from outside, such as parsed JSON, as the annotated type."""
        if self.problem:
            raise Invalid(f"{what} cannot be checked: {unresolved(self.problem)}")
        annotation = self.annotation
        if annotation in (Any, object) or type(value) is annotation or _is(annotation, value):
            return value
        import pydantic

        try:
            if base := _scalar_base(annotation):
                return annotation(pydantic.TypeAdapter(base).validate_python(value))
            with _unchanged(value):
                return self._validator.validate_python(value, strict=False)
        except pydantic.ValidationError as error:
            problems = "; ".join(
                ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
                for problem in error.errors(include_url=False, include_input=False)[:10]
            )
            raise Invalid(f"{what} does not fit {error.title}: {problems}") from None

    def json_schema(self, *, by_alias: bool = True) -> dict[str, Any] | None:
        import pydantic

        try:
            return dict(self._adapter.json_schema(by_alias=by_alias))
        except (Invalid, pydantic.PydanticUserError):
            return None


ANY = Shape(Any)


def unresolved(problem: str) -> str:
    return f"its annotation cannot be resolved ({problem}); import that at the top of the module"


def standard(stored: str) -> type | None:
    """A path's or an address's class."""
    is_standard = stored.partition(":")[0].partition(".")[0] in ("pathlib", "ipaddress")
    return _STANDARD.get(short_name(stored)) if is_standard else None


def _type_arguments(cls: type) -> tuple[Any, ...]:
    """`Line`, for a class that derives from `Page[Line]`."""
    bases = (base for part in cls.__mro__ for base in vars(part).get("__orig_bases__", ()))
    arguments = (each for base in bases for each in typing.get_args(base))
    return tuple(each for each in arguments if not isinstance(each, typing.TypeVar))


def _scalar_base(annotation: Any) -> type | None:
    """What to check a value as, for a subclass of a scalar that pydantic knows nothing of."""
    if not isinstance(annotation, type) or family(annotation) != "scalar":
        return None
    if hasattr(annotation, "__get_pydantic_core_schema__"):
        return None
    return next((base for base in SCALARS if issubclass(annotation, base)), None)


@contextmanager
def _unchanged(value: Any) -> Iterator[None]:
    """Undoes what model validators do to finished objects, on which pydantic runs them again."""
    saved = []
    for each in _with_model_validators(value):
        with suppress(TypeError):  # what cannot be copied is refused when it is stored
            saved.append((each, copy.deepcopy(each)))
    try:
        yield
    finally:
        for each, before in saved:
            if is_model(type(each)):
                each.__setstate__(before.__getstate__())
            else:
                for name in {*fields(type(before)), *getattr(before, "__dict__", ())}:
                    object.__setattr__(each, name, getattr(before, name))


def _with_model_validators(value: Any) -> Iterator[Any]:
    remaining, seen = [value], set()
    while remaining:
        part = remaining.pop()
        if type(part) in SCALARS or id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, dict | list | tuple | set | frozenset | deque):
            remaining += part.values() if isinstance(part, dict) else part
        elif (rules := getattr(type(part), "__pydantic_decorators__", None)) is not None:
            yield from [part] if rules.model_validators else ()


def _is(annotation: Any, value: Any) -> bool:
    """Whether the value is made of finished objects, whose validators must not run again."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return any(_is(part, value) for part in parts)
    if origin is dict and type(value) is dict and len(parts) == 2:
        return all(type(key) is parts[0] and _is(parts[1], item) for key, item in value.items())
    if origin in (list, tuple, Sequence) and isinstance(value, origin) and parts:
        if origin is tuple and parts[-1] is not ...:
            return len(parts) == len(value) and all(map(_is, parts, value))
        return type(value) in (list, tuple) and all(_is(parts[0], item) for item in value)
    cls = origin or annotation
    if cls is type(None):
        return value is None
    return isinstance(cls, type) and family(cls) == "object" and isinstance(value, cls)
