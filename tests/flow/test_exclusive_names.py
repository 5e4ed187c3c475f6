"""One live run for each exclusive name, and how another takes its place."""

import asyncio

import pytest

from casework import Conflict, Invalid

from support import reaches, sql
from support.flow import calls, status
from support.races import RACERS, as_a_race
from support.scenes import register_echo, scripted


@pytest.fixture
def deploy(app):
    """Holds on until it is cancelled, and then takes a minute to tidy up."""

    @app.workflow
    async def deploy(ctx):
        try:
            await ctx.wait_for("done")
        finally:
            await ctx.sleep(60)

    return deploy


async def test_a_name_is_held_in_its_tenant_until_the_run_ends(app, t, deploy):
    first = await app.start(deploy, exclusive="prod", key="first")
    await t.idle()
    with pytest.raises(Conflict) as refusal:
        await app.start(deploy, exclusive="prod", key="second")
    assert (refusal.value.run_id, refusal.value.status) == (first.id, "waiting")
    again = await app.start(deploy, exclusive="prod", key="first", replace=True)
    assert (again.id, await status(app, first)) == (first.id, "waiting")
    await app.for_tenant("other").start(deploy, exclusive="prod")
    await app.events.send("done")
    await t.advance(60)
    assert (await app.runs.find(exclusive="prod")).id == first.id
    second = await app.start(deploy, exclusive="prod", key="second")
    assert second.created
    assert (await app.runs.find(exclusive="prod")).id == second.id
    with pytest.raises(Invalid, match="needs an exclusive name"):
        await app.start(deploy, replace=True)


async def test_a_replacement_waits_for_the_holder_and_the_latest_wins(app, t, deploy):
    holder = await app.start(deploy, exclusive="prod")
    await t.idle()
    overtaken, latest = [
        await app.start(deploy, exclusive="prod", replace=True, by="ann") for _ in range(2)
    ]
    await app.runs.pause(latest.id)
    await app.runs.resume(latest.id)
    await t.advance(59)
    queued = await app.runs.get(latest.id)
    assert (queued.status, await calls(app, latest)) == ("queued", [])
    assert holder.id in queued.reason
    assert (await status(app, overtaken), await calls(app, overtaken)) == ("cancelled", [])
    await t.advance(1)
    assert (await status(app, holder), await status(app, latest)) == ("cancelled", "waiting")
    [order] = await app.runs.interventions(holder.id)
    assert (order.action, order.by) == ("cancel", "ann")


async def test_cancelling_the_replacement_withdraws_it_and_the_holder_keeps_the_name(
    app, t, deploy
):
    holder = await app.start(deploy, exclusive="prod")
    await t.idle()
    successor = await app.start(deploy, exclusive="prod", replace=True)
    assert (await app.runs.cancel(successor.id)).status == "cancelled"
    with pytest.raises(Conflict, match=holder.id):
        await app.start(deploy, exclusive="prod")
    await t.advance(60)
    assert not await app.runs.list(status="active")


@pytest.mark.parametrize("forced_first", [False, True])
async def test_a_replacement_waits_for_a_descendant_that_outlives_the_holder(app, t, forced_first):
    pay = scripted(app.effect, "pay", ConnectionResetError())
    register_echo(app)

    @app.workflow
    async def part(ctx):
        await pay()

    @app.workflow
    async def whole(ctx):
        await ctx.child(part)

    holder = await app.start(whole, exclusive="prod")
    await t.idle()
    if forced_first:
        await app.runs.cancel(holder.id, force=True)
    successor = await app.start("echo", exclusive="prod", replace=True)
    await app.runs.cancel(holder.id, force=True)
    await t.idle()
    assert (await status(app, holder), await status(app, successor)) == ("cancelled", "queued")
    [child] = await app.runs.list(parent=holder.id)
    await app.runs.repair(child.id, "failed", reason="not on the statement")
    await t.idle()
    assert await status(app, successor) == "completed"


async def test_detaching_frees_the_name_of_a_run_that_needs_repair_and_no_more(app, t, deploy):
    pay = scripted(app.effect, "pay", ConnectionResetError())

    @app.workflow
    async def settle(ctx):
        return await pay()

    stuck = await app.start(settle, exclusive="prod")
    await t.idle()
    successor = await app.start(deploy, exclusive="prod", replace=True)
    await t.idle()
    assert await status(app, successor) == "queued"
    for _ in range(2):
        assert (await app.runs.detach(stuck.id, by="ann", reason="later")).status == "needs_repair"
    await t.idle()
    assert await status(app, successor) == "waiting"
    with pytest.raises(Conflict, match="needs no repair"):
        await app.runs.detach(successor.id)
    assert [each.action for each in await app.runs.interventions(stuck.id)] == ["cancel", "detach"]

    await app.runs.repair(stuck.id, "succeeded", result="paid", reason="on the statement")
    await t.idle()
    assert (await stuck.result(0), len(pay.calls)) == ("paid", 1)
    with pytest.raises(Conflict, match=successor.id):
        await app.start(deploy, exclusive="prod")


@as_a_race
async def test_one_racer_gets_a_name(db, race):
    async def start(app, racer, round_):
        return (await app.start("echo", exclusive=f"name {round_}")).id

    for outcomes in await race(db, start, register=register_echo):
        [winner] = [each for each in outcomes if isinstance(each, str)]
        assert [each.run_id for each in outcomes if each != winner] == [winner] * (RACERS - 1)


@pytest.mark.slow
@as_a_race
async def test_racing_replacements_of_a_restarting_run_never_overlap(app, db, race, tmp_path):
    def register(app):
        @app.effect
        async def work() -> None:
            (tmp_path / "at work").mkdir()
            await asyncio.sleep(0.002)
            (tmp_path / "at work").rmdir()

        @app.workflow
        async def loop(ctx, lives: int):
            await work()
            if lives:
                await ctx.restart(lives - 1)

    async def replace(app, racer, round_):
        await asyncio.sleep(racer * 0.01)
        return (await app.start("loop", 10**6, exclusive="prod", replace=True)).id

    rounds = await race(db, replace, register=register, workers=True)
    assert all(isinstance(each, str) for outcomes in rounds for each in outcomes)
    register(app)
    async with app.worker():
        await reaches(app, await app.start("loop", 0, exclusive="prod", replace=True), "completed")
    assert set(sql(db, "SELECT status FROM runs")) <= {("completed",), ("cancelled",)}
