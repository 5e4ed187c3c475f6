"""Work grows no faster than the job. It is counted, never timed."""

import asyncio
from collections import Counter

import pytest

from casework.db.transaction import Transaction
from casework.engine.core.planner import Planner
from casework.engine.worker import committer
from casework.journal import mailbox

from support import reaches
from support.plans import watch_queries

MANY = 60


@pytest.fixture
def counted(monkeypatch):
    counts = Counter()

    def count(owner, name, size=lambda _: 1):
        original = getattr(owner, name)

        def counting(*arguments):
            result = original(*arguments)
            counts[name] += size(result)
            return result

        monkeypatch.setattr(owner, name, counting)

    count(Transaction, "all", len)
    watch_queries(monkeypatch, Transaction.all)
    count(Planner, "_decide_on")
    count(mailbox, "read", len)
    return counts


def register_gatherer(app):
    @app.workflow
    async def gatherer(ctx):
        waits = [
            ctx.wait_for("paid", {"customer": "C", "order": str(number)}, match="all")
            for number in range(MANY)
        ]
        return len(await asyncio.gather(*waits))


async def send_last_first(app, after_each=None):
    for number in reversed(range(MANY)):
        assert await app.events.send("paid", {"customer": "C", "order": str(number)}) == "delivered"
        if after_each and number:
            await after_each()


async def test_a_wake_up_does_not_revisit_the_other_waits(app, counted, monkeypatch):
    monkeypatch.setattr("casework.engine.worker.cache.MIN_SECONDS", 600)
    register_gatherer(app)
    async with app.worker():
        run = await app.start("gatherer")
        await reaches(app, run, "waiting")
        await send_last_first(app, lambda: reaches(app, run, "waiting"))
        assert await run.result(30) == MANY
    assert counted["_decide_on"] <= 3 * MANY


async def test_waits_that_share_a_key_do_not_all_look_at_each_event(app, counted):
    register_gatherer(app)
    async with app.worker():
        await reaches(app, await app.start("gatherer"), "waiting")
    counted.clear()
    await send_last_first(app)
    assert counted["all"] <= 10 * MANY


async def test_a_paused_run_is_not_woken_for_each_event(app, counted):
    register_gatherer(app)
    async with app.worker():
        run = await app.start("gatherer")
        await reaches(app, run, "waiting")
        await app.runs.pause(run.id)
        await send_last_first(app)
        await app.runs.resume(run.id)
        assert await run.result(30) == MANY
    assert counted["read"] <= 5 * MANY


async def test_a_turn_takes_few_locks_however_many_keys_a_run_waits_on(app, monkeypatch):
    """PostgreSQL's table of locks is small, and shared by all of its sessions."""
    taken, commit = [], committer._commit
    monkeypatch.setattr(
        committer, "_commit", lambda tx, turn: taken.append(len(turn.locks)) or commit(tx, turn)
    )

    @app.workflow
    async def wide(ctx):
        keys = [[("part", f"{wait} {key}") for key in range(100)] for wait in range(10)]
        await asyncio.gather(*(ctx.wait_for("made", each) for each in keys))

    async with app.worker():
        await reaches(app, await app.start(wide), "waiting")
    assert sum(taken) == 1000
    assert max(taken) <= 300
