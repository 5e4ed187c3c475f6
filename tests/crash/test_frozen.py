"""A worker that was only frozen wakes up to find that its run has been taken over."""

import os
import signal

import pytest

from support import reaches, until
from support.payments import SETTLE, TIMEOUT, caught_up

RECEIPT = "receipt for INV-1"
FIRST_TURN = 2

pytestmark = pytest.mark.slow


@pytest.fixture
def frozen_at(world, caught_at):
    async def frozen_at(gate, workflow):
        run, worker = await caught_at(gate, workflow)
        worker.freeze()
        worker.expire_lease()
        world.release(gate)
        return run, worker

    return frozen_at


async def flag_of(app, run):
    async def flag():
        return (await app.runs.get(run.id)).flag

    return await until(flag)


async def test_a_worker_that_wakes_after_a_takeover_changes_nothing(app, world, caught_at):
    run, frozen = await caught_at("archiving", "archive_first", lease=2)
    frozen.freeze()
    world.release("archiving")
    world.hold("sending")
    async with app.worker():
        await world.sees("sending")
        before = await app.runs.verify(run.id), await app.runs.history(run.id)
        frozen.thaw()
        await frozen.says("starts afresh")
        assert (await app.runs.verify(run.id), await app.runs.history(run.id)) == before
        world.release("sending")
        assert await run.result() == os.getpid()
    assert [note.pid for note in world.notes("sending")] == [os.getpid()]
    later = await app.start("archive_first", "INV-2")
    assert await later.result() == frozen.pid


async def test_the_database_refuses_a_worker_that_still_trusts_its_lease(app, world, frozen_at):
    run, frozen = await frozen_at("archiving", "archive_first")
    async with app.worker():
        assert await run.result() == os.getpid()
    head = await app.runs.verify(run.id)
    frozen.thaw()
    frozen.signal(signal.SIGINT)
    await frozen.exit_code()
    assert await app.runs.verify(run.id) == head
    assert [note.pid for note in world.notes("sending")] == [os.getpid()]


async def test_a_worker_frozen_after_an_intent_checks_its_lease_and_does_not_send(
    app, world, caught_at
):
    run, frozen = await caught_at("committing", "unchecked", lease=2, wait=["after", FIRST_TURN])
    frozen.freeze()
    world.release("committing")
    async with app.worker():
        await reaches(app, run, "needs_repair")
        frozen.thaw()  # it sent nothing, but by now a person may have paid by hand
        await reaches(app, run, "needs_repair", "only a person may have it made again")
        assert world.count("sending") == 0
        await app.runs.repair(run.id, "retry", reason="nobody has paid")
        await reaches(app, run, "completed")
    call, _ = await app.runs.history(run.id)
    assert [attempt.error for attempt in call.attempts] == ["its worker never made it", None]
    assert world.count("sending") == 1


async def test_a_late_report_settles_a_doubt_that_nobody_has_settled(app, world, frozen_at):
    run, frozen = await frozen_at("paid", "unchecked")
    async with app.worker():
        await reaches(app, run, "needs_repair")
        frozen.thaw()
        assert (await reaches(app, run, "completed")).flag is None
    assert await run.result() == RECEIPT
    assert world.count("paid") == 1
    assert [note.pid for note in world.notes("archiving")] == [os.getpid()]


async def test_a_late_success_against_an_operators_verdict_is_flagged(app, world, frozen_at):
    run, frozen = await frozen_at("sending", "unchecked")
    async with app.worker():
        await reaches(app, run, "needs_repair")
        await app.runs.repair(run.id, "failed", reason="the bank has not seen it")
        await reaches(app, run, "failed")
        frozen.thaw()
        assert "pay" in await flag_of(app, run)
    (call,) = await app.runs.history(run.id)
    assert (call.status, call.contradicted) == ("failed", True)
    assert [found.id for found in await app.runs.list(status="needs_attention")] == [run.id]
    await app.runs.verify(run.id)


async def test_a_silent_worker_gets_its_timeout_too_and_a_payment_later_still_is_flagged(
    app, world, frozen_at
):
    run, frozen = await frozen_at("sending", "checked")
    async with app.worker():
        await world.sees("checked")
        world.clock.advance(seconds=TIMEOUT + SETTLE - 1)
        await caught_up(app)
        assert world.count("paid") == 0
        world.clock.advance(seconds=1)
        assert await run.result() == RECEIPT
        frozen.thaw()
        assert "pay_checked" in await flag_of(app, run)
    first, second = world.notes("paid")
    assert first.key == second.key  # which lets a provider refuse the second


async def test_a_late_report_that_a_thread_still_runs_does_not_strand_the_run(
    app, world, caught_at
):
    run, frozen = await caught_at("sending", "threaded", grace=0)
    frozen.freeze()
    frozen.expire_lease()
    async with app.worker():
        await world.sees("checked")
        await caught_up(app)
        frozen.thaw()
        frozen.signal(signal.SIGINT)
        await world.sees("stopped")
        frozen.kill()  # with the thread still at the gate, so that its end is never reported
        await caught_up(app)
        world.release("sending")
        world.clock.advance(days=1)
        await reaches(app, run, "completed")
    assert world.count("paid") == 1


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
async def test_a_worker_frozen_inside_a_postgres_transaction_loses_its_locks(app, world, caught_at):
    run, frozen = await caught_at("committing", "unchecked", lease=2, wait=["before", FIRST_TURN])
    frozen.stop()
    world.release("committing")
    async with app.worker():
        assert await run.result() == RECEIPT
    head = await app.runs.verify(run.id)
    frozen.thaw()
    await frozen.says("starts afresh")
    await caught_up(app)
    assert await app.runs.verify(run.id) == head
    assert [note.pid for note in world.notes("sending")] == [os.getpid()]
