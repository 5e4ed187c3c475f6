"""Stopping a job: the wish is stored, and only an observation ends the call."""

import asyncio

import pytest

from casework import App, Limits, Observation, RunFailed

from support import reaches, until
from support.flow import calls, farm, status
from support.scenes import Gate, rests, scripted, start_calling


@pytest.mark.parametrize("force", [False, True])
async def test_cancel_is_called_until_an_observation_confirms_the_end(app, t, force):
    world, tidy = farm(app), scripted(app.effect, "tidy", "done")
    world.obeys = False

    @app.workflow
    async def film(ctx):
        try:
            await world.render()
        finally:
            await tidy()

    run = await app.start(film)
    await t.idle()
    await app.runs.cancel(run.id, force=force)
    await t.advance(120)
    assert len(world.cancels) >= 3
    assert (await status(app, run), tidy.calls) == ("waiting", [])
    assert "to stop" in (await app.runs.get(run.id)).reason
    world.obeys = True
    await t.advance(60)
    assert (await status(app, run), len(tidy.calls)) == ("cancelled", 0 if force else 1)
    assert (await calls(app, run))[0] == ("render", "cancelled")


@pytest.mark.parametrize(
    ("verdict", "result"),
    [
        (Observation.succeeded(9), 9),
        (Observation.cancelled(), "fallback"),
        (Observation.retryable("drained"), "fallback"),
    ],
)
async def test_a_timeout_falls_back_only_once_the_job_has_ended_undone(app, t, verdict, result):
    world = farm(app)
    world.obeys = False

    @app.workflow
    async def film(ctx):
        try:
            async with asyncio.timeout(90):
                outcome = await world.render()
        except TimeoutError:
            outcome = "fallback"
        await ctx.sleep(1)
        return outcome

    run = await app.start(film)
    await t.advance(120)
    assert await status(app, run) == "waiting"
    world.seen["job-1"] = verdict
    await t.advance(120)
    assert (await run.result(0), list(world.jobs)) == (result, ["job-1"])


@pytest.mark.parametrize("force", [False, True])
async def test_a_cancel_during_submit_stops_the_job_that_comes_of_it(app, t, force):
    world = farm(app, submitting := Gate())
    run = await start_calling(app, world.render)
    await submitting.entered()
    await app.runs.cancel(run.id, force=force)
    submitting.open()
    await t.idle()
    assert (await status(app, run), set(world.cancels)) == ("cancelled", {"job-1"})


async def test_a_cancel_during_a_look_does_not_wait_for_the_next(app, t):
    world = farm(app, every=86_400)
    run = await start_calling(app, world.render)
    await t.idle()
    world.seen["job-1"] = looking = Gate(Observation.running())
    a_day = asyncio.create_task(t.advance(86_400))
    await looking.entered()
    await app.runs.cancel(run.id)
    await reaches(app, run, "waiting", "to stop")
    await rests(app, run)
    looking.open()
    await a_day
    await t.idle()
    assert await status(app, run) == "cancelled"


async def test_a_passed_deadline_and_a_cancelled_parent_stop_their_jobs(app, t):
    world = farm(app)

    @app.workflow
    async def film(ctx):
        await world.render()

    @app.workflow
    async def season(ctx):
        await ctx.child(film)

    late, parent = await app.start(film, limits=Limits(deadline=90)), await app.start(season)
    await t.idle()
    await app.runs.cancel(parent.id)
    await t.advance(90)
    with pytest.raises(RunFailed, match="deadline"):
        await late.result(0)
    assert (await status(app, parent), set(world.cancels)) == ("cancelled", {"job-1", "job-2"})


async def test_a_job_is_observed_and_stopped_when_its_workflow_is_gone(app, db, clock):
    old, new = farm(app), farm(deployed := App(db, clock=clock))

    @app.workflow(version=1)
    async def film(ctx):
        await old.render()

    async with app.worker():
        runs = [await app.start(film) for _ in range(2)]
        for run in runs:
            await reaches(app, run, "waiting")
    done, stopped = [(await app.runs.history(run.id))[0].receipt for run in runs]
    new.seen |= {done: Observation.succeeded(5), stopped: Observation.running()}
    clock.advance(seconds=60)
    async with deployed, deployed.worker():
        await app.runs.cancel(runs[1].id, force=True)
        await until(lambda: clock.advance(seconds=60) or (done in new.looks and new.cancels))
        await reaches(app, runs[1], "cancelled")
        await reaches(app, runs[0], "queued", "no worker")
    assert await calls(app, runs[0]) == [("render", "succeeded")]
    assert (new.jobs, set(new.cancels)) == ({}, {stopped})


async def test_an_operation_keeps_its_locks_until_its_job_has_ended(app, t):
    world = farm(app, locks=["gpu"])
    first = await start_calling(app, world.render)
    await t.idle()
    await app.start("settle")
    await t.advance(120)
    assert list(world.jobs) == ["job-1"]
    await app.runs.cancel(first.id, force=True)
    await t.idle()
    assert list(world.jobs) == ["job-1", "job-2"]
