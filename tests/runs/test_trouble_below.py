import asyncio

import pytest

from casework import NeedsRepair, TimedOut

from support import reaches, until
from support.scenes import Gate, scripted


def register_tree(app, *answers):
    """`tree(depth)` makes its payment that many generations down."""
    pay = scripted(app.effect, "pay", *answers)

    @app.workflow
    async def tree(ctx, depth: int):
        return await (ctx.child(tree, depth - 1) if depth else pay())

    return tree


async def in_doubt(app):
    (run,) = await until(lambda: app.runs.list(status="needs_repair"))
    return run


@pytest.mark.parametrize("depth", [1, 3])
async def test_a_descendant_in_doubt_shows_on_its_ancestors_until_it_is_repaired(
    app, worker, depth
):
    gate = Gate(ConnectionResetError())
    run = await app.start(register_tree(app, gate), depth)
    await gate.entered()
    waiting = asyncio.create_task(run.result())
    with pytest.raises(TimedOut):
        await run.result(timeout=0)
    gate.open()
    payer = await in_doubt(app)

    for result in (waiting, run.result(timeout=0)):
        with pytest.raises(NeedsRepair, match=run.id) as raised:
            await result
        assert (raised.value.run_id, raised.value.reason) == (payer.id, payer.reason)
    await reaches(app, run, "waiting", f"run {payer.id} of tree, which needs repair: effect pay")
    ancestors = [each for each in await app.runs.list() if each.id != payer.id]
    assert [payer.id in each.reason for each in ancestors] == [True] * depth

    await app.runs.repair(payer.id, "succeeded", result="paid", by="ann", reason="it is booked")
    assert await run.result() == "paid"


async def test_trouble_in_one_tree_shows_on_no_other(app, worker):
    gate = Gate("paid")
    tree = register_tree(app, ConnectionResetError(), gate)
    await app.start(tree, 2)
    await in_doubt(app)
    other = await app.start(tree, 2)
    await gate.entered()
    with pytest.raises(TimedOut):
        await other.result(timeout=0)
    await reaches(app, other, "waiting", "waiting for child tree")
    gate.open()
    assert await other.result() == "paid"


async def test_a_batch_reports_an_item_whose_descendant_or_successor_is_in_doubt(app, worker):
    tree = register_tree(app, ConnectionResetError())

    @app.workflow
    async def item(ctx, how: str):
        if how == "restarts":
            await ctx.restart("delegates")
        if how == "fails later":
            await ctx.restart("fails")
        if how == "fails":
            raise ValueError
        if how == "delegates":
            await ctx.child(tree, 1)

    items = ["delegates", "fine", "restarts", "fails later"]
    report = await app.batches.run(item, items, id="march", key=str)
    assert report.attention == ("delegates", "restarts", "fails later")
    assert report.counts == {"waiting": 2, "completed": 1, "failed": 1}


async def test_a_batch_reports_an_item_whose_child_is_paused(app, worker):
    @app.workflow
    async def child(ctx):
        await ctx.wait_for("go")

    @app.workflow
    async def item(ctx, name: str):
        await ctx.child(child)

    assert (await app.batches.run(item, ["a"], id="march", key=str)).attention == ()
    (waiter,) = await app.runs.list(workflow="child")
    await app.runs.pause(waiter.id, by="ann")
    assert (await app.batches.report("march")).attention == ("a",)
