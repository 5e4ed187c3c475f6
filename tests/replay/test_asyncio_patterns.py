import asyncio
import random
from contextlib import suppress

import pytest

from casework import AlreadyFinal, RunCancelled

from support import until
from support.replay import World, finish, force_rebuilds, outcome
from support.replay_patterns import PATTERNS
from support.replay_programs import Interpreter, generate


async def test_a_forced_rebuild_follows_every_outcome(app, rebuilt):
    world = World(app)

    @app.workflow
    async def chain(ctx):
        world.saw("began")
        return [await world.pay(name) for name in "abc"]

    async with app.worker():
        run = await app.start(chain)
        assert await run.result() == ["a#0", "b#1", "c#2"]
    # Each new life replays what the last one saw, and takes in one more outcome.
    assert [len(life) for life in world.lives(run)] == [1, 2, 3, 4, 4]


async def test_without_forcing_a_busy_run_is_executed_once(app):
    world, lives = World(app), []

    @app.workflow
    async def chain(ctx):
        lives.append(ctx.run_id)
        return [await world.pay(name) for name in "abc"]

    assert await finish(app, chain) == ["a#0", "b#1", "c#2"]
    assert len(lives) == 1


async def replay_all(app, world, body, cases):
    """Runs the body once for each case, side by side, and audits every run."""

    @app.workflow
    async def exercise(ctx, case):
        world.saw("began")
        return world.saw(await body(ctx, case))

    async with app.worker(concurrency=4):
        runs = [await app.start(exercise, case) for case in cases]
        results = [await outcome(run) for run in runs]
    for case, run, result in zip(cases, runs, results, strict=True):
        try:
            assert result in world.story(run)
            assert len(world.lives(run)) > 1
            world.audit(run)
        except AssertionError as failure:
            failure.add_note(f"in the case {case!r}")
            raise


@pytest.mark.parametrize("seeds", [1, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("one_at_a_time", [True, False], ids=["each outcome", "each commit"])
@pytest.mark.timeout(600)
async def test_every_pattern_replays_as_it_first_ran(live_app, monkeypatch, one_at_a_time, seeds):
    force_rebuilds(monkeypatch, one_at_a_time=one_at_a_time)
    world = World(live_app, seeds)
    names = list(PATTERNS) * seeds
    await replay_all(live_app, world, lambda ctx, name: PATTERNS[name](ctx, world), names)


@pytest.mark.parametrize(
    "seeds",
    [range(10), *(pytest.param(range(n, n + 100), marks=pytest.mark.slow) for n in (100, 200))],
    ids=str,
)
@pytest.mark.parametrize("one_at_a_time", [True, False], ids=["each outcome", "each commit"])
@pytest.mark.timeout(600)
async def test_random_programs_replay_as_they_first_ran(
    live_app, monkeypatch, one_at_a_time, seeds
):
    force_rebuilds(monkeypatch, one_at_a_time=one_at_a_time)
    world = World(live_app, seeds[0])
    await replay_all(
        live_app, world, lambda ctx, seed: Interpreter(ctx, world).run(generate(seed)), seeds
    )


@pytest.mark.parametrize("seeds", [4, pytest.param(80, marks=pytest.mark.slow)])
@pytest.mark.timeout(600)
async def test_random_programs_replay_through_pauses_and_a_cancel(live_app, rebuilt, seeds):
    app, world = live_app, World(live_app)

    @app.workflow
    async def exercise(ctx, seed):
        world.saw("began")
        await Interpreter(ctx, world).run(generate(seed))

    async with app.worker():
        for seed in range(seeds):
            run, chance = await app.start(exercise, seed), random.Random(seed)
            await until(lambda run=run: world.lives(run))
            with suppress(AlreadyFinal):
                for steer in (app.runs.pause, app.runs.resume, app.runs.pause, app.runs.cancel):
                    await asyncio.sleep(chance.random() * 0.02)
                    await steer(run.id, by="ann")
            assert isinstance(await outcome(run), RunCancelled | None), f"seed {seed}"
            world.audit(run)


async def test_tasks_hash_apart_and_alike_in_every_replay(app, witness, rebuilt):
    @app.workflow
    async def spawn(ctx):
        async def family():
            return [hash(asyncio.create_task(asyncio.sleep(0))) for _ in range(30)]

        families = await asyncio.gather(*(family() for _ in range(30)))
        hashes = witness.saw([number for each in families for number in each])
        await ctx.sleep(0)
        return hashes

    async with app.worker():
        run = await app.start(spawn)
        hashes = await run.result()
    assert witness.story(run) == [hashes]
    assert len(set(hashes)) == 900  # equal hashes would make a set of tasks quadratic
