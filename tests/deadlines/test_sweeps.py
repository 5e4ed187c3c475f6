import asyncio

import pytest

from casework import DeadlineSweep, NotFound, RunCancelled
from casework.cases.deadlines import store

from support import PATIENCE, reaches, sql, until
from support.matters import DAY, HOUR, new_case, pages
from support.replay import finish, force_rebuilds


def names(deadlines):
    return [deadline.name for deadline in deadlines]


async def test_due_lists_first_what_has_needed_attention_longest(app, case, clock):
    await app.deadlines.add(case, "overdue", 2 * HOUR)
    await app.deadlines.add(case, "warned", 9 * DAY, warn_at=HOUR)
    await app.deadlines.add(case, "warned too late", 3 * HOUR, warn_at=DAY)
    await app.deadlines.add(case, "later", 4 * HOUR)
    await app.deadlines.add(case, "met", 1)
    await app.deadlines.meet(case, "met")
    await app.deadlines.sweep(at=clock.now + HOUR)
    at, wanted = clock.now + 3 * HOUR, ["warned", "overdue", "warned too late"]
    assert names(await pages(app.deadlines.due, at=at)) == wanted
    assert names(await app.deadlines.due(at=at, limit=1)) == ["warned"]
    assert not await app.deadlines.due()


async def test_deadlines_and_breaches_list_by_due_instant_and_then_code_point(app, case, clock):
    for name, due in {"é": 2, "a": 2, "last": 3, "Z": 2, "first": 1}.items():
        await app.deadlines.add(case, name, due)
    await app.deadlines.sweep(at=clock.now + DAY)
    wanted = ["first", "Z", "a", "é", "last"]
    assert names(await pages(app.deadlines.list, case)) == wanted
    assert names(await pages(app.deadlines.breached)) == wanted


async def test_the_sweep_warns_once_and_then_breaches_once(app, case, clock):
    await app.deadlines.add(case, "pay", 2 * HOUR, warn_at=HOUR)
    story = []
    for _ in range(5):
        swept = await app.deadlines.sweep()
        story.append((swept.warned, swept.breached, (await app.cases.get(case)).status))
        clock.advance(hours=1)
    assert story == [
        (0, 0, "open"),
        (1, 0, "open"),
        (0, 0, "open"),
        (0, 1, "escalated"),
        (0, 0, "escalated"),
    ]


async def test_neither_warned_nor_unreadable_deadlines_crowd_out_due_ones(
    app, db, case, clock, monkeypatch
):
    monkeypatch.setattr(store, "_SWEEP_BATCH", 2)
    for n in range(5):
        await app.deadlines.add(case, f"warned {n}", 9 * DAY, warn_at=1)
        await app.deadlines.add(case, f"broken {n}", 2)
        await app.deadlines.add(case, f"due {n}", DAY)
    sql(db, "UPDATE deadlines SET state = 'what' WHERE name LIKE 'broken%'")
    broken = tuple(f"deadline 'broken {n}' of case {case}" for n in range(5))
    assert await app.deadlines.sweep(at=clock.now + HOUR) == DeadlineSweep(5, 0, broken)
    assert await app.deadlines.sweep(at=clock.now + 2 * DAY) == DeadlineSweep(0, 5, broken)


async def test_a_worker_sweeps_for_every_tenant_and_reports_damage(app, db, case, clock, caplog):
    other = app.for_tenant("other")
    await app.deadlines.add(case, "broken", 1)
    sql(db, "UPDATE deadlines SET state = 'what'")
    await other.deadlines.add(await new_case(other), "pay", DAY)
    async with app.worker():
        clock.advance(days=2)
        await until(other.deadlines.breached)
        await until(lambda: "cannot read deadline 'broken'" in caplog.text)


@pytest.fixture
def watcher(app, case, monkeypatch):
    force_rebuilds(monkeypatch)

    @app.workflow
    async def watcher(ctx) -> tuple[str, str]:
        first = await ctx.wait_for_deadline(case, "pay", warning=True)
        return first.state.value, (await ctx.wait_for_deadline(case, "pay")).state.value

    return watcher


async def test_every_waiting_run_hears_the_warning_and_the_breach(app, case, clock, watcher):
    await app.deadlines.add(case, "pay", DAY, warn_at=HOUR)
    async with app.worker():
        runs = [await app.start(watcher) for _ in "12"]
        for run in runs:
            await reaches(app, run, "waiting", "pay")
        await app.deadlines.sweep(at=clock.now + HOUR)
        clock.advance(days=2)
        assert [await run.result(PATIENCE) for run in runs] == [("warned", "breached")] * 2


@pytest.mark.parametrize("before", [False, True])
async def test_a_met_deadline_leaves_no_run_waiting_for_its_breach(app, case, watcher, before):
    await app.deadlines.add(case, "pay", DAY)
    if before:
        await app.deadlines.meet(case, "pay")
    async with app.worker():
        run = await app.start(watcher)
        if not before:
            await reaches(app, run, "waiting")
            await app.deadlines.meet(case, "pay")
        assert await run.result(PATIENCE) == ("met", "met")


async def test_a_wait_that_was_given_up_is_not_woken(app, db, case, watcher):
    await app.deadlines.add(case, "pay", DAY)
    async with app.worker():
        run = await app.start(watcher)
        await reaches(app, run, "waiting")
        await app.runs.cancel(run.id)
        with pytest.raises(RunCancelled):
            await run.result(PATIENCE)
    assert sql(db, "SELECT * FROM watches") == []
    assert (await app.deadlines.meet(case, "pay")).state == "met"


async def test_a_run_can_wait_for_a_deadline_that_it_meets_itself(app, case):
    @app.workflow
    async def both(ctx):
        with pytest.raises(NotFound):
            await ctx.wait_for_deadline(case, "pay")
        await ctx.deadlines.add(case, "pay", DAY)
        wait, meet = ctx.wait_for_deadline(case, "pay"), ctx.deadlines.meet(case, "pay")
        return [deadline.state.value for deadline in await asyncio.gather(wait, meet)]

    assert await finish(app, both) == ["met", "met"]
