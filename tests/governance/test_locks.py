import asyncio
import os
import random
import threading
from contextlib import suppress

import pytest

from casework import Invalid, Limits, RunFailed, Shared, current_call
from casework.engine.worker import attempts

from support import PATIENCE, reaches, sql, until
from support.governed import locked_out, outcome, release
from support.races import as_a_race
from support.replay import force_rebuilds
from support.scenes import Busy, Gate, call_reaches, rests, scripted, start_calling, start_in_doubt


def spelt(names):
    """Capitals are exclusive, and small letters shared."""
    return [name if name.isupper() else Shared(name.upper()) for name in names]


class Rooms:
    """Runs whose one effect holds some locks until the test lets it go."""

    def __init__(self, app):
        self.app, self._gates = app, {}

        @app.effect(locks=lambda names: spelt(names))
        async def occupy(names):
            await self._gate(current_call().run_id).passed()

        @app.workflow
        async def guest(ctx, names):
            await occupy(names)

        @app.workflow
        async def impatient(ctx, names):
            await asyncio.wait_for(occupy(names), 60)

    def _gate(self, run_id):
        return self._gates.setdefault(run_id, Gate())

    async def holding(self, names, tenant="default"):
        run = await self.app.for_tenant(tenant).start("guest", names)
        await self.enters(run)
        return run

    async def waiting(self, names, workflow="guest", **options):
        run = await self.app.start(workflow, names, **options)
        await locked_out(self.app, run)
        return run

    def enters(self, run):
        return self._gate(run.id).entered()

    async def leave(self, *runs):
        for run in runs:
            self._gate(run.id).open()
            await outcome(run)


@pytest.fixture
def rooms(app, worker):
    return Rooms(app)


async def test_shared_locks_go_together_and_an_exclusive_one_alone_in_its_tenant(rooms, db):
    first, second = await rooms.holding("a"), await rooms.holding("a")
    writer = await rooms.waiting("aA")
    await rooms.leave(await rooms.holding("A", tenant="other"), first)
    await locked_out(rooms.app, writer)
    await rooms.leave(second)
    await rooms.enters(writer)
    readers = [await rooms.waiting("a") for _ in range(3)]
    await rooms.leave(writer)
    await asyncio.gather(*map(rooms.enters, readers))
    await rooms.leave(*readers)
    assert not sql(db, "SELECT * FROM locks")


async def test_a_call_takes_all_its_locks_or_none(rooms):
    holder = await rooms.holding("A")
    both = await rooms.waiting("BA")
    other = await rooms.holding("B")
    await rooms.leave(holder)
    await locked_out(rooms.app, both)
    await rooms.leave(other, both)


async def test_waiters_that_are_paused_cancelled_or_out_of_time_hold_nobody_up(rooms, clock, db):
    app, holder = rooms.app, await rooms.holding("A")
    paused, cancelled, forced = [await rooms.waiting("A") for _ in range(3)]
    timed_out = await rooms.waiting("A", "impatient")
    overdue = await rooms.waiting("A", limits=Limits(deadline=60))
    last = await rooms.waiting("A")
    await app.runs.pause(paused.id)
    await app.runs.cancel(cancelled.id)
    await app.runs.cancel(forced.id, force=True)
    clock.advance(seconds=60)
    for run in (timed_out, overdue):
        await reaches(app, run, "failed")
    await rooms.leave(holder)
    await rooms.enters(last)
    await app.runs.resume(paused.id)
    await locked_out(app, paused)
    await rooms.leave(last, paused)
    for run in (cancelled, forced):
        await reaches(app, run, "cancelled")
    assert not sql(db, "SELECT * FROM locks")


@pytest.mark.parametrize("verdict", ["succeeded", "failed", "retry", "cancel"])
async def test_a_call_in_doubt_keeps_its_locks_until_it_is_repaired(rooms, verdict):
    app = rooms.app
    doubted, _ = await start_in_doubt(app, "receipt", locks=["A"])
    waiter = await rooms.waiting("A")
    await app.runs.cancel(doubted.id, force=True)
    await rests(app, doubted)
    await locked_out(app, waiter)
    result = "receipt" if verdict == "succeeded" else None
    await app.runs.repair(doubted.id, verdict, reason="looked", result=result)
    await rooms.leave(waiter)


async def test_a_repair_frees_the_locks_of_a_run_whose_workflow_is_gone(app, db, clock):
    async with release(db, clock, lambda app: None) as old:
        doubted, _ = await start_in_doubt(old, locks=["A"])
    rooms = Rooms(app)
    async with app.worker(grace=0):
        waiter = await rooms.waiting("A")
        await app.runs.repair(doubted.id, "succeeded", reason="looked", result="receipt")
        await rooms.leave(waiter)


async def test_a_worker_that_stops_leaves_no_lock_of_a_step_behind(app, db, clock):
    gate = Gate()
    async with release(db, clock, lambda app: None) as old:
        await start_calling(old, scripted(old.step, "read", gate, locks=["A"]))
        await gate.entered()
    rooms = Rooms(app)
    async with app.worker(grace=0):
        await rooms.leave(await rooms.holding("A"))


async def test_a_lock_is_free_during_a_backoff_and_after_a_step_is_given_up(rooms, clock):
    gate = Gate()
    read = scripted(rooms.app.step, "read", Busy(), gate, locks="A", retries=1, backoff=10)

    @rooms.app.workflow
    async def reader(ctx):
        await asyncio.wait_for(read(), 60)

    run = await rooms.app.start(reader)
    await reaches(rooms.app, run, "waiting", "again")
    await rooms.leave(await rooms.holding("A"))
    clock.advance(seconds=10)
    await gate.entered()
    waiter = await rooms.waiting("A")
    clock.advance(seconds=50)
    await rooms.leave(waiter)


def runs_on(app, how, inside, returning, **options):
    """A step with the lock A, whose work no cancellation can stop."""

    def work(invoice=None):
        inside.append(current_call().attempt)
        returning.wait(PATIENCE)

    async def in_a_thread():
        await asyncio.to_thread(work)

    return app.step(work if how == "def" else in_a_thread, name="work", locks="A", **options)


@pytest.mark.parametrize("how", ["def", "to_thread"])
async def test_a_step_that_is_given_up_keeps_its_lock_while_its_thread_runs(rooms, clock, how):
    app, inside, returning, went_on = rooms.app, [], threading.Event(), Gate()
    work, go_on = runs_on(app, how, inside, returning), scripted(app.step, "go_on", went_on)

    @app.workflow
    async def hasty(ctx):
        with suppress(TimeoutError):
            await asyncio.wait_for(work(), 60)
        await go_on()

    run = await app.start(hasty)
    await until(lambda: inside)
    clock.advance(seconds=60)
    await went_on.entered()
    went_on.open()
    await call_reaches(app, run, "go_on", "succeeded")
    waiter = await rooms.waiting("A")
    returning.set()
    await rooms.leave(waiter)
    await outcome(run)


async def test_a_step_that_timed_out_is_not_tried_again_beside_its_own_thread(rooms):
    app, inside, returning = rooms.app, [], threading.Event()
    work = runs_on(app, "def", inside, returning, timeout=0.05, retries=1000, backoff=0)
    run = await start_calling(app, work)
    await until(lambda: inside)
    await call_reaches(app, run, "work", "waiting")
    waiter = await rooms.waiting("A")
    assert len(inside) == 1
    returning.set()
    await rooms.leave(waiter)
    await until(lambda: len(inside) > 1)


async def test_a_step_that_raises_beside_its_own_thread_keeps_its_lock(rooms):
    app, returning = rooms.app, threading.Event()

    @app.step(locks="A")
    async def work(invoice):
        asyncio.get_running_loop().run_in_executor(None, returning.wait, PATIENCE)
        raise Busy

    run = await start_calling(app, work)
    await call_reaches(app, run, "work", "failed")
    waiter = await rooms.waiting("A")
    returning.set()
    await rooms.leave(waiter)


async def test_a_streaming_step_that_times_out_ends_though_its_task_never_does(rooms, monkeypatch):
    monkeypatch.setattr(attempts, "_LINGER_SECONDS", 0.1)
    app, refreshers = rooms.app, []

    @app.step(locks="A", timeout=0.05)
    async def work(invoice):
        refreshers.append(asyncio.create_task(asyncio.Event().wait()))
        while True:
            current_call().emit("more")
            await asyncio.sleep(0)

    with pytest.raises(RunFailed, match="took over"):
        await outcome(await start_calling(app, work))
    await rooms.leave(await rooms.holding("A"))
    for task in refreshers:
        task.cancel()


async def test_a_cancel_by_force_frees_the_lock_of_a_thread_that_hangs(rooms):
    app, inside, returning = rooms.app, [], threading.Event()
    run = await start_calling(app, runs_on(app, "def", inside, returning))
    await until(lambda: inside)
    await app.runs.cancel(run.id)
    await call_reaches(app, run, "work", "cancelled")
    waiter = await rooms.waiting("A")
    await app.runs.cancel(run.id, force=True, reason="it hangs")
    await rooms.leave(waiter)
    returning.set()


async def test_late_news_of_an_earlier_attempt_does_not_strand_a_waiter(rooms, db):
    app, returning = rooms.app, threading.Event()

    @app.effect(locks=["A"], timeout=0.01, retry_on=Busy, retries=3, backoff=0)
    def pay():
        if current_call().attempt == 1:
            returning.wait(PATIENCE)
            raise Busy

    @app.workflow
    async def settle(ctx):
        await pay()

    async def first_attempt_has_reported():
        return "Busy" in (await app.runs.history(run.id))[0].attempts[0].error

    run = await app.start(settle)
    await reaches(app, run, "needs_repair")
    await app.runs.pause(run.id)
    await app.runs.repair(run.id, "retry", reason="the bank has nothing")
    holder = await rooms.holding("A")
    await app.runs.resume(run.id)
    await until(lambda: sql(db, "SELECT 1 FROM locks WHERE run_id = ?", run.id))
    returning.set()
    await until(first_attempt_has_reported)
    await rooms.leave(holder)
    await call_reaches(app, run, "pay", "succeeded")


async def test_bad_locks_are_refused_and_their_call_is_never_made(app, worker):
    for bad in (7, [""], [None], [str(number) for number in range(101)]):
        with pytest.raises(Invalid, match="lock"):
            scripted(app.step, "read", locks=bad)
    pay = scripted(app.effect, "pay", "receipt", locks=lambda invoice: None)

    @app.workflow
    async def settle(ctx):
        await pay()

    with pytest.raises(RunFailed, match="locks must be"):
        await outcome(await app.start(settle))
    assert not pay.calls


def register_crowd(folder, app):
    """Calls that claim a file for each lock, which fails if another call is inside."""

    @app.effect(locks=lambda names: list(names), on_doubt="raise")
    async def occupy(names):
        for name in names:
            os.mkdir(folder / name)
        await asyncio.sleep(0.001)
        for name in names:
            os.rmdir(folder / name)

    @app.workflow
    async def crowd(ctx, calls):
        return len(await asyncio.gather(*map(occupy, calls)))


def wishes(seed, count):
    chance = random.Random(seed)
    return ["".join(chance.sample("ABC", chance.randint(1, 2))) for _ in range(count)]


async def test_calls_of_one_run_take_turns_through_replays(app, worker, tmp_path, monkeypatch):
    force_rebuilds(monkeypatch)
    register_crowd(tmp_path, app)
    assert await outcome(await app.start("crowd", wishes(0, 6))) == 6


@pytest.mark.slow
@as_a_race
async def test_racing_workers_never_hold_one_lock_together(db, race, tmp_path):
    async def act(app, racer, round_):
        return await outcome(await app.start("crowd", wishes(f"{racer} {round_}", 3)))

    rounds = await race(
        db, act, register=lambda app: register_crowd(tmp_path, app), workers=True, rounds=1
    )
    assert {count for counts in rounds for count in counts} == {3}
    assert not sql(db, "SELECT * FROM locks")


async def test_locks_are_listed_by_name_and_a_waiter_names_their_holder(app, rooms):
    reader, other = await rooms.holding("ab"), await rooms.holding("a")
    writer = await rooms.waiting("B")
    await rooms.holding("C", tenant="other")
    first = await app.runs.locks(limit=1)
    locks = {each.name: each for each in [*first, *await app.runs.locks(after=first.next)]}
    assert {
        name: ([(u.run_id, u.shared) for u in (*lock.holders, *lock.waiters)], lock.waiting)
        for name, lock in locks.items()
    } == {
        "A": ([(reader.id, True), (other.id, True)], 0),
        "B": ([(reader.id, True), (writer.id, False)], 1),
    }
    assert list(await app.runs.locks(name="B")) == [locks["B"]]
    [listed] = await app.runs.list(status="waiting")
    for run in (listed, await app.runs.get(writer.id)):
        assert run.reason.endswith(f"waiting for a lock; the lock is held by run {reader.id}")
    await rooms.leave(reader, other, writer)
    assert not await app.runs.locks()
