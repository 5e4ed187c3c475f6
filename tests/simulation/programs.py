"""Random programs, and the one workflow that interprets them.

A program is a list: the name of a construct, and then its parts. The steps and effects are declared
as a user would declare them, but `workers` makes up their outcomes and never calls them.
"""

import asyncio
from itertools import count

from casework import App, InDoubt

from simulation.world import LONGEST_TRAVEL

TIMEOUT = 10

app = App("never-opened.db")
#: What each execution of the workflow has seen, by its loop.
TRACES = {}


class Declined(Exception):
    pass


class Busy(Exception):
    pass


async def bank(ref: str) -> str: ...


def effect(name, **options):
    usual = {"fails_on": Declined, "retry_on": Busy, "timeout": TIMEOUT}
    return app.effect(name=name, settle=LONGEST_TRAVEL + 1, **usual, **options)(bank)


EFFECTS = {
    "plain": effect("plain", retries=2),
    "raising": effect("raising", on_doubt="raise"),
    "checked": effect("checked", check=bank),
    "idempotent": effect("idempotent", idempotent=True),
    "bounded": effect("bounded", idempotent=True, retries=2),
    "both": effect("both", check=bank, idempotent=True, retry_for=60),
}


@app.step(retries=1, timeout=TIMEOUT)
async def look_up(number: int) -> int: ...


@app.workflow
async def interpret(ctx, program):
    trace = TRACES[asyncio.get_running_loop()] = []
    await run(ctx, program, trace)
    return len(trace)


async def run(ctx, program, trace):
    match program:
        case ["step", number]:
            trace.append(("step", await look_up(number), ctx.now()))
        case ["pay", kind, ref]:
            try:
                await EFFECTS[kind](ref)
            except InDoubt:
                trace.append(("unknown", ref, ctx.now()))
                raise
            except Exception:
                trace.append(("not paid", ref, ctx.now()))
                raise
            trace.append(("paid", ref, ctx.now()))
        case ["sleep", seconds]:
            await ctx.sleep(seconds)
            trace.append(("slept", ctx.random(), ctx.now()))
        case ["sequence", *parts]:
            for part in parts:
                await run(ctx, part, trace)
        case ["gather", *parts]:
            await asyncio.gather(*(run(ctx, part, trace) for part in parts))
        case ["group", *parts]:
            async with asyncio.TaskGroup() as group:
                for part in parts:
                    group.create_task(run(ctx, part, trace))
        case ["timeout", seconds, body]:
            try:
                async with asyncio.timeout(seconds):
                    await run(ctx, body, trace)
            except TimeoutError:
                trace.append(("timed out", seconds, ctx.now()))
        case ["try", body, compensation]:
            try:
                await run(ctx, body, trace)
            except Exception:
                await run(ctx, compensation, trace)
        case ["on cancel", body, compensation]:
            try:
                await run(ctx, body, trace)
            except asyncio.CancelledError:
                await run(ctx, compensation, trace)
                raise


def generate(random):
    """Each payment has a reference of its own. Steps and timers may well be alike."""
    refs = count(1)

    def program(depth):
        if depth == 0 or random.random() < 0.25:
            return call()
        construct = random.choice(["sequence", "gather", "group", "timeout", "try", "on cancel"])
        if construct == "timeout":
            return [construct, random.choice([0.05, 2, 15, 100]), program(depth - 1)]
        parts = 2 if construct in ("try", "on cancel") else random.randint(2, 3)
        return [construct, *(program(depth - 1) for _ in range(parts))]

    def call():
        draw = random.random()
        if draw < 0.2:
            return ["step", random.randrange(2)]
        if draw < 0.35:
            return ["sleep", random.choice([1, 30])]
        return ["pay", random.choice(list(EFFECTS)), f"P{next(refs)}"]

    return program(random.choice([1, 2, 2, 3]))
