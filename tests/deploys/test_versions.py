"""Versions of a workflow side by side, and moving runs between them."""

import pytest

from casework import AlreadyFinal, App, Conflict, VersionInUse

from support import PATIENCE, reaches
from support.flow import status
from support.scenes import Gate, scripted


def release(app, version, *calls):
    @app.workflow(name="order", version=version)
    async def order(ctx):
        for call in calls:
            await call()
        await ctx.wait_for("goods")
        return version

    return order


async def test_a_name_starts_the_highest_version_and_a_run_stays_with_its_own(app, t):
    ninth, _, unversioned = release(app, 9), release(app, 10), release(app, None)
    runs = [await app.start(each) for each in (unversioned, "order", ninth, ninth)]
    await t.idle()
    assert await app.runs.versions() == [
        VersionInUse("order", None, 1, True),
        VersionInUse("order", "10", 1, True),
        VersionInUse("order", "9", 2, True),
    ]
    await app.events.send("goods", broadcast=True)
    await t.idle()
    assert [await run.result(0) for run in runs] == [None, 10, 9, 9]
    assert await app.runs.versions() == []
    with pytest.raises(Conflict, match="already registered"):
        release(app, "9")
    with pytest.raises(AlreadyFinal):
        await app.runs.move(runs[0].id, 9)


async def test_a_run_whose_version_is_gone_can_be_repaired_moved_or_cancelled(app, db, clock):
    release(app, 1, scripted(app.effect, "pay", ConnectionResetError()))
    async with app.worker():
        moved, cancelled = [await app.start("order") for _ in range(2)]
        for run in (moved, cancelled):
            await reaches(app, run, "needs_repair")

    async with App(db, clock=clock) as new, new.worker():
        release(new, 2, pay := scripted(new.effect, "pay", "paid again"))
        with pytest.raises(Conflict, match="not settled"):
            await new.runs.move(moved.id, 2)
        for run in (moved, cancelled):
            await new.runs.repair(run.id, "succeeded", result="paid", reason="on the statement")
            await reaches(new, run, "queued", "no worker")
        assert await new.runs.versions() == [VersionInUse("order", "1", 2, False)]
        assert (await new.runs.cancel(cancelled.id, force=True)).status == "cancelled"

        for _ in range(2):
            assert (await new.runs.move(moved.id, 2, by="ann", reason="1 is gone")).version == "2"
        await new.events.send("goods")
        assert (await new.runs.result(moved.id, timeout=PATIENCE), pay.calls) == (2, [])
    _, order = await app.runs.interventions(moved.id)
    assert (order.action, order.by, order.reason) == ("move", "ann", "1 is gone")


async def test_a_run_is_moved_only_at_rest_and_comes_back_from_a_version_that_diverges(app):
    read = scripted(app.step, "read", reading := Gate("read"))
    first = release(app, 1, read)
    release(app, 2, scripted(app.step, "other", ""))
    release(app, 3, read)
    async with app.worker():
        run = await app.start(first)
        await reading.entered()
        with pytest.raises(Conflict, match="is at work"):
            await app.runs.move(run.id, 2)
        reading.open()
        await reaches(app, run, "waiting")
        await app.runs.move(run.id, 2)
        await reaches(app, run, "needs_repair", "diverged")
        await app.runs.move(run.id, 3)
        await app.events.send("goods")
        assert (await run.result(PATIENCE), len(read.calls)) == (3, 1)


async def test_a_failed_run_is_retried_and_moved_to_the_version_with_the_fix(app, t):
    pay = scripted(app.effect, "pay", "paid")
    run = await app.start(release(app, 1, pay, lambda: 1 / 0))
    await t.idle()
    assert await status(app, run) == "failed"
    release(app, 2, pay)
    await app.runs.move(run.id, 2)
    await app.runs.retry(run.id)
    await app.events.send("goods")
    await t.idle()
    assert (await run.result(0), len(pay.calls)) == (2, 1)
