"""A retry is refused wherever going on could repeat or contradict what was done."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from casework import AlreadyFinal, Conflict, Forgotten, Limits

from support import reaches
from support.flow import farm, status
from support.races import as_a_race
from support.scenes import register_echo, scripted


@pytest.fixture
def refused(app, t):
    async def refused(run, why, error=Conflict):
        await t.advance(3600)
        assert await status(app, run) == "failed"
        with pytest.raises(error, match=why):
            await app.runs.retry(run.id)
        assert await status(app, run) == "failed"

    return refused


async def in_except(fail, undo):
    try:
        await fail()
    except Exception:
        await undo()
        raise


async def in_a_stack(fail, undo):
    async with AsyncExitStack() as stack:
        stack.push_async_callback(undo)
        await fail()


async def in_tasks(fail, undo):
    try:
        await fail()
    finally:
        await asyncio.gather(undo(), undo())


async def in_a_sibling(fail, undo):
    async def sibling():
        try:
            await asyncio.sleep(600)
        finally:
            await undo()

    async with asyncio.TaskGroup() as group:
        group.create_task(sibling())
        await fail()


async def before_raising(fail, undo):
    [error] = await asyncio.gather(fail(), return_exceptions=True)
    await undo()
    raise error


@pytest.mark.parametrize("shape", [in_except, in_a_stack, in_tasks, in_a_sibling, before_raising])
async def test_a_compensation_rules_a_retry_out(app, t, shape):
    ship, refund = scripted(app.step, "ship", OSError()), scripted(app.effect, "refund", "")
    register_echo(app)

    @app.workflow
    async def order(ctx, how: list[str]):
        async def bug():
            await ctx.sleep(1)
            raise KeyError

        undo = refund if "effect" in how else lambda: ctx.child("echo")
        await shape(bug if "bug" in how else ship, undo)

    ways = [["call", "effect"], ["bug", "effect"], ["bug", "child"]]
    runs = [await app.start(order, how) for how in ways]
    await t.advance(1)
    for run in runs:
        with pytest.raises(Conflict, match="perhaps to compensate"):
            await app.runs.retry(run.id)


async def test_a_child_is_not_retried_once_its_parent_has_seen_it_fail(app, t, refused):
    @app.workflow
    async def part(ctx):
        raise KeyError

    @app.workflow
    async def whole(ctx):
        await asyncio.gather(ctx.child(part), return_exceptions=True)
        await ctx.wait_for("never")

    parent = await app.start(whole)
    await t.idle()
    [child] = await app.runs.list(parent=parent.id)
    await refused(child, f"its parent has seen it fail.*{parent.id}")


@pytest.mark.parametrize("cause", ["sibling", "timeout"])
@pytest.mark.parametrize("kind", ["child", "operation"])
async def test_work_that_was_stopped_half_done_is_not_begun_again(app, refused, kind, cause):
    pay, world = scripted(app.effect, "pay", "paid"), farm(app)

    @app.workflow
    async def part(ctx):
        await pay()
        await ctx.wait_for("never")

    @app.workflow
    async def whole(ctx):
        async def fail():
            await ctx.sleep(60)
            raise KeyError

        work = ctx.child(part) if kind == "child" else world.render()
        await (asyncio.gather(work, fail()) if cause == "sibling" else asyncio.wait_for(work, 60))

    await refused(await app.start(whole), "was cancelled after")


async def test_a_taken_name_erasure_and_a_deadline_rule_a_retry_out(app, t, refused):
    @app.workflow
    async def order(ctx, fails: bool):
        await ctx.sleep(60)
        if fails:
            raise KeyError
        await ctx.wait_for("done")

    named, erased = await app.start(order, True, exclusive="E"), await app.start(order, True)
    await refused(await app.start(order, False, limits=Limits(deadline=1)), "deadline")
    await app.runs.erase(erased.id)
    await refused(erased, "erased", Forgotten)
    holder = await app.start(order, False, exclusive="E")
    await refused(named, f"{holder.id} has its exclusive name")

    with pytest.raises(Conflict, match="only a failed run"):
        await app.runs.retry(holder.id)
    await app.events.send("done")
    await t.idle()
    with pytest.raises(AlreadyFinal):
        await app.runs.retry(holder.id)


async def test_a_call_recorded_as_unknown_is_never_made_again(app, t):
    pay = scripted(app.effect, "pay", ConnectionResetError(), "paid", on_doubt="raise")

    @app.workflow
    async def order(ctx):
        return await pay()

    run = await app.start(order)
    await t.idle()
    await app.runs.retry(run.id)
    await t.idle()
    assert (await status(app, run), len(pay.calls)) == ("failed", 1)


@pytest.mark.slow
@as_a_race
async def test_racing_retries_and_starts_leave_one_run_with_the_name(app, db, race):
    @app.workflow
    async def order(ctx):
        raise KeyError

    async with app.worker():
        failed = [await app.start(order, exclusive=str(round_)) for round_ in range(5)]
        for run in failed:
            await reaches(app, run, "failed")

    async def act(app, racer, round_):
        if racer % 4:
            return (await app.runs.retry(failed[round_].id)).id
        return (await app.start("echo", exclusive=str(round_))).id

    for run, outcomes in zip(failed, await race(db, act, register=register_echo), strict=True):
        [winner] = {each for each in outcomes if not isinstance(each, Conflict)}
        assert len(await app.runs.interventions(run.id)) == (winner == run.id)
    assert len(await app.runs.list(status="active")) == 5
