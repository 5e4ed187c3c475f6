"""A class's validators, extracted so that each can be run without using its result."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import pydantic
from pydantic_core import SchemaValidator, core_schema

from casework.codec import hasty, shapes

Schema = dict[str, Any]

_WRAPPERS = ("function-before", "function-after", "function-wrap")
_REWRITING = ("to_lower", "to_upper", "strip_whitespace")
_LIMITS = ("str_min_length", "str_max_length", "allow_inf_nan", "regex_engine")
#: What a validator raises when it is written for raw input, such as text, and gets the stored form.
UNREADABLE = (TypeError, AttributeError, KeyError)


@dataclass
class Trial:
    """One validation of one value."""

    #: Makes an instance of a class from a mapping.
    build: Callable[[type, Any], Any]
    name: str | None = None
    #: The fields before this one.
    data: dict[str, Any] = field(default_factory=dict)
    #: Whether to ask the validators that expect raw input, too.
    parsers: bool = True
    #: What each validator would have made of the value.
    answers: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Hook:
    """One of the user's validators."""

    schema: Schema

    @property
    def mode(self) -> str:
        return str(self.schema["type"].removeprefix("function-"))

    def __call__(self, value: Any, handler: Any, trial: Trial) -> Any:
        spec, arguments = self.schema["function"], [value]
        if self.mode == "wrap":
            arguments.append(handler)
        if spec["type"] == "with-info":
            known = {"field_name": trial.name, "data": copy.deepcopy(trial.data)}
            arguments.append(SimpleNamespace(**known, context=None, config={}, mode="python"))
        return spec["function"](*arguments)


class Rules:
    def __init__(self, cls: Any) -> None:
        #: Validators of the whole object, in the order in which they run.
        self.before: list[Hook] = []
        self.after: list[Hook] = []
        self.fields: dict[str, SchemaValidator] = {}
        try:
            schema, definitions = _schema_of(cls)
        except (pydantic.PydanticUserError, NameError):  # a dataclass with a field of an odd type
            self.fields = {name: checker(hint) for name, hint in shapes.hints(cls).items()}
            return
        config: dict[str, Any] = {}
        while schema["type"] not in ("model-fields", "dataclass-args"):
            if schema["type"] == "definition-ref":
                schema = next(each for each in definitions if each["ref"] == schema["schema_ref"])
                continue
            if schema["type"] == "function-before":
                self.before.append(Hook(schema))
            elif schema["type"] in _WRAPPERS:
                self.after.insert(0, Hook(schema))
            config = schema.get("config", config)
            if schema.get("root_model"):
                self.fields = {"root": _validator(schema["schema"], definitions, config)}
                return
            if "schema" not in schema:  # the class validates itself in a way of its own
                return
            schema = schema["schema"]
        members = schema["fields"]
        if isinstance(members, list):
            members = {member["name"]: member for member in members}
        for name, member in members.items():
            self.fields[name] = _validator(member["schema"], definitions, config)


rules_of: Callable[[Any], Rules] = lru_cache(maxsize=256)(Rules)


def checker(annotation: Any) -> SchemaValidator:
    """Gives a value the annotated type, and lets no validator of the user's change it."""
    try:
        schema, definitions = _schema_of(annotation)
    except (pydantic.PydanticUserError, NameError):
        is_class = isinstance(annotation, type)
        made: Any = core_schema.any_schema()
        if is_class and shapes.family(annotation) == "object":
            made = {"type": "model", "cls": annotation}
        elif is_class:
            made = core_schema.is_instance_schema(annotation)
        schema, definitions = made, []
    return _validator(schema, definitions, {})


def initialiser(cls: Any) -> Callable[[Any], object] | None:
    """What the class runs on each new instance."""
    if shapes.is_model(cls):
        return (lambda model: model.model_post_init(None)) if cls.__pydantic_post_init__ else None
    if not hasattr(cls, "__post_init__"):
        return None
    stored = {each.name for each in dataclasses.fields(cls)}
    parameters = inspect.signature(cls).parameters.values()
    defaults = [p.default for p in parameters if p.name not in stored and p.default is not p.empty]
    count = len(inspect.signature(cls.__post_init__).parameters) - 1  # its `InitVar`s
    return lambda instance: instance.__post_init__(*defaults[:count])


def _schema_of(annotation: Any) -> tuple[Any, list[Schema]]:
    adapter = pydantic.TypeAdapter(annotation)
    adapter.rebuild()
    schema: Any = adapter.core_schema
    if schema["type"] == "definitions":
        return schema["schema"], schema["definitions"]
    return schema, []


def _validator(schema: Schema, definitions: list[Schema], config: Schema) -> SchemaValidator:
    whole = core_schema.definitions_schema(_judging(schema), _judging(definitions))
    limits: Any = {name: config[name] for name in _LIMITS if name in config}
    return SchemaValidator(hasty.failing_fast(whole), limits)


def _judging(part: Any) -> Any:
    if isinstance(part, list | tuple):
        return type(part)(map(_judging, part))
    if not isinstance(part, dict):
        return part
    kind = part.get("type")
    if not isinstance(kind, str):  # fields or choices by name
        return {key: _judging(each) for key, each in part.items()}
    if kind in ("model", "dataclass"):
        entering = partial(_enter, part["cls"])
        return core_schema.with_info_plain_validator_function(entering, ref=part.get("ref"))
    if kind in (*_WRAPPERS, "function-plain") and _is_users(part["function"]["function"]):
        inner = _judging(part.get("schema", core_schema.any_schema()))
        asking = partial(_ask, Hook(part))
        return core_schema.with_info_wrap_validator_function(asking, inner, ref=part.get("ref"))
    kept = {key: each for key, each in part.items() if key not in (*_REWRITING, "on_error")}
    return {key: each if key in hasty.OPAQUE else _judging(each) for key, each in kept.items()}


def _is_users(function: Any) -> bool:
    """Those of pydantic, and classes, are how a type is made at all."""
    function = getattr(function, "func", function)
    module = getattr(function, "__module__", None) or ""
    is_own = module.partition(".")[0] in ("pydantic", "pydantic_core") and "_v1" not in module
    return not (is_own or isinstance(function, type))


def _enter(cls: type, value: Any, info: Any) -> Any:
    if isinstance(value, shapes.unparametrized(cls)):
        return value
    return info.context.build(cls, value)


def _ask(hook: Hook, value: Any, handler: Any, info: Any) -> Any:
    trial: Trial = info.context
    typed = handler(value)
    if hook.mode == "after":
        answer = hook(copy.deepcopy(typed), None, trial)
    elif not trial.parsers:
        return typed
    else:
        try:
            answer = hook(copy.deepcopy(value), lambda *_, **__: copy.deepcopy(typed), trial)
        except UNREADABLE:
            return typed
    trial.answers.append(answer)
    # As when it turns text into a subclass of `str`: only the type is new.
    is_recast = type(answer) is not type(typed) and (
        isinstance(answer, type(typed)) or hook.mode == "plain"
    )
    return answer if is_recast and answer == typed else typed
