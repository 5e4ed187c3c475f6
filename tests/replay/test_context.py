"""What `ctx` gives is the same in every replay, and what it does happens once."""

import asyncio
import logging
from datetime import timedelta

import anyio
import pytest

from casework import CaseworkError, Invalid, RunFailed

from support import reaches, sql, until
from support.replay import finish


async def test_now_is_the_time_of_the_last_outcome(app, clock, witness, rebuilt):
    began = clock()

    @app.step
    async def take_a_minute():
        clock.advance(minutes=1)

    @app.workflow
    async def watch(ctx):
        for _ in range(3):
            witness.saw((ctx.now(), asyncio.get_running_loop().time()))
            await take_a_minute()

    async with app.worker():
        run = await app.start(watch)
        await run.result()
    minutes = [began + timedelta(minutes=n) for n in range(3)]
    assert witness.story(run) == [(moment, moment.timestamp()) for moment in minutes]


async def test_now_does_not_go_back_with_a_small_step_of_the_clock(app, clock, rebuilt):
    @app.step
    async def set_back():
        clock.advance(minutes=-1)

    @app.workflow
    async def watch(ctx):
        before = ctx.now()
        await set_back()
        return ctx.now() - before

    assert await finish(app, watch) == timedelta(0)


async def test_the_loops_time_is_never_before_a_timer_that_has_fired(live_app, rebuilt):
    @live_app.workflow
    async def watch(ctx):
        early = []
        for seconds in (1e-9, 4e-7, 1.4e-6, 0.001 / 3, 0.0010004):
            with anyio.move_on_after(seconds) as scope:
                await anyio.sleep_forever()
            early.append(anyio.current_time() < scope.deadline)
        return early

    assert await finish(live_app, watch) == [False] * 5


async def test_uuids_and_random_numbers_replay_and_never_repeat(app, witness, rebuilt):
    @app.workflow
    async def draw(ctx):
        async def branch():
            for _ in range(2):
                witness.saw((ctx.uuid(), ctx.random()))
                await ctx.sleep(0)

        await asyncio.gather(branch(), asyncio.wait_for(branch(), 60))
        await branch()

    async with app.worker():
        runs = [await app.start(draw) for _ in range(2)]
        for run in runs:
            await run.result()
    uuids, numbers = zip(*(each for run in runs for each in witness.story(run)), strict=True)
    assert len(set(uuids)) == len(set(numbers)) == 12
    assert {each.version for each in uuids} == {4}
    assert all(0 <= number < 1 for number in numbers)


async def test_the_log_is_silent_in_a_replay_and_while_a_run_is_dropped(app, rebuilt, caplog):
    caplog.set_level(logging.INFO, "casework.workflow")

    @app.workflow
    async def chatter(ctx):
        try:
            for number in range(3):
                ctx.log.info("line %d", number)
                await ctx.sleep(0)
        finally:
            ctx.log.info("done")
        return ctx.run_id

    run_id = await finish(app, chatter)
    assert [(line.message, line.run_id) for line in caplog.records] == [
        (text, run_id) for text in ("line 0", "line 1", "line 2", "done")
    ]


async def test_ctx_is_refused_inside_a_call(app):
    @app.step(ignore="ctx")
    async def peek(ctx):
        return ctx.uuid()

    @app.workflow
    async def leak(ctx):
        await peek(ctx)

    with pytest.raises(RunFailed, match="ctx works only in its own workflow"):
        await finish(app, leak)


async def test_each_send_happens_once_and_keeps_its_first_answer(db, app, witness, rebuilt):
    @app.workflow
    async def send(ctx):
        for options in ({}, {}, {"id": "e-1"}, {"id": "e-1"}):
            witness.saw(await ctx.events.send("tick", None, "same", **options))
        return len({(await ctx.wait_for("tick")).id for _ in range(3)})

    async with app.worker():
        run = await app.start(send)
        assert await run.result(timeout=30) == 3
    assert witness.story(run) == ["buffered", "buffered", "buffered", "duplicate"]
    assert sql(db, "SELECT count(*) FROM events") == [(3,)]


async def test_reads_and_refusals_replay_after_the_data_has_changed(app, clock, witness, rebuilt):
    @app.workflow
    async def tidy(ctx):
        witness.saw([(letter.id, letter.payload) for letter in await ctx.events.dead()])
        try:
            await ctx.events.resend("late")
        except CaseworkError as refusal:
            witness.saw(type(refusal).__name__)
        await ctx.wait_for("go")

    async def leave_dead(event_id):
        await app.events.send("lost", None, (1, b"x"), id=event_id, keep_for=1)
        clock.advance(seconds=2)

    await leave_dead("early")
    async with app.worker():
        run = await app.start(tidy)
        await reaches(app, run, "waiting")
        await leave_dead("late")
        await app.events.send("go")
        await run.result(timeout=30)
    assert witness.story(run) == [[("early", (1, b"x"))], "NotFound"]
    assert len(await app.events.dead()) == 2


async def test_a_payload_that_does_not_fit_is_refused_alike_in_a_replay(app, witness, rebuilt):
    @app.workflow
    async def count(ctx):
        while True:
            try:
                return (await ctx.wait_for("count", payload=int)).payload
            except Invalid as misfit:
                witness.saw(str(misfit))

    await app.events.send("count", None, "many", id="bad")
    await app.events.send("count", None, "7")
    async with app.worker():
        run = await app.start(count)
        assert await run.result(timeout=30) == 7
    (refusal,) = witness.story(run)
    assert "'bad'" in refusal


async def test_identical_children_are_each_started_once(app, witness, rebuilt):
    @app.workflow
    async def child(ctx, same):
        return ctx.run_id

    @app.workflow
    async def parent(ctx):
        first = witness.saw(await asyncio.gather(*(ctx.child(child, 1) for _ in range(3))))
        return [*first, await ctx.child(child, 1)]

    async with app.worker():
        run = await app.start(parent)
        ids = await run.result(timeout=30)
    assert witness.story(run) == [ids[:3]]
    assert sorted(ids) == sorted(each.id for each in await app.runs.list(workflow="child"))


@pytest.mark.parametrize("child_pays", [True, False])
async def test_a_timeout_around_a_child_raises_only_if_the_child_was_cancelled(
    app, clock, either_way, child_pays
):
    paid, release = [], asyncio.Event()

    @app.effect
    async def pay(what):
        paid.append(what)
        await release.wait()
        return what

    @app.workflow
    async def child(ctx):
        return await (pay("child") if child_pays else ctx.wait_for("never"))

    @app.workflow
    async def parent(ctx):
        try:
            return await asyncio.wait_for(ctx.child(child), 5)
        except TimeoutError:
            return await pay("fallback")

    async with app.worker():
        run = await app.start(parent)
        (started,) = await until(lambda: app.runs.list(parent=run.id))
        await until(lambda: app.runs.history(started.id))
        await until(lambda: paid or not child_pays)
        clock.advance(seconds=5)
        await until(lambda: app.runs.interventions(started.id))
        release.set()
        assert [await run.result(timeout=30)] == paid == ["child" if child_pays else "fallback"]
