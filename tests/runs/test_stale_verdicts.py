"""A verdict is about one attempt, and never settles a later doubt."""

import pytest

from casework import Conflict

from support import reaches, until
from support.races import ROUNDS, as_a_race
from support.scenes import only_call, scripted, start_calling, start_in_doubt

RESET = ConnectionResetError("reset")


async def test_no_verdict_on_the_first_attempt_settles_the_second(app, worker):
    run, pay = await start_in_doubt(app, RESET, "receipt", retries=0)
    first = await only_call(app, run)
    await app.runs.repair(run.id, "retry", attempt=1, reason="not there")
    await reaches(app, run, "needs_repair")
    for verdict in ["retry", "failed", "succeeded", "cancel"]:
        for about in [{}, {"call": 1}, {"attempt": 1}, {"attempt": 3}, {"doubt": first.doubt}]:
            with pytest.raises(Conflict, match="now in doubt about attempt 2") as stale:
                await app.runs.repair(run.id, verdict, reason="not there", **about)
            assert (stale.value.expected, stale.value.actual) == (about.get("attempt"), 2)
    assert ((await only_call(app, run)).status, len(pay.calls)) == ("in_doubt", 2)

    await app.runs.repair(run.id, "retry", attempt=2, reason="nor is this")
    assert await run.result() == "receipt"
    await app.runs.repair(run.id, "retry", attempt=2, reason="a harmless repeat")
    with pytest.raises(Conflict, match="attempt 2 was repaired as retry"):
        await app.runs.repair(run.id, "retry", attempt=1, reason="not there")
    assert [each.attempt for each in await app.runs.interventions(run.id)] == [1, 2]
    assert (await only_call(app, run)).doubt is None


async def test_a_verdict_that_no_worker_has_read_yet_counts(app):
    async with app.worker():
        run, pay = await start_in_doubt(app, RESET, retries=0)
    for _ in range(2):
        await app.runs.repair(run.id, "retry", attempt=1, reason="not there")
    for verdict, attempt in [("failed", 1), ("retry", 2)]:
        with pytest.raises(Conflict):
            await app.runs.repair(run.id, verdict, attempt=attempt, reason="not there")
    async with app.worker():
        await reaches(app, run, "needs_repair")
    assert len(pay.calls) == 2


async def test_a_verdict_from_before_a_run_was_retried_leaves_the_new_doubt_open(app, worker):
    run, pay = await start_in_doubt(app, RESET, retries=0)
    await app.runs.repair(run.id, "failed", call=1, attempt=1, reason="not there")
    await reaches(app, run, "failed")
    await app.runs.retry(run.id)
    await reaches(app, run, "needs_repair")
    await app.runs.repair(run.id, "failed", call=1, attempt=1, reason="a harmless repeat")
    with pytest.raises(Conflict, match="already repaired as failed"):
        await app.runs.repair(run.id, "retry", call=1, attempt=1, reason="not there")
    assert [call.status for call in await app.runs.history(run.id)] == ["failed", "in_doubt"]
    assert len(pay.calls) == 2


async def test_a_verdict_does_not_follow_a_run_that_has_restarted(app, worker):
    pay = scripted(app.effect, "pay", RESET, "paid", RESET, retries=0)

    @app.workflow
    async def monthly(ctx):
        await pay()
        await ctx.restart()

    run = await reaches(app, await app.start(monthly), "needs_repair")
    await app.runs.repair(run.id, "retry", call=1, attempt=1, reason="not there")
    await until(lambda: len(pay.calls) == 3)
    [successor] = await until(lambda: app.runs.list(status="needs_repair"))
    with pytest.raises(Conflict, match=f"restarted as run {successor.id}"):
        await app.runs.repair(run.id, "retry", call=1, attempt=1, reason="not there")
    assert (await only_call(app, successor)).status == "in_doubt"


async def test_a_verdict_from_before_a_restore_does_not_settle_the_copy(app):
    async with app.worker():
        run, _ = await start_in_doubt(app)
    original = await only_call(app, run)
    await app.db.mark_copies()  # the original may have acted on that verdict, and paid
    with pytest.raises(Conflict, match="an earlier doubt"):
        await app.runs.repair(run.id, "retry", attempt=1, doubt=original.doubt, reason="not there")
    copy = await only_call(app, run)
    await app.runs.repair(run.id, "failed", attempt=1, doubt=copy.doubt, reason="looked again")


async def test_a_call_that_is_suspected_in_a_copy_counts_as_its_first_attempt(app):
    pay = scripted(app.effect, "pay", RESET, "receipt", retries=0)
    run = await start_calling(app, pay)
    await app.db.mark_copies()
    await app.runs.resume(run.id)
    async with app.worker():
        await reaches(app, run, "needs_repair", "copy")
        await app.runs.repair(run.id, "retry", attempt=1, reason="the original never paid")
        await reaches(app, run, "needs_repair")
        with pytest.raises(Conflict, match="about attempt 2"):
            await app.runs.repair(run.id, "retry", attempt=1, reason="the original never paid")
    assert len(pay.calls) == 1


@pytest.mark.slow
@as_a_race
async def test_verdicts_that_race_with_the_next_doubt_make_one_more_attempt(app, db, race):
    async with app.worker():
        first, _ = await start_in_doubt(app, retries=0)
        runs = [first] + [await app.start("settle") for _ in range(ROUNDS - 1)]
        for run in runs:
            await reaches(app, run, "needs_repair")

    async def press_until_refused(racing, racer, round_):
        async def press():
            attempt = 1 if racer % 2 else None
            await racing.runs.repair(runs[round_].id, "retry", attempt=attempt, reason="not there")
            return len((await only_call(racing, runs[round_])).attempts) > 2

        await until(press)

    def register(racing):
        pay = scripted(racing.effect, "pay", RESET, retries=0)

        @racing.workflow
        async def settle(ctx):
            return await pay()

    rounds = await race(db, press_until_refused, register=register, workers=True)
    for run, outcomes in zip(runs, rounds, strict=True):
        assert all(isinstance(outcome, Conflict) for outcome in outcomes)
        assert len((await only_call(app, run)).attempts) == 2
        assert len(await app.runs.interventions(run.id)) == 1


async def test_a_verdict_from_before_a_retry_of_the_run_does_not_settle_the_new_call(app, worker):
    run, pay = await start_in_doubt(app, RESET, retries=0)
    await app.runs.repair(run.id, "failed", attempt=1, reason="not there")
    await reaches(app, run, "failed")
    await app.runs.retry(run.id)
    await reaches(app, run, "needs_repair")
    with pytest.raises(Conflict, match="must name its call"):
        await app.runs.repair(run.id, "retry", attempt=1, reason="not there")
    await app.runs.repair(run.id, "succeeded", call=2, attempt=1, result="found", reason="there")
    assert (await run.result(), len(pay.calls)) == ("found", 2)
