"""Old and new code side by side, and a rollback."""

import inspect
import logging

import pytest

from casework import App
from casework.api import decorators
from casework.engine.worker import worker

from support import PATIENCE, reaches, until


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(worker, "_QUARANTINE_SECONDS", 0.02)


@pytest.fixture
async def release(db, clock, app):
    """Makes the app of a release. `paid` has what each of them paid."""
    apps, paid = [], []

    def release(name):
        apps.append(made := App(db, clock=clock))

        @made.step
        async def screen(): ...

        @made.effect
        async def pay(amount):
            paid.append((name, amount))

        async def old(ctx):
            await ctx.wait_for("approved")
            await pay(100)

        async def screening(ctx):
            if ctx.patched("screening"):
                await screen()
            await ctx.wait_for("approved")
            await pay(100)

        async def discounting(ctx):
            amount = 90 if ctx.patched("discount") else 100
            await ctx.wait_for("approved")
            await pay(amount)

        async def broken(ctx):
            await screen()

        made.workflow(name="payout")(locals()[name])
        return made

    release.paid = paid
    yield release
    for each in apps:
        await each.close()


async def waiting_under(app):
    async with app.worker():
        await reaches(app, run := await app.start("payout"), "waiting", "approved")
    return run


@pytest.mark.parametrize(("new", "amount"), [("screening", 100), ("discounting", 90)])
async def test_an_old_worker_hands_a_patched_run_to_a_new_one(app, release, new, amount):
    run = await waiting_under(newer := release(new))
    async with newer.worker() as standing_by, release("old").worker():
        standing_by._concurrency = 0  # so that the old one gets there first
        await app.events.send("approved")
        await reaches(app, run, "waiting", "a worker whose code can replay it")
        standing_by._concurrency = 1
        await run.result(PATIENCE)
    assert release.paid == [(new, amount)]
    assert "run.needs_repair" not in [change.kind for change in await app.feed.read()]


async def test_a_patch_can_be_removed_when_no_other_code_is_live(app, release):
    run = await waiting_under(release("discounting"))
    async with release("old").worker():
        await app.events.send("approved")
        await run.result(PATIENCE)


async def stranded(app, release):
    run = await waiting_under(release("old"))
    async with release("broken").worker():
        await app.events.send("approved")
        await reaches(app, run, "needs_repair", "diverged")
    return run


async def test_a_rollback_heals_a_stranded_run(app, release):
    run = await stranded(app, release)
    async with release("old").worker():
        await reaches(app, run, "completed")
    assert release.paid == [("old", 100)]


async def test_after_a_day_it_waits_for_a_person(app, release, clock):
    run = await stranded(app, release)
    clock.advance(hours=25)
    async with release("old").worker() as restored:
        await restored._look_at_quarantine()
        assert not restored._has_stranded
        await app.runs.resume(run.id)
        await run.result(PATIENCE)


async def test_a_run_that_no_live_code_can_replay_needs_repair(app, release):
    run = await waiting_under(release("screening"))
    async with release("old").worker() as one, release("broken").worker() as other:
        await app.events.send("approved")
        await reaches(app, run, "needs_repair", "diverged")
        await until(lambda: not (one._has_stranded or other._has_stranded))


def test_the_default_grace_covers_the_default_timeout():
    grace = inspect.signature(App.worker).parameters["grace"].default
    assert grace >= inspect.signature(decorators._effect).parameters["timeout"].default


async def test_a_worker_with_no_workflow_says_so(app, caplog):
    async with app.worker():
        pass
    assert [each.levelno for each in caplog.records if "no workflow" in each.message] == [
        logging.WARNING
    ]
