import json
import re

import pytest

from casework import App, Change, Invalid, NotFound
from casework.feed.records import KINDS
from casework.runs import triggers
from casework.testing import harness

from support import PATIENCE, ROOT, is_postgres, lossy, reaches, sql, until


def register(app):
    @app.workflow
    async def fragile(ctx):
        raise ValueError("no such order")

    @app.workflow
    async def alert(ctx, change: Change):
        return change.id

    return fragile, alert


async def alerted(app):
    runs = await app.runs.list(workflow="alert", limit=1000)
    return sorted([await app.runs.result(run.id, timeout=PATIENCE) for run in runs])


async def caught_up(app):
    wanted = app._registry.triggers.values()
    await until(lambda: app._database.read(lambda tx: not triggers.behind(tx, wanted)))


async def test_it_counts_from_its_first_worker_and_then_misses_nothing(app):
    fragile, alert = register(app)
    await app.runs.cancel((await app.start(fragile)).id)
    app.on("run.cancelled", alert)
    async with app.worker():
        pass
    while_down = await app.start(fragile)
    await app.runs.cancel(while_down.id)
    other = app.for_tenant("other")
    await other.runs.cancel((await other.start(fragile)).id)
    async with app.worker():
        await caught_up(app)
        assert (await alerted(app), await alerted(other)) == ([while_down.id], [])


@pytest.mark.slow
async def test_racing_workers_that_lose_commits_start_one_run_for_each_change(db, monkeypatch):
    monkeypatch.setattr(triggers, "_CHANGES_AT_ONCE", 3)
    losses = lossy.Losses()
    async with App(db) as app, lossy.lossy_app(db, losses) as unlucky:
        for each in (app, unlucky):
            each.on("run.failed", register(each)[1])
        async with app.worker(), unlucky.worker():
            losses.planned = [lossy.ANSWER, None, lossy.COMMIT, None] * 10
            runs = [await app.start("fragile") for _ in range(40)]
            for run in runs:
                await reaches(app, run, "failed")
            await caught_up(app)
            losses.planned = []
            assert await alerted(app) == sorted(run.id for run in runs)


async def test_triggers_do_not_feed_on_their_own_runs_children_or_tasks(app):
    fragile, _ = register(app)

    @app.workflow
    async def page(ctx):
        await ctx.child(fragile)

    @app.workflow
    async def mail(ctx):
        raise ConnectionError

    @app.workflow
    async def remind(ctx):
        await ctx.ask("Have you seen it?")

    app.on("run.failed", mail)
    app.on("run.failed", page)
    app.on("task.opened", remind)
    async with harness(app) as test:
        await app.start(fragile)
        await app.start(remind)
        await test.idle()
        counts = [len(await app.runs.list(workflow=name)) for name in ("mail", "page", "remind")]
    # Each hears of the first failure, and of the failures in the other's first run.
    assert counts == [3, 2, 2]


@pytest.mark.parametrize("with_worker", [True, False])
async def test_a_copy_starts_nothing_for_what_happened_before_its_answer(app, db, with_worker):
    fragile, alert = register(app)
    app.on("run.cancelled", alert)
    async with app.worker():
        pass
    await app.runs.cancel((await app.start(fragile)).id)
    await app.close()
    place = {"database": "1"} if is_postgres(db) else {"inode": "1"}
    sql(db, "UPDATE casework_home SET place = ?", json.dumps(place))
    await app.runs.cancel((await app.start(fragile)).id)
    if with_worker:
        async with app.worker():
            await caught_up(app)
    await app.db.resume_copies(reason="the original is gone")
    later = await app.start(fragile)
    await app.runs.cancel(later.id)
    async with app.worker():
        await caught_up(app)
        assert await alerted(app) == [later.id]


def test_a_mistake_is_refused_at_once(sqlite_db):
    app = App(sqlite_db)
    _, alert = register(app)

    @app.workflow
    async def counts(ctx, number: int): ...

    with pytest.raises(Invalid, match=r"no kind 'run\.faild'"):
        app.on("run.faild", alert)
    with pytest.raises(Invalid, match="the input of counts"):
        app.on("run.failed", counts)
    with pytest.raises(NotFound):
        app.on("run.failed", "nobody")


def test_every_documented_kind_can_be_a_trigger():
    manual = (ROOT / "docs/how-to/follow-changes.md").read_text().partition("## Kinds")[2]
    first_cells = " ".join(re.findall(r"(?m)^\|(.*?)\|", manual))
    assert set(re.findall(r"`(\w+\.\w+)`", first_cells)) == set(KINDS)
