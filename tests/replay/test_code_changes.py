"""Deploying new code under a live run."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import field, make_dataclass

import pytest
from pydantic import create_model

from casework import App, NeedsRepair

from support import reaches
from support.replay import finish


class Deploys:
    """Successive releases of one workflow, `settle`, which stops halfway to wait for an event."""

    def __init__(self, db, clock):
        self.db, self.clock = db, clock
        self.made = []

    @asynccontextmanager
    async def release(self, define):
        async with App(self.db, clock=self.clock) as app:

            @app.effect
            async def notify(what="done"):
                self.made.append(what)

            first_half = define(app)

            @app.workflow
            async def settle(ctx):
                result = await first_half(ctx)
                await ctx.wait_for("go")
                await notify()
                return repr(result)

            async with app.worker():
                yield app

    async def begin(self, define):
        async with self.release(define) as app:
            self.run = await reaches(app, await app.start("settle"), "waiting", "event go")
            self.made.clear()
        await self.send_go()

    async def send_go(self):
        async with App(self.db, clock=self.clock) as app:
            await app.events.send("go")

    async def finish(self, define):
        async with self.release(define) as app:
            if (await app.runs.get(self.run.id)).status == "needs_repair":
                await app.runs.resume(self.run.id, by="ann")
            return await app.runs.result(self.run.id, timeout=30)

    def calling(self, body, kind="effect"):
        """A release whose first half is `body(ctx, pay, refund)`."""

        def define(app):
            async def pay(amount, to="ann"):
                self.made.append(amount)
                return amount

            decorator = getattr(app, kind)
            calls = decorator(pay), decorator(name="refund")(pay)
            return lambda ctx: body(ctx, *calls)

        return define


@pytest.fixture
def deploys(db, clock):
    return Deploys(db, clock)


async def pay_ten(ctx, pay, refund):
    return await pay(10)


async def a_new_call_first(ctx, pay, refund):
    await refund(1)
    return await pay(10)


async def a_bug(ctx, pay, refund):
    raise ZeroDivisionError


@pytest.mark.parametrize(
    ("edit", "shown"),
    [
        (lambda ctx, pay, refund: pay(900), "pay(amount=900"),
        (lambda ctx, pay, refund: pay(10.0), "pay(amount=10.0"),
        (lambda ctx, pay, refund: pay(10, "bob"), "to='bob'"),
        (lambda ctx, pay, refund: refund(10), "refund(amount=10"),
        (lambda ctx, pay, refund: asyncio.sleep(0), "go("),
        (a_new_call_first, "refund(amount=1"),
        (a_bug, "ZeroDivisionError"),
    ],
    ids=["amount", "type", "recipient", "name", "removed", "inserted", "bug"],
)
async def test_a_divergence_stops_the_run_until_matching_code_is_back(deploys, edit, shown):
    await deploys.begin(deploys.calling(pay_ten))
    for _ in range(2):  # resuming with the wrong code changes nothing
        with pytest.raises(NeedsRepair) as stopped:
            await deploys.finish(deploys.calling(edit))
        assert "pay(amount=10, to='ann')" in stopped.value.reason
        assert shown in stopped.value.reason
    assert deploys.made == []
    assert await deploys.finish(deploys.calling(pay_ten)) == "10"
    assert deploys.made == ["done"]


async def test_no_new_call_is_made_before_a_later_divergence_is_found(deploys):
    async def before(ctx, pay, refund):
        return [await pay(1), await pay(2)]

    async def after(ctx, pay, refund):
        await asyncio.gather(refund(7), pay(1), pay(3))

    await deploys.begin(deploys.calling(before))
    with pytest.raises(NeedsRepair, match="amount=2"):
        await deploys.finish(deploys.calling(after))
    assert deploys.made == []


@pytest.mark.parametrize(
    "edit",
    [
        lambda ctx, pay, refund: pay(amount=10),
        lambda ctx, pay, refund: pay(to="ann", amount=10),
        lambda ctx, pay, refund: asyncio.create_task(pay(10)),
    ],
    ids=["keyword", "default spelled out", "moved to a task"],
)
async def test_another_way_to_write_a_call_strands_nothing(deploys, edit):
    await deploys.begin(deploys.calling(pay_ten))
    assert await deploys.finish(deploys.calling(edit)) == "10"
    assert deploys.made == ["done"]


async def test_the_order_of_siblings_sets_and_keys_does_not_matter(deploys):
    async def before(ctx, pay, refund):
        return (await asyncio.gather(pay({"a": 1, "b": {0, 8}}), pay({1: 1, 2: 2}), pay(3)))[2]

    async def after(ctx, pay, refund):
        return (await asyncio.gather(pay(3), pay({2: 2, 1: 1}), pay({"b": {8, 0}, "a": 1})))[0]

    await deploys.begin(deploys.calling(before))
    assert await deploys.finish(deploys.calling(after)) == "3"
    assert deploys.made == ["done"]


async def test_a_finished_step_may_become_an_effect(deploys):
    await deploys.begin(deploys.calling(pay_ten, "step"))
    assert await deploys.finish(deploys.calling(pay_ten, "effect")) == "10"
    assert deploys.made == ["done"]


async def test_a_new_parameter_with_a_default_or_an_ignored_one_strands_nothing(deploys):
    def after(app):
        @app.effect(ignore="client")
        async def pay(client, amount, currency="EUR", *more, to="ann", **options):
            deploys.made.append(amount)

        return lambda ctx: pay(object(), 10)

    await deploys.begin(deploys.calling(pay_ten))
    assert await deploys.finish(after) == "10"
    assert deploys.made == ["done"]


def model(name, **fields):
    return create_model(name, amount=(int, ...), **{k: (str, v) for k, v in fields.items()})


def record(name, **fields):
    more = [(k, str) if v is ... else (k, str, field(default=v)) for k, v in fields.items()]
    return make_dataclass(name, [("amount", int), *more])


def paying(cls, **more):
    def define(app):
        @app.effect
        async def pay(invoice: cls) -> cls:
            return invoice

        return lambda ctx: pay(cls(amount=10, **more))

    return define


@pytest.mark.parametrize("make", [model, record])
@pytest.mark.parametrize("name", ["Invoice", "Bill"], ids=["same name", "renamed"])
async def test_a_new_field_with_a_default_strands_nothing(deploys, make, name):
    await deploys.begin(paying(make("Invoice")))
    result = await deploys.finish(paying(make(name, currency="EUR")))
    assert result == f"{name}(amount=10, currency='EUR')"


@pytest.mark.parametrize("make", [model, record])
async def test_a_result_that_lacks_a_new_required_field_needs_repair(deploys, make):
    def reading(cls):
        def define(app):
            @app.step
            async def read() -> cls:
                return cls(amount=10)

            return lambda ctx: read()

        return define

    await deploys.begin(reading(make("Invoice")))
    with pytest.raises(NeedsRepair, match=r"Invoice\.currency"):
        await deploys.finish(reading(make("Invoice", currency=...)))
    assert await deploys.finish(reading(make("Invoice"))) == "Invoice(amount=10)"


async def patched_body(ctx, pay, refund):
    return await (pay(12) if ctx.patched("with fee") else pay(10))


async def test_an_old_run_takes_the_old_branch_of_a_patch(deploys, either_way):
    await deploys.begin(deploys.calling(pay_ten))
    assert await deploys.finish(deploys.calling(patched_body)) == "10"
    assert deploys.made == ["done"]


@pytest.mark.parametrize(
    "later", [patched_body, lambda ctx, pay, refund: pay(12)], ids=["kept", "removed"]
)
async def test_a_new_run_keeps_the_new_branch_of_a_patch(deploys, either_way, later):
    await deploys.begin(deploys.calling(patched_body))
    assert await deploys.finish(deploys.calling(later)) == "12"
    assert deploys.made == ["done"]


async def test_an_old_run_takes_a_patch_that_it_has_yet_to_reach(deploys, either_way):
    async def before(ctx, pay, refund):
        await ctx.wait_for("go")
        return await pay(10)

    async def after(ctx, pay, refund):
        await ctx.wait_for("go")
        return await patched_body(ctx, pay, refund)

    await deploys.begin(deploys.calling(before))
    await deploys.send_go()
    assert await deploys.finish(deploys.calling(after)) == "12"
    assert deploys.made == [12, "done"]


async def test_an_effect_in_doubt_is_not_repeated_when_the_code_makes_it_a_step(deploys):
    def release(kind):
        def define(app):
            @getattr(app, kind)
            async def pay():
                deploys.made.append("paid")
                raise ConnectionError

            return lambda ctx: pay()

        return define

    async with deploys.release(release("effect")) as app:
        run = await reaches(app, await app.start("settle"), "needs_repair")
    async with deploys.release(release("step")) as app:
        await app.runs.repair(run.id, "retry", by="ann", reason="not in the statement")
        await reaches(app, run, "needs_repair", "now a step")
    assert deploys.made == ["paid"]


async def test_a_new_run_takes_a_patch_that_follows_a_send(app, either_way):
    @app.workflow
    async def settle(ctx):
        await ctx.events.send("began")
        return ctx.patched("with fee")

    assert await finish(app, settle) is True
