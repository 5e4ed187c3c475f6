"""One effect for a business fact, whichever run asks."""

import asyncio

import pytest

from casework import Actor, App, Approval, RunFailed, current_call

from support import PATIENCE, reaches, sql
from support.scenes import Declined, Gate, Script


def refunds(app, *answers, **options):
    script = Script(*answers)

    @app.effect(**{"once": lambda order: f"refund {order}", "fails_on": Declined, **options})
    async def refund(order: str, amount: int) -> str:
        return await script.answer()

    @app.workflow
    async def support(ctx, amount: int = 40):
        result = await refund("A-1", amount)
        await ctx.sleep(0)
        return result

    return support, script.calls


async def failure(run):
    with pytest.raises(RunFailed) as failed:
        await run.result(PATIENCE)
    return failed.value.error


async def test_runs_that_race_for_a_name_pay_once_and_all_get_the_result(app, either_way):
    support, calls = refunds(app, gate := Gate("re_1"))
    async with app.worker(), app.worker():
        runs = await asyncio.gather(*(app.start(support) for _ in range(6)))
        await gate.entered()
        for run in runs:
            if run.id != calls[0].run_id:
                await reaches(app, run, "waiting", "another call of refund")
        assert (await app.db.doctor()).healthy
        gate.open()
        assert {await run.result(PATIENCE) for run in runs} == {"re_1"}
        assert await failure(await app.start(support, 41)) == "Conflict"
        assert await (await app.for_tenant("other").start(support)).result(PATIENCE) == "re_1"
    assert [call.tenant for call in calls] == ["default", "other"]
    assert calls[0].key != calls[1].key


async def test_a_later_call_needs_no_approval_and_a_denial_frees_the_name(app):
    support, calls = refunds(app, "re_1", approval=Approval(roles=["finance"]))
    async with app.worker():
        denied = await reaches(app, await app.start(support, by="bob"), "waiting", "approve")
        second = await reaches(app, await app.start(support, by="bob"), "waiting", "another call")
        for run, approve in [(denied, False), (second, True)]:
            await reaches(app, run, "waiting", "approve")
            [task] = await app.tasks.list()
            await app.tasks.decide(task.id, Actor("ann", roles=["finance"]), approved=approve)
            await reaches(app, run, "completed" if approve else "failed")
        assert await (await app.start(support, by="bob")).result(PATIENCE) == "re_1"
    assert len(calls) == 1


async def test_a_decline_frees_the_name_for_a_new_key_and_a_retry_takes_it_anew(app, either_way):
    support, calls = refunds(app, Declined(), "re_2")
    async with app.worker():
        declined = await app.start(support)
        assert await failure(declined) == "Declined"
        assert await (await app.start(support)).result(PATIENCE) == "re_2"
        await app.runs.retry(declined.id)
        assert await declined.result(PATIENCE) == "re_2"
    assert len({call.key for call in calls}) == len(calls) == 2


@pytest.mark.parametrize(
    ("verdict", "later"),
    [("succeeded", "by hand"), ("failed", "re_2"), ("cancel", "InDoubt"), ("retry", "re_2")],
)
async def test_the_name_is_held_through_doubt(app, verdict, later):
    support, calls = refunds(app, ConnectionError(), "re_2")
    async with app.worker():
        first = await reaches(app, await app.start(support), "needs_repair")
        await reaches(app, second := await app.start(support), "waiting", "another call")
        result = {"result": "by hand"} if verdict == "succeeded" else {}
        await app.runs.repair(first.id, verdict, reason="looked", **result)
        assert await (failure(second) if verdict == "cancel" else second.result(PATIENCE)) == later
    assert len(calls) == 1 + (later == "re_2")


@pytest.mark.parametrize("force", [False, True])
async def test_a_run_that_is_cancelled_before_its_attempt_frees_the_name(app, force):
    support, _ = refunds(app, "re_1", approval=Approval(when=lambda amount: amount > 100))
    async with app.worker():
        first = await reaches(app, await app.start(support, 400, by="bob"), "waiting", "approve")
        await app.runs.cancel(first.id, force=force)
        await reaches(app, first, "cancelled")
        assert await (await app.start(support)).result(PATIENCE) == "re_1"


@pytest.mark.parametrize("how", ["erase", "prune"])
async def test_the_name_outlives_its_run_and_its_result_does_not(app, db, clock, how):
    support, calls = refunds(app, "re_1")
    async with app.worker():
        await (first := await app.start(support)).result(PATIENCE)
        clock.advance(days=2)
        await (app.runs.erase(first.id) if how == "erase" else app.db.prune(older_than=86_400))
        assert await failure(await app.start(support)) == "Forgotten"
    assert len(calls) == 1
    assert "A-1" not in str(sql(db, "SELECT * FROM once_names"))


async def test_a_run_started_anew_after_a_restore_sends_the_same_key(app, tmp_path):
    support, calls = refunds(app, "re_1")
    await app.runs.list()
    backup = await app.db.backup(tmp_path / "backup")
    async with app.worker():
        await (await app.start(support)).result(PATIENCE)
    async with App(tmp_path / "restored.db") as restored:
        support, again = refunds(restored, "re_1")
        await restored.db.import_(backup.path)
        async with restored.worker():
            await (await restored.start(support)).result(PATIENCE)
    assert again[0].key == calls[0].key


@pytest.mark.parametrize("had_once", [False, True])
async def test_adding_or_removing_once_strands_no_run(app, db, clock, had_once):
    def release(app, once):
        @app.effect(once=(lambda order: order) if once else None)
        async def refund(order: str) -> str:
            return current_call().run_id

        @app.workflow
        async def support(ctx):
            result = await refund("A-1")
            await ctx.wait_for("go")
            return result

        return app

    async with release(app, had_once).worker():
        await reaches(app, run := await app.start("support"), "waiting", "go")
    async with release(App(db, clock=clock), not had_once) as changed, changed.worker():
        await app.events.send("go")
        assert await run.result(PATIENCE) == run.id
