"""The journal: one start a key, one owner a run, and a chain that shows tampering."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

from casework.api.app import App
from casework.clock import system_clock
from casework.engine.context import Context
from casework.errors import Conflict, Corrupt
from casework.runs import ownership
from casework.testing.conformance.checks import Subject, refused, same
from casework.testing.conformance.environment import ROUNDS, Environment, together

checks = Subject("journal")


@checks.add("an invoice that arrives twice is paid twice")
async def racing_starts_with_a_key_make_one_run(env: Environment) -> None:
    @env.workflow
    async def idle(ctx: Context, amount: int) -> None: ...

    racers = await env.racers()
    for key in map(str, range(ROUNDS)):
        runs = await together(*(app.start(idle, 1, key=key) for app in racers))
        same(len({run.id for run in runs}), 1, "runs for one key")
        same(sum(run.created for run in runs), 1, "racers told that they created it")
    await refused(Conflict, env.app.start(idle, 2, key="0"), "the key with another input")


@checks.add("a restart repeats a payment")
async def a_replay_repeats_no_effect(env: Environment) -> None:
    paid: list[int] = []

    def build(app: App) -> Any:
        @app.effect
        async def pay() -> int:
            paid.append(1)
            return len(paid)

        async def settle(ctx: Context) -> int:
            receipt = await pay()
            await ctx.wait_for("confirmed")
            return receipt

        return settle

    settle, (first, second) = env.define(build), await env.racers(2)
    async with env.working(first):
        run = await env.waiting(settle)
    async with env.working(second):
        await second.events.send("confirmed")
        same((await run.result(), len(paid)), (1, 1), "the receipt, and the payments")


@checks.add("a worker that was given up for dead wakes, and carries on beside its successor")
async def a_displaced_worker_is_fenced_out(env: Environment) -> None:
    readers: asyncio.Queue[asyncio.Future[str]] = asyncio.Queue()
    paid: list[str] = []

    def build(app: App) -> Any:
        @app.step
        async def read() -> str:
            readers.put_nowait(answer := asyncio.get_running_loop().create_future())
            reading: str = await answer
            return reading

        @app.effect
        async def pay(reading: str) -> None:
            paid.append(reading)

        async def settle(ctx: Context) -> None:
            await pay(await read())

        return settle

    settle, (old, new) = env.define(build), await env.racers(2)
    async with AsyncExitStack() as displaced:
        await displaced.enter_async_context(env.working(old, concurrency=1))
        run = await old.start(settle)
        stale = await readers.get()
        worker = (await old.runs.history(run.id))[0].attempts[0].worker
        # What another worker does once a lease has run out, but to the kit's own worker only.
        await env.database.write(
            lambda tx: ownership.dismiss(tx, worker, system_clock(), died=False, if_expired=False)
        )
        async with env.working(new):
            fresh = await readers.get()
            if not stale.done():  # else its worker has noticed, and given the run up
                stale.set_result("stale")
            await asyncio.sleep(0.3)
            await displaced.aclose()
            same(paid, [], "payments by the displaced worker")
            fresh.set_result("fresh")
            await run.result()
    same(paid, ["fresh"], "payments")
    await new.runs.verify(run.id)


@checks.add("an audit accepts a history that somebody has rewritten")
async def tampering_breaks_the_chain(env: Environment) -> None:
    @env.workflow
    async def brief(ctx: Context) -> int:
        await ctx.events.send("note")
        return 1

    forgeries: dict[str, tuple[Any, ...]] = {
        "a changed record": ("journal", "at = at + 1", "seq = 2 AND run_id = ?"),
        "a changed payload": ("journal", "body = ?", "seq = 1 AND run_id = ?", b"{}"),
        "a removed record": ("journal", "run_id = 'gone'", "seq = 2 AND run_id = ?"),
        "a cut tail": ("journal", "run_id = 'cut'", "seq > 2 AND run_id = ?"),
    }
    async with env.working():
        runs = [await env.app.start(brief) for _ in forgeries]
        await together(*(run.result() for run in runs))
    for run, (what, forgery) in zip(runs, forgeries.items(), strict=True):
        await env.app.runs.verify(run.id)
        await env.damage(*forgery, run.id)
        await refused(Corrupt, env.app.runs.verify(run.id), what)
