"""Events: identity, matching, timeouts, addresses and dead letters."""

import asyncio
from typing import Any

from casework.api.app import App
from casework.engine.context import Context
from casework.runs.service import RunHandle
from casework.testing.conformance.checks import Subject, require, same
from casework.testing.conformance.environment import RACERS, ROUNDS, Environment, together

checks = Subject("events")


def _listener(env: Environment) -> str:
    @env.workflow
    async def listen(ctx: Context, order: str) -> Any:
        return (await ctx.wait_for("goods", {"order": order})).payload

    return listen


@checks.add("a webhook that is retried is acted on twice")
async def racing_repeats_are_duplicates(env: Environment) -> None:
    racers = await env.racers()
    for number in map(str, range(ROUNDS)):
        # On different keys, so that only the identity can settle it.
        sends = (
            app.events.send("goods", {"at": str(at)}, id=number) for at, app in enumerate(racers)
        )
        same(sorted(await together(*sends)), ["buffered"] + ["duplicate"] * (RACERS - 1), "answers")
    same(await env.app.events.send("goods", id="0", source="erp"), "buffered", "another source's")


@checks.add("an early event is lost, or events and waiters are served out of turn")
async def the_oldest_go_first_in_either_order(env: Environment) -> None:
    listen, send = _listener(env), env.app.events.send
    async with env.working():
        same([await send("goods", {"order": "a"}, n) for n in (1, 2)], ["buffered"] * 2, "early")
        same([await (await env.app.start(listen, "a")).result() for _ in "12"], [1, 2], "received")
        runs = [await env.waiting(listen, "b") for _ in "12"]
        same([await send("goods", {"order": "b"}, n) for n in (1, 2)], ["delivered"] * 2, "late")
        same([await run.result() for run in runs], [1, 2], "received by waiters")


@checks.add("a run is woken by somebody else's event")
async def matching_goes_by_kind_and_keys(env: Environment) -> None:
    keys, send = {"order": "a", "site": "b"}, env.app.events.send

    @env.workflow
    async def strict(ctx: Context) -> Any:
        return (await ctx.wait_for("goods", keys, match="all")).payload

    async with env.working():
        run = await env.waiting(strict)
        same(await send("bills", keys), "buffered", "another kind")
        same(await send("goods", {"order": "a"}), "buffered", "only some of the keys")
        same(await env.neighbour.events.send("goods", keys), "buffered", "another tenant's")
        await send("goods", keys, 1)
        same(await run.result(), 1, "received")


@checks.add("a run waits for ever for an event that has come")
async def racing_sends_and_waits_meet(env: Environment) -> None:
    gates: dict[str, asyncio.Barrier] = {}

    def build(app: App) -> Any:
        @app.step
        async def line_up(order: str) -> None:
            await gates[order].wait()

        async def listen(ctx: Context, order: str) -> Any:
            await line_up(order)
            return (await ctx.wait_for("goods", {"order": order})).payload

        return listen

    async def meet(app: App, order: str, delay: float) -> None:
        gates[order] = asyncio.Barrier(2)
        run = await app.start(listen, order)
        await gates[order].wait()
        await asyncio.sleep(delay)
        await app.events.send("goods", {"order": order}, order)
        await env.reaches(run, "completed", "waiting")
        if (await app.runs.get(run.id)).status == "waiting":
            # A repeat finds the waiter only if the first event has missed it.
            repeat = await app.events.send("goods", {"order": order})
            same(repeat, "buffered", "a second event, once the first should have ended the wait")
        same(await run.result(), order, "received")

    listen, racers = env.define(build), await env.racers()
    async with env.working():
        for number in range(ROUNDS):
            await together(
                *(meet(app, f"{number}.{at}", at / 1000) for at, app in enumerate(racers))
            )


@checks.add("one delivery note releases two payments")
async def one_event_wakes_one_waiter(env: Environment) -> None:
    listen, racers = _listener(env), await env.racers()
    async with env.working(*racers[:2], concurrency=4):
        for order in "abc":
            starts = together(*(app.start(listen, order) for app in racers))
            sends = together(
                *(app.events.send("goods", {"order": order}, at) for at, app in enumerate(racers))
            )
            answers: list[Any] = await together(starts, sends)
            same(sorted([await run.result() for run in answers[0]]), [*range(RACERS)], "received")


@checks.add("some runs miss news that was meant for all")
async def a_broadcast_reaches_later_waiters_too(env: Environment) -> None:
    listen = _listener(env)
    async with env.working():
        runs = [await env.waiting(listen, "a") for _ in "12"]
        await env.app.events.send("goods", {"order": "a"}, 1, broadcast=True)
        runs.append(await env.app.start(listen, "a"))
        same([await run.result() for run in runs], [1, 1, 1], "received")


@checks.add("an event that arrives as a wait times out is lost, or is used twice")
async def an_event_that_loses_to_a_timeout_is_offered_again(env: Environment) -> None:
    @env.workflow
    async def impatient(ctx: Context, wait: tuple[str, float]) -> Any:
        try:
            async with asyncio.timeout(wait[1]):
                return (await ctx.wait_for("goods", {"order": wait[0]})).payload
        except TimeoutError:
            return None

    async def begin(order: str, seconds: float) -> RunHandle[Any]:
        run = await env.app.start(impatient, (order, seconds))
        await env.reaches(run, "waiting", "completed")
        return run

    async def settle(app: App, order: str, run: RunHandle[Any]) -> None:
        seen = await run.result()
        await app.events.send("goods", {"order": order}, "second")
        left = await (await app.start(listen, order)).result()
        same((seen, left), (seen, "second") if seen else (None, "first"), "seen, and left over")

    async def contest(app: App, order: str, delay: float) -> None:
        run = await begin(order, 0.1)
        await asyncio.sleep(delay)
        await app.events.send("goods", {"order": order}, "first")
        await settle(app, order, run)

    listen, racers = _listener(env), await env.racers()
    async with env.working():
        for number in range(2):
            await together(
                *(contest(app, f"{number}.{at}", at / 60) for at, app in enumerate(racers))
            )
        runs = await together(*(begin(str(at), 1) for at in range(RACERS)))
    # The closest finish: each wait is handed its event when its time is up and no worker knows.
    await asyncio.sleep(1)
    await together(
        *(app.events.send("goods", {"order": str(at)}, "first") for at, app in enumerate(racers))
    )
    async with env.working():
        await together(*(settle(app, str(at), runs[at]) for at, app in enumerate(racers)))


@checks.add("an answer meant for one run reaches another")
async def an_addressed_event_goes_to_its_run_only(env: Environment) -> None:
    listen, send, keys = _listener(env), env.app.events.send, {"order": "a"}
    async with env.working():
        older, newer = [await env.waiting(listen, "a") for _ in "12"]
        same(await send("goods", keys, 1, id="1", to=newer.id), "delivered", "addressed")
        same(await newer.result(), 1, "received")
        same(await send("goods", keys, 1, id="1", to=newer.id), "duplicate", "sent again")
        same(await send("goods", keys, 2, id="2", to=newer.id), "not_waiting", "to an ended run")
        same(await send("goods", keys, 3, id="2"), "delivered", "under the id that was not stored")
        same(await older.result(), 3, "received by the other run")


@checks.add("a stale event wakes a run, or an unclaimed one vanishes")
async def an_unclaimed_event_is_a_dead_letter(env: Environment) -> None:
    listen, events = _listener(env), env.app.events
    await events.send("goods", {"order": "a"}, 1, id="1", keep_for=0)
    same([letter.id for letter in await events.dead()], ["1"], "dead letters")
    async with env.working():
        run = await env.waiting(listen, "a")
        same(await events.resend("1"), "delivered", "sent again")
        same(await run.result(), 1, "received")
    same(len(await events.dead()), 0, "dead letters once it is claimed")


@checks.add("erasing an event lets its repeat through")
async def an_erased_event_keeps_its_identity(env: Environment) -> None:
    events = env.app.events
    await events.send("goods", {"order": "a"}, "private", id="1", keep_for=0)
    await events.erase("1", by="conformance", reason="a check")
    require("private" not in [each.payload for each in await events.dead()], "its payload is left")
    same(await events.send("goods", {"order": "a"}, id="1"), "duplicate", "a repeat")
