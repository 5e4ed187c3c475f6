"""Timers: they stay put, and fire once."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Any

from casework.api.app import App
from casework.engine.context import Context
from casework.testing.conformance.checks import Subject, same
from casework.testing.conformance.environment import Environment, together

checks = Subject("timers")


@checks.add("every restart pushes a reminder further away")
async def a_replay_does_not_move_a_timer(env: Environment) -> None:
    @env.workflow
    async def sleeper(ctx: Context) -> None:
        async def answer() -> None:
            await ctx.wait_for("ping")
            await ctx.events.send("pong", id="pong", keep_for=0)

        await asyncio.gather(ctx.sleep(3600), answer())

    async def timers() -> list[datetime | None]:
        return [call.due for call in await env.app.runs.history(run.id) if call.kind == "timer"]

    async with env.working():
        run = await env.waiting(sleeper)
    armed = await timers()
    same(len(armed), 1, "timers")
    async with env.working():
        await env.app.events.send("ping")
        while not await env.app.events.dead():
            await asyncio.sleep(0.005)
    same(await timers(), armed, "the timers after a replay")


@checks.add("a reminder or a payment goes out twice, or before its time")
async def racing_workers_fire_a_timer_once(env: Environment) -> None:
    fired: list[tuple[str, bool]] = []

    def build(app: App) -> Any:
        @app.step
        async def ring(run_id: str, due: datetime) -> None:
            fired.append((run_id, datetime.now(UTC) >= due))

        async def alarm(ctx: Context, due: datetime) -> None:
            await ctx.sleep(due)
            await ring(ctx.run_id, due)

        return alarm

    alarm, racers = env.define(build), await env.racers()
    async with env.working(*racers, concurrency=1):
        for _ in range(4):
            due = datetime.now(UTC) + timedelta(seconds=0.3)
            runs = await together(*(app.start(alarm, due) for app in racers))
            await together(*(run.result() for run in runs))
            same(len(fired), len(runs), "timers fired")
            same(set(fired), {(run.id, True) for run in runs}, "each run, and whether it was time")
            fired.clear()
