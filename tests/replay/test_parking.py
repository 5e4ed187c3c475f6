"""A waiting run is only a row, and dropping one from memory makes no call."""

import asyncio
import gc
import threading
import weakref
from contextlib import suppress

import anyio
import pytest

from casework.engine.worker import cache

from support import reaches, until
from support.replay import keep_nothing_cached


class Ballast:
    pass


@pytest.fixture
def uncached(monkeypatch):
    keep_nothing_cached(monkeypatch)


async def test_a_waiting_run_holds_no_task_thread_or_memory(app):
    held, threads = weakref.WeakSet(), set()

    @app.workflow
    async def wait(ctx):
        held.add(ballast := Ballast())
        threads.add(threading.current_thread())
        await asyncio.gather(ctx.wait_for("go"), asyncio.sleep(60))
        return ballast is not None

    async def freed():
        await asyncio.sleep(0.4)  # a worker keeps a run for a moment, and collecting is slow
        gc.collect()
        return not held

    async with app.worker():
        idle = len(asyncio.all_tasks())
        runs = [await app.start(wait) for _ in range(10)]
        for run in runs:
            await reaches(app, run, "waiting")
        assert threads == {threading.current_thread()}
        await until(freed)
        await until(lambda: len(asyncio.all_tasks()) <= idle)


SLEEPS = {
    "sleep": lambda ctx: asyncio.sleep(3600),
    "ctx.sleep": lambda ctx: ctx.sleep(3600),
    "wait_for": lambda ctx: asyncio.wait_for(asyncio.Event().wait(), 3600),
    "ctx.wait_for": lambda ctx: ctx.wait_for("never", timeout=3600),
    "anyio": lambda ctx: anyio.sleep_until(anyio.current_time() + 3600),
}


@pytest.mark.parametrize("how", SLEEPS)
async def test_a_sleep_outlasts_its_worker_and_does_not_start_again(app, clock, how):
    @app.workflow
    async def wait(ctx):
        began = ctx.now()
        with suppress(TimeoutError):
            await SLEEPS[how](ctx)
        return (ctx.now() - began).total_seconds()

    async with app.worker():
        run = await app.start(wait)
        await reaches(app, run, "waiting", "10:00")
    clock.advance(seconds=3600)
    async with app.worker():
        assert await run.result(timeout=30) == 3600


async def in_finally(wait, undo):
    try:
        await wait()
    finally:
        await undo()


async def after_catching_everything(wait, undo):
    with suppress(BaseException):
        await wait()
    await undo()


async def in_a_group(wait, undo):
    async with asyncio.TaskGroup() as group:
        group.create_task(in_finally(wait, undo))


async def in_an_anyio_group(wait, undo):
    async def shielded():
        with anyio.CancelScope(shield=True):
            await undo()

    async with anyio.create_task_group() as group:
        group.start_soon(in_finally, wait, shielded)


async def in_a_generator(wait, undo):
    async def rows():
        try:
            yield
        finally:
            await undo()

    async for _ in rows():
        await wait()


async def in_a_new_task(wait, undo):
    await in_finally(wait, lambda: asyncio.shield(undo()))


@pytest.mark.parametrize(
    "cleanup",
    [
        in_finally,
        after_catching_everything,
        in_a_group,
        in_an_anyio_group,
        in_a_generator,
        in_a_new_task,
    ],
)
async def test_dropping_a_run_makes_no_call(app, uncached, cleanup, caplog):
    made, loops, unwound = [], [], []

    @app.step
    async def note():
        made.append("note")

    @app.effect
    async def refund():
        made.append("refund")

    @app.workflow
    async def wait(ctx):
        async def undo():
            loops.append(asyncio.get_running_loop())
            await asyncio.gather(note(), refund(), ctx.events.send("undone"))

        try:
            await cleanup(lambda: ctx.wait_for("go"), undo)
        finally:
            unwound.append(True)

    async with app.worker():
        run = await app.start(wait)
        await until(lambda: unwound)
        await reaches(app, run, "waiting")
    assert made == []
    assert [call.name for call in await app.runs.history(run.id)] == ["go"]
    await app.events.send("go")
    async with app.worker():
        await run.result(timeout=30)
    assert sorted(made) == ["note", "refund"]
    assert asyncio.get_running_loop() not in loops
    assert "swallowed" not in caplog.text


async def test_a_task_that_swallows_every_cancellation_is_kept_and_logged(app, uncached, caplog):
    ended = []

    @app.workflow
    async def stubborn(ctx):
        try:
            while True:
                try:
                    return (await ctx.wait_for("go")).payload
                except BaseException:
                    continue
        finally:
            ended.append(ctx.now())

    async with app.worker():
        run = await app.start(stubborn)
        await until(lambda: f"run {run.id}: 1 task(s) swallowed" in caplog.text)
        gc.collect()
        assert ended == []
        await app.events.send("go", None, "arrived")
        assert await run.result(timeout=30) == "arrived"
    assert len(ended) == 1


async def test_a_parent_that_is_dropped_leaves_its_child_running(app, uncached):
    unwound = []

    @app.workflow
    async def child(ctx):
        return (await ctx.wait_for("go")).payload

    @app.workflow
    async def parent(ctx):
        try:
            return await asyncio.wait_for(ctx.child(child), 60)
        finally:
            unwound.append(True)

    async with app.worker():
        run = await app.start(parent)
        await until(lambda: unwound)
        await app.events.send("go", None, "arrived")
        assert await run.result(timeout=30) == "arrived"


@pytest.mark.parametrize(("most_bytes", "replays"), [(2**20, 0), (10_000, 1)])
async def test_a_long_run_stays_in_memory_for_longer_within_a_bound(
    app, monkeypatch, most_bytes, replays
):
    monkeypatch.setattr(cache, "MIN_SECONDS", 0)
    monkeypatch.setattr(cache, "_SECONDS_A_RECORD", 10)
    monkeypatch.setattr(cache, "MAX_BYTES", most_bytes)
    entered = []

    @app.step
    async def read(page):
        return page

    @app.workflow
    async def long(ctx):
        entered.append(1)
        await asyncio.gather(*map(read, range(10)))
        await ctx.wait_for("go")

    async with app.worker() as worker:
        await reaches(app, run := await app.start(long), "waiting")
        worker._cache.expire()
        await app.events.send("go")
        await run.result(30)
    assert len(entered) == 1 + replays
