"""A model passes from handler to handler unchanged."""

import random
from collections import deque
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Annotated, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AliasPath,
    BaseModel,
    Field,
    RootModel,
    SecretStr,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from casework import Invalid

from support import PATIENCE, until
from support.graphs import BOB, edge, failure, graph, loop

pytestmark = pytest.mark.anyio

T = TypeVar("T")


class Charge(BaseModel):
    kind: Literal["charge"] = "charge"
    cents: int
    currency: str = Field("EUR", alias="currencyCode")
    id: UUID = Field(default_factory=uuid4)
    fees: int = 0

    @field_validator("cents", mode="before")
    @classmethod
    def from_euros(cls, euros):
        return round(euros * 100)

    @model_validator(mode="after")
    def add_fee(self):
        self.fees += 1
        return self


class Transfer(Charge):
    iban: SecretStr
    tags: frozenset[str] = frozenset()


class Refund(Charge):
    pass


class Note(BaseModel):
    kind: Literal["note"] = "note"


class Charges(RootModel[list[Charge]]):
    pass


class Box(BaseModel, Generic[T]):
    item: T


@dataclass
class Price:
    net: Decimal
    due: date
    gross: Decimal = field(init=False)

    def __post_init__(self):
        self.net += 1
        self.gross = self.net * 2


class Pair(NamedTuple):
    charge: Charge
    count: int


class Labelled(TypedDict):
    charge: Charge
    label: str


def charge(chance):
    given = {"cents": chance.randrange(9999) / 4, "currencyCode": chance.choice(["JPY", "USD"])}
    if chance.random() < 0.5:
        return Charge(**given)
    return Transfer(**given, iban=f"DE{chance.random()}", tags=set(chance.sample("abcdef", 3)))


KINDS = {
    "model": (Charge, charge),
    "root": (Charges, lambda chance: Charges.model_construct([charge(chance), charge(chance)])),
    "generic": (Box[Charge], lambda chance: Box[Charge](item=charge(chance))),
    "dataclass": (
        Price,
        lambda chance: Price(Decimal(chance.randrange(999)) / 8, date(2030, 1, 2)),
    ),
    "list": (list[Charge], lambda chance: [charge(chance), charge(chance)]),
    "by number": (dict[int, Charge], lambda chance: {7: charge(chance)}),
    "tagged": (Annotated[Charge | Note, Field(discriminator="kind")], charge),
    "named tuple": (Pair, lambda chance: Pair(charge(chance), 2)),
    "typed dict": (Labelled, lambda chance: {"charge": charge(chance), "label": "x"}),
}
PASS = {"branch": "true"}
#: What stands between `make` and `take`: nodes, and edges from the one to the other.
WAYS = {
    "an edge": ({}, ["make>take"]),
    "a branch": ({"a": PASS}, ["make>a", edge("a>take", when=True)]),
    "a join": (
        {"a": PASS, "all": {"join": "collect"}},
        ["make>a", "a>all", "make>all", edge("all>take", transform="value.a.value")],
    ),
    "a loop": (
        {"a": PASS, "again": loop("true", 2, exhausted="continue")},
        [
            *("make>a", "a>again", edge("again>a", back=True)),
            edge("again>take", transform="value.value"),
        ],
    ),
    "a gate": ({"a": {"approval": {}}}, ["make>a", "a>take"]),
    "a graph": ({"a": {"call": "inner"}}, ["make>a", "a>take"]),
    "a workflow": ({"a": {"call": "hand_back"}}, ["make>a", "a>take"]),
    "a fan-out": (
        {"a": {"fan_out": {"call": "inner", "over": "[value, value]"}}},
        ["make>a", edge("a>take", transform="value[1]")],
    ),
}


async def finish(app, run):
    async def has_ended():
        for task in await app.tasks.list(state="pending"):
            await app.tasks.decide(task.id, BOB, approved=True)
        return (await app.runs.get(run.id)).status in ("completed", "failed", "needs_repair")

    await until(has_ended)
    return await run.result(PATIENCE)


def handlers(app, annotation, values):
    """`make` gives the value of a number, and `take` lists what it gets."""
    taken = []

    @app.step
    async def make(number: int) -> annotation:
        return values[number]

    @app.effect
    async def take(value: annotation) -> None:
        taken.append(value)

    @app.workflow
    async def hand_back(ctx, value: annotation) -> annotation:
        return value

    return taken


@pytest.mark.parametrize(
    "kind", [k if k == "model" else pytest.param(k, marks=pytest.mark.slow) for k in KINDS]
)
async def test_a_value_arrives_equal_by_every_way(app, kind):
    annotation, build = KINDS[kind]
    chance = random.Random(kind)
    values = [build(chance) for _ in range(len(WAYS) + 1)]
    taken = handlers(app, annotation, values)
    await app.graphs.deploy(graph({"a": PASS}, name="inner"))
    async with app.worker():
        for number, (way, (nodes, edges)) in enumerate(WAYS.items()):
            await app.graphs.deploy(graph({"make": "make", "take": "take", **nodes}, *edges))
            await finish(app, await app.start("g", number))
            assert taken[number] == values[number], way
        await app.graphs.deploy(graph({"take": "take"}))
        await finish(app, await app.start("g", values[-1]))
    assert taken == values


async def test_models_outlast_replays_expressions_and_an_exhausted_loop(rebuilt, app):
    values = [[Transfer(cents=1, iban="DE89"), Charge(cents=-1), Charge(cents=2)]]
    taken = handlers(app, list[Charge], values)
    nodes = {"make": "make", "a": PASS, "again": loop("size(value) > 2", 1), "take": "take"}
    paid = edge("again>a", back=True, transform="value.filter(each, each.cents > 0)")
    await app.graphs.deploy(graph(nodes, "make>a", "a>again", paid, "again>take"))
    async with app.worker():
        run = await app.start("g", 0)
        assert "Exhausted" in await failure(run)
        await (await app.graphs.continue_run(run.id, passes=1)).result(PATIENCE)
    assert taken == [values[0][::2]]


async def test_an_expression_tells_apart_models_that_look_alike(app):
    id = uuid4()
    values = [[Charge(cents=1, id=id), Refund(cents=1, id=id)]]
    taken, nodes = handlers(app, list[Charge], values), {"make": "make", "take": "take"}
    async with app.worker():
        await app.graphs.deploy(graph(nodes, edge("make>take", transform="[value[1], value[0]]")))
        await (await app.start("g", 0)).result(PATIENCE)
        counting = edge("make>take", transform="[value[0], size(value[1])]")
        await app.graphs.deploy(graph(nodes, counting))
        assert "models that look alike" in await failure(await app.start("g", 0))
    assert taken == [values[0][::-1]]


async def test_a_handler_that_names_another_type_gets_the_fields(app):
    class Summary(BaseModel):
        cents: int
        currency: str = Field("EUR", alias="ccy")
        fees: int = Field(0, validation_alias=AliasPath("costs", "fees"))

    class Line(BaseModel):
        cents: int

    class Both(BaseModel):
        one: Line
        same: Charge
        other: Price

    one, price = Charge(cents=2, currencyCode="JPY"), Price(Decimal(1), date(2030, 1, 2))
    taken = {}

    @app.step
    async def make() -> Charges:
        return Charges.model_construct([one])

    @app.step
    async def quote() -> Price:
        return price

    def taking(name, annotation):
        async def take(value: annotation):
            taken[name] = value

        app.step(name=name)(take)

    @app.step
    async def by_name(one: Charge, same: Charge, other: dict):
        taken["by_name"] = one, other["net"]

    for name, annotation in {"list": list[Charge], "summary": Summary, "both": Both}.items():
        taking(name, annotation)
    taking("untyped", object)
    nodes = {id: id for id in ("make", "list", "untyped", "both", "by_name")}
    nodes |= {"each": {"fan_out": {"task": "summary"}}, "other": "quote"}
    nodes |= {"one": PASS, "same": PASS}
    edges = ["make>list", "make>each", "make>untyped", edge("make>one", transform="value.root[0]")]
    edges += ["one>same", "same>all", "one>all", "other>all", "all>both", "all>by_name"]
    await app.graphs.deploy(graph(nodes | {"all": {"join": None}}, *edges))
    async with app.worker():
        await (await app.start("g")).result(PATIENCE)
    assert taken == {
        "list": [one],
        "summary": Summary(cents=200, ccy="JPY", costs={"fees": 1}),
        "untyped": {"root": [dict(one)]},
        "both": Both.model_construct(one=Line(cents=200), same=one, other=price),
        "by_name": (one, 2),
    }


class Iban(str):
    __slots__ = ()


async def test_a_keys_class_and_a_deques_bound_pass_along_an_edge(app):
    taken = handlers(app, dict[Iban, deque[int]], [{Iban("DE89"): deque([1], maxlen=2)}])
    await app.graphs.deploy(graph({"make": "make", "take": "take"}, "make>take"))
    async with app.worker():
        await finish(app, await app.start("g", 0))
    assert [(type(key), item.maxlen) for key, item in taken[0].items()] == [(Iban, 2)]


async def test_python_gets_a_graphs_result_as_a_map_and_no_reader_sees_a_secret(app):
    transfer = Transfer(cents=1, iban="DE89")
    handlers(app, Charge, [transfer])

    @app.workflow
    async def parent(ctx):
        return (await ctx.child("g", 0))["cents"]

    await app.graphs.deploy(graph({"make": "make", "ok": {"approval": {}}}, "make>ok"))
    async with app.worker():
        assert await finish(app, await app.start(parent)) == 100
        result = await finish(app, run := await app.start("g", 0))
    assert result == dict(transfer)
    assert "DE89" not in repr([await app.runs.history(run.id), await app.tasks.list()])


@pytest.mark.parametrize("transform", ["'to ' + value.iban", "[value].map(t, 'to ' + t.iban)[0]"])
async def test_what_an_expression_makes_of_a_secret_is_a_secret(app, transform):
    @app.step
    async def make() -> Transfer:
        return Transfer(cents=1, iban="DE89")

    taken = []

    @app.effect
    async def take(text: SecretStr) -> None:
        taken.append(text.get_secret_value())

    nodes = {"make": "make", "take": "take", "ok": {"approval": {}}}
    edges = edge("make>ok", transform=transform), "ok>take"
    await app.graphs.deploy(graph(nodes, *edges))
    async with app.worker():
        await finish(app, run := await app.start("g"))
    assert taken == ["to DE89"]
    assert "DE89" not in repr([await app.runs.history(run.id), await app.tasks.list()])


@pytest.mark.parametrize("secret", ["DE89", "DE89" + "x9" * 400], ids=["short", "cut off"])
async def test_a_failure_does_not_quote_a_secret(app, secret):
    transfer = Transfer(cents=1, iban=secret)

    @app.step
    async def make() -> Transfer:
        return transfer

    schema = {"properties": {"iban": {"maxLength": 2}}}
    gate = {"approval": {}}
    await app.graphs.deploy(graph({"ok": gate}, name="inner", input=schema))
    cases = {
        "at iban": (gate | {"input": schema}, {}),
        "the input of inner": ({"call": "inner"}, {}),
        "must be true or false": (gate, {"when": "value.iban"}),
        "Key not found": (gate, {"transform": "value[value.iban]"}),
        "not found": (gate, {"transform": "[value].map(t, t[t.iban])"}),
    }
    async with app.worker():
        for words, (node, options) in cases.items():
            await app.graphs.deploy(graph({"make": "make", "b": node}, edge("make>b", **options)))
            assert words in await failure(run := await app.start("g"))
            assert "DE89" not in repr([await app.runs.get(run.id), await app.runs.history(run.id)])
    with pytest.raises(Invalid, match="at iban") as refusal:
        await app.start("inner", transfer)
    assert "DE89" not in str(refusal.value)
