"""Fields whose default is drawn by a factory."""

import asyncio
import dataclasses
from datetime import date, timedelta
from uuid import UUID, uuid4

import pytest
from pydantic import Field, create_model

from casework import App, Conflict, NeedsRepair, current_call
from casework.codec import factories
from casework.engine.calls import wait

from support import PATIENCE
from support.graphs import graph
from support.matters import ALICE, task_of
from support.replay import finish, outcome


def model(**drawn):
    defaults = {name: (kind, Field(default_factory=each)) for name, (kind, each) in drawn.items()}
    return create_model("Order", number=(str, ...), **defaults)


def record(**drawn):
    defaults = [
        (name, kind, dataclasses.field(default_factory=each))
        for name, (kind, each) in drawn.items()
    ]
    return dataclasses.make_dataclass("Order", [("number", str), *defaults])


class Shop:
    def __init__(self, db, clock, make):
        self.db, self.clock, self.make = db, clock, make
        self.today, self.draws, self.keys = date(2030, 1, 1), 0, []
        self.drawn = {"placed": (date, self.draw), "id": (UUID, uuid4)}
        self.drawn["tags"] = (list[str], lambda: ["new"])

    def draw(self):
        self.draws += 1
        return self.today

    def next_day(self):
        self.today += timedelta(1)

    def release(self, change=lambda order: order):
        app = App(self.db, clock=self.clock)
        self.Order = order_class = self.make(**self.drawn)

        @app.step
        async def weigh(orders: list[order_class]) -> int:
            return len(orders)

        @app.effect
        async def reserve(order: order_class) -> None:
            self.keys.append(current_call().key)

        @app.workflow
        async def pack(ctx, order: order_class) -> None: ...

        @app.workflow
        async def fulfil(ctx, order: order_class) -> str:
            order = change(order)
            await weigh([order] * 50)  # too large for its arguments to be kept
            await asyncio.gather(reserve(order), reserve(order))
            await ctx.child(pack, order)
            await ctx.events.send("reserved", None, order)
            await ctx.ask("Ship?", proposal=order)
            await reserve(order)
            return order.number

        return app

    async def begin(self):
        async with self.release() as app, app.worker():
            self.run = await app.start("fulfil", {"number": "A-1"}, key="A-1")
            self.task = await task_of(app, self.run)

    async def finish(self):
        async with self.release() as app, app.worker():
            await app.tasks.decide(self.task.id, ALICE, approved=True)
            return await app.runs.result(self.run.id, timeout=PATIENCE)


@pytest.fixture(params=[model, record])
def shop(request, app, db, clock):
    return Shop(db, clock, request.param)


@pytest.fixture
def as_format_1(monkeypatch):
    """Until it is undone, digests leave out whatever equals a factory's answer of the moment."""
    monkeypatch.setattr(factories, "leaves_out", lambda owner, name, is_default: is_default())
    return monkeypatch


async def test_a_run_goes_on_the_next_day_and_no_factory_is_asked_again(shop):
    await shop.begin()
    shop.next_day()
    assert await shop.finish() == "A-1"
    assert (shop.draws, len(shop.keys), len(set(shop.keys))) == (1, 3, 3)


@pytest.mark.parametrize("days", [0, 1])
async def test_a_run_that_was_recorded_in_format_1_goes_on(shop, as_format_1, days):
    await shop.begin()
    as_format_1.undo()
    shop.today += timedelta(days)
    assert await shop.finish() == "A-1"
    assert (len(shop.keys), len(set(shop.keys))) == (3, 3)


async def test_a_class_may_gain_a_field_with_a_factory_under_a_live_run(shop):
    await shop.begin()
    shop.drawn |= {"trace": (UUID, uuid4), "notes": (list[str], lambda: ["none"])}
    assert await shop.finish() == "A-1"
    assert len(shop.keys) == 3


async def test_a_field_that_was_gained_may_be_proposed_and_passed_on(app, db, rebuilt, shop):
    def release(**drawn):
        app, order_class = App(db, clock=shop.clock), shop.make(**drawn)

        @app.effect
        async def reserve(order: order_class) -> None: ...

        @app.workflow
        async def fulfil(ctx, order: order_class) -> None:
            await reserve((await ctx.ask("Ship?", proposal=order)).proposal)

        return app

    async with release() as old:
        run = await old.start("fulfil", {"number": "A-1"})
    async with release(id=(UUID, uuid4)) as new, new.worker():
        await new.tasks.decide((await task_of(new, run)).id, ALICE, approved=True)
        assert await new.runs.result(run.id, timeout=PATIENCE) is None


@pytest.mark.parametrize("is_old", [False, True], ids=["format 2", "format 1"])
async def test_another_value_in_such_a_field_is_still_a_divergence(shop, as_format_1, is_old):
    def backdate(order):
        order.placed = date(2029, 1, 1)
        return order

    if not is_old:
        as_format_1.undo()
    await shop.begin()
    as_format_1.undo()
    async with shop.release(backdate) as app, app.worker():
        await app.tasks.decide(shop.task.id, ALICE, approved=True)
        with pytest.raises(NeedsRepair, match="diverged"):
            await app.runs.result(shop.run.id, timeout=PATIENCE)
    assert len(shop.keys) == 2


async def test_a_key_gives_the_same_run_for_what_the_caller_gave_whatever_is_drawn(shop):
    async with shop.release() as app:
        first = await app.start("fulfil", {"number": "A-1"}, key="dict")
        order = shop.Order(number="A-1")
        second = await app.start("fulfil", order, key="object")
        shop.next_day()
        assert (await app.start("fulfil", {"number": "A-1"}, key="dict")).id == first.id
        assert (await app.start("fulfil", order, key="object")).id == second.id
        for other in ({"number": "A-2"}, {"number": "A-1", "placed": "2030-01-02"}):
            with pytest.raises(Conflict):
                await app.start("fulfil", other, key="dict")


async def test_a_model_made_anew_is_the_same_start_unless_it_was_changed_in_place(app, db, clock):
    shop = Shop(db, clock, model)
    async with shop.release() as app:
        first = await app.start("fulfil", shop.Order(number="A-1"), key="A-1")
        shop.next_day()
        for again in (order := shop.Order(number="A-1"), {"number": "A-1"}):
            assert (await app.start("fulfil", again, key="A-1")).id == first.id
        order.tags.append("urgent")
        with pytest.raises(Conflict):
            await app.start("fulfil", order, key="A-1")


async def test_a_key_that_was_taken_in_format_1_still_gives_its_run(shop, as_format_1):
    del shop.drawn["id"]
    async with shop.release() as app:
        first = await app.start("fulfil", old := shop.Order(number="A-1"), key="A-1")
        as_format_1.undo()
        shop.next_day()
        for again in (old, shop.Order(number="A-1"), {"number": "A-1"}):
            assert (await app.start("fulfil", again, key="A-1")).id == first.id
        with pytest.raises(Conflict):
            await app.start("fulfil", {"number": "A-1", "placed": "2029-01-01"}, key="A-1")


@pytest.fixture(params=[model, record])
def order_class(request):
    return request.param(id=(UUID, uuid4))


async def test_a_child_that_was_given_a_dict_is_found_again(app, rebuilt, order_class):
    @app.workflow
    async def pack(ctx, order: order_class) -> UUID:
        return order.id

    @app.workflow
    async def fulfil(ctx):
        return await asyncio.gather(*(ctx.child(pack, {"number": each}) for each in "AAB"))

    assert len(set(await finish(app, fulfil))) == 3
    assert len(await app.runs.list(workflow="pack")) == 3


async def test_an_events_defaults_are_drawn_once(app, rebuilt, witness, order_class):
    @app.effect
    async def reserve(id: UUID) -> UUID:
        return id

    @app.workflow
    async def fulfil(ctx) -> bool:
        order = (await ctx.wait_for("ordered", payload=order_class)).payload
        return await reserve(witness.saw(order.id)) == order.id

    await app.events.send("ordered", None, {"number": "A-1"})
    async with app.worker():
        assert await outcome(run := await app.start(fulfil)) is True
    assert len(witness.lives(run)) > 1
    assert len(witness.story(run)) == 1


async def test_a_graphs_handler_gets_the_same_defaults_at_each_attempt(app, rebuilt, order_class):
    pytest.importorskip("cel_expr_python")  # which the newest Python may lack
    sent = []

    @app.effect(retry_on=ConnectionRefusedError, backoff=0)
    async def reserve(order: order_class) -> None:
        sent.append((current_call().key, order.id))
        if len(sent) == 1:
            raise ConnectionRefusedError

    await app.graphs.deploy(graph({"reserve": "reserve"}))
    assert await finish(app, "g", {"number": "A-1"}) is None
    assert sent == [sent[0]] * 2


async def test_an_event_that_was_taken_in_format_1_may_be_passed_on_day_after_day(
    app, shop, rebuilt, monkeypatch
):
    monkeypatch.setattr(wait, "with_fitted", lambda mail, *_: mail)
    order_class = shop.make(placed=shop.drawn["placed"])

    @app.effect
    async def reserve(order: order_class) -> None:
        shop.next_day()

    @app.workflow
    async def fulfil(ctx) -> None:
        order = (await ctx.wait_for("ordered", payload=order_class)).payload
        await reserve(order)
        await reserve(order)

    await app.events.send("ordered", None, {"number": "A-1"})
    await finish(app, fulfil)
    assert shop.today == date(2030, 1, 3)


async def test_a_repaired_results_defaults_are_drawn_once(app, db, clock, rebuilt, order_class):
    @app.effect
    async def place() -> order_class:
        raise RuntimeError

    @app.effect
    async def reserve(id: UUID) -> UUID:
        return id

    @app.workflow
    async def fulfil(ctx) -> bool:
        order = await place()
        return await reserve(order.id) == order.id

    async with app.worker(), App(db, clock=clock) as operator:
        run = await app.start(fulfil)
        assert isinstance(await outcome(run), NeedsRepair)
        await operator.runs.repair(
            run.id, "succeeded", by="ann", reason="seen", result={"number": "A-1"}
        )
        assert await outcome(run) is True
