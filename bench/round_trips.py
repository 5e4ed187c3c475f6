"""The round trips to PostgreSQL of one call, with nothing else going on."""

import asyncio
from collections.abc import Awaitable

from network import Relay, at_a_distance
from stores import fresh_stores

from casework import Actor, App, Context


async def order(ctx: Context, number: str) -> None:
    await ctx.wait_for("goods", {"order": number})


async def claim(ctx: Context, number: str) -> None:
    await ctx.ask(f"Pay claim {number}?")


async def count(url: str, relay: Relay) -> dict[str, int]:
    counts: dict[str, int] = {}

    async def counted(name: str, call: Awaitable) -> None:
        before = relay.round_trips.value
        await call
        await asyncio.sleep(0.05)  # a read does not wait for the answer to its COMMIT
        counts[name] = relay.round_trips.value - before

    async with App(url) as near, App(relay.url) as app:
        for each in (near, app):
            each.workflow(order)
            each.workflow(claim)
        for number in ("to connect", "to count"):
            async with near.worker():
                run, _ = await near.start("order", number), await near.start("claim", number)
                while len((await near.runs.list(status="waiting")).items) < 2:
                    await asyncio.sleep(0.05)
            [task] = await near.tasks.list()
            await counted("runs.get", app.runs.get(run.id))
            await counted("send", app.events.send("goods", {"order": number}))
            await counted("start", app.start("order", f"{number} again", key=number))
            await counted("decide", app.tasks.decide(task.id, Actor("ann"), approved=True))
            await counted("remember", app.memory.remember(number, subject="ann", purpose="help"))
            await counted("recall", app.memory.recall("ann"))
            await near.events.send("goods", {"order": f"{number} again"})
    return counts


if __name__ == "__main__":
    with fresh_stores("postgres") as new_store, at_a_distance(url := new_store(), 0) as relay:
        for name, round_trips in asyncio.run(count(url, relay)).items():
            print(f"{name:10}{round_trips}")
