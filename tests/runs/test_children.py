import asyncio
from dataclasses import dataclass

import pytest

from casework import Invalid, NotFound, RunCancelled, RunFailed

from support import reaches, until
from support.races import as_a_race
from support.scenes import register_echo, rests, scripted


@dataclass
class Line:
    cents: int


def register_chain(app, refund=None):
    """`chain(n)` has a descendant at each of `n` levels, and the last one waits for an event."""

    @app.workflow
    async def chain(ctx, below: int):
        try:
            return (
                await ctx.child(chain, below - 1) if below else (await ctx.wait_for("go")).payload
            )
        except asyncio.CancelledError:
            if refund:
                await refund(str(below))
            raise


async def start_chain(app, below):
    """The runs from the top down, once all of them wait."""
    runs = [await app.start("chain", below, by="alice")]
    for _ in range(below):
        runs += await until(lambda parent=runs[-1].id: app.runs.list(parent=parent))
    for run in runs:
        await reaches(app, run, "waiting")
    return runs


async def test_a_child_takes_and_returns_values_by_its_annotations(app, worker):
    @app.workflow
    async def double(ctx, line: Line) -> Line:
        return Line(line.cents * 2)

    @app.workflow
    async def total(ctx):
        lines = await asyncio.gather(
            ctx.child(double, Line(1)),
            ctx.child(double, Line(1)),
            ctx.child("double", {"cents": 3}),
        )
        return [line.cents for line in lines]

    run = await app.start(total)
    assert await run.result() == [2, 2, 6]
    linked = {call.child_id for call in await app.runs.history(run.id)}
    assert {child.id for child in await app.runs.list(parent=run.id)} == linked
    assert len(linked) == 3


async def test_no_replay_starts_a_second_child_and_the_tree_can_be_listed(app):
    register_chain(app)
    async with app.worker():
        top, middle, bottom = await start_chain(app, 2)
    assert (top.id, middle.id) == (middle.parent_id, bottom.parent_id)
    assert middle.id in (await app.runs.get(top.id)).reason
    await app.events.send("go", payload=5)
    async with app.worker():
        assert await top.result() == 5

    assert len(await app.runs.list()) == 3
    assert {run.id for run in await app.runs.list(ancestor=top.id)} == {middle.id, bottom.id}
    assert not await app.runs.list(ancestor=bottom.id)


async def test_the_parent_is_told_that_its_child_failed(app, worker):
    @app.workflow
    async def buggy(ctx):
        raise KeyError("vendor")

    @app.workflow
    async def parent(ctx):
        try:
            await ctx.child(buggy)
        except RunFailed as failure:
            return failure.run_id, failure.error

    run = await app.start(parent)
    told = await run.result()
    assert told == ((await app.runs.list(parent=run.id))[0].id, "KeyError")


@pytest.mark.parametrize("force", [False, True])
async def test_the_parent_is_told_that_its_child_was_cancelled(app, worker, force):
    register_chain(app)
    top, child = await start_chain(app, 1)
    await app.runs.cancel(child.id, force=force)
    with pytest.raises(RunFailed, match=f"RunCancelled.*{child.id}"):
        await top.result()


async def test_a_child_that_cannot_start_raises_in_the_parent_and_leaves_no_run(app, worker):
    register_chain(app)

    @app.workflow
    async def parent(ctx):
        with pytest.raises(NotFound):
            await ctx.child("missing")
        with pytest.raises(Invalid):
            await ctx.child("chain", "deep")

    await (await app.start(parent)).result()
    assert len(await app.runs.list()) == 1


async def test_cancelling_reaches_every_descendant_and_they_compensate_from_the_bottom(app, worker):
    refund = scripted(app.effect, "refund", "refunded")
    register_chain(app, refund)
    runs = await start_chain(app, 2)
    await app.runs.cancel(runs[0].id, by="bob", reason="withdrawn")
    with pytest.raises(RunCancelled):
        await runs[0].result()

    assert [call.run_id for call in refund.calls] == [run.id for run in reversed(runs)]
    for run in runs:
        assert (await app.runs.get(run.id)).status == "cancelled"
        assert [(i.by, i.reason) for i in await app.runs.interventions(run.id)] == [
            ("bob", "withdrawn")
        ]


async def test_force_ends_a_whole_tree_without_a_worker(app):
    register_chain(app)
    async with app.worker():
        runs = await start_chain(app, 2)
    await app.runs.cancel(runs[0].id, force=True)
    assert [run.status for run in await app.runs.list()] == ["cancelled"] * 3


async def test_a_child_started_to_compensate_is_not_cancelled(app, worker):
    register_chain(app)

    @app.workflow
    async def parent(ctx):
        try:
            await ctx.sleep(60)
        finally:
            await ctx.child("chain", 0)

    run = await app.start(parent)
    await reaches(app, run, "waiting")
    await app.runs.cancel(run.id)
    (child,) = await until(lambda: app.runs.list(parent=run.id))
    await app.runs.cancel(run.id)
    assert (await rests(app, child)).status == "waiting"
    await app.events.send("go")
    await reaches(app, run, "cancelled")
    await reaches(app, child, "completed")


async def test_a_timeout_around_a_child_cancels_it(app, worker, clock):
    register_chain(app)

    @app.workflow
    async def parent(ctx):
        try:
            return await asyncio.wait_for(ctx.child("chain", 1), 60)
        except TimeoutError:
            return "gave up"

    run = await app.start(parent)
    await until(lambda: app.runs.list(parent=run.id))
    clock.advance(seconds=60)
    assert await run.result() == "gave up"
    assert {each.status for each in await app.runs.list(ancestor=run.id)} == {"cancelled"}


async def test_a_parent_does_not_hold_the_only_slot_that_its_children_need(app):
    echo = register_echo(app)

    @app.workflow
    async def parent(ctx):
        return await asyncio.gather(*(ctx.child(echo, number) for number in range(5)))

    async with app.worker(concurrency=1):
        assert await (await app.start(parent)).result() == [0, 1, 2, 3, 4]


@as_a_race
@pytest.mark.slow
async def test_a_cancel_that_races_with_a_growing_tree_leaves_no_run_live(app, db, race):
    async def start_and_cancel(app, racer, round_):
        run = await app.start("chain", 3)
        await until(lambda: app.runs.list(parent=run.id))
        await app.runs.cancel(run.id, force=racer % 2)
        await run.result()

    rounds = await race(db, start_and_cancel, register=register_chain, workers=True, rounds=2)
    assert {type(outcome) for outcomes in rounds for outcome in outcomes} == {RunCancelled}
    register_chain(app)

    async def all_ended():
        return not await app.runs.list(status="active")

    async with app.worker():
        await until(all_ended)
    assert {run.status for run in await app.runs.list()} == {"cancelled"}


async def test_a_parent_that_fails_leaves_no_child_behind(app, worker):
    register_chain(app)
    read = scripted(app.step, "read", KeyError("vendor"))

    @app.workflow
    async def parent(ctx):
        await asyncio.gather(ctx.child("chain", 0), read())

    run = await app.start(parent)
    await reaches(app, run, "failed")
    assert [child.status for child in await app.runs.list(parent=run.id)] == ["cancelled"]


async def test_a_cancelled_parent_gets_the_result_of_a_child_that_had_paid(app, worker):
    pay = scripted(app.effect, "pay", ConnectionResetError())

    @app.workflow
    async def child(ctx):
        return await pay()

    @app.workflow
    async def parent(ctx):
        return await ctx.child(child)

    run = await app.start(parent)
    (stuck,) = await until(lambda: app.runs.list(status="needs_repair"))
    await app.runs.cancel(run.id)
    assert (await rests(app, run)).status == "waiting"
    await app.runs.repair(stuck.id, "succeeded", result="receipt", reason="seen")
    assert await run.result() == "receipt"
