import asyncio

import pytest

from casework import App, InDoubt, NeedsRepair, RunFailed, current_call

from support import reaches
from support.scenes import (
    Busy,
    Declined,
    Gate,
    call_reaches,
    only_call,
    rests,
    scripted,
    start_calling,
)
from support.upkeep import duplicate


async def test_another_connection_sees_the_intent_and_all_before_it_as_the_effect_begins(
    app, db, worker
):
    read = scripted(app.step, "read", "INV-7")

    @app.effect
    async def pay(invoice, cents=500):
        async with App(db) as onlooker:
            step, effect = await onlooker.runs.history(current_call().run_id)
        return step.result, effect.status.value, effect.arguments, effect.key == current_call().key

    @app.workflow
    async def settle(ctx):
        return await pay(await read())

    seen = await (await app.start(settle)).result()
    assert seen == ("INV-7", "running", {"invoice": "INV-7", "cents": 500}, True)


async def test_every_call_has_a_short_key_of_its_own(app, worker):
    pay, refund = scripted(app.effect, "pay", "ok"), scripted(app.effect, "refund", "ok")

    @app.workflow
    async def settle(ctx):
        await pay("A")
        await pay("A")
        await asyncio.gather(pay("A"), pay("A"), pay("B"), refund("A"))

    for tenant in ["acme", "acme", "zenith"]:
        await (await app.for_tenant(tenant).start(settle)).result()

    keys = {call.key for call in pay.calls + refund.calls}
    assert len(keys) == 18
    assert all(key.isascii() and 0 < len(key) <= 64 for key in keys)


async def test_the_key_is_the_same_in_every_attempt_and_on_another_worker(app, clock):
    pay = scripted(app.effect, "pay", Busy(), "receipt", retry_on=Busy)
    run = await start_calling(app, pay)
    async with app.worker():
        await reaches(app, run, "waiting")
    clock.advance(seconds=1)
    async with app.worker():
        assert await run.result() == "receipt"
    key = (await only_call(app, run)).key
    assert [(call.attempt, call.key) for call in pay.calls] == [(1, key), (2, key)]


async def test_a_restored_backup_makes_the_same_keys_in_a_run_and_its_child(tmp_path):
    def build(path):
        app = App(path)

        @app.effect
        async def pay():
            return current_call().key

        @app.workflow
        async def line(ctx):
            return await pay()

        @app.workflow
        async def settle(ctx):
            return [await pay(), await ctx.child(line), await pay()]

        return app

    async with build(tmp_path / "live.db") as app:
        run = await app.start("settle")
    duplicate(tmp_path / "live.db", tmp_path / "backup.db")
    keys = []
    for name in ["live.db", "backup.db"]:
        async with build(tmp_path / name) as app, app.worker():
            keys.append(await app.runs.result(run.id))
    assert keys[0] == keys[1]
    assert len(set(keys[0])) == 3


async def test_an_exception_in_fails_on_reaches_the_workflow_without_a_retry(app, worker):
    class Overdrawn(Declined):
        pass

    pay = scripted(app.effect, "pay", Overdrawn("no funds"), fails_on=Declined, backoff=0)

    @app.workflow
    async def settle(ctx):
        try:
            await pay()
        except Overdrawn as error:
            return str(error)

    run = await app.start(settle)
    assert await run.result() == "no funds"
    assert (await only_call(app, run)).status == "failed"
    assert len(pay.calls) == 1


async def test_an_exception_in_retry_on_is_retried_until_retries_are_spent(app, worker):
    pay = scripted(app.effect, "pay", Busy(), retry_on=[Busy], retries=2, backoff=0)
    with pytest.raises(RunFailed, match="Busy"):
        await (await start_calling(app, pay)).result()
    assert len(pay.calls) == 3


async def test_the_nearest_listed_class_decides_between_failing_and_retrying(app, worker):
    answers = ConnectionRefusedError(), PermissionError("no"), "receipt"
    options = {"fails_on": OSError, "retry_on": ConnectionRefusedError, "backoff": 0}
    pay = scripted(app.effect, "pay", *answers, **options)
    with pytest.raises(RunFailed, match="PermissionError"):
        await (await start_calling(app, pay)).result()


@pytest.mark.parametrize(
    "answer",
    [ValueError("odd"), SystemExit(1), asyncio.CancelledError(), object()],
    ids=["error", "exit", "cancelled", "unstorable"],
)
async def test_any_other_ending_leaves_doubt_and_is_not_repeated(app, worker, clock, answer):
    pay = scripted(app.effect, "pay", answer, fails_on=Declined, retry_on=Busy, backoff=0)
    run = await start_calling(app, pay)
    with pytest.raises(NeedsRepair, match=r"pay .* is in doubt"):
        await run.result()

    clock.advance(days=365)
    await app.runs.resume(run.id)
    assert (await rests(app, run)).status == "needs_repair"
    assert (await only_call(app, run)).status == "in_doubt"
    assert len(pay.calls) == 1


@pytest.mark.parametrize("listed", ["fails_on", "retry_on"])
async def test_a_timeout_leaves_doubt_whatever_exceptions_are_listed(app, worker, listed):
    pay = scripted(app.effect, "pay", Gate(), timeout=0.01, backoff=0, **{listed: Exception})
    await reaches(app, await start_calling(app, pay), "needs_repair", "timed out")
    assert len(pay.calls) == 1


async def test_a_listed_exception_raised_by_the_timeouts_own_cancellation_leaves_doubt(app, worker):
    sent = []

    @app.effect(timeout=0.01, retry_on=Busy, backoff=0)
    async def pay(invoice):
        sent.append(invoice)
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError as error:
            raise Busy("the client was interrupted") from error

    run = await start_calling(app, pay)
    assert (await rests(app, run)).status == "needs_repair"
    assert sent == ["INV-7"]


async def test_a_result_that_cannot_be_stored_leaves_doubt_even_with_fails_on(app, worker):
    pay = scripted(app.effect, "pay", object(), fails_on=Exception)
    await reaches(app, await start_calling(app, pay), "needs_repair")


@pytest.mark.parametrize("later", [Declined(), Busy()], ids=["fails_on", "retry_on"])
async def test_a_clean_failure_does_not_clear_an_earlier_attempts_doubt(app, worker, later):
    options = {"idempotent": True, "fails_on": Declined, "retry_on": Busy, "backoff": 0}
    pay = scripted(app.effect, "pay", ConnectionResetError(), later, retries=1, **options)
    run = await start_calling(app, pay)
    await reaches(app, run, "needs_repair")
    attempts = (await only_call(app, run)).attempts
    assert [attempt.status for attempt in attempts] == ["in_doubt", "failed"]


async def test_on_doubt_raise_records_the_call_as_unknown_and_never_repeats_it(app, clock):
    pay = scripted(app.effect, "pay", ConnectionResetError(), on_doubt="raise")

    @app.workflow
    async def settle(ctx):
        try:
            await pay()
        except InDoubt as doubt:
            await ctx.sleep(1)
            return doubt.name, doubt.key

    run = await app.start(settle)
    async with app.worker():
        await reaches(app, run, "waiting", "sleeping")
    clock.advance(seconds=1)
    async with app.worker():
        assert await run.result() == ("pay", pay.calls[0].key)
    assert (await app.runs.history(run.id))[0].status == "unknown"
    assert len(pay.calls) == 1


async def test_a_workflow_that_fails_waits_for_the_effect_of_another_branch(app, worker):
    gate = Gate("receipt")
    pay, read = scripted(app.effect, "pay", gate), scripted(app.step, "read", Busy())

    @app.workflow
    async def settle(ctx):
        await asyncio.gather(pay(), read())

    run = await app.start(settle)
    await gate.entered()
    await call_reaches(app, run, "read", "failed")
    assert (await app.runs.get(run.id)).status == "running"
    gate.open()
    await reaches(app, run, "failed", "Busy")
    assert (await app.runs.history(run.id))[0].result == "receipt"


async def test_a_workflow_that_returns_does_not_end_with_a_forgotten_effect_in_doubt(app, worker):
    gate = Gate(ConnectionResetError())
    pay, read = scripted(app.effect, "pay", gate), scripted(app.step, "read", "done")

    @app.workflow
    async def settle(ctx):
        asyncio.create_task(pay())  # noqa: RUF006
        return await read()

    run = await app.start(settle)
    await call_reaches(app, run, "read", "succeeded")
    await gate.entered()
    gate.open()
    await reaches(app, run, "needs_repair")
    await app.runs.repair(run.id, "succeeded", result="receipt", reason="seen")
    assert await run.result() == "done"
