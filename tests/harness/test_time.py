import asyncio

import pytest

from casework import Invalid, TimedOut, WrongRole, current_call
from casework.testing import harnesses

from support.matters import BOSS, DAY, HOUR, TICK


async def test_a_thirty_day_approval_escalates_and_is_then_decided(app, t):
    @app.workflow
    async def approve(ctx):
        decision = await ctx.ask(
            "Pay?", roles=["finance"], due=30 * DAY, on_expiry="escalate", escalate_to=["director"]
        )
        return decision.by, ctx.now()

    start, run = t.now, await app.start(approve)
    await t.advance(30 * DAY - TICK)
    [task] = await app.tasks.list()
    with pytest.raises(WrongRole):
        await app.tasks.claim(task.id, BOSS)
    await t.advance(DAY + TICK)
    escalation = (await app.tasks.history(task.id))[-1]
    assert (escalation.action, escalation.recorded_at) == ("escalated", start + 30 * DAY)
    await app.tasks.decide(task.id, BOSS, approved=True)
    await t.idle()
    assert await run.result(timeout=0) == ("boss", start + 31 * DAY)


async def test_advancing_stops_at_each_timer_retry_timeout_and_deadline(app, t):
    @app.step(retries=1, backoff=HOUR)
    async def flaky():
        if current_call().attempt == 1:
            raise KeyError

    @app.workflow(case=lambda _: ("claim", {}))
    async def slow(ctx):
        times = []
        await ctx.deadlines.add(ctx.case_id, "answer", 9 * HOUR, warn_at=8 * HOUR)
        for wait in [
            lambda: asyncio.sleep(3600),
            flaky,
            lambda: asyncio.gather(ctx.wait_for("never", timeout=HOUR), return_exceptions=True),
            lambda: ctx.ask("Pay?", due=HOUR),
            lambda: ctx.wait_for_deadline(ctx.case_id, "answer", warning=True),
            lambda: ctx.wait_for_deadline(ctx.case_id, "answer"),
        ]:
            await wait()
            times.append(ctx.now())
        return times

    start, run = t.now, await app.start(slow)
    await t.advance(start + DAY)
    waited = [time - start for time in await run.result(timeout=0)]
    assert waited == [HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR, 8 * HOUR, 9 * HOUR + TICK]
    assert t.now == start + DAY


async def test_idle_waits_for_children_and_threads_of_every_tenant_and_moves_no_clock(app, t):
    @app.step
    def double(n: int) -> int:
        return 2 * n

    @app.workflow
    async def tree(ctx, depth: int) -> int:
        return await double(await ctx.child(tree, depth - 1)) if depth else 1

    start, run = t.now, await app.for_tenant("other").start(tree, 4)
    await t.idle()
    assert (await run.result(timeout=0), t.now) == (16, start)


async def test_a_paused_run_does_not_hold_the_clock(app, t):
    @app.workflow
    async def nap(ctx):
        await ctx.sleep(HOUR)

    run = await app.start(nap)
    await t.idle()
    await app.runs.pause(run.id)
    await t.advance(DAY)
    assert (await app.runs.get(run.id)).status == "paused"


async def test_the_clock_cannot_go_back(t):
    for back in (t.now - TICK, -1):
        with pytest.raises(Invalid):
            await t.advance(back)


async def test_a_step_that_never_returns_is_an_error_and_not_a_hang(app, t, monkeypatch):
    monkeypatch.setattr(harnesses, "PATIENCE_SECONDS", 0.1)

    @app.step
    async def stuck():
        await asyncio.Event().wait()

    @app.workflow
    async def hangs(ctx):
        await stuck()

    await app.start(hangs)
    with pytest.raises(TimedOut, match="still at work"):
        await t.idle()
