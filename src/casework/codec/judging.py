"""Validating an amended value against its classes, whose validators may not change it."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from casework.codec import patching, rules, shapes
from casework.codec.decoding import rebuild, without_secrets
from casework.codec.encoding import Refused, digest, encode
from casework.codec.rules import UNREADABLE, Trial
from casework.codec.shapes import Shape
from casework.errors import Invalid

State = dict[str, Any]

_ABSENT: Any = object()


def judge(stored: Any, patched: Any, shape: Shape, classes: dict[str, type], what: str) -> Any:
    """The patched tree with each new part in its annotated type. Else raises `Invalid`."""
    old = rebuild(stored, shape, classes, what, loose=True)
    new = rebuild(patched, shape, classes, what, loose=True)
    try:
        new = _checked(rules.checker(shape.annotation), _descend(old, new), Trial(_build))
    except Refused as refusal:
        cause = refusal.explain(what)
        raise Invalid(
            without_secrets(str(cause), stored, patched), path="".join(reversed(refusal.path))
        ) from None
    tree = encode(new, None, what)
    rebuild(tree, shape, classes, what, loose=False)  # as every replay will have to
    return tree


def _is_object(value: Any) -> bool:
    return shapes.family(type(value)) == "object"


def _look(value: Any) -> str | None:
    return None if value is _ABSENT else digest(encode(value, None, "the amendment"))


def _within(step: str, work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except Refused as refusal:
        refusal.path.append(step)
        raise


def _descend(old: Any, new: Any) -> Any:
    """Judges every object in `new` that is not as it was, innermost first."""
    if _is_object(new) and _look(old) != _look(new):
        _judge_object(old if type(old) is type(new) else None, new)
    elif isinstance(new, dict):
        for key, item in new.items():
            before = old.get(key, _ABSENT) if isinstance(old, dict) else _ABSENT
            _within(f"[{key!r:.80}]", _descend, before, item)
    elif isinstance(new, list | tuple):
        stored = list(old) if isinstance(old, list | tuple) else []
        kept = set(map(_look, stored))
        for n, item in enumerate(new):
            if _look(item) not in kept:
                _within(f"[{n}]", _descend, stored[n] if len(stored) == len(new) else _ABSENT, item)
    return new


def _state(instance: Any) -> State:
    names = [name for name in shapes.fields(type(instance)) if hasattr(instance, name)]
    return {name: getattr(instance, name) for name in names}


def _private(instance: Any) -> State:
    if shapes.is_model(type(instance)):
        return instance.__pydantic_private__ or {}
    names = shapes.fields(type(instance))
    return {k: v for k, v in getattr(instance, "__dict__", {}).items() if k not in names}


def _with(instance: Any, state: State) -> Any:
    for name, value in state.items():
        object.__setattr__(instance, name, value)
    return instance


def _cause(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
    return "; ".join(
        ": ".join(filter(None, [_place(each["loc"]), each["msg"].removeprefix("Value error, ")]))
        for each in error.errors(include_url=False, include_input=False)[:5]
    )


def _place(location: tuple[int | str, ...]) -> str:
    return ".".join(str(part) for part in location if "[" not in str(part))  # not a union's member


def _checked(validator: SchemaValidator, value: Any, trial: Trial) -> Any:
    try:
        return validator.validate_python(value, strict=False, context=trial)
    except Exception as error:  # whatever a validator raises, the run must not fail
        raise Refused(f"is refused: {_cause(error):.1000}") from None


def _build(cls: Any, given: Any) -> Any:
    """A new object from a mapping. Raises `ValueError`, so that a union can try its next member."""
    fields = shapes.fields(cls)
    if [*fields] == ["root"] and not (isinstance(given, Mapping) and "root" in given):
        given = {"root": given}
    if not isinstance(given, Mapping):
        raise ValueError(f"Input should be a mapping or an instance of {cls.__name__}")
    try:
        state = patching.by_field(given, fields, patching.naming(cls), cls.__name__)
        for name, default in fields.items():
            if name not in state and default is None and not _is_worked_out(cls, name):
                raise Refused(f"lacks {name}")
        if shapes.is_model(cls):
            built = cls.__new__(cls)
            defaults = {name: default() for name, default in fields.items() if default}
            extra = {name: state[name] for name in state.keys() - fields.keys()}
            built.__setstate__(
                {
                    "__dict__": defaults | {name: state[name] for name in fields if name in state},
                    "__pydantic_fields_set__": set(state),
                    "__pydantic_extra__": extra if patching.naming(cls)["extra"] else None,
                    "__pydantic_private__": None,
                }
            )
        else:
            defaults = {name: default() for name, default in fields.items() if default}
            built = _with(object.__new__(cls), defaults | state)
        _judge_object(None, built, left_out=fields.keys() - state.keys())
    except Refused as refusal:
        raise ValueError(str(refusal.explain(f"the {cls.__name__}"))) from None
    return built


def _is_worked_out(cls: Any, name: str) -> bool:
    if shapes.is_model(cls):
        return bool(cls.model_fields[name].default_factory_takes_validated_data)
    return not cls.__dataclass_fields__[name].init


def _judge_object(old: Any, new: Any, left_out: Any = ()) -> None:
    """Gives the edited fields of `new` their types, and refuses it if its class would."""
    cls: Any = type(new)
    before = _state(old) if old is not None else {}
    data: State = {}
    validators = rules.rules_of(cls).fields
    edited = set()
    for name, value in _state(new).items():
        if name not in left_out and _look(before.get(name, _ABSENT)) != _look(value):
            _within(f".{name}", _descend, before.get(name, _ABSENT), value)
            if name in validators:
                trial = Trial(_build, name, data)
                value = _within(f".{name}", _checked, validators[name], value, trial)
            if _look(before.get(name, _ABSENT)) != _look(value):
                edited.add(name)
        elif name in validators and name in before:
            _within(f".{name}", _judge_kept_field, validators[name], name, before, data)
        data[name] = value
    _Derivation(old, _with(new, data), edited, left_out).check()


def _judge_kept_field(validator: SchemaValidator, name: str, before: State, data: State) -> None:
    """Its validators may look at the fields before it. They need not accept their own output."""
    earlier = {key: before[key] for key in data if key in before}
    for parsers in (True, False):
        was, now, again = (Trial(_build, name, each, parsers) for each in (earlier, data, earlier))
        try:
            _checked(validator, before[name], was)
        except Refused:
            continue
        _checked(validator, before[name], now)
        _checked(validator, before[name], again)
        if was.answers == again.answers != now.answers and now.answers[-1:] != [before[name]]:
            raise _stale(now.answers[-1])
        return


def _stale(wanted: Any) -> Refused:
    return Refused(f"is derived from other fields, and would now be {wanted!r:.200}: amend it too")


class _Derivation:
    """What a class makes of a whole object. A field that follows the others must still fit them."""

    def __init__(self, old: Any, new: Any, edited: set[str], left_out: Any) -> None:
        self.cls: Any = type(new)
        self.old, self.new, self.edited, self.left_out = old, new, edited, left_out
        self.rules = rules.rules_of(self.cls)
        self.initialise = rules.initialiser(self.cls)

    def check(self) -> None:
        self.check_factories()
        if not (self.rules.before or self.rules.after or self.initialise):
            return
        if self.left_out:  # a new object takes what its class works out for the rest
            made = _state(self.attempt(self.new, {}) or self.new)
            _with(self.new, {name: made[name] for name in self.left_out if name in made})
        now = self.attempt(self.new, {}, quietly=False)
        if now is None:
            return
        was, again = self.old is not None and self.attempt(self.old, {}), self.attempt(self.new, {})
        state, repeated = _state(self.new), _state(again or now)
        for name, wanted in _state(now).items():
            if name not in self.left_out and name in state and wanted == repeated.get(name):
                _within(f".{name}", self.check_field, name, state[name], wanted, was or None)
        self.refresh_private(was or None, now, again or now)

    def check_field(self, name: str, value: Any, wanted: Any, was: Any) -> None:
        stored = getattr(self.old, name, _ABSENT)
        default = (shapes.fields(self.cls)[name] or (lambda: _ABSENT))()
        if name not in self.edited and self.old is not None:
            if wanted != value and was is not None and getattr(was, name, _ABSENT) != wanted:
                raise _stale(wanted)
            # As with `self.total = self.total or ...`, which fills in only what is blank.
            if default is not _ABSENT and default != stored == self.made(self.old, name, default):
                filled = self.made(self.new, name, default)
                if filled is not _ABSENT and filled != value:
                    raise _stale(filled)
        elif wanted != value and (was is None or getattr(was, name, _ABSENT) == stored):
            # A validator that only rewrites a value gives another answer for another value.
            other = default if stored is _ABSENT else stored
            is_own = other is not _ABSENT and other != value
            if self.made(self.new, name, other) == wanted if is_own else self.lacks_init(name):
                raise Refused(f"is derived from other fields, and must be {wanted!r:.200}")

    def lacks_init(self, name: str) -> bool:
        return dataclasses.is_dataclass(self.cls) and _is_worked_out(self.cls, name)

    def check_factories(self) -> None:
        """Of defaults that are a function of the fields before them."""
        for name, spec in getattr(self.cls, "__pydantic_fields__", {}).items():
            if spec.default_factory_takes_validated_data and name not in self.edited:
                with suppress(*UNREADABLE, ValueError, ArithmeticError):
                    wanted = spec.default_factory(_state(self.new))
                    if name in self.left_out:
                        _with(self.new, {name: wanted})
                    elif (
                        wanted != getattr(self.old, name) == spec.default_factory(_state(self.old))
                    ):
                        _within(f".{name}", _raise, _stale(wanted))

    def refresh_private(self, was: Any, now: Any, again: Any) -> None:
        """Nobody can amend a private attribute, so one that is derived follows by itself."""
        stored = _private(self.new)
        for name, wanted in _private(now).items():
            if name in stored:
                before = _private(was).get(name, _ABSENT) if was is not None else stored[name]
                if wanted == before or wanted != _private(again).get(name):
                    continue
                if before != stored[name] and stored[name] != wanted:
                    raise Refused(f"would leave its attribute {name} stale")
            elif self.old is not None:
                continue
            if shapes.is_model(self.cls):
                private = {**_private(self.new), name: wanted}
                object.__setattr__(self.new, "__pydantic_private__", private)
            else:
                object.__setattr__(self.new, name, wanted)

    def made(self, instance: Any, name: str, value: Any) -> Any:
        return getattr(self.attempt(instance, {name: value}), name, _ABSENT)

    def attempt(self, instance: Any, changes: State, *, quietly: bool = True) -> Any:
        """A copy on which the class has done its work, or `None` if it could not."""
        try:
            return self.run(_with(copy.deepcopy(instance), changes))
        except Exception as error:
            if quietly:
                return None
            unreadable = (
                isinstance(error, UNREADABLE) and self.attempt(self.old or instance, {}) is None
            )
            if not unreadable:
                raise Refused(f"is refused: {_cause(error):.1000}") from None
            for name in _state(instance).keys() - self.edited:
                if self.lacks_init(name):
                    problem = (
                        "may be derived from other fields, and cannot be checked: amend it too"
                    )
                    _within(f".{name}", _raise, Refused(problem))
            return None

    def run(self, instance: Any) -> Any:
        """Each validator sees the values as they were typed, whatever another made of them."""
        state = _state(instance)
        made: State = {}
        for hook in self.steps():
            _with(instance, copy.deepcopy(state))
            answer = hook(instance)
            made |= {k: v for k, v in answer.items() if v != state.get(k, _ABSENT)}
            state |= {name: made[name] for name in self.left_out if name in made}
        return _with(instance, state | made)

    def steps(self) -> Iterator[Callable[[Any], State]]:
        trial, names = Trial(_build), shapes.fields(self.cls)

        def parse(hook: rules.Hook, instance: Any) -> State:
            given = _state(instance)
            if dataclasses.is_dataclass(self.cls):
                return {}  # it would expect the constructor's arguments
            with suppress(*UNREADABLE):
                answer = hook(given["root"] if [*names] == ["root"] else given, None, trial)
                return {name: answer[name] for name in names if name in answer}
            return {}

        def finish(hook: rules.Hook, instance: Any) -> State:
            given = _state(instance) if hook.mode == "wrap" else instance
            answer = hook(given, lambda *_, **__: instance, trial)
            return _state(answer if isinstance(answer, self.cls) else instance)

        def initialise(instance: Any) -> State:
            if self.initialise:
                self.initialise(instance)
            return _state(instance)

        yield from (partial(parse, hook) for hook in self.rules.before)
        yield initialise
        yield from (partial(finish, hook) for hook in self.rules.after)


def _raise(refusal: Refused) -> None:
    raise refusal
