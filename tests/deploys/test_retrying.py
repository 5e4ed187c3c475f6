"""A failed run goes on from where it failed, and keeps every finished call."""

import asyncio
from contextlib import suppress

import pytest

from casework import Observation, RunFailed, current_call

from support import reaches
from support.flow import calls, farm, status
from support.scenes import Declined, Gate, call_reaches, scripted


@pytest.fixture
def retried(app, t):
    """Waits for a run to fail, retries it a day later, and returns once nothing can move."""

    async def retried(run):
        await t.advance(86_400)
        assert await status(app, run) == "failed"
        await app.runs.retry(run.id, by="ann", reason="put right")
        await t.idle()
        await app.runs.verify(run.id)
        return run

    return retried


async def test_only_the_failed_call_is_made_again_and_under_a_new_key(app, retried):
    reserve = scripted(app.effect, "reserve", "reserved")
    pay = scripted(app.effect, "pay", Declined(1), Declined(2), "paid", fails_on=Declined)

    @app.workflow
    async def order(ctx):
        return [await reserve(), await pay(), await reserve()]

    run = await retried(await app.start(order))
    with pytest.raises(RunFailed, match="Declined: 2"):
        await run.result(0)
    await retried(run)
    assert await run.result(0) == ["reserved", "paid", "reserved"]
    assert (len(reserve.calls), len({call.key for call in pay.calls})) == (2, 3)
    assert [status for name, status in await calls(app, run) if name == "pay"] == [
        "failed",
        "failed",
        "succeeded",
    ]
    orders = await app.runs.interventions(run.id)
    assert [(each.action, each.by, each.reason) for each in orders] == [
        ("retry", "ann", "put right")
    ] * 2


async def test_a_run_goes_on_past_a_fixed_bug_even_after_a_retry_in_vain(app, retried):
    pay, unlock = scripted(app.effect, "pay", "paid"), scripted(app.step, "unlock", "")
    rates = {}

    @app.workflow
    async def order(ctx):
        try:
            await pay("deposit")
            return await pay(rates["rest"])
        finally:
            await unlock()

    run = await retried(await app.start(order))
    rates["rest"] = "rest"
    await retried(run)
    assert (await run.result(0), len(pay.calls), len(unlock.calls)) == ("paid", 2, 2)


async def test_a_failure_that_was_handled_earlier_stays_as_it_was(app, retried):
    card = scripted(app.effect, "card", Declined(), "paid twice", fails_on=Declined)
    bank, mail = scripted(app.effect, "bank", "paid"), scripted(app.step, "mail", OSError(), "sent")

    @app.workflow
    async def order(ctx):
        receipt = None
        with suppress(Declined):
            receipt = await card()
        return [receipt or await bank(), await mail()]

    run = await retried(await app.start(order))
    assert (await run.result(0), len(card.calls), len(bank.calls)) == (["paid", "sent"], 1, 1)


async def test_a_wrapped_error_and_its_clean_up_are_taken_back(app, retried):
    read = scripted(app.step, "read", OSError(), OSError(), "read")
    report = scripted(app.step, "report", "")

    @app.workflow
    async def order(ctx):
        try:
            found = await read()
        except OSError:
            await report()
            await ctx.events.send("trouble")
            raise RuntimeError("cannot read") from None
        await ctx.sleep(1)
        return found

    run = await retried(await retried(await app.start(order)))
    assert (await calls(app, run))[-2:] == [("read", "succeeded"), ("timer", "waiting")]
    assert len(report.calls) == 2


async def in_a_group(*work):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in work]
    return [task.result() for task in tasks]


@pytest.mark.parametrize("together", [asyncio.gather, in_a_group])
async def test_siblings_keep_what_they_finished_and_take_up_what_was_cut_short(
    app, t, retried, together
):
    failing, paying, reading = Gate(OSError()), Gate("paid"), Gate()
    flaky = scripted(app.step, "flaky", failing, "worked")
    pay = scripted(app.effect, "pay", paying, "paid the rest")
    read = scripted(app.step, "read", reading, "read")

    @app.workflow
    async def order(ctx):
        async def both_payments():
            return [await pay(), await pay()]

        async def goods():
            return (await ctx.wait_for("goods")).payload

        async def approval():
            return (await ctx.ask("Ship it?", due=10**6, on_expiry="deny")).expired

        return await together(flaky(), both_payments(), read(), goods(), approval())

    run = await app.start(order)
    for gate in (failing, paying, reading):
        await gate.entered()
    failing.open()
    await call_reaches(app, run, "read", "cancelled")
    paying.open()
    await reaches(app, run, "failed")
    await app.events.send("goods", payload="arrived", keep_for=10**6)
    await retried(run)
    await t.advance(10**6)
    assert await run.result(0) == ["worked", ["paid", "paid the rest"], "read", "arrived", True]
    assert len(pay.calls) == 2


async def test_every_failure_of_a_group_is_tried_again(app, retried):
    pay = scripted(app.effect, "pay", Declined(), Declined(), "paid", fails_on=Declined)

    @app.workflow
    async def order(ctx):
        return await in_a_group(pay("a"), pay("a"), pay("b"))

    run = await retried(await app.start(order))
    assert (await run.result(0), len(pay.calls)) == (["paid"] * 3, 5)


async def own_timeout(ctx):
    return await ctx.wait_for("goods", timeout=60)


async def timeout_block(ctx):
    async with asyncio.timeout(60):
        return await ctx.wait_for("goods")


async def timeout_in_a_group(ctx):
    return (await in_a_group(asyncio.wait_for(ctx.wait_for("goods"), 60)))[0]


async def timeout_renamed(ctx):
    try:
        return await timeout_block(ctx)
    except TimeoutError as error:
        raise LookupError("no goods") from error


@pytest.mark.parametrize("wait", [own_timeout, timeout_block, timeout_in_a_group, timeout_renamed])
async def test_a_wait_that_ran_out_gets_its_time_again(app, t, retried, wait):
    @app.workflow
    async def order(ctx):
        return (await wait(ctx)).payload

    run = await retried(await app.start(order))
    await t.advance(59)
    assert await app.events.send("goods", payload="arrived") == "delivered"
    await t.idle()
    assert await run.result(0) == "arrived"


async def test_the_time_spent_failed_does_not_count_against_a_timeout(app, t, retried):
    read = scripted(app.step, "read", OSError(), "read")

    @app.workflow
    async def order(ctx):
        async with asyncio.timeout(60):
            found = await read()
            await ctx.sleep(1)
        return found

    run = await retried(await app.start(order))
    await t.advance(1)
    assert await run.result(0) == "read"


async def test_a_failed_job_is_submitted_anew(app, t, retried):
    world = farm(app)

    @app.workflow
    async def film(ctx):
        return await world.render()

    run = await app.start(film)
    await t.idle()
    world.seen["job-1"] = Observation.failed("out of memory")
    await retried(run)
    world.seen["job-2"] = Observation.succeeded(24)
    await t.advance(60)
    assert (await run.result(0), len(set(world.jobs.values()))) == (24, 2)


async def test_a_parent_goes_on_with_its_failed_descendants(app, t, retried):
    paid, mail = [], scripted(app.step, "mail", OSError(), OSError(), "sent")

    @app.effect
    async def pay(depth: int) -> None:
        current_call().spend(1)
        paid.append(depth)

    @app.workflow
    async def nested(ctx, depth: int):
        await pay(depth)
        return await (ctx.child(nested, depth - 1) if depth else mail())

    run = await retried(await retried(await app.start(nested, 2)))
    assert (await run.result(0), paid) == ("sent", [2, 1, 0])
    assert (len(await app.runs.list()), (await app.runs.get(run.id)).spent) == (3, 3)


async def test_a_child_can_be_retried_while_its_parent_has_not_seen_it_fail(app, t, retried):
    mail = scripted(app.step, "mail", OSError(), "sent")

    @app.workflow
    async def notify(ctx):
        await ctx.sleep(1)
        return await mail()

    @app.workflow
    async def order(ctx):
        return await ctx.child(notify)

    run = await app.start(order)
    await t.idle()
    await app.runs.pause(run.id)
    [child] = await app.runs.list(parent=run.id)
    await retried(child)
    await app.runs.resume(run.id)
    await t.idle()
    assert await run.result(0) == "sent"


async def test_a_crash_after_a_retry_repeats_nothing(app, t, retried):
    pay = scripted(app.effect, "pay", Declined(), "paid", fails_on=Declined, idempotent=True)

    @app.workflow
    async def order(ctx):
        return await pay()

    run = await app.start(order)
    await t.idle()
    t.crash(after=pay)
    await retried(run)
    await t.advance(600)
    first, second, third = [call.key for call in pay.calls]
    assert await run.result(0) == "paid"
    assert first != second == third


async def test_the_worker_that_saw_a_run_fail_takes_it_up_at_once(app):
    read = scripted(app.step, "read", OSError(), "read")

    @app.workflow
    async def order(ctx):
        await ctx.wait_for("goods")
        return await read()

    async with app.worker():
        run = await app.start(order)
        await reaches(app, run, "waiting")
        await app.events.send("goods")
        with pytest.raises(RunFailed):
            await run.result(30)
        await app.runs.retry(run.id)
        assert await run.result(30) == "read"


async def test_a_timeout_that_waited_for_an_effect_gets_its_time_again(app, clock):
    pay = scripted(app.effect, "pay", paying := Gate("paid"), timeout=3600)
    mail = scripted(app.step, "mail", "sent")

    @app.workflow
    async def order(ctx):
        async with asyncio.timeout(60):
            return [await pay(), await mail()]

    async with app.worker():
        run = await app.start(order)
        await paying.entered()
        clock.advance(seconds=60)
        await call_reaches(app, run, "timer", "succeeded")
        paying.open()
        await reaches(app, run, "failed")
        await app.runs.retry(run.id)
        assert (await run.result(30), len(pay.calls)) == (["paid", "sent"], 1)
