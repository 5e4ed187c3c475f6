"""Slots, priority, and fairness between tenants."""

import asyncio
import os

import pytest

from casework import Invalid, current_call

from support import PATIENCE, sql, until
from support.flow import status
from support.plans import multiply, scans
from support.races import as_a_race
from support.scenes import Gate, register_echo, rests, scripted


def register_noting(app, *names, **options):
    """Workflows that add their input to the returned list."""
    begun = []

    @app.step
    async def note(text: str) -> None:
        begun.append(text)

    for name in names:

        @app.workflow(name=name, **options)
        async def noting(ctx, text: str):
            await note(text)

    return begun


async def test_versions_share_the_slots_of_a_tenant_and_waiting_or_cancelling_frees_one(app):
    read = scripted(app.step, "read", *(gates := [Gate("") for _ in range(5)]))

    async def body(ctx):
        await read()
        await ctx.wait_for("never")

    @app.workflow(name="sync", version=1, concurrency=2)
    async def old(ctx):
        await body(ctx)

    @app.workflow(name="sync", version=2, concurrency=2)
    async def new(ctx):
        await body(ctx)

    order = enumerate([old, new, old, new])
    runs = [await app.start(workflow, priority=-place) for place, workflow in order]
    async with app.worker():
        await gates[1].entered()
        await app.for_tenant("other").start(new)
        await gates[2].entered()
        assert [await status(app, run) for run in runs] == ["running"] * 2 + ["queued"] * 2
        assert "slot" in (await app.runs.get(runs[2].id)).reason
        await app.runs.cancel(runs[0].id)
        await gates[3].entered()
        assert await status(app, runs[3]) == "queued"
        gates[3].open()
        await gates[4].entered()
        assert [await status(app, run) for run in runs[1:]] == ["running", "waiting", "running"]


async def test_a_run_with_the_only_slot_can_await_a_child_of_its_own_workflow(app, t):
    @app.workflow(concurrency=1)
    async def count(ctx, left: int) -> int:
        return left and 1 + await ctx.child(count, left - 1)

    run = await app.start(count, 3)
    await t.idle()
    assert await run.result(0) == 3


async def test_higher_priority_starts_first_and_then_the_older(app, clock):
    begun = register_noting(app, "a", "b")
    runs = []
    for text, priority in [("a1", 0), ("b2", 0), ("a3", -1), ("b4", 5), ("a5", 9), ("a6", 0)]:
        runs.append(await app.start(text[0], text, priority=priority))
        clock.advance(seconds=1)
    async with app.worker(concurrency=1):
        await runs[2].result(PATIENCE)
    assert begun == ["a5", "b4", "a1", "b2", "a6", "a3"]
    with pytest.raises(Invalid, match="priority"):
        await app.start("a", "a7", priority="high")


@pytest.mark.parametrize("room", [1, 2])
async def test_tenants_take_turns_whatever_their_backlog_and_priority(app, room):
    begun, runs = register_noting(app, "note"), []
    for tenant, count, priority in [("a", 12, 9), ("b", 12, 9), ("c", 2, 0)]:
        acting = app.for_tenant(tenant)
        runs += [await acting.start("note", tenant, priority=priority) for _ in range(count)]
    async with app.worker(concurrency=room):
        await asyncio.gather(*(run.result(PATIENCE) for run in runs))
    assert begun[:10].count("c") == 2


async def test_a_tenant_without_a_free_slot_does_not_hold_up_those_after_it(app):
    read = scripted(app.step, "read", Gate(), Gate(), "read")

    @app.workflow(concurrency=1)
    async def sync(ctx):
        return await read()

    async with app.worker(concurrency=3):
        for tenant in "aabb":
            await app.for_tenant(tenant).start(sync)
        await until(lambda: len(read.calls) == 2)
        assert await (await app.for_tenant("c").start(sync)).result(PATIENCE) == "read"
    assert sorted(call.tenant for call in read.calls) == ["a", "b", "c"]


@pytest.mark.parametrize("analysed", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_claiming_does_not_read_through_a_backlog(app, db, costs, analysed):
    read = scripted(app.step, "read", held := Gate())
    register_echo(app)

    @app.workflow(concurrency=1)
    async def sync(ctx):
        await read()

    await app.start(sync, priority=1)
    backlog = await app.start(sync, exclusive="E")
    multiply(db, "runs", f"id = '{backlog.id}'", id="'more' || i", exclusive="'E' || i")
    if analysed:
        sql(db, "ANALYZE")
    costs.clear()
    async with app.worker():
        await held.entered()
        other = app.for_tenant("zeta")
        await (await other.start("echo", exclusive="E")).result(PATIENCE)
        await rests(other, await other.start("echo"))
        assert (await app.runs.find(exclusive="E")).id == backlog.id
        assert any("SKIP LOCKED" in query for _, query in costs)
        assert scans(costs) == []


@pytest.mark.slow
@as_a_race
async def test_racing_workers_never_exceed_the_slots(app, db, race, tmp_path):
    (at_work := tmp_path / "at work").mkdir()

    def register(app):
        @app.step
        async def count() -> int:
            (mark := at_work / current_call().run_id).touch()
            await asyncio.sleep(0.01)
            found = len(os.listdir(at_work))
            mark.unlink()
            return found

        @app.workflow(concurrency=2)
        async def sync(ctx) -> int:
            return await count()

    async def start(app, racer, round_):
        return await (await app.start("sync")).result(PATIENCE)

    rounds = await race(db, start, register=register, workers=True)
    assert {count for outcomes in rounds for count in outcomes} <= {1, 2}
