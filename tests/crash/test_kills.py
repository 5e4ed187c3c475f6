"""What a SIGKILL in the middle of a call leaves, and how the next worker settles it."""

import signal
from datetime import timedelta

import pytest

from casework import NeedsRepair

from support import is_postgres, reaches, until
from support.payments import LONG_LEASE, SETTLE, TIMEOUT, caught_up

DIED = "its worker died or lost its lease"
RECEIPT = "receipt for INV-1"
CLAIM, FIRST_TURN = 1, 2

pytestmark = pytest.mark.slow


@pytest.fixture
def killed_at(world, caught_at):
    async def killed_at(gate, workflow):
        run, worker = await caught_at(gate, workflow)
        worker.crash()
        world.release(gate)
        return run

    return killed_at


async def test_an_interrupted_step_runs_again_without_a_retry_and_a_finished_effect_does_not(
    app, world, killed_at
):
    run = await killed_at("archiving", "unchecked")
    async with app.worker():
        assert await run.result() == RECEIPT
    _, step = await app.runs.history(run.id)
    assert [attempt.error for attempt in step.attempts] == [DIED, None]
    assert (world.count("paid"), world.count("archiving")) == (1, 2)


async def test_an_interrupted_effect_without_a_check_waits_for_a_person(app, world, killed_at):
    run = await killed_at("paid", "unchecked")
    async with app.worker():
        with pytest.raises(NeedsRepair, match=DIED):
            await run.result()
        (call,) = await app.runs.history(run.id)
        assert (call.status, call.arguments) == ("in_doubt", {"invoice": "INV-1"})
        await app.runs.repair(run.id, "succeeded", result="by phone", reason="the bank says so")
        assert await run.result() == "by phone"
    assert [note.key for note in world.notes("paid")] == [call.key]


async def test_a_payment_that_the_check_finds_counts_at_once(app, world, killed_at):
    run = await killed_at("paid", "checked")
    async with app.worker():
        assert await run.result() == RECEIPT
    assert (await app.runs.history(run.id))[0].settled_by == "check"
    assert world.count("sending") == 1


async def test_an_idempotent_effect_is_offered_again_at_once_with_the_same_key(
    app, world, killed_at
):
    run = await killed_at("paid", "idempotent")
    async with app.worker():
        assert await run.result() == RECEIPT
    first, second = world.notes("offered")
    assert first.key == second.key
    assert first.pid != second.pid


@pytest.mark.parametrize("workflow", ["checked", "spawning"])
async def test_not_landed_counts_only_once_a_dead_workers_request_has_had_time_to_land(
    app, db, world, killed_at, workflow
):
    run = await killed_at("sending", workflow)
    world.clock.advance(hours=1)  # the wait runs from the death, not from the attempt's start
    # PostgreSQL cannot tell death from silence, and a silent worker may still be sending.
    # So may a process that the dead worker had started.
    may_still_send = is_postgres(db) or workflow == "spawning"
    wait = timedelta(seconds=SETTLE + TIMEOUT if may_still_send else SETTLE)
    settled_at = world.clock() + wait
    async with app.worker():
        await world.sees("checked")
        world.clock.advance(seconds=wait.total_seconds() - 1)
        await caught_up(app)
        assert world.count("paid") == 0
        world.clock.advance(seconds=1)
        assert await run.result() == RECEIPT
    call, _ = await app.runs.history(run.id)
    assert call.attempts[1].started_at == settled_at
    assert [note.key for note in world.notes("sending")] == [call.key, call.key]


async def test_a_request_that_lands_after_its_sender_died_is_not_sent_again(app, world, killed_at):
    run = await killed_at("sending", "checked")
    async with app.worker():
        await world.sees("checked")
        await caught_up(app)
        world.note("paid", "INV-1", world.notes("sending")[0].key)
        world.clock.advance(hours=1)
        assert await run.result() == RECEIPT
    assert world.count("paid") == 1


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_worker_that_dies_while_firing_a_timer_does_not_lose_it(app, world, spawn, when):
    async with app.worker():
        run = await app.start("pay_tomorrow", "INV-1")
        await reaches(app, run, "waiting")
    world.clock.advance(days=1)
    worker = spawn(die=["after", CLAIM] if when == "before" else ["after", FIRST_TURN])
    assert await worker.exit_code() == -signal.SIGKILL
    worker.crash()
    fired = (await app.runs.history(run.id))[0].status == "succeeded"
    assert fired == (when == "after")
    async with app.worker():
        if fired:  # the payment's intent shared the commit, and nobody knows that it never left
            await reaches(app, run, "needs_repair")
            await app.runs.repair(run.id, "retry", reason="the bank has not seen it")
        assert await run.result() == RECEIPT
    assert [call.kind for call in await app.runs.history(run.id)] == ["timer", "effect"]
    assert world.count("paid") == 1


@pytest.mark.parametrize(("when", "answer"), [("before", "delivered"), ("after", "duplicate")])
async def test_an_addressed_event_sent_again_after_its_sender_died_arrives_once(
    app, spawn, when, answer
):
    async with app.worker():
        run = await app.start("two_approvals", "INV-1")
        await reaches(app, run, "waiting")
        event = {"kind": "approved", "payload": "Ada", "id": "first", "to": run.id}
        assert await spawn(send=event, die=[when, 1]).exit_code() == -signal.SIGKILL
        assert await app.events.send(**event) == answer

        async def waits_again():
            return len(await app.runs.history(run.id)) == 2

        await until(waits_again)
        assert await app.events.send(**event) == "duplicate"
        await app.events.send("approved", payload="Grace", to=run.id)
        assert await run.result() == ["Ada", "Grace"]


async def test_a_call_that_has_killed_twenty_workers_stops_for_repair(app, world, spawn):
    async def has_died():
        if "their only run" in ((await app.runs.get(run.id)).reason or ""):
            await app.runs.resume(run.id)  # as an operator might, without mending anything
        return not worker.alive

    run = await app.start("poisonous")
    for _ in range(20):
        worker = spawn(lease=LONG_LEASE)
        await until(has_died)
        assert await worker.exit_code() == -signal.SIGKILL
        worker.crash()
    survivor = spawn()
    await reaches(app, run, "needs_repair", "20 workers have died")
    assert world.count("poisoned") == 20
    assert survivor.alive
    await app.runs.repair(run.id, "failed", reason="it kills every worker")
    await reaches(app, run, "failed")
