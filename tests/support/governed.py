"""Shorthand for tests of approvals, limits and locks."""

import asyncio
from contextlib import asynccontextmanager

from casework import Actor, App, Approval, Denied, current_call

from support import PATIENCE, reaches, until

ANN = Actor("ann", roles=["finance"])
FINANCE = Approval(roles=["finance"])


def register_payments(app, approval=FINANCE, **options):
    """Registers `pay`, and workflows that pay a list of amounts. Returns what has been paid."""
    paid = []

    @app.effect(approval=approval, **options)
    async def pay(amount: int, to: str = "acme") -> str:
        paid.append(amount)
        return f"paid {amount}"

    async def try_to_pay(amount):
        try:
            return await pay(amount)
        except Denied as denial:
            return str(denial)

    @app.workflow
    async def in_turn(ctx, amounts):
        return [await try_to_pay(amount) for amount in amounts]

    @app.workflow
    async def at_once(ctx, amounts):
        return await asyncio.gather(*map(try_to_pay, amounts))

    @app.workflow
    async def impatient(ctx, amount):
        try:
            return await asyncio.wait_for(pay(amount), 60)
        except TimeoutError:
            return "too slow"

    @app.workflow
    async def delegate(ctx, amounts):
        return await ctx.child(in_turn, amounts)

    return paid


def register_spender(app):
    """Registers `think`, a step that costs what it is told. Returns it, with its `.calls`."""

    @app.step
    async def think(cost):
        think.calls.append(cost)
        current_call().spend(cost)

    @app.workflow
    async def thinker(ctx, costs):
        for cost in costs:
            await think(cost)
        return await ctx.spent()

    think.calls = []
    return think


async def pending(app, run, count=1):
    """Waits until the run has so many undecided tasks, and returns them."""

    async def found():
        tasks = await app.tasks.list(run=run.id, state="pending")
        return list(tasks) if len(tasks) == count else None

    return await until(found)


async def decide(app, run, approved=True, **options):
    [task] = await pending(app, run)
    return await app.tasks.decide(task.id, ANN, approved=approved, **options)


async def children(app, run, count=1):
    async def found():
        runs = await app.runs.list(parent=run.id)
        return list(runs) if len(runs) == count else None

    return await until(found)


def locked_out(app, run):
    return reaches(app, run, "waiting", "waiting for a lock")


def outcome(run):
    return run.result(PATIENCE)


@asynccontextmanager
async def release(db, clock, register):
    """One version of the code, with a worker."""
    async with App(db, clock=clock) as app:
        register(app)
        async with app.worker(grace=0):
            yield app
