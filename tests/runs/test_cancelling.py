import asyncio

import pytest

from casework import Landed, NotLanded, RunCancelled, RunFailed

from support import reaches
from support.scenes import (
    Busy,
    Declined,
    Gate,
    Script,
    call_reaches,
    only_call,
    rests,
    scripted,
    start_calling,
    start_in_doubt,
)


async def start_compensating(app, work, refund):
    @app.workflow
    async def settle(ctx):
        try:
            await work()
            await ctx.sleep(3600)
        except asyncio.CancelledError:
            await refund()
            raise

    return await app.start(settle)


async def test_a_run_that_never_began_is_cancelled_without_a_worker_and_for_good(app):
    run = await start_calling(app, scripted(app.effect, "pay", "receipt"))
    assert (await app.runs.cancel(run.id)).status == "cancelled"
    assert (await app.runs.resume(run.id)).status == "cancelled"
    with pytest.raises(RunCancelled) as cancelled:
        await run.result()
    assert cancelled.value.run_id == run.id


async def test_a_workflow_is_cancelled_once_so_a_second_order_spares_its_compensation(app, clock):
    refund = scripted(app.effect, "refund", "refunded")

    @app.workflow
    async def settle(ctx):
        try:
            await ctx.wait_for("paid")
        finally:
            await ctx.sleep(60)
            await refund()

    run = await app.start(settle)
    async with app.worker():
        await reaches(app, run, "waiting", "paid")
        await app.runs.cancel(run.id)
        await reaches(app, run, "waiting", "sleeping")
    await app.runs.cancel(run.id)
    clock.advance(seconds=60)
    async with app.worker():
        await reaches(app, run, "cancelled")
    assert len(refund.calls) == 1


async def test_swallowing_the_cancellation_does_not_undo_it(app, worker):
    @app.workflow
    async def stubborn(ctx):
        try:
            await ctx.sleep(60)
        except asyncio.CancelledError:
            return "carried on"

    run = await app.start(stubborn)
    await reaches(app, run, "waiting")
    await app.runs.cancel(run.id)
    with pytest.raises(RunCancelled):
        await run.result()


async def test_a_compensation_that_fails_is_not_hidden(app, worker):
    refund = scripted(app.effect, "refund", Declined("closed"), fails_on=Declined)
    run = await start_compensating(app, scripted(app.effect, "pay", "receipt"), refund)
    await reaches(app, run, "waiting")
    await app.runs.cancel(run.id)
    with pytest.raises(RunFailed, match="Declined"):
        await run.result()


@pytest.mark.parametrize("force", [False, True])
async def test_cancelling_interrupts_a_step_and_only_force_skips_compensation(app, worker, force):
    gate, refund = Gate(), scripted(app.effect, "refund", "refunded")
    run = await start_compensating(app, scripted(app.step, "read", gate), refund)
    await gate.entered()
    await app.runs.cancel(run.id, force=force)
    await reaches(app, run, "cancelled")
    assert (await app.runs.history(run.id))[0].status == "cancelled"
    assert len(refund.calls) == (0 if force else 1)


@pytest.mark.parametrize("force", [False, True])
async def test_cancelling_waits_for_an_effect_and_keeps_its_result(app, worker, force):
    gate, refund = Gate("receipt"), scripted(app.effect, "refund", "refunded")
    run = await start_compensating(app, scripted(app.effect, "pay", gate), refund)
    await gate.entered()
    assert (await app.runs.cancel(run.id, force=force)).status == "running"
    gate.open()
    await reaches(app, run, "cancelled")
    assert (await app.runs.history(run.id))[0].result == "receipt"
    assert len(refund.calls) == (0 if force else 1)


async def test_a_run_that_returns_straight_after_its_effect_is_completed(app, worker):
    gate = Gate("receipt")
    run = await start_calling(app, scripted(app.effect, "pay", gate))
    await gate.entered()
    await app.runs.cancel(run.id)
    gate.open()
    assert await run.result() == "receipt"


async def test_no_effect_starts_after_the_one_that_held_off_the_cancellation(app, worker):
    gate = Gate("receipt")
    pay, ship = scripted(app.effect, "pay", gate), scripted(app.effect, "ship", "shipped")

    @app.workflow
    async def settle(ctx):
        await ship(await pay())

    run = await app.start(settle)
    await gate.entered()
    await app.runs.cancel(run.id)
    gate.open()
    await reaches(app, run, "cancelled")
    assert not ship.calls


async def test_an_effect_that_is_waiting_to_retry_is_not_tried_again(app, worker):
    pay = scripted(app.effect, "pay", Busy(), "receipt", retry_on=Busy)
    run = await start_calling(app, pay)
    await reaches(app, run, "waiting")
    await app.runs.cancel(run.id)
    await reaches(app, run, "cancelled")
    assert len(pay.calls) == 1


async def test_force_ends_a_compensation_that_is_stuck_and_needs_no_worker(app):
    @app.workflow
    async def settle(ctx):
        try:
            await ctx.sleep(60)
        finally:
            await ctx.wait_for("refunded")

    run = await app.start(settle)
    async with app.worker():
        await reaches(app, run, "waiting", "sleeping")
        await app.runs.cancel(run.id)
        await reaches(app, run, "waiting", "refunded")
    assert (await app.runs.cancel(run.id, force=True)).status == "cancelled"
    assert [each.force for each in await app.runs.interventions(run.id)] == [False, True]
    assert await app.events.send("refunded") == "buffered"


@pytest.mark.parametrize("force", [False, True])
async def test_a_cancelled_run_does_not_end_while_an_effect_is_in_doubt(app, worker, force):
    run, pay = await start_in_doubt(app, "twice")
    await app.runs.cancel(run.id, force=force)
    assert (await rests(app, run)).status == "needs_repair"
    await app.runs.repair(run.id, "retry", reason="not there")
    await reaches(app, run, "cancelled")
    assert len(pay.calls) == 1


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("answer", [Landed("late"), NotLanded()], ids=["landed", "not_landed"])
async def test_a_cancelled_run_still_settles_doubt_by_its_check(app, clock, force, answer):
    check = Script(NotLanded(), answer)
    pay = scripted(app.effect, "pay", ConnectionResetError(), check=check.answer)
    run = await start_calling(app, pay)
    async with app.worker():
        await reaches(app, run, "waiting", "will be checked")
    await app.runs.cancel(run.id, force=force)
    async with app.worker():
        assert (await rests(app, run)).status == "waiting"
        clock.advance(seconds=30)
        assert (await rests(app, run)).status in ("cancelled", "completed")
    landed = isinstance(answer, Landed)
    assert (await only_call(app, run)).status == ("succeeded" if landed else "cancelled")
    assert len(pay.calls) == 1


async def test_a_timeout_that_passes_during_an_effect_does_not_lead_to_the_fallback(
    app, worker, clock
):
    gate = Gate("receipt")
    pay, fallback = scripted(app.effect, "pay", gate), scripted(app.effect, "fallback", "twice")

    @app.workflow
    async def settle(ctx):
        try:
            async with asyncio.timeout(5):
                return await pay()
        except TimeoutError:
            return await fallback()

    run = await app.start(settle)
    await gate.entered()
    clock.advance(seconds=5)
    await call_reaches(app, run, "timer", "succeeded")
    gate.open()
    assert await run.result() == "receipt"


async def test_a_task_group_that_fails_lets_its_effect_finish(app, worker):
    gate = Gate("receipt")
    pay, read = scripted(app.effect, "pay", gate), scripted(app.step, "read", Busy())

    @app.workflow
    async def settle(ctx):
        try:
            async with asyncio.TaskGroup() as group:
                payment = group.create_task(pay())
                group.create_task(read())
        except* Busy:
            pass
        return payment.result()

    run = await app.start(settle)
    await call_reaches(app, run, "read", "failed")
    gate.open()
    assert await run.result() == "receipt"


@pytest.mark.parametrize("force", [False, True])
async def test_a_cancelled_run_sends_again_only_on_a_verdict(app, worker, clock, force):
    pay = scripted(app.effect, "pay", ConnectionResetError(), "receipt", idempotent=True)
    run = await start_calling(app, pay)
    await reaches(app, run, "waiting")
    await app.runs.cancel(run.id, force=force)
    await rests(app, run)
    clock.advance(seconds=1)
    assert ((await rests(app, run)).status, len(pay.calls)) == ("needs_repair", 1)
    await app.runs.repair(run.id, "succeeded", result="receipt", reason="on the statement")
    assert (await rests(app, run)).status == ("cancelled" if force else "completed")
    assert (await only_call(app, run)).result == "receipt"


@pytest.mark.parametrize("error", [Busy(), Declined()], ids=["retry_on", "fails_on"])
async def test_an_effect_that_fails_after_the_cancel_gets_no_retry_or_fallback(app, worker, error):
    gate, fallback = Gate(error), scripted(app.effect, "fallback", "receipt")
    pay = scripted(app.effect, "pay", gate, "receipt", retry_on=Busy, fails_on=Declined, backoff=0)

    @app.workflow
    async def settle(ctx):
        try:
            await pay()
        except Declined:
            await fallback()

    run = await app.start(settle)
    await gate.entered()
    await app.runs.cancel(run.id)
    gate.open()
    await reaches(app, run, "cancelled")
    assert (len(pay.calls), len(fallback.calls)) == (1, 0)
