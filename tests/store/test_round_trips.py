"""With PostgreSQL across a network, round trips are most of what a call costs."""

import asyncio
import threading

import pytest

from casework import Actor, App, Delivery, RunStatus

from support import PATIENCE, connect, reaches
from support.api import answer, as_alice, keyed
from support.scenes import register_waiter, start_waiting

MANY = 60


@pytest.fixture
def db(postgres_db):
    return postgres_db


@pytest.fixture
def trips(db, monkeypatch):
    """Every script that a transaction sends. A read that has not ended in one counts one more."""
    from casework.db.postgres import Postgres, PostgresTransaction

    sent, send, once = [], PostgresTransaction.send, Postgres._once
    latest = threading.local()

    def counted_send(tx):
        sent.append(";".join(tx._unsent))
        latest.tx = tx
        send(tx)

    def counted_once(*arguments, write, **options):
        result = once(*arguments, write=write, **options)
        sent.extend(["COMMIT"] * (not write and not latest.tx.has_ended))
        return result

    monkeypatch.setattr(PostgresTransaction, "send", counted_send)
    monkeypatch.setattr(Postgres, "_once", counted_once)
    return sent


async def test_a_lone_call_takes_few(app, trips):
    register_waiter(app)

    @app.workflow
    async def asker(ctx):
        await ctx.ask("Pay?")

    async with app.worker():
        run = await start_waiting(app)
        await reaches(app, await app.start(asker), "waiting")
    [task] = await app.tasks.list()
    counts = []
    for call in (
        app.start("waiter", {}, key="new"),
        app.events.send("paid"),
        app.runs.get(run.id),
        app.tasks.decide(task.id, Actor("ann"), approved=True),
        app.memory.remember("likes tea", subject="ann", purpose="help"),
        app.memory.recall("ann"),
    ):
        trips.clear()
        await call
        counts.append(len(trips))
    assert counts == [2, 3, 1, 4, 3, 2]


async def test_orders_that_come_together_share_theirs(app, trips):
    register_waiter(app)
    keys = [{"order": str(number)} for number in range(MANY)]
    await app.runs.list()
    runs = await asyncio.gather(
        *(app.start("waiter", {"keys": each}, key=each["order"]) for each in keys)
    )
    async with app.worker():
        await reaches(app, runs[-1], "waiting")
        await asyncio.gather(*(app.events.send("paid", each) for each in keys))
        await asyncio.gather(*(run.result() for run in runs))
    for table in ("run_keys", "event_waits", "events", "mailbox"):
        assert 0 < sum(table in script for script in trips) < MANY / 2, table


async def test_requests_that_come_together_share_theirs(app, trips):
    register_waiter(app)
    start = {"workflow": "waiter", "input": {}}
    async with as_alice(app) as api:
        for _ in ("new", "repeated"):
            trips.clear()
            posts = (api.post("/v1/runs", json=start, headers=keyed(str(n))) for n in range(MANY))
            assert len({answer(each, 201)["id"] for each in await asyncio.gather(*posts)}) == MANY
            assert len(trips) < MANY


async def test_a_batch_takes_few_for_any_number_of_items(app, trips):
    register_waiter(app)
    await app.runs.list()
    trips.clear()
    batch = app.batches.run("waiter", [{}] * MANY, id="b", key=lambda _: next(keys))
    keys = map(str, range(MANY))
    async with app.worker():
        assert (await batch).counts == {"waiting": MANY}
    assert 0 < sum("run_keys" in script or "batch_items" in script for script in trips) < 10


async def test_a_read_that_needs_more_than_it_expected_is_run_again(app):
    @app.effect
    async def pay():
        raise TimeoutError

    @app.workflow
    async def child(ctx):
        await pay()

    @app.workflow
    async def parent(ctx):
        await ctx.child(child)

    async with app.worker():
        run = await app.start(parent)
        await reaches(app, run, "waiting", "needs repair")
    assert (await app.runs.get(run.id)).status is RunStatus.WAITING


async def test_a_locked_run_holds_up_only_the_event_that_is_for_it(app, db):
    register_waiter(app)
    async with app.worker():
        held, free = [await start_waiting(app, keys={"order": each}) for each in "AB"]
    async with App(db) as other:
        await other.runs.list()
        with connect(db) as connection, connection.transaction():
            connection.execute("SELECT FROM runs WHERE id = %s FOR UPDATE", [held.id])
            for_held, for_free = (
                asyncio.create_task(other.events.send("paid", {"order": each})) for each in "AB"
            )
            assert await asyncio.wait_for(for_free, PATIENCE) is Delivery.DELIVERED
            assert not for_held.done()
        assert await for_held is Delivery.DELIVERED
    async with app.worker():
        await asyncio.gather(held.result(), free.result())
