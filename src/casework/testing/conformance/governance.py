"""Approvals, grants, limits and locks: nothing is done beyond what was allowed."""

import asyncio
from functools import partial
from typing import Any

from casework.app import App
from casework.clock import system_clock
from casework.engine.context import Context
from casework.engine.permissions import Approval
from casework.errors import Denied, Excluded
from casework.runs import locks
from casework.runs.limits import Limits
from casework.tasks.records import Actor, Task
from casework.testing.conformance.checks import Subject, refused, same
from casework.testing.conformance.lab import RACERS, Lab, together

checks = Subject("governance")

_APPROVER = Actor("ann")


def _payer(lab: Lab, paid: list[int]) -> str:
    """A workflow that pays several amounts at once, each with an approval."""

    def build(app: App) -> Any:
        @app.effect(approval=Approval())
        async def pay(amount: int) -> None:
            paid.append(amount)

        async def payer(ctx: Context, amounts: list[int]) -> list[bool]:
            outcomes = await asyncio.gather(*map(pay, amounts), return_exceptions=True)
            return [isinstance(outcome, Denied) for outcome in outcomes]

        return payer

    return lab.define(build)


async def _tasks(lab: Lab, run_id: str) -> list[Task]:
    return sorted(await lab.app.tasks.list(run=run_id), key=lambda task: task.proposal["amount"])


@checks.add("approving 10 pays 900")
async def only_the_approved_call_is_made(lab: Lab) -> None:
    paid: list[int] = []
    run = await lab.app.start(_payer(lab, paid), [10, 900], by="sam")
    async with lab.working():
        await lab.reaches(run, "waiting")
    same(paid, [], "payments before any approval")
    (small, large), decide = await _tasks(lab, run.id), lab.app.tasks.decide
    await refused(Excluded, decide(large.id, Actor("sam"), approved=True), "its starter approving")
    await decide(small.id, _APPROVER, approved=True)
    await decide(large.id, _APPROVER, approved=False)
    async with lab.working():
        same(await run.result(), [False, True], "which calls were denied")
    same(paid, [10], "payments")


@checks.add("more is paid than was approved in advance")
async def racing_grants_and_calls_spend_each_use_once(lab: Lab) -> None:
    paid: list[int] = []
    payer, racers = _payer(lab, paid), await lab.racers()
    for _ in range(3):
        run = await lab.app.start(payer, list(range(RACERS + 2)), by="sam")
        grants = await together(*(app.runs.grant(run.id, "pay", _APPROVER) for app in racers))
        same(len({grant.id for grant in grants}), RACERS, "grants")
        async with lab.working(*racers[:2]):
            await lab.reaches(run, "waiting", "completed")
        same(len(paid), RACERS, "payments")
        same(len(await _tasks(lab, run.id)), 2, "calls that had to ask")
        paid.clear()


@checks.add("a tree of agents runs past its budget")
async def racing_children_share_one_budget(lab: Lab) -> None:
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

    thinker = lab.define(build)

    @lab.workflow
    async def team(ctx: Context) -> None:
        await asyncio.gather(*(ctx.child(thinker) for _ in range(RACERS)))

    async with lab.working(*await lab.racers(), concurrency=1):
        run = await lab.app.start(team, limits=Limits(tree_attempts=budget))
        while len(await lab.app.runs.list(parent=run.id, status="paused")) < RACERS:
            await asyncio.sleep(0.02)
    same(len(made), budget, "attempts")


@checks.add("two runs change one account at the same time")
async def racing_calls_hold_a_lock_one_at_a_time(lab: Lab) -> None:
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

    clerk, racers = lab.define(build), await lab.racers()
    async with lab.working(*racers, concurrency=1):
        for account in map(str, range(2)):
            await together(*(app.start(clerk, account) for app in racers))
            while await lab.app.runs.list(status="active"):
                await _tell_waiters(lab, account)
                await asyncio.sleep(0.02)
    same(max(company), 1, "calls that held one lock together")
    same(len(company), 2 * RACERS, "calls")


async def _tell_waiters(lab: Lab, name: str) -> None:
    """What a sweep would do for a waiter that was passed over, for this tenant alone."""
    [digest] = locks.check_locks(name)
    tell = partial(locks.tell_waiters, tenant=lab.tenant, name=digest, now=system_clock())
    await lab.database.write(tell)
