"""Flow: one run a name, no more runs than slots, one job an operation, and one retry a failure."""

import asyncio
from typing import Any

from casework.api.app import App
from casework.engine.context import Context
from casework.engine.definitions.operations import Observation
from casework.errors import Conflict
from casework.testing.conformance.checks import Subject, refused, require, same
from casework.testing.conformance.environment import ROUNDS, Environment, race, together

checks = Subject("flow")


async def _idle(ctx: Context) -> None: ...


@checks.add("two deploys to one site run at once")
async def one_of_racing_starts_gets_a_name(env: Environment) -> None:
    idle, racers = env.workflow(_idle), await env.racers()
    for name in map(str, range(ROUNDS)):
        runs = await race((app.start(idle, exclusive=name) for app in racers), Conflict)
        same(sum(run is not None for run in runs), 1, "runs with one name")
    await env.neighbour.start(idle, exclusive="0")


@checks.add("an outdated order goes on beside the one that replaced it")
async def racing_replacements_leave_one_run(env: Environment) -> None:
    idle, racers = env.workflow(_idle), await env.racers()
    for name in map(str, range(ROUNDS)):
        for _ in ("a free name", "a held name"):
            await together(*(app.start(idle, exclusive=name, replace=True) for app in racers))
            live = await env.app.runs.list(status="active")
            same(sum(run.exclusive == name for run in live), 1, "live runs with one name")


@checks.add("a system that takes two requests at once is sent more")
async def racing_workers_keep_within_the_slots(env: Environment) -> None:
    at_work: set[str] = set()
    counts: set[int] = set()

    def build(app: App) -> Any:
        @app.step
        async def work(run_id: str) -> None:
            at_work.add(run_id)
            counts.add(len(at_work))
            await asyncio.sleep(0.02)
            at_work.remove(run_id)

        async def sync(ctx: Context) -> None:
            await work(ctx.run_id)

        return sync

    sync, racers = env.define(build, concurrency=2), await env.racers()
    async with env.working(*racers):
        for _ in range(ROUNDS // 2):
            runs = await together(*(app.start(sync) for app in racers))
            await together(*(run.result() for run in runs))
            require(max(counts) <= 2, f"{max(counts)} runs were at work in 2 slots")


@checks.add("a job is submitted twice, or its result is lost")
async def racing_observers_end_a_job_once(env: Environment) -> None:
    submitted: list[int] = []

    def build(app: App) -> Any:
        class Render:
            async def submit(self, scene: int) -> int:
                submitted.append(scene)
                return scene

            async def observe(self, scene: int) -> Observation[int]:
                await asyncio.sleep(0.05)  # for other workers to look too
                return Observation.succeeded(scene)

            async def cancel(self, scene: int) -> None: ...

        # Workers find jobs by the operation's name, so that must be the kit's own too.
        render = app.operation(name=f"{env.tenant}.render", every=0.01)(Render)

        async def film(ctx: Context, scene: int) -> int:
            return await render(scene)

        return film

    film, racers = env.define(build), await env.racers()
    scenes = list(range(len(racers)))
    async with env.working(*racers):
        runs = await together(*(app.start(film, n) for n, app in enumerate(racers)))
        same(await together(*(run.result() for run in runs)), scenes, "results")
    same(sorted(submitted), scenes, "jobs submitted")


@checks.add("two operators retry a failed payment, and its history is ruined")
async def racing_retries_revive_a_run_once(env: Environment) -> None:
    @env.workflow
    async def failing(ctx: Context) -> None:
        raise LookupError

    racers = await env.racers()
    async with env.working():
        runs = [await env.app.start(failing) for _ in range(ROUNDS)]
        for run in runs:
            await env.reaches(run, "failed")
    for run in runs:
        await together(*(app.runs.retry(run.id, by="kit") for app in racers))
        same(len(await env.app.runs.interventions(run.id)), 1, "retries on record")
        await env.app.runs.verify(run.id)


@checks.add("a long-lived run loses its name as it restarts, and a second one starts")
async def a_restart_keeps_the_name(env: Environment) -> None:
    @env.workflow
    async def lasting(ctx: Context, lives: int) -> None:
        if lives:
            await ctx.restart(lives - 1)
        await ctx.wait_for("never")

    racers = await env.racers()
    async with env.working():
        await env.app.start(lasting, 2 * ROUNDS, exclusive="site")
        while not await env.app.runs.list(status="waiting"):
            starts = (app.start(lasting, 0, exclusive="site") for app in racers)
            await together(*(refused(Conflict, start, "a second start") for start in starts))
    same(len(await env.app.runs.list()), 2 * ROUNDS + 1, "runs")
