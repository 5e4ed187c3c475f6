"""Who gets a run, and when: leases, races between workers, and lost notifications."""

import asyncio
import signal
from contextlib import AsyncExitStack

import pytest

from casework import App
from casework.db import database

from support import payments, reaches, sql, until

RECEIPT = "receipt for INV-1"
INVOICES = [f"INV-{number}" for number in range(40)]

only_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


def assert_each_was_paid_once(world, invoices):
    assert sorted(note.about for note in world.notes("paid")) == sorted(invoices)


@pytest.mark.slow
async def test_a_blocked_event_loop_keeps_its_lease(app, db, world, spawn):
    def lease_end():
        return sql(db, "SELECT expires_at FROM workers WHERE id LIKE ?", blocked.worker_pattern)

    world.hold("hogging")
    run = await app.start("blocking")
    blocked = spawn(lease=3)
    await world.sees("hogging")
    ((first_end,),) = lease_end()
    async with app.worker(lease=3):  # so that if the machine stalls, it knows to be lenient
        await until(lambda: lease_end()[0][0] > first_end + 4_000_000)
        assert (await app.runs.get(run.id)).status == "running"
        world.release("hogging")
        await run.result()
    assert sql(db, "SELECT generation FROM runs") == [(1,)]


@only_sqlite
async def test_a_restarted_worker_does_not_wait_for_the_dead_ones_lease(
    app, world, caught_at, spawn
):
    run, dead = await caught_at("paid", "checked", lease=payments.LONG_LEASE)
    dead.kill()
    spawn()
    await reaches(app, run, "completed")
    assert world.count("paid") == 1


@only_sqlite
async def test_the_proof_of_a_death_outlives_a_worker_that_dies_while_taking_over(
    app, caught_at, spawn
):
    run, dead = await caught_at("paid", "checked", lease=payments.LONG_LEASE)
    dead.kill()
    assert await spawn(die=["before", 1]).exit_code() == -signal.SIGKILL
    async with app.worker():
        await reaches(app, run, "completed")


@pytest.mark.slow
async def test_racing_workers_take_each_of_a_dead_workers_runs_once(app, db, world, spawn):
    world.hold("archiving")
    runs = [await app.start("archive_first", invoice) for invoice in INVOICES]
    dead = spawn()
    await world.sees("archiving", len(runs))
    dead.crash()
    world.release("archiving")
    async with AsyncExitStack() as stack:
        rivals = [payments.define(App(db, clock=world.clock), world) for _ in range(8)]
        for rival in rivals:
            await stack.enter_async_context(rival)
        await asyncio.gather(
            *(stack.enter_async_context(rival.worker(concurrency=2)) for rival in rivals)
        )
        await asyncio.gather(*(run.result() for run in runs))
    assert_each_was_paid_once(world, INVOICES)
    assert world.count("archiving") == 2 * len(runs)
    assert sql(db, "SELECT DISTINCT generation FROM runs") == [(2,)]


@pytest.mark.slow
async def test_eight_worker_processes_fire_each_timer_once_and_never_early(app, db, world, spawn):
    async def all_sleep():
        return len(await app.runs.list(status="waiting")) == len(runs)

    runs = [await app.start("pay_tomorrow", invoice) for invoice in INVOICES]
    workers = [spawn(concurrency=1) for _ in range(8)]
    await world.sees("working", len(workers))
    await until(all_sleep)
    world.clock.advance(days=1, microseconds=-1)
    await payments.caught_up(app)
    assert world.count("sending") == 0
    world.clock.advance(microseconds=1)
    await asyncio.gather(*(run.result() for run in runs))
    assert_each_was_paid_once(world, INVOICES)
    assert sql(db, "SELECT DISTINCT generation FROM runs WHERE workflow <> 'nothing'") == [(2,)]
    assert [worker.output for worker in workers] == [""] * len(workers)


async def test_polling_finds_the_work_when_every_notification_is_lost(db, world, monkeypatch):
    monkeypatch.setattr(database._Resources, "announce", lambda *_: None)
    async with App(db) as caller, App(db) as server:
        for each in (caller, server):
            payments.define(each, world)
        async with server.worker():
            await payments.caught_up(caller)
            run = await caller.start("two_approvals", "INV-1")
            result = asyncio.create_task(run.result())
            for approver in ("Ada", "Grace"):
                await reaches(caller, run, "waiting")
                await caller.events.send("approved", {"invoice": "INV-1"}, approver)
            assert await result == ["Ada", "Grace"]

            world.hold("archiving")
            busy = await caller.start("archive_first", "INV-2")
            await world.sees("archiving")
            await caller.runs.cancel(busy.id)
            await reaches(caller, busy, "cancelled")
