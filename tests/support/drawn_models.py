"""Models and dataclasses drawn by chance, with all that makes a class easy to store wrongly."""

import dataclasses
import itertools
import types
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID, uuid4

import pydantic
from pydantic import BaseModel, Field, PrivateAttr, field_validator, model_validator

from support.replay_values import Colour, Money, random_value

T = TypeVar("T")
_days = itertools.count()


class Line(NamedTuple):
    sku: str
    price: Money


class Drawn(NamedTuple):
    annotation: Any
    value: Any


FACTORIES = [
    (UUID, uuid4),
    (date, lambda: date(2030, 1, 1) + timedelta(next(_days))),
    (list[str], list),
    (list[UUID], lambda: [uuid4()]),
]


def _leaf(chance):
    money = Money(Decimal(chance.randrange(10**5)).scaleb(-2), chance.choice(["EUR", "JPY"]))
    choices = [
        (str, chance.choice(["", "Zoë", "$"])),
        (Decimal, money.amount),
        (Money | None, chance.choice([money, None])),
        (Colour, chance.choice(list(Colour))),
        (Path, Path("in") / "a b.pdf"),
        (Line, Line("A-1", money)),
        (Counter[str], Counter("abb")),
        (OrderedDict[str, int], OrderedDict(b=1, a=2)),
        (defaultdict[str, list[Money]], defaultdict(list, paid=[money])),
        (deque[int], deque([1, 2], maxlen=3)),
        (Any, random_value(chance, 2)),
    ]
    return Drawn(*chance.choice(choices))


def _part(chance, name, depth):
    if not depth or chance.random() < 0.6:
        return _leaf(chance)
    annotation, value = draw(chance, name, depth - 1)
    return chance.choice(
        [
            Drawn(annotation, value),
            Drawn(annotation | None, value),
            Drawn(list[annotation], [value]),
            Drawn(dict[str, annotation], {"one": value}),
        ]
    )


def _define(name, bases, body):
    return types.new_class(name, bases, {}, lambda names: names.update(body, __module__=__name__))


def _model(chance, name, bases, parts, defaults):
    """Each validator changes its value, so one that runs twice is noticed."""
    body = {"__annotations__": {**parts, **{key: kind for key, (kind, _) in defaults.items()}}}
    body |= {key: Field(default_factory=factory) for key, (_, factory) in defaults.items()}
    keys = {key: key.upper() if chance.random() < 0.4 and key != "count" else key for key in parts}
    body |= {key: Field(alias=alias) for key, alias in keys.items() if alias != key}
    if "cents" in parts:
        body["_first"] = PrivateAttr()
        body["model_post_init"] = lambda self, _: setattr(self, "_first", Money(Decimal(7)))
        if chance.random() < 0.5:
            body["to_cents"] = field_validator("cents")(lambda cents: cents * 100)
        else:
            body["to_cents"] = model_validator(mode="after")(_to_cents)
    return _define(name, bases, body), keys


def _to_cents(self):
    self.cents *= 100
    return self


def _dataclass(chance, name, bases, parts, defaults, decorate):
    body = {"__annotations__": {**parts, **{key: kind for key, (kind, _) in defaults.items()}}}
    body |= {key: dataclasses.field(default_factory=each) for key, (_, each) in defaults.items()}
    if "cents" in parts:

        def after(self):
            self.cents *= 100
            self.first = Money(Decimal(7))

        body["__post_init__"] = after
    return decorate(_define(name, bases, body), kw_only=True), {key: key for key in parts}


def draw(chance, name, depth=2):
    """A class with an instance. Its field `count` is an integer that nothing is derived from."""
    is_model, is_generic = chance.random() < 0.5, chance.random() < 0.4
    decorate = dataclasses.dataclass
    if not is_generic and chance.random() < 0.3:
        decorate = pydantic.dataclasses.dataclass

    def define(name, bases, parts):
        drawn = chance.sample(FACTORIES, chance.randrange(3))
        defaults = {f"{name.lower()}_default{n}": each for n, each in enumerate(drawn)}
        if is_model:
            return _model(chance, name, bases, parts, defaults)
        return _dataclass(chance, name, bases, parts, defaults, decorate)

    parts = {f"part{n}": _part(chance, f"{name}{n}", depth) for n in range(chance.randint(1, 3))}
    parts |= {"count": Drawn(int, 1), "cents": Drawn(int, chance.randrange(1, 100))}
    kinds = {key: each.annotation for key, each in parts.items()}
    bases = ((BaseModel,) if is_model else ()) + ((Generic[T],) if is_generic else ())
    cls, keys = define(name, bases, kinds | ({"part0": T} if is_generic else {}))
    annotation = cls = cls[kinds["part0"]] if is_generic else cls
    if chance.random() < 0.5:
        parts["more"] = _part(chance, f"{name}M", depth)
        cls, more = define(f"{name}Sub", (cls,), {"more": parts["more"].annotation})
        annotation, keys = chance.choice([annotation, cls]), keys | more
    return Drawn(annotation, cls(**{keys[key]: each.value for key, each in parts.items()}))
