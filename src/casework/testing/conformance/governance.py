"""Approvals, grants, limits and locks: nothing is done beyond what was allowed."""

import asyncio
from functools import partial
from typing import Any

from casework.api.app import App
from casework.clock import system_clock
from casework.engine.context import Context
from casework.engine.definitions.functions import Approval
from casework.errors import Denied, Excluded
from casework.runs import locks
from casework.runs.limits import Limits
from casework.tasks.records import Actor, Task
from casework.testing.conformance.checks import Subject, refused, same
from casework.testing.conformance.environment import RACERS, Environment, together

checks = Subject("governance")

_APPROVER = Actor("ann")


def _payer(env: Environment, paid: list[int]) -> str:
    """A workflow that pays several amounts at once, each with an approval."""

    def build(app: App) -> Any:
        @app.effect(approval=Approval())
        async def pay(amount: int) -> None:
            paid.append(amount)

        async def payer(ctx: Context, amounts: list[int]) -> list[bool]:
            outcomes = await asyncio.gather(*map(pay, amounts), return_exceptions=True)
            return [isinstance(outcome, Denied) for outcome in outcomes]

        return payer

    return env.define(build)


async def _tasks(env: Environment, run_id: str) -> list[Task]:
    return sorted(await env.app.tasks.list(run=run_id), key=lambda task: task.proposal["amount"])


@checks.add("approving 10 pays 900")
async def only_the_approved_call_is_made(env: Environment) -> None:
    paid: list[int] = []
    run = await env.app.start(_payer(env, paid), [10, 900], by="sam")
    async with env.working():
        await env.reaches(run, "waiting")
    same(paid, [], "payments before any approval")
    (small, large), decide = await _tasks(env, run.id), env.app.tasks.decide
    await refused(Excluded, decide(large.id, Actor("sam"), approved=True), "its starter approving")
    await decide(small.id, _APPROVER, approved=True)
    await decide(large.id, _APPROVER, approved=False)
    async with env.working():
        same(await run.result(), [False, True], "which calls were denied")
    same(paid, [10], "payments")


@checks.add("more is paid than was approved in advance")
async def racing_grants_and_calls_spend_each_use_once(env: Environment) -> None:
    paid: list[int] = []
    payer, racers = _payer(env, paid), await env.racers()
    for _ in range(3):
        run = await env.app.start(payer, list(range(RACERS + 2)), by="sam")
        grants = await together(*(app.runs.grant(run.id, "pay", _APPROVER) for app in racers))
        same(len({grant.id for grant in grants}), RACERS, "grants")
        async with env.working(*racers[:2]):
            await env.reaches(run, "waiting", "completed")
        same(len(paid), RACERS, "payments")
        same(len(await _tasks(env, run.id)), 2, "calls that had to ask")
        paid.clear()


@checks.add("a tree of agents runs past its budget")
async def racing_children_share_one_budget(env: Environment) -> None:
    made: list[int] = []
    budget = 3 * RACERS

    def build(app: App) -> Any:
        @app.step
        async def think() -> None:
            made.append(1)

        async def thinker(ctx: Context) -> None:
            for _ in range(budget + 1):
                await think()

        return thinker

    thinker = env.define(build)

    @env.workflow
    async def team(ctx: Context) -> None:
        await asyncio.gather(*(ctx.child(thinker) for _ in range(RACERS)))

    async with env.working(*await env.racers(), concurrency=1):
        run = await env.app.start(team, limits=Limits(tree_attempts=budget))
        while len(await env.app.runs.list(parent=run.id, status="paused")) < RACERS:
            await asyncio.sleep(0.02)
    same(len(made), budget, "attempts")


@checks.add("two runs change one account at the same time")
async def racing_calls_hold_a_lock_one_at_a_time(env: Environment) -> None:
    inside: list[str] = []
    company: list[int] = []

    def build(app: App) -> Any:
        @app.effect(locks=lambda account: [account])
        async def book(account: str) -> None:
            inside.append(account)
            company.append(inside.count(account))
            await asyncio.sleep(0.02)
            inside.remove(account)

        async def clerk(ctx: Context, account: str) -> None:
            await book(account)

        return clerk

    clerk, racers = env.define(build), await env.racers()
    async with env.working(*racers, concurrency=1):
        for account in map(str, range(2)):
            await together(*(app.start(clerk, account) for app in racers))
            while await env.app.runs.list(status="active"):
                await _tell_waiters(env, account)
                await asyncio.sleep(0.02)
    same(max(company), 1, "calls that held one lock together")
    same(len(company), 2 * RACERS, "calls")


async def _tell_waiters(env: Environment, name: str) -> None:
    """What a sweep would do for a waiter that was passed over, for this tenant alone."""
    digest = locks.digest_of(name)
    tell = partial(locks.tell_waiters, tenant=env.tenant, name=digest, now=system_clock())
    await env.database.write(tell)
