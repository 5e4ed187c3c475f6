import asyncio
from dataclasses import dataclass

import pytest

from casework import App, CallFailed, Conflict, Invalid, NotFound, RunCancelled

from support import PATIENCE, reaches
from support.races import ROUNDS, as_a_race
from support.scenes import (
    Gate,
    Script,
    call_reaches,
    only_call,
    rests,
    scripted,
    start_calling,
    start_in_doubt,
)

RESET = ConnectionResetError("reset")


@dataclass
class Receipt:
    number: int


@pytest.mark.parametrize("has_code", [True, False])
async def test_succeeded_takes_only_a_result_that_fits_the_annotation(app, db, worker, has_code):
    @app.effect
    async def pay(invoice) -> Receipt:
        raise RESET

    @app.workflow
    async def settle(ctx):
        return (await pay("INV-7")).number

    run = await app.start(settle)
    await reaches(app, run, "needs_repair")
    async with App(db) as bare:
        runs = app.runs if has_code else bare.runs
        for misfit in [None, "paid", {"number": "seven"}]:
            with pytest.raises(Invalid, match="the result for pay"):
                await runs.repair(run.id, "succeeded", result=misfit, reason="seen")
        assert not await runs.interventions(run.id)
        await runs.repair(run.id, "succeeded", result={"number": 7}, reason="seen")
    assert await run.result() == 7


async def test_failed_raises_call_failed_with_who_and_why(app, worker):
    pay = scripted(app.effect, "pay", RESET)

    @app.workflow
    async def settle(ctx):
        try:
            await pay()
        except CallFailed as error:
            return error.name, error.by, error.reason

    run = await app.start(settle)
    await reaches(app, run, "needs_repair")
    await app.runs.repair(run.id, "failed", by="alice", reason="not there")
    assert await run.result() == ("pay", "alice", "not there")


async def test_retry_makes_one_new_attempt_under_the_same_key(app, worker):
    run, pay = await start_in_doubt(app, RESET, "receipt", retries=0)
    await app.runs.repair(run.id, "retry", reason="not there")
    await reaches(app, run, "needs_repair")
    assert len(pay.calls) == 2
    await app.runs.repair(run.id, "retry", attempt=2, reason="still not there")
    assert await run.result() == "receipt"
    assert len({call.key for call in pay.calls}) == 1


async def test_cancel_abandons_the_call_and_makes_no_compensation(app, worker):
    pay, refund = scripted(app.effect, "pay", RESET), scripted(app.effect, "refund", "ok")

    @app.workflow
    async def settle(ctx):
        try:
            await pay()
        finally:
            await refund()

    run = await app.start(settle)
    await reaches(app, run, "needs_repair")
    await app.runs.repair(run.id, "cancel", reason="settled by hand")
    with pytest.raises(RunCancelled):
        await run.result()
    assert (await only_call(app, run)).status == "abandoned"
    assert not refund.calls


@pytest.mark.parametrize("verdict", ["succeeded", "failed", "retry", "cancel"])
async def test_a_verdict_shows_at_once_repeats_harmlessly_and_excludes_others(app, clock, verdict):
    def rule(verdict, result="receipt"):
        result = result if verdict == "succeeded" else None
        return app.runs.repair(run.id, verdict, result=result, by="alice", reason="looked")

    async with app.worker():
        run, pay = await start_in_doubt(app, "receipt")
    assert (await rule(verdict)).status != "needs_repair"
    assert (await only_call(app, run)).status != "in_doubt"
    assert len(pay.calls) == 1

    for _ in ["before a worker has seen it", "after"]:
        await rule(verdict)
        for other in {"succeeded", "failed", "retry", "cancel"} - {verdict}:
            with pytest.raises(Conflict):
                await rule(other)
        with pytest.raises(Conflict):
            await rule("succeeded", "another receipt")
        async with app.worker():
            await rests(app, run)

    (made,) = [each for each in await app.runs.interventions(run.id) if each.action == "repair"]
    assert (made.verdict, made.by, made.reason, made.at) == (verdict, "alice", "looked", clock.now)


async def test_a_malformed_repair_is_refused_and_changes_nothing(app, worker):
    run, _ = await start_in_doubt(app)
    for verdict, options, error, message in [
        ("failed", {}, Invalid, "needs a reason"),
        ("failed", {"reason": "  "}, Invalid, "blank"),
        ("ok", {"reason": "x"}, Invalid, "must be one of"),
        ("retry", {"reason": "x", "result": "r"}, Invalid, "only the verdict"),
        ("retry", {"reason": "x", "call": 9}, NotFound, "no call 9"),
        ("retry", {"reason": "x", "call": "1"}, Invalid, "whole number"),
        ("retry", {"reason": "x", "attempt": 0}, Invalid, "attempt"),
        ("retry", {"reason": "x", "attempt": 2}, Conflict, "about attempt 1"),
        ("retry", {"reason": "x", "doubt": 7}, Invalid, "the doubt"),
    ]:
        with pytest.raises(error, match=message):
            await app.runs.repair(run.id, verdict, **options)
    assert (await only_call(app, run)).status == "in_doubt"


async def test_an_effect_in_flight_or_finished_cannot_be_repaired(app, worker):
    gate = Gate("receipt")
    run = await start_calling(app, scripted(app.effect, "pay", gate))
    await gate.entered()
    for _ in ["in flight", "finished"]:
        for call in [None, 1]:
            with pytest.raises(Conflict, match="in doubt"):
                await app.runs.repair(run.id, "retry", reason="impatient", call=call)
        gate.open()
        assert await run.result() == "receipt"


@pytest.mark.parametrize(("first", "end"), [("retry", "completed"), ("cancel", "cancelled")])
async def test_of_several_doubts_each_is_named_and_repaired(app, worker, first, end):
    pay, ship = (scripted(app.effect, name, RESET, "ok") for name in ["pay", "ship"])

    @app.workflow
    async def settle(ctx):
        await asyncio.gather(pay(), ship())

    run = await app.start(settle)
    for name in ["pay", "ship"]:
        await reaches(app, run, "needs_repair", name)
    with pytest.raises(Invalid, match=r"name one: .*call 1.*call 2"):
        await app.runs.repair(run.id, "retry", reason="not there")

    assert (await app.runs.repair(run.id, first, reason="looked", call=1)).status == "needs_repair"
    assert "pay" not in (await rests(app, run)).reason
    assert len(pay.calls) == 1
    await app.runs.repair(run.id, "succeeded", result="ok", reason="looked")
    await reaches(app, run, end)


async def test_other_branches_start_nothing_while_a_run_needs_repair(app, worker):
    gate = Gate("invoice")
    pay, read = scripted(app.effect, "pay", RESET), scripted(app.step, "read", gate)
    ship = scripted(app.effect, "ship", "shipped")

    async def other_branch():
        return await ship(await read())

    @app.workflow
    async def settle(ctx):
        return await asyncio.gather(pay(), other_branch())

    run = await app.start(settle)
    await reaches(app, run, "needs_repair")
    gate.open()
    await call_reaches(app, run, "read", "succeeded")
    assert [call.name for call in await app.runs.history(run.id)] == ["pay", "read"]
    await app.runs.repair(run.id, "succeeded", result="paid", reason="seen")
    assert await run.result() == ["paid", "shipped"]


@as_a_race
async def test_of_racing_verdicts_one_is_accepted(app, db, race):
    async with app.worker():
        first, pay = await start_in_doubt(app)
        runs = [first] + [await app.start("settle") for _ in range(ROUNDS - 1)]
        for run in runs:
            await reaches(app, run, "needs_repair")

    async def rule(app, racer, round_):
        await app.runs.repair(runs[round_].id, "succeeded", result=str(racer), reason="seen")
        return str(racer)

    rounds = await race(db, rule)
    async with app.worker():
        for run, outcomes in zip(runs, rounds, strict=True):
            (winner,) = [racer for racer in outcomes if not isinstance(racer, Conflict)]
            assert await run.result() == winner
    assert len(pay.calls) == ROUNDS


@pytest.mark.parametrize(("verdict", "result"), [("succeeded", "ruled"), ("retry", None)])
async def test_a_repair_does_not_wait_for_a_check_that_hangs(app, worker, verdict, result):
    gate = Gate()
    pay = scripted(app.effect, "pay", RESET, "retried", check=Script(gate).answer)
    run = await start_calling(app, pay)
    await gate.entered()
    await app.runs.repair(run.id, verdict, result=result, reason="looked")
    assert await run.result(PATIENCE) == (result or "retried")
