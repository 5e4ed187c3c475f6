"""`ctx.restart` ends a run and starts its successor in one commit."""

import asyncio

import pytest

from casework import Conflict, RunCancelled, RunFailed, current_call

from support import until
from support.flow import calls, status
from support.scenes import Gate, scripted


@pytest.fixture
def monthly(app):
    @app.effect
    async def bill() -> None:
        current_call().spend(2)
        monthly.keys.append(current_call().key)

    @app.workflow(case=lambda months: ("plan", {"customer": "C-1"}))
    async def monthly(ctx, months: int) -> str:
        await bill()
        await ctx.sleep(60)
        if months > 1:
            await ctx.restart(months - 1)
        return f"spent {await ctx.spent()}"

    monthly.keys = []
    return monthly


async def test_a_successor_has_a_fresh_journal_and_the_same_case_name_and_spend(app, t, monthly):
    run = await app.start(monthly, 3, key="K", exclusive="C-1", label="Ann", priority=4)
    await t.advance(60)
    first = await app.runs.get(run.id)
    second = await app.runs.get(first.successor_id)
    assert (first.status, second.status, second.spent) == ("completed", "waiting", 4)
    for name in ("case_id", "exclusive", "key", "label", "priority"):
        assert getattr(second, name) == getattr(first, name) is not None
    assert await calls(app, second) == [("bill", "succeeded"), ("timer", "waiting")]
    assert await app.runs.find(key="K") == await app.runs.find(exclusive="C-1") == second
    with pytest.raises(Conflict) as refusal:
        await app.start(monthly, 1, exclusive="C-1")
    assert refusal.value.run_id == second.id
    assert (await app.runs.pause(run.id)).id == (await app.runs.resume(run.id)).id == second.id
    assert not (await app.start(monthly, 3, key="K")).created

    await t.advance(120)
    assert await run.result(0) == "spent 6"
    assert len(monthly.keys) == len(set(monthly.keys)) == 3
    assert len((await app.cases.get(first.case_id)).runs) == 3


async def test_a_parent_waits_for_and_cancels_the_last_successor(app, t, monthly):
    @app.workflow
    async def plan(ctx, patience: int):
        try:
            async with asyncio.timeout(patience):
                return await ctx.child(monthly, 3)
        except TimeoutError:
            return "gave up"

    patient, hasty = await app.start(plan, 600), await app.start(plan, 90)
    await t.advance(600)
    assert [await run.result(0) for run in (patient, hasty)] == ["spent 6", "gave up"]
    assert [(await app.runs.get(run.id)).spent for run in (patient, hasty)] == [6, 4]
    assert not await app.runs.list(status="active")


async def test_a_restart_passes_except_runs_finally_and_leaves_task_groups(app, t):
    tidy = scripted(app.effect, "tidy", "done")

    @app.workflow
    async def loop(ctx, again: bool):
        try:
            async with asyncio.TaskGroup() as group:
                if again:
                    group.create_task(ctx.wait_for("never"))
                    group.create_task(ctx.restart(False))
        except Exception:
            return "caught"
        finally:
            await tidy()
        return "second life"

    run = await app.start(loop, True)
    await t.idle()
    assert (await run.result(0), len(tidy.calls)) == ("second life", 2)
    assert await app.events.send("never") == "buffered"


async def test_an_input_that_does_not_fit_fails_the_run_and_starts_nothing(app, t):
    @app.workflow
    async def loop(ctx, count: int):
        await ctx.restart("many")

    run = await app.start(loop, 1)
    await t.idle()
    with pytest.raises(RunFailed, match="Invalid"):
        await run.result(0)
    assert len(await app.runs.list()) == 1


@pytest.mark.parametrize("how", ["cancel", "force", "replace"])
async def test_no_successor_escapes_a_cancel_that_comes_as_the_run_restarts(app, t, how):
    pay, restarted = scripted(app.effect, "pay", paying := Gate("paid")), []

    @app.step
    async def begun() -> None:
        await paying.entered()

    @app.workflow
    async def loop(ctx, life: str):
        if life == "first":
            payment = asyncio.create_task(pay())
            await begun()
            restarted.append(payment)
            await ctx.restart("escaped")

    run = await app.start(loop, "first", exclusive="E")
    await until(lambda: restarted)
    if how == "replace":
        await app.start(loop, "replacement", exclusive="E", replace=True)
    else:
        await app.runs.cancel(run.id, force=how == "force")
    paying.open()
    await t.idle()
    with pytest.raises(RunCancelled):
        await run.result(0)
    assert len(await app.runs.list()) == 1 + (how == "replace")


async def test_a_paused_run_restarts_only_once_it_is_resumed(app, t, monthly):
    run = await app.start(monthly, 2)
    await t.idle()
    await app.runs.pause(run.id)
    await t.advance(600)
    assert (await status(app, run), len(monthly.keys)) == ("paused", 1)
    await app.runs.resume(run.id)
    await t.advance(60)
    assert await run.result(0) == "spent 4"


async def test_erasing_a_subject_reaches_every_life_of_a_run(app, t, monthly):
    await app.start(monthly, 3, subject="ann")
    await t.advance(180)
    assert len((await app.erase_subject("ann")).runs) == 3


async def test_the_latest_run_is_reached_without_walking_the_chain(app, t, monthly, costs):
    queries = []
    for lives in (2, 12):
        run = await app.start(monthly, lives + 1, key=str(lives))
        await t.advance(60 * lives)
        latest = (await app.runs.find(key=str(lives))).id
        assert (await app.runs.cancel(run.id, force=True)).id == latest
        costs.clear()
        await app.runs.find(key=str(lives))
        queries.append(sum("successor_id" in query for _, query in costs))
    assert queries[0] == queries[1]
