import pytest

from casework import AlreadyFinal, RunCancelled

from support import reaches, until
from support.races import RACERS, as_a_race
from support.scenes import (
    Busy,
    Gate,
    call_reaches,
    register_echo,
    rests,
    scripted,
    start_calling,
    start_in_doubt,
)


async def test_a_run_paused_before_it_began_waits_for_its_resumption(app):
    pay = scripted(app.effect, "pay", "receipt")
    run = await start_calling(app, pay)
    await app.runs.pause(run.id, by="alice", reason="audit")
    async with app.worker():
        found = await rests(app, run)
        assert (found.status, found.reason) == ("paused", "paused by alice: audit")
        assert not await app.runs.history(run.id)
        await app.runs.resume(run.id)
        assert await run.result() == "receipt"


async def test_a_result_lands_in_a_paused_run_and_is_used_on_resuming(app):
    gate = Gate("receipt")
    pay, ship = scripted(app.effect, "pay", gate), scripted(app.effect, "ship", "shipped")

    @app.workflow
    async def settle(ctx):
        return [await pay(), await ship()]

    run = await app.start(settle)
    async with app.worker():
        await gate.entered()
        await app.runs.pause(run.id)
        gate.open()
        await call_reaches(app, run, "pay", "succeeded")
        assert (await rests(app, run)).status == "paused"
    assert not ship.calls
    await app.runs.resume(run.id)
    async with app.worker():
        assert await run.result() == ["receipt", "shipped"]
    assert len(pay.calls) == 1


async def test_a_paused_run_makes_no_retry(app, worker, clock):
    read = scripted(app.step, "read", Busy(), "invoice", retries=1)
    run = await start_calling(app, read)
    await reaches(app, run, "waiting")
    await app.runs.pause(run.id)
    clock.advance(hours=1)
    await rests(app, run)
    assert len(read.calls) == 1
    await app.runs.resume(run.id)
    assert await run.result() == "invoice"


async def test_an_event_that_came_in_time_beats_a_timeout_that_passed_in_the_pause(
    app, worker, clock
):
    @app.workflow
    async def settle(ctx):
        return (await ctx.wait_for("paid", timeout=60)).payload

    run = await app.start(settle)
    await reaches(app, run, "waiting")
    await app.runs.pause(run.id)
    assert await app.events.send("paid", payload=5) == "delivered"
    clock.advance(days=90)
    assert (await rests(app, run)).status == "paused"
    await app.runs.resume(run.id)
    assert await run.result() == 5


async def test_orders_are_recorded_once_each_with_who_and_why(app, clock):
    run = await app.start(register_echo(app))
    await app.runs.resume(run.id, by="nobody")
    for order in [app.runs.pause, app.runs.resume, app.runs.cancel]:
        await order(run.id, by="alice", reason=f"to {order.__name__}")
        await order(run.id, by="bob", reason="again")

    assert [(i.action, i.by, i.reason, i.at) for i in await app.runs.interventions(run.id)] == [
        ("pause", "alice", "to pause", clock.now),
        ("pause", "bob", "again", clock.now),  # a second warning must not be lost
        *((action, "alice", f"to {action}", clock.now) for action in ["resume", "cancel"]),
    ]


async def test_a_repair_does_not_lift_a_pause(app, worker):
    run, pay = await start_in_doubt(app, "receipt")
    await app.runs.pause(run.id)
    await app.runs.repair(run.id, "retry", reason="not there")
    assert (await rests(app, run)).status == "paused"
    assert len(pay.calls) == 1
    await app.runs.resume(run.id)
    assert await run.result() == "receipt"


async def test_a_paused_run_can_be_cancelled(app, worker):
    run = await start_calling(app, scripted(app.step, "read", Busy(), retries=1))
    await reaches(app, run, "waiting")
    await app.runs.pause(run.id)
    await app.runs.cancel(run.id)
    with pytest.raises(RunCancelled):
        await run.result()


async def test_a_completed_run_can_be_neither_paused_nor_cancelled(app, worker):
    run = await app.start(register_echo(app), 5)
    await run.result()
    for order in [app.runs.pause, app.runs.cancel]:
        with pytest.raises(AlreadyFinal) as refusal:
            await order(run.id)
        assert refusal.value.status == "completed"
    assert await run.result() == 5


@as_a_race
@pytest.mark.slow
async def test_once_a_pause_has_returned_a_busy_run_starts_no_call(db, race):
    def register(app):
        pay = scripted(app.effect, "pay", "receipt")

        @app.workflow
        async def tireless(ctx):
            while True:
                await pay()

    async def pause_in_full_flow(app, racer, round_):
        async def all_have_landed():
            calls = await app.runs.history(run.id)
            return all(call.status != "running" for call in calls)

        run = await app.start("tireless")
        await until(lambda: app.runs.history(run.id))
        await app.runs.pause(run.id)
        made = len(await app.runs.history(run.id))
        await until(all_have_landed)
        await app.runs.cancel(run.id)
        await reaches(app, run, "cancelled")
        return len(await app.runs.history(run.id)) - made

    rounds = await race(db, pause_in_full_flow, register=register, workers=True, rounds=2)
    assert rounds == [[0] * RACERS] * 2
