"""What annotations let through, and where they are looked for."""

import functools
import importlib
import sys
import threading
from collections import defaultdict, namedtuple
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from http import HTTPStatus
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, NoReturn, Protocol, TypedDict

import pytest
from pydantic import AwareDatetime, BaseModel, PrivateAttr

from casework import App, Invalid, Observation, RunFailed, codec

from support import postponed
from support.replay import finish
from support.replay_values import MONEY, Box, Boxed, Money, Receipt, Sku


async def arrival(app, function, *args):
    """What a workflow gets from the function as a step."""
    got, call = [], app.step(name="call")(function)

    @app.workflow
    async def use(ctx):
        got.append(await call(*args))

    await finish(app, use)
    return got[-1]


def returning(annotation, value):
    def give() -> annotation:
        return value

    return give


def round_trip(annotation, value):
    shape = codec.Shape(annotation)
    return codec.decode(codec.parse(codec.store(value, shape, "it"), "it"), shape, "it")


async def test_an_import_for_type_checkers_is_followed(app):
    app.workflow(postponed.double)
    assert await finish(app, "double", "10") == Decimal(20)
    assert await arrival(app, postponed.price) == MONEY


async def test_an_alias_of_the_enclosing_function_is_followed(app):
    postponed.define_with_alias(app)
    assert await finish(app, "total", ["1", "2"]) == 3


async def test_nothing_passes_an_annotation_that_cannot_be_resolved(app):
    with pytest.raises(Invalid, match=r"input of close cannot be checked.*'Account'"):
        await app.start(app.workflow(postponed.close), "DE89")
    with pytest.raises(Invalid, match=r"cannot be checked.*Account"):
        await app.start(app.workflow(postponed.send), {"account": "DE89"})
    assert not await app.runs.list()
    with pytest.raises(RunFailed, match=r"cannot be resolved.*'Account'"):
        await arrival(app, postponed.find)


def test_a_model_that_names_a_later_class_is_read_by_a_process_that_never_made_one(monkeypatch):
    stored = codec.encode(postponed.Basket(first={"name": "tea"}), None, "it")
    monkeypatch.delitem(sys.modules, postponed.__name__)
    fresh = importlib.import_module(postponed.__name__)
    assert codec.decode(stored, codec.Shape(fresh.Basket), "it").first == fresh.Later(name="tea")


def price_of(amount: Decimal) -> Money:
    return Money(amount)


class Till:
    def __call__(self, amount: Decimal) -> Money:
        return Money(amount)


@pytest.mark.parametrize("function", [functools.partial(price_of), Till()], ids=type)
async def test_annotations_are_found_behind_a_partial_and_in_a_callable_object(app, function):
    assert await arrival(app, function, MONEY.amount) == MONEY


def test_an_annotation_that_format_1_did_not_follow_changes_no_digest():
    def digest(value, shape):
        return codec.digest(codec.canonical(value, shape, "it"))

    def take(money: Money): ...

    for shape in (
        codec.Shape.of(functools.partial(take), "money", {}),
        codec.Shape.of(postponed.price, "return", {}),
    ):
        assert shape.classes == (Money,)
        assert digest(MONEY, shape) == digest(MONEY, codec.ANY) != digest(MONEY, codec.Shape(Money))
    assert codec.canonical(Boxed(MONEY), codec.Shape(Boxed), "it")["v"]["content"]["class"]


@pytest.mark.parametrize(
    ("annotation", "value", "arrives"),
    [
        (int, HTTPStatus.OK, 200),
        (str, Sku("A-1"), "A-1"),
        (Any, Sku("A-1"), "A-1"),
        (Any, Path("a.pdf"), Path("a.pdf")),
        (dict, defaultdict(lambda: 1, a=2), {"a": 2}),
    ],
)
def test_a_subclass_that_is_not_named_arrives_as_an_equal_value(annotation, value, arrives):
    got = round_trip(annotation, value)
    assert (type(got), got) == (type(arrives), arrives)


def test_a_named_tuple_keeps_its_field_names_with_no_annotation():
    got = round_trip(Any, namedtuple("Point", "x y")(1, 2))
    assert (got, got.y) == ((1, 2), 2)


@pytest.mark.parametrize(
    ("annotation", "value", "problem"),
    [
        (Any, HTTPStatus.OK, "does not name"),
        (tuple, Receipt(1, MONEY), r"at \.total .*does not name"),
        (defaultdict, defaultdict(lambda: 1), "factory"),
    ],
)
def test_what_would_arrive_as_less_is_refused(annotation, value, problem):
    with pytest.raises(Invalid, match=problem):
        round_trip(annotation, value)


async def test_a_call_gets_a_defaultdict_with_its_own_factory(app):
    assert await arrival(app, lambda counts: counts["new"], defaultdict(lambda: 7)) == 7


async def test_text_from_outside_becomes_the_annotated_subclass(app):
    @app.workflow
    async def order(ctx, sku: Sku) -> bool:
        return type(sku) is Sku

    assert await finish(app, order, "A-1")


@pytest.mark.slow
async def test_numpy_scalars_arrive_as_python_numbers_unless_their_class_is_named(app):
    import numpy

    values = [numpy.mean([1, 2]), numpy.int64(2**62), numpy.bool_(1), numpy.str_("a")]
    got = await arrival(app, returning(list, values))
    assert [(type(each), each) for each in got] == [(type(v.item()), v) for v in values]
    for value in (*values, numpy.float32(0.1), numpy.datetime64("2030-01-07")):
        got = round_trip(type(value), value)
        assert (type(got), got) == (type(value), value)
    with pytest.raises(Invalid, match=r"datetime64\[ns\]"):
        round_trip(Any, numpy.datetime64(1, "ns"))

    @app.workflow
    async def count(ctx, number: int) -> int:
        return number + 1

    assert await finish(app, count, numpy.int64(1)) == 2


@dataclass
class Connected:
    def __post_init__(self):
        self.client = object()


class Session(BaseModel):
    _client = PrivateAttr()

    def model_post_init(self, context):
        self._client = object()


class Undeclared(BaseModel):
    def model_post_init(self, context):
        self._client = object()


@pytest.mark.parametrize("cls", [Connected, Session, Undeclared])
def test_an_attribute_that_cannot_be_kept_is_refused_by_name(cls):
    with pytest.raises(Invalid, match=r"at \._?client is of type object"):
        round_trip(cls, cls())


def test_an_attribute_of_a_class_that_could_not_be_found_again_is_refused():
    @dataclass
    class Local: ...

    box = Box(1)
    box.extra = Local()
    with pytest.raises(Invalid, match=r"at \.extra .*annotation does not name"):
        round_trip(Box, box)


def test_what_an_object_makes_again_by_itself_need_not_be_storable():
    class Guarded(BaseModel):
        _lock = PrivateAttr(default_factory=threading.Lock)

        @functools.cached_property
        def client(self):
            return object()

    guarded = Guarded()
    assert guarded.client
    got = round_trip(Guarded, guarded)
    assert got.client
    assert not got._lock.locked()
    assert round_trip(Box[int], Box[int](1)) == Box(1)


class Payout: ...


@dataclass
class Paid:
    payout: Payout


class Statement(BaseModel, arbitrary_types_allowed=True):
    first: Paid


@dataclass
class Tried:
    error: Exception | None
    client: Payout = None


class Row(TypedDict):
    id: int


class Sized(Protocol):
    def __len__(self): ...


@pytest.mark.parametrize(
    "annotation",
    [
        *(Payout, Payout | None, list[Payout], dict[str, Payout], Awaitable[Payout]),
        *(Iterator[int], Paid, Statement),
    ],
    ids=str,
)
def test_a_result_that_can_never_be_stored_is_refused_at_decoration(sqlite_db, annotation):
    async def flow(ctx) -> annotation: ...

    class Job:
        def submit(self) -> str: ...
        def observe(self, receipt) -> Observation[annotation]: ...
        def cancel(self, receipt): ...

    app, give = App(sqlite_db), returning(annotation, None)
    for decorator, function in [
        (app.step, give),
        (app.effect, give),
        (app.workflow, flow),
        (app.operation, Job),
    ]:
        with pytest.raises(Invalid, match=r"(Payout|Iterator), which cannot be stored"):
            decorator(function)


def test_an_annotation_that_some_stored_value_fits_is_accepted(sqlite_db):
    app = App(sqlite_db)
    fitting = [object, NoReturn, None, Row, Sized, PathLike, AwareDatetime, Payout | str, "Later"]
    fitting += [Sequence[Money], Mapping[str, Any], Awaitable[int], Annotated[int, Payout]]
    for place, annotation in enumerate([*fitting, tuple[int, ...], tuple[()], Tried]):
        app.effect(name=str(place))(returning(annotation, None))
    assert len(app._registry.calls) == 16
