"""A large tree is cancelled in portions, and no run of it is passed over."""

import asyncio
from collections import Counter

import pytest

from casework import Unavailable
from casework.runs import control

from support import reaches, sql, until
from support.upkeep import crashes

BRANCHES, LEAVES = 3, 4
RUNS = 1 + BRANCHES + BRANCHES * LEAVES


@pytest.fixture(autouse=True)
def portions(monkeypatch):
    """Makes portions small. Counts the runs that each transaction cancels."""
    counts, cancel = Counter(), control._cancel_run

    def counting(tx, row, *rest):
        counts[tx] += not row.cancel
        return cancel(tx, row, *rest)

    monkeypatch.setattr(control, "PORTION", 2)
    monkeypatch.setattr(control, "_cancel_run", counting)
    return counts


@pytest.fixture
async def tree(app):
    @app.workflow
    async def leaf(ctx):
        await ctx.wait_for("never")

    @app.workflow
    async def refund(ctx):
        await ctx.wait_for("refunded")

    @app.workflow
    async def branch(ctx):
        await asyncio.gather(*(ctx.child(leaf) for _ in range(LEAVES)))

    @app.workflow
    async def root(ctx, compensates: bool):
        try:
            await asyncio.gather(*(ctx.child(branch) for _ in range(BRANCHES)))
        except asyncio.CancelledError:
            if compensates:
                await ctx.child(refund)
            raise

    async def grow(compensates=False):
        async with app.worker():
            run = await app.start(root, compensates)
            await until(lambda: has(app, RUNS, status="waiting"))
        return run

    return grow


async def has(app, count, **filters):
    return await app.runs.matching(**filters).count() == count


def asked(db):
    return sql(db, "SELECT count(*) FROM runs WHERE cancel > 0")[0][0]


@pytest.mark.parametrize("force", [False, True])
async def test_a_cancel_has_reached_every_run_when_it_returns(app, db, tree, portions, force):
    run = await tree()
    await app.runs.cancel(run.id, by="ann", reason="a mistake", force=force)
    assert (asked(db), max(portions.values())) == (RUNS, 2)
    assert sql(db, "SELECT * FROM cancellations") == []
    assert await has(app, RUNS if force else 0, status="cancelled")
    [last] = await app.runs.list(workflow="leaf", limit=1)
    [act] = await app.runs.interventions(last.id)
    assert (act.by, act.reason, act.force) == ("ann", "a mistake", force)


async def test_a_worker_finishes_a_cancel_and_spares_the_compensation(app, db, tree, monkeypatch):
    def fail(*_):
        raise Unavailable("the database has gone")

    run = await tree(compensates=True)
    with monkeypatch.context() as outage, pytest.raises(Unavailable):  # noqa: PT012
        outage.setattr(control, "continue_cancel", fail)
        await app.runs.cancel(run.id, force=False)
    assert asked(db) == 2
    async with app.worker():
        await until(lambda: has(app, RUNS - 1, status="cancelled"))
        await until(lambda: has(app, 1, workflow="refund", status="waiting"))
        await app.events.send("refunded")
        await reaches(app, run, "cancelled")
    assert await has(app, 1, workflow="refund", status="completed")


async def test_a_parent_that_gives_up_on_many_children_cancels_them_all(app, portions):
    @app.workflow
    async def leaf(ctx):
        await ctx.wait_for("never")

    @app.workflow
    async def root(ctx):
        children = asyncio.gather(*(ctx.child(leaf) for _ in range(12)), return_exceptions=True)
        await ctx.wait_for("enough")
        children.cancel()

    async with app.worker():
        run = await app.start(root)
        await until(lambda: has(app, 13, status="waiting"))
        await app.events.send("enough")
        await until(lambda: has(app, 12, status="cancelled"))
        await run.result()
    assert max(portions.values()) < 12


@pytest.mark.slow
@pytest.mark.parametrize("step", [0, 3, 8])
async def test_a_kill_between_portions_loses_no_cancellation(app, db, tree, step):
    run = await tree()
    await app.close()
    points = [(control, "continue_cancel")]
    assert await crashes(db, lambda other: other.runs.cancel(run.id, force=True), step, points)
    assert 0 < asked(db) < RUNS
    async with app.worker():
        await until(lambda: has(app, RUNS, status="cancelled"))
