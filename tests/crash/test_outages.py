"""A worker outlives a database that is away, locked or full, and keeps the results it holds."""

import asyncio
import resource
from contextlib import contextmanager

import pytest

from casework import App, Unavailable
from casework.db import driver
from casework.engine.worker.lease import Lease

from support import PATIENCE, is_postgres, locked, payments, postgres, reaches, sql, until

pytestmark = pytest.mark.slow

RECEIPT = "receipt for INV-1"

only_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)


async def assert_paid_at_the_first_attempt(app, world, run):
    await reaches(app, run, "completed")
    assert await run.result() == RECEIPT
    payment, _ = await app.runs.history(run.id)
    assert [attempt.status for attempt in payment.attempts] == ["succeeded"]
    assert (world.count("sending", "INV-1"), world.count("archiving", "INV-1")) == (1, 1)
    await app.runs.verify(run.id)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(driver, "LOCK_TIMEOUT_SECONDS", 0.1)


async def test_a_worker_waits_out_a_lock_that_someone_else_holds(app, db, world, impatient, caplog):
    world.hold("paid")
    async with app.worker():
        run = await app.start("unchecked", "INV-1")
        await world.sees("paid")
        with locked(db):
            world.release("paid")
            await until(lambda: f"run {run.id}: " in caplog.text)
            assert world.count("archiving") == 0
        await assert_paid_at_the_first_attempt(app, world, run)


async def test_a_caller_that_is_locked_out_hears_that_nothing_was_committed(app, db, impatient):
    await app.runs.list()
    with locked(db), pytest.raises(Unavailable) as raised:
        await app.start("nothing")
    assert not raised.value.may_have_committed
    assert "database is locked" not in str(raised.value)
    assert not await app.runs.list()


@only_postgres
async def test_a_reader_that_is_locked_out_does_not_wait_for_ever(app, db, impatient):
    await app.runs.list()
    with locked(db, "ACCESS EXCLUSIVE"), pytest.raises(Unavailable):
        await asyncio.wait_for(app.runs.list(), PATIENCE)


async def test_workers_whose_leases_all_lapsed_in_an_outage_keep_their_runs(app, db, world):
    def have_lapsed():
        return all(not worker._lease.is_valid() for worker in workers)

    world.hold("paid")
    async with payments.define(App(db, clock=world.clock), world) as other:
        workers = [each.worker(lease=2, concurrency=1) for each in (app, other)]
        async with workers[0], workers[1]:
            runs = [await app.start("unchecked", f"INV-{number}") for number in (1, 2)]
            await world.sees("paid", 2)
            enlisted = sql(db, "SELECT id FROM workers ORDER BY id")
            with locked(db):
                await until(have_lapsed)
            await until(lambda: all(worker._lease.is_steady() for worker in workers))
            assert sql(db, "SELECT id FROM workers ORDER BY id") == enlisted
            world.release("paid")
            await assert_paid_at_the_first_attempt(app, world, runs[0])
            await runs[1].result()


async def test_a_run_goes_on_at_whichever_instant_its_lapsed_lease_is_renewed(
    app, world, monkeypatch
):
    answers = []
    monkeypatch.setattr(Lease, "is_valid", lambda _: answers.pop() if answers else True)
    async with app.worker(lease=payments.LONG_LEASE):
        for looks in range(1, 6):
            world.hold("paid")
            run = await app.start("unchecked", f"INV-{looks}")
            await world.sees("paid", looks)
            answers += [False] * looks
            world.release("paid")
            await reaches(app, run, "completed")
            assert not answers


@contextmanager
def full_disk(db, worker):
    if is_postgres(db):
        sql(
            db,
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql"
            " AS 'BEGIN RAISE disk_full; END'",
        )
        for table in ("journal", "runs", "workers"):
            trigger = f"CREATE TRIGGER no_room BEFORE INSERT OR UPDATE ON {table}"
            sql(db, f"{trigger} FOR EACH ROW EXECUTE FUNCTION no_room()")
        yield
        for table in ("journal", "runs", "workers"):
            sql(db, f"DROP TRIGGER no_room ON {table}")
    else:
        if not hasattr(resource, "prlimit"):
            pytest.skip("this system cannot limit the file sizes of another process")
        # Room for its notes and its log, and less than the write-ahead log already takes.
        usual = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (16_384, usual[1]))
        yield
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, usual)


async def test_a_worker_waits_out_a_full_disk(app, db, world, caught_at):
    run, worker = await caught_at("paid", "unchecked")
    with full_disk(db, worker):
        world.release("paid")
        await worker.says(f"run {run.id}: ")
        assert world.count("archiving") == 0
    await assert_paid_at_the_first_attempt(app, world, run)
    assert "Traceback" not in worker.output


class TestPostgresCrashes:
    @pytest.fixture
    def server(self, postgres_installed):
        with postgres.Server() as server:
            yield server

    @pytest.fixture
    def db(self, server):
        return server.url()

    async def test_a_worker_and_a_waiting_caller_outlive_it(self, app, world, server, caplog):
        world.hold("paid")
        async with app.worker():
            run = await app.start("unchecked", "INV-1")
            waiting = asyncio.create_task(run.result())
            await world.sees("paid")
            await asyncio.to_thread(server.crash)
            world.release("paid")
            await until(lambda: f"run {run.id}: " in caplog.text)
            with pytest.raises(Unavailable):
                await app.start("nothing")
            assert world.count("archiving") == 0
            await asyncio.to_thread(server.start)
            assert await waiting == RECEIPT
            await assert_paid_at_the_first_attempt(app, world, run)
            assert await (await app.start("unchecked", "INV-2")).result() == "receipt for INV-2"

    async def test_busy_workers_leave_nothing_in_doubt(self, app, world, server, spawn):
        invoices, runs, crashes_at_work = [], [], 0
        workers = [spawn(concurrency=5) for _ in range(2)]
        await world.sees("working", 2)
        while crashes_at_work < 6:
            batch = [f"INV-{len(invoices) + number}" for number in range(250)]
            world.hold("sending")
            runs += await asyncio.gather(*(app.start("unchecked", invoice) for invoice in batch))
            invoices += batch
            paid = world.count("paid")
            world.release("sending")
            await world.sees("paid", paid + 20)
            await asyncio.to_thread(server.crash)
            crashes_at_work += world.count("archiving") < len(invoices)
            await asyncio.to_thread(server.start)
            await app.close()  # a write on a connection from before the crash may be refused
        await asyncio.gather(*(run.result() for run in runs))
        for happening in ("sending", "archiving"):
            assert sorted(note.about for note in world.notes(happening)) == sorted(invoices)
        assert all(worker.alive and "Traceback" not in worker.output for worker in workers)
