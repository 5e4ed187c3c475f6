import copy
import random
import sys
from collections import UserDict
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pytest

from casework import App, Invalid, NeedsRepair, RunFailed, codec
from casework.tasks import amending

from support.drawn_models import draw
from support.graphs import graph
from support.matters import ALICE, task_of
from support.replay import finish, outcome
from support.replay_values import MONEY, VALUES, Box, Colour, Money, exactly, random_value

MAX_BYTES, MAX_DEPTH = 16 * 1024 * 1024, 200


async def altered_on_the_way(app, witness, values):
    """Sends each value through every place that stores one. Returns where it changed."""

    def define(name, annotation):
        @app.effect(name=f"echo {name}")
        async def echo(value: annotation) -> annotation:
            return value

        @app.workflow(name=f"child {name}")
        async def child(ctx, value: annotation) -> annotation:
            return value

        @app.workflow(name=name)
        async def carry(ctx, value: annotation) -> annotation:
            witness.saw(("input", exactly(value)))
            witness.saw(("effect", exactly(await echo(value))))
            witness.saw(("child", exactly(await ctx.child(child, value))))
            decision = await ctx.ask("Right?", proposal=value, kind=name)
            witness.saw(("proposal", exactly(decision.proposal)))
            await ctx.events.send("own", {"name": name}, value)
            for kind in ("own", "sent"):
                event = await ctx.wait_for(kind, {"name": name}, payload=annotation)
                witness.saw((f"{kind} event", exactly(event.payload)))
            return value

    runs, altered = {}, {}
    for name, (annotation, value) in values.items():
        define(name, annotation)
        await app.events.send("sent", {"name": name}, value)
        runs[name] = await app.start(name, value)
    async with app.worker():
        for run in runs.values():
            await app.tasks.decide((await task_of(app, run)).id, ALICE, approved=True)
        for name, run in runs.items():
            seen = [("result", exactly(await outcome(run))), *witness.story(run)]
            if wrong := [place for place in seen if place[1] != exactly(values[name][1])]:
                altered[name] = wrong
            else:
                assert len(seen) == 7
    return altered


async def test_values_keep_their_type_and_meaning(app, witness, either_way):
    assert await altered_on_the_way(app, witness, VALUES) == {}


# A few at a time: a hundred runs side by side would keep the first waiting for too long.
MORE_SEEDS = [pytest.param(range(n, n + 12), marks=pytest.mark.slow) for n in range(4, 100, 12)]


@pytest.mark.parametrize("seeds", [range(4), *MORE_SEEDS], ids=lambda seeds: seeds[0])
async def test_random_values_come_back_exactly(app, witness, rebuilt, seeds):
    values = {
        f"seed {seed}": (Any, [random_value(chance) for _ in range(25)])
        for seed, chance in zip(seeds, map(random.Random, seeds), strict=True)
    }
    assert await altered_on_the_way(app, witness, values) == {}


@pytest.fixture(params=[3, pytest.param(36, marks=pytest.mark.slow)])
def drawn(request):
    return {f"seed{n}": draw(random.Random(n), f"Drawn{n}x") for n in range(request.param)}


async def test_random_models_and_dataclasses_come_back_exactly(app, witness, rebuilt, drawn):
    assert await altered_on_the_way(app, witness, drawn) == {}


async def test_random_models_and_dataclasses_pass_along_edges_unchanged(app, rebuilt, drawn):
    pytest.importorskip("cel_expr_python")  # which the newest Python may lack
    arrived = {}

    def define(name, annotation, value):
        @app.step(name=f"make {name}")
        def make() -> annotation:
            return value

        @app.workflow(name=f"child {name}")
        async def child(ctx, value: annotation) -> annotation:
            return value

        @app.effect(name=f"take {name}")
        def take(value: annotation) -> None:
            arrived[name] = exactly(value)

        nodes = {"a": f"make {name}", "b": {"call": f"child {name}"}, "c": f"take {name}"}
        return graph(nodes, "a>b", "b>c", name=name)

    for name, each in drawn.items():
        await app.graphs.deploy(define(name, *each))
    async with app.worker():
        ended = [await outcome(await app.start(name)) for name in drawn]
    assert ended == [None] * len(drawn)
    assert arrived == {name: exactly(each.value) for name, each in drawn.items()}


@pytest.mark.parametrize("has_classes", [True, False], ids=["with the classes", "without them"])
async def test_random_models_and_dataclasses_change_only_in_the_amended_field(
    app, rebuilt, drawn, has_classes, monkeypatch
):
    if not has_classes:
        monkeypatch.setattr(amending, "_at_hand", lambda proposal: {})
    arrived, meant = {}, {}

    @app.effect
    def take(name, value) -> None:
        arrived[name] = exactly(value)

    @app.workflow
    async def review(ctx, name):
        await take(name, (await ctx.ask("Right?", proposal=drawn[name].value)).proposal)

    async with app.worker():
        runs = {name: await app.start(review, name) for name in drawn}
        for name, run in runs.items():
            task = await task_of(app, run)
            await app.tasks.decide(task.id, ALICE, approved=True, amendment={"count": 2})
            assert await outcome(run) is None, (name, (await app.tasks.get(task.id)).refusal)
            amended = copy.copy(drawn[name].value)
            amended.count = 2
            meant[name] = exactly(amended)
    assert arrived == meant


async def test_a_call_and_the_workflow_cannot_change_each_others_values(app, either_way):
    kept = [1]

    @app.step
    async def meddle(items):
        items.append("from the step")
        return kept

    @app.workflow
    async def watch(ctx):
        mine = ["mine"]
        given = await meddle(mine)
        given.append("from the workflow")
        return mine, await meddle(mine)

    assert await finish(app, watch) == (["mine"], [1])


UNSTORABLE = [
    object(),
    len,
    int,
    1j,
    range(3),
    Fraction(1, 3),
    bytearray(b"x"),
    UserDict(),
    type("Lines", (list,), {})(),
]


async def test_anything_else_is_refused_with_its_path(app):
    @app.workflow
    async def take(ctx, value): ...

    for value in UNSTORABLE:
        for store in (app.start, lambda _, value: app.events.send("kind", None, value)):
            with pytest.raises(Invalid, match=type(value).__name__) as refusal:
                await store(take, {"lines": [0, (value,)]})
            assert "['lines'][1][0]" in str(refusal.value)
    assert not await app.runs.list()


@pytest.mark.parametrize("value", [MONEY, Colour.RED])
async def test_a_class_that_no_annotation_names_is_refused(app, value):
    @app.workflow
    async def take(ctx, value): ...

    with pytest.raises(Invalid, match=rf"\[0\].*{type(value).__name__}.*annotation"):
        await app.start(take, [value])


async def test_an_unstorable_argument_is_refused_before_the_effect(app, either_way):
    made = []

    @app.effect
    async def pay(box: Box):
        made.append(box)

    @app.workflow
    async def settle(ctx):
        await pay(Box({"x": object()}))

    with pytest.raises(RunFailed, match=r"argument box of pay at \.content\['x'\]"):
        await finish(app, settle)
    assert made == []


async def test_an_unstorable_result_fails_a_step_or_a_run_and_leaves_an_effect_in_doubt(
    app, either_way
):
    async def unstorable():
        return [object()]

    calls = {kind: getattr(app, kind)(name=kind)(unstorable) for kind in ("step", "effect")}

    @app.workflow
    async def use(ctx, kind):
        return await calls.get(kind, unstorable)()

    async with app.worker():
        for kind in ("step", "use"):
            with pytest.raises(RunFailed, match=rf"result of {kind} at \[0\]"):
                await (await app.start(use, kind)).result()
        run = await app.start(use, "effect")
        with pytest.raises(NeedsRepair, match="in doubt"):
            await run.result()
    (call,) = await app.runs.history(run.id)
    assert "result of effect at [0]" in call.attempts[0].error


NESTINGS = {
    "list": lambda inner: [inner],
    "tuple": lambda inner: (inner,),
    "dict": lambda inner: {"k": inner},
    "integer keys": lambda inner: {1: inner},
    "frozenset": lambda inner: frozenset([inner]),
    "dataclass": lambda inner: Chain(inner),
}


@dataclass
class Chain:
    next: "Chain | Decimal"


def nested(wrap, depth):
    value = Decimal(1)
    for _ in range(depth):
        value = wrap(value)
    return value


def define_relay(app, annotation):
    @app.effect
    async def echo(value: annotation) -> annotation:
        return value

    @app.workflow
    async def child(ctx, value: annotation) -> annotation:
        return value

    @app.workflow
    async def relay(ctx, value: annotation) -> annotation:
        await ctx.events.send("value", None, await ctx.child(child, await echo(value)))
        return (await ctx.wait_for("value", payload=annotation)).payload

    return relay


@pytest.mark.parametrize("kind", NESTINGS)
async def test_a_value_may_be_200_levels_deep_and_no_more(app, rebuilt, kind):
    relay = define_relay(app, Chain if kind == "dataclass" else Any)
    value = nested(NESTINGS[kind], MAX_DEPTH)
    with pytest.raises(Invalid, match=r"input of relay is .*201 levels deep.*limit is 200"):
        await app.start(relay, NESTINGS[kind](value))
    assert await finish(app, relay, value) == value
    (run,) = await app.runs.list(workflow="relay")
    assert len(await app.runs.history(run.id)) == 4


async def test_a_value_that_contains_itself_or_shares_its_parts_is_refused_at_once(app):
    cycle = []
    cycle.append(cycle)
    with pytest.raises(Invalid, match="contains itself"):
        await app.events.send("kind", None, cycle)
    with pytest.raises(Invalid, match="16 MiB"):
        await app.events.send("kind", None, nested(lambda x: [x, x, "x" * 1000], 100))


@pytest.mark.parametrize("value", ["x" * (MAX_BYTES - 1), "é" * (MAX_BYTES // 2)], ids=len)
async def test_a_value_past_16_mib_is_refused_with_its_size(app, value):
    with pytest.raises(Invalid, match=r"input of relay is 16,777,21[78] bytes.*16,777,216"):
        await app.start(define_relay(app, Any), value)
    with pytest.raises(Invalid, match=r"payload is 16,777,21[78] bytes.*16,777,216"):
        await app.events.send("kind", None, value)


@pytest.mark.slow
async def test_a_value_of_16_mib_goes_everywhere(app):
    value = "x" * (MAX_BYTES - len('""'))
    async with app.worker(lease=120):
        same = await (await app.start(define_relay(app, Any), value)).result() == value
    assert same


async def test_a_class_named_in_the_database_is_not_imported(db, app, tmp_path, monkeypatch):
    (tmp_path / "billing_types.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    coin = type("Coin", (Money,), {"__module__": "billing_types"})

    @app.workflow
    async def mint(ctx) -> coin:
        return coin(Decimal(1))

    await finish(app, mint)
    async with App(db) as reader:
        (run,) = await reader.runs.list()
        assert await reader.runs.result(run.id) == {"amount": Decimal(1), "currency": "EUR"}
    assert "billing_types" not in sys.modules


def test_a_tree_that_passes_for_canonical_is_so():
    given = [{"b": [1, None], "a": {"c": "é"}}, {2: "x", 1: "y"}, [1.5], {"$": 1, "!": 2}]
    values = [*given, *(random_value(random.Random(seed), 2) for seed in range(300))]
    snapshots = [codec.Snapshot(value, "it") for value in values]
    assert [each.is_canonical for each in snapshots[:4]] == [True, False, False, False]
    for value, snapshot in zip(values, snapshots, strict=True):
        if snapshot.is_canonical:
            assert snapshot.tree == codec.canonical(value, codec.ANY, "it")
