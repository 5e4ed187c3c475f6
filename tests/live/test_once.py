"""One effect for a business fact, whichever run asks."""

import asyncio
import threading
from dataclasses import dataclass, field
from uuid import UUID, uuid4

import pytest

from casework import Actor, App, Approval, RunFailed, current_call

from support import PATIENCE, reaches, sql, until
from support.scenes import Busy, Declined, Gate, Script, scripted, start_calling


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

    support.refund = refund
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


async def test_a_call_that_a_replay_is_the_first_to_record_takes_the_name(app):
    support, calls = refunds(app, "re_1", "re_2")
    look = scripted(app.effect, "look", gate := Gate("found"))

    @app.workflow
    async def careful(ctx):
        await look()
        return await support.refund("A-1", 40)

    async with app.worker():
        await (await app.start(support)).result(PATIENCE)
        run = await app.start(careful)
        await gate.entered()
        asyncio.get_running_loop().call_soon(gate.open)  # once the worker has begun to stop
    assert [call.status for call in await app.runs.history(run.id)] == ["succeeded"]
    async with app.worker():
        assert await run.result(PATIENCE) == "re_1"
    assert len(calls) == 1


async def test_a_call_in_doubt_keeps_its_key_when_once_is_removed(app, db, clock):
    support, calls = refunds(app, ConnectionError(), idempotent=True, backoff=60)
    async with app.worker():
        await reaches(app, run := await app.start(support), "waiting", "in doubt")
    clock.advance(hours=1)
    async with App(db, clock=clock) as changed:
        _, again = refunds(changed, "re_1", idempotent=True, once=None)
        async with changed.worker():
            await run.result(PATIENCE)
    assert again[0].key == calls[0].key


async def test_a_retried_run_takes_the_name_before_it_asks_for_approval(app, either_way):
    support, _ = refunds(app, Declined(), "re_2", approval=Approval())
    async with app.worker():
        runs = []
        for status in ("failed", "completed"):
            runs.append(run := await app.start(support, by="bob"))
            await reaches(app, run, "waiting", "approve")
            [task] = await app.tasks.list()
            await app.tasks.decide(task.id, Actor("ann"), approved=True)
            await reaches(app, run, status)
        await app.runs.retry(runs[0].id)
        assert await runs[0].result(PATIENCE) == "re_2"


async def test_a_timeout_frees_the_name_and_calls_in_one_run_share_it(app, clock, either_way):
    support, calls = refunds(app, "re_1", approval=Approval(when=lambda amount: amount > 100))

    @app.workflow
    async def impatient(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(support.refund("A-1", 400), 60)
        return await asyncio.gather(support.refund("A-1", 40), support.refund("A-1", 40))

    async with app.worker():
        await reaches(app, run := await app.start(impatient, by="bob"), "waiting", "approve")
        clock.advance(seconds=61)
        assert await run.result(PATIENCE) == ["re_1", "re_1"]
    assert len(calls) == 1


async def test_a_call_that_is_never_awaited_is_not_dropped_in_silence(app):
    support, _ = refunds(app, "re_1")

    @app.workflow
    async def hasty(ctx):
        return bool(asyncio.create_task(support.refund("A-1", 40)))

    async with app.worker():
        await reaches(app, await app.start(hasty), "needs_repair", "await")


@dataclass
class Claim:
    order: str
    id: UUID = field(default_factory=uuid4)


async def test_a_graph_s_task_pays_once_whatever_defaults_a_replay_draws(app, either_way):
    keys = []

    @app.effect(once=lambda claim: claim.order)
    async def settle(claim: Claim) -> str:
        keys.append(current_call().key)
        return "paid"

    await app.graphs.deploy({"name": "claims", "nodes": {"pay": {"task": "settle"}}})
    async with app.worker():
        await (await app.graphs.start("claims", {"order": "A-1"})).result(PATIENCE)
        await reaches(app, await app.graphs.start("claims", {"order": "A-1"}), "failed")
    assert len(keys) == 1


async def test_a_name_that_a_wrong_verdict_freed_is_shut_when_the_attempt_succeeds(app, db):
    answered, made = threading.Event(), []

    @app.effect(once=lambda invoice: invoice, timeout=0.05)
    def pay(invoice: str) -> None:
        answered.wait(PATIENCE)
        made.append(invoice)

    async def is_flagged():
        return (await app.runs.get(first.id)).flag

    async with app.worker():
        first = await reaches(app, await start_calling(app, pay), "needs_repair")
        await app.runs.repair(first.id, "failed", reason="not on the statement")
        await until(lambda: sql(db, "SELECT 1 FROM once_names WHERE state = 'free'"))
        answered.set()
        await until(is_flagged)
        assert await failure(await app.start("settle")) == "InDoubt"
    assert len(made) == 1


async def test_a_copy_that_is_cancelled_leaves_the_key_that_its_original_went_on_with(app):
    support, calls = refunds(app, Busy(), "re_1", retry_on=Busy, backoff=60)
    async with app.worker():
        run = await reaches(app, await app.start(support), "waiting", "again")
    await app.db.mark_copies()
    await app.db.resume_copies(by="ann")
    await app.runs.cancel(run.id, force=True)
    async with app.worker():
        assert await (await app.start(support)).result(PATIENCE) == "re_1"
    assert calls[0].key == calls[1].key


async def test_a_built_in_can_make_the_name(app):
    booked = []

    @app.effect(once=str)
    async def book(number: int) -> None:
        booked.append(number)

    @app.workflow
    async def twice(ctx):
        await book(7)
        await book(7)

    async with app.worker():
        await (await app.start(twice)).result(PATIENCE)
    assert booked == [7]
