import asyncio
from datetime import UTC, datetime, timedelta, timezone

import pytest

from casework import App, RunFailed

from support import reaches, until
from support.races import RACERS, as_a_race
from support.scenes import only_call, rests


@pytest.mark.parametrize("how", ["duration", "instant", "asyncio"])
async def test_a_timer_fires_at_its_microsecond_and_not_before(app, worker, clock, how):
    delay = timedelta(seconds=60, microseconds=1)
    due = clock.now + delay

    @app.workflow
    async def nap(ctx):
        if how == "asyncio":
            await asyncio.sleep(delay.total_seconds())
        else:
            await ctx.sleep(
                delay if how == "duration" else due.astimezone(timezone(timedelta(hours=9)))
            )
        return ctx.now()

    run = await app.start(nap)
    await rests(app, run)
    clock.advance(seconds=60)
    assert (await rests(app, run)).status == "waiting"
    clock.advance(microseconds=1)
    assert await run.result() == due


async def test_a_replay_neither_adds_a_timer_nor_moves_it(app, clock):
    @app.workflow
    async def nap(ctx):
        await ctx.sleep(timedelta(hours=3))

    run, due = await app.start(nap), clock.now + timedelta(hours=3)
    for _ in range(3):
        await app.runs.pause(run.id)
        await app.runs.resume(run.id)
        async with app.worker():
            await reaches(app, run, "waiting")
        assert (await only_call(app, run)).due == due
        clock.advance(hours=1)
    async with app.worker():
        await run.result()


async def test_timers_that_fell_due_during_downtime_fire_in_the_order_of_their_times(app, clock):
    @app.workflow
    async def naps(ctx):
        woken = []

        async def nap(seconds):
            await ctx.sleep(seconds)
            woken.append(seconds)

        await asyncio.gather(nap(30), nap(10), nap(20))
        return woken

    run = await app.start(naps)
    async with app.worker():
        await reaches(app, run, "waiting")
    clock.advance(days=1)
    async with app.worker():
        assert await run.result() == [10, 20, 30]


async def test_a_time_that_has_passed_does_not_wait(app, worker, clock):
    @app.workflow
    async def nap(ctx):
        for past in [0, -5, ctx.now().replace(year=1900)]:
            await ctx.sleep(past)
        return ctx.now()

    assert await (await app.start(nap)).result() == clock.now


async def test_an_instant_without_a_zone_is_refused(app, worker):
    @app.workflow
    async def nap(ctx):
        await ctx.sleep(datetime(2031, 1, 1))

    with pytest.raises(RunFailed, match="no time zone"):
        await (await app.start(nap)).result()


@as_a_race
@pytest.mark.slow
async def test_a_due_timer_fires_once_however_many_workers_look(app, db, clock, race, tmp_path):
    woken = tmp_path / "woken"

    def register(app):
        @app.step
        async def note(run_id, nap):
            with woken.open("a") as file:
                print(run_id, nap, file=file)

        @app.workflow
        async def naps(ctx, began):
            for nap in range(1, 4):
                await ctx.sleep(began + timedelta(hours=nap))
                await note(ctx.run_id, nap)

    register(app)
    began = clock.now
    async with app.worker():
        runs = [await app.start("naps", began) for _ in range(RACERS)]
        for run in runs:
            await reaches(app, run, "waiting")

    async def move_the_clock(app, racer, round_):
        clock.now = began + timedelta(hours=round_ + 1)
        await until_noted(f"{runs[racer].id} {round_ + 1}")
        if round_ == 2:
            await app.runs.result(runs[racer].id)

    def until_noted(line):
        return until(lambda: woken.exists() and line in woken.read_text())

    await race(db, move_the_clock, clock=clock, register=register, workers=True, rounds=3)
    expected = [f"{run.id} {nap}" for run in runs for nap in range(1, 4)]
    assert sorted(woken.read_text().splitlines()) == sorted(expected)
    for run in runs:
        timers = [call for call in await app.runs.history(run.id) if call.kind == "timer"]
        assert [timer.ended_at for timer in timers] == [timer.due for timer in timers]


async def test_by_the_system_clock_a_timer_is_never_early(db):
    async with App(db) as app, app.worker():

        @app.workflow
        async def nap(ctx):
            await ctx.sleep(0.05)

        before = datetime.now(UTC)
        await (await app.start(nap)).result()
        assert datetime.now(UTC) >= before + timedelta(seconds=0.05)
