import asyncio
import threading
from datetime import timedelta

import pytest

from casework import Invalid, NeedsRepair, RunFailed, TimedOut, current_call

from support import PATIENCE, reaches
from support.scenes import Busy, Gate, only_call, rests, scripted, start_calling


async def test_a_finished_call_is_not_made_again_by_the_next_worker(app, clock):
    read, pay = scripted(app.step, "read", "invoice"), scripted(app.effect, "pay", "receipt")

    @app.workflow
    async def settle(ctx):
        results = [await read(), await pay()]
        await ctx.sleep(1)
        return results

    run = await app.start(settle)
    async with app.worker():
        await reaches(app, run, "waiting")
    clock.advance(seconds=1)
    async with app.worker():
        assert await run.result() == ["invoice", "receipt"]
    assert len(read.calls) == len(pay.calls) == 1


async def test_a_step_is_tried_once_unless_it_has_retries(app, worker):
    read = scripted(app.step, "read", Busy("later"), "invoice")
    run = await start_calling(app, read)
    with pytest.raises(RunFailed, match="Busy: later"):
        await run.result()
    assert len(read.calls) == 1


async def test_each_retry_waits_twice_as_long_as_the_last(app, worker, clock):
    read = scripted(app.step, "read", Busy(), Busy(), Busy(), "invoice", retries=3, backoff=10)
    run = await start_calling(app, read)
    for attempts, seconds in enumerate([10, 20, 40], 1):
        await rests(app, run)
        assert (await only_call(app, run)).due == clock.now + timedelta(seconds=seconds)
        clock.advance(seconds=seconds, microseconds=-1)
        assert "to try step read" in (await rests(app, run)).reason
        assert len(read.calls) == attempts
        clock.advance(microseconds=1)

    assert await run.result() == "invoice"
    assert [call.attempt for call in read.calls] == [1, 2, 3, 4]


async def test_the_last_error_reaches_the_workflow_when_retries_are_spent(app, worker):
    read = scripted(app.step, "read", Busy(1), Busy(2), Busy(3), "too late", retries=2, backoff=0)

    @app.workflow
    async def settle(ctx):
        try:
            return await read()
        except Busy as error:
            return error.args

    assert await (await app.start(settle)).result() == (3,)


async def test_a_backoff_holds_no_worker_and_outlives_it(app, clock):
    read = scripted(app.step, "read", Busy(), "invoice", retries=1, backoff=timedelta(days=1))
    first = await start_calling(app, read)
    async with app.worker(concurrency=1):
        await reaches(app, first, "waiting")
        assert await (await app.start("settle")).result(PATIENCE) == "invoice"
    async with app.worker():
        assert (await rests(app, first)).status == "waiting"
        clock.advance(days=1)
        assert await first.result() == "invoice"


async def test_a_step_past_its_timeout_is_cancelled_and_retried(app, worker):
    read = scripted(app.step, "read", Gate(), timeout=0.01, retries=1, backoff=0)

    @app.workflow
    async def settle(ctx):
        try:
            await read()
        except TimedOut as error:
            return str(error)

    assert await (await app.start(settle)).result() == "read took over 0.01 seconds"
    assert len(read.calls) == 2


async def test_a_thread_past_its_timeout_does_not_hold_up_the_run(app, worker):
    release = threading.Event()

    @app.step(timeout=0.01)
    def read(invoice):
        release.wait(PATIENCE)

    try:
        with pytest.raises(RunFailed, match="TimedOut"):
            await (await start_calling(app, read)).result()
    finally:
        release.set()


async def test_a_plain_function_runs_in_a_thread_and_knows_its_call(app, worker):
    @app.step
    def read(invoice):
        return threading.get_ident(), current_call().run_id, current_call().attempt

    run = await start_calling(app, read)
    thread, run_id, attempt = await run.result()
    assert thread != threading.get_ident()
    assert (run_id, attempt) == (run.id, 1)


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError()])
async def test_a_step_that_exits_or_cancels_itself_only_fails(app, worker, error):
    run = await start_calling(app, scripted(app.step, "read", error))
    with pytest.raises(RunFailed, match="CallFailed"):
        await run.result()


async def test_an_ignored_parameter_is_passed_as_it_is_and_never_stored(app, worker):
    client = threading.Lock()

    @app.effect(ignore="bank")
    async def pay(bank, cents):
        return bank is client

    @app.workflow
    async def settle(ctx):
        return await pay(client, 5)

    run = await app.start(settle)
    assert await run.result() is True
    assert (await only_call(app, run)).arguments == {"cents": 5}


async def test_outside_a_run_a_step_is_a_plain_call_and_an_effect_is_refused(app):
    paid = []

    @app.step
    def double(number):
        return number * 2

    @app.effect
    async def pay():
        paid.append(1)

    assert await double(2) == 4
    with pytest.raises(Invalid, match="call it from a workflow"):
        await pay()
    with pytest.raises(Invalid, match="only inside"):
        current_call()
    assert not paid


@pytest.mark.parametrize("kind", ["step", "effect"])
async def test_inside_a_call_a_step_is_a_plain_call_and_an_effect_is_refused(app, worker, kind):
    read, pay = scripted(app.step, "read", "invoice"), scripted(app.effect, "pay", "receipt")

    @getattr(app, kind)
    async def outer(invoice):
        with pytest.raises(Invalid, match="call it from a workflow"):
            await pay()
        return await read()

    run = await start_calling(app, outer)
    assert await run.result() == "invoice"
    assert (await only_call(app, run)).name == "outer"
    assert not pay.calls


async def test_in_workflow_code_the_app_refuses_and_points_to_ctx(app, worker):
    uses = [
        lambda ctx: app.start("misuse"),
        lambda ctx: app.events.send("paid"),
        lambda ctx: app.events.dead(),
        lambda ctx: app.runs.get(ctx.run_id),
        lambda ctx: app.runs.result(ctx.run_id),
        lambda ctx: app.runs.cancel(ctx.run_id),
        lambda ctx: app.for_tenant("acme").runs.list(),
        lambda ctx: run.result(),
    ]

    @app.workflow
    async def misuse(ctx, number):
        await ctx.wait_for("go", {"number": str(number)})
        await uses[number](ctx)

    for number in range(len(uses)):
        run = await app.start(misuse, number)
        await app.events.send("go", {"number": str(number)})
        with pytest.raises(NeedsRepair, match=r"uses app.*use ctx"):
            await run.result()


async def test_ctx_is_refused_inside_a_call(app, worker):
    @app.step(ignore="ctx")
    async def nap(ctx):
        await ctx.sleep(1)

    @app.workflow
    async def misuse(ctx):
        await nap(ctx)

    with pytest.raises(RunFailed, match="inside a call, use app"):
        await (await app.start(misuse)).result()
