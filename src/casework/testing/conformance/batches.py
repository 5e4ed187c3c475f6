"""Batches: each item once, and a report that hides nothing."""

from typing import Any

from casework.api.app import App
from casework.engine.context import Context
from casework.errors import (
    Conflict,
)
from casework.testing.conformance.checks import Subject, refused, same
from casework.testing.conformance.environment import RACERS, Environment, together

checks = Subject("batches")


def _payer(env: Environment, paid: list[str]) -> str:
    """Pays an item. The items "bad" and "slow" fail and wait instead."""

    def build(app: App) -> Any:
        @app.effect
        async def pay(item: str) -> None:
            paid.append(item)

        async def settle(ctx: Context, item: str) -> None:
            if item == "bad":
                raise ValueError("this item is meant to fail")
            if item == "slow":
                await ctx.wait_for("never")
            await pay(item)

        return settle

    return env.define(build)


@checks.add("an invoice that came by webhook and again in the month-end file is paid twice")
async def an_item_shares_its_key_with_single_starts(env: Environment) -> None:
    paid: list[str] = []
    settle = _payer(env, paid)
    async with env.working():
        await env.app.start(settle, "a", key="a")
        await env.app.batches.run(settle, ["a", "b"], id="month", key=str)
    same(sorted(paid), ["a", "b"], "payments")
    same((await env.app.batches.report("month")).counts, {"completed": 2}, "the report, read later")


@checks.add("a batch that is run again, or from two machines, pays its items again")
async def racing_batches_run_each_item_once(env: Environment) -> None:
    paid: list[str] = []
    settle, racers = _payer(env, paid), await env.racers()
    async with env.working():
        for batch in "abcd":
            items = [f"{batch}{number}" for number in range(6)]
            reports = await together(
                *(
                    app.batches.run(settle, items, id=batch, key=str, concurrency=2)
                    for app in racers
                )
            )
            same(sorted(paid), items, "payments")
            same([each.counts for each in reports], [{"completed": 6}] * RACERS, "the reports")
            paid.clear()


@checks.add("a changed file or the wrong workflow is taken for work that is already done")
async def other_content_is_a_conflict(env: Environment) -> None:
    settle, other, batches = _payer(env, []), env.define(lambda _: _idle), env.app.batches
    async with env.working():
        await batches.run(settle, ["a1"], id="month", key=lambda item: item[0])
        report = await batches.run(settle, ["a2", "b1"], id="month", key=lambda item: item[0])
        same((list(report.conflicts), report.counts), (["a"], {"completed": 2}), "the report")
        await refused(Conflict, batches.run(other, [], id="month", key=str), "another workflow")


async def _idle(ctx: Context, item: str) -> None: ...


@checks.add("a failed item stops the rest or goes unseen, or a resumed batch skips an open one")
async def the_report_hides_no_item(env: Environment) -> None:
    settle = _payer(env, [])
    async with env.working():
        items = ["a", "bad", "b", "slow", "c"]
        report = await env.app.batches.run(settle, items, id="month", key=str, concurrency=2)
    same(report.counts, {"completed": 3, "failed": 1, "waiting": 1}, "the counts")
    same((report.attention, report.cursor), (("bad",), "b"), "what needs attention, and the cursor")
