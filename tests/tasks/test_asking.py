import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel

from casework import App, Invalid, NotFound, NotPending, RunCancelled, RunFailed

from support import PATIENCE, reaches, until
from support.matters import ALICE, BOSS, DAY, new_case, task_of
from support.replay import finish, force_rebuilds


class Payment(BaseModel):
    to: str
    amount: Decimal


def register(app, summary="Pay?", amount=10, **options):
    @app.workflow
    async def asker(ctx):
        decision = await ctx.ask(summary, proposal=Payment(to="ACME", amount=amount), **options)
        return decision.approved, decision.proposal.amount, decision.by, decision.expired


@pytest.fixture(autouse=True)
def rebuilding(monkeypatch):
    force_rebuilds(monkeypatch)


async def test_a_run_gets_the_amended_proposal_of_its_one_task_in_its_own_type(app):
    register(app, roles=["finance"])
    case = await new_case(app)
    async with app.worker():
        run = await app.start("asker", case=case)
        task = await task_of(app, run)
        await reaches(app, run, "waiting", task.id)
    assert (task.run_id, task.case_id) == (run.id, case)
    await app.tasks.decide(task.id, ALICE, approved=True, amendment={"to": "X", "amount": "9.50"})
    assert (await app.runs.get(run.id)).status == "queued"
    async with app.worker():
        assert await run.result(PATIENCE) == (True, Decimal("9.50"), "alice", False)
    assert len(await app.tasks.list(case=case)) == 1
    assert [call.task_id for call in await app.runs.history(run.id)] == [task.id]


async def test_a_run_needs_attention_while_it_waits_for_a_person(app):
    register(app)

    @app.workflow
    async def busy(ctx):
        await asyncio.gather(ctx.sleep(DAY), ctx.wait_for("goods"), ctx.ask("Pay?"))

    async def listed():
        return {run.id for run in await app.runs.list(status="needs_attention")}

    async with app.worker():
        runs = [await app.start("asker"), await app.start(busy)]
        for run in runs:
            await reaches(app, run, "waiting")
        assert await listed() == {run.id for run in runs}
        for task in await app.tasks.list():
            await app.tasks.decide(task.id, ALICE, approved=False)
        assert await runs[0].result(PATIENCE) == (False, 10, "alice", False)
        await reaches(app, runs[1], "waiting")
        assert await listed() == set()


@pytest.mark.parametrize("on_expiry", ["deny", "proceed"])
async def test_a_worker_expires_the_task_and_the_run_can_tell(app, clock, on_expiry):
    register(app, due=DAY, on_expiry=on_expiry, unattended=True)
    async with app.worker():
        run = await app.start("asker")
        await task_of(app, run)
        clock.advance(days=1)
        assert await run.result(PATIENCE) == (on_expiry == "proceed", 10, None, True)


async def test_a_run_goes_on_waiting_through_an_escalation(app, clock):
    register(app, roles=["finance"], due=DAY, on_expiry="escalate", escalate_to=["director"])
    async with app.worker():
        run = await app.start("asker")
        task = await task_of(app, run)
        clock.advance(days=9)

        async def recorded():
            return (await app.tasks.history(task.id))[-1].action == "escalated"

        await until(recorded)
        await app.tasks.decide(task.id, BOSS, approved=True)
        assert await run.result(PATIENCE) == (True, 10, "boss", False)


@pytest.mark.parametrize("edit", [{"summary": "Shall we pay?"}, {"due": DAY}, {"amount": 900}])
async def test_only_a_change_to_what_is_decided_strands_a_run(app, db, clock, edit):
    register(app)
    async with app.worker():
        run = await app.start("asker")
        task = await task_of(app, run)
    await app.tasks.decide(task.id, ALICE, approved=True)
    async with App(db, clock=clock) as deployed:
        register(deployed, **edit)
        async with deployed.worker():
            await reaches(app, run, "needs_repair" if "amount" in edit else "completed")
    assert len(await app.tasks.list(run=run.id)) == 1


@pytest.mark.parametrize("force", [False, True])
async def test_cancelling_a_run_cancels_its_tasks_and_those_of_its_children(app, force):
    register(app)

    @app.workflow
    async def parent(ctx):
        await ctx.tasks.open("Look at this")
        await asyncio.gather(ctx.ask("Pay?"), ctx.child("asker"))

    async def all_open():
        return await app.tasks.backlog() == 3

    async with app.worker():
        run = await app.start(parent)
        await until(all_open)
    await app.runs.cancel(run.id, force=force)
    assert len(await app.tasks.list(state="cancelled")) == 3
    async with app.worker():
        with pytest.raises(RunCancelled):
            await run.result(PATIENCE)
    assert {run.status for run in await app.runs.list()} == {"cancelled"}


async def test_a_cancelled_run_can_still_ask_in_order_to_compensate(app):
    @app.workflow
    async def careful(ctx):
        try:
            await ctx.ask("Pay?")
        except asyncio.CancelledError:
            if (await ctx.ask("Refund?", kind="refund")).approved:
                await ctx.cases.open("refund")
            raise

    async with app.worker():
        run = await app.start(careful)
        await task_of(app, run)
        await app.runs.cancel(run.id)
        [task] = await until(app.tasks.list)
        await app.tasks.decide(task.id, ALICE, approved=True)
        await reaches(app, run, "cancelled")
    assert [case.kind for case in await app.cases.list()] == ["refund"]


async def test_a_question_that_its_run_has_given_up_leaves_the_queue(app, clock):
    @app.workflow
    async def impatient(ctx):
        try:
            await asyncio.wait_for(ctx.ask("Pay?"), 60)
        except TimeoutError:
            await ctx.wait_for("never")

    async with app.worker():
        run = await app.start(impatient)
        task = await task_of(app, run)
        clock.advance(hours=1)
        await reaches(app, run, "waiting", "never")
    with pytest.raises(NotPending, match="cancelled"):
        await app.tasks.decide(task.id, ALICE, approved=True)


async def test_a_question_is_withdrawn_when_its_run_fails(app):
    @app.workflow
    async def failing(ctx):
        question = asyncio.ensure_future(ctx.ask("Pay?"))
        await ctx.tasks.backlog()
        raise KeyError(question.done())

    with pytest.raises(RunFailed):
        await finish(app, failing)
    assert [task.summary for task in await app.tasks.list(state="cancelled")] == ["Pay?"]


async def test_withdrawing_a_task_tells_the_run(app):
    register(app)
    async with app.worker():
        run = await app.start("asker")
        await app.tasks.cancel((await task_of(app, run)).id, by="alice")
        with pytest.raises(RunFailed, match="NotPending"):
            await run.result(PATIENCE)


async def test_a_question_that_cannot_be_opened_raises_in_the_workflow(app):
    @app.workflow
    async def mistaken(ctx):
        with pytest.raises(NotFound):
            await ctx.ask("Pay?", case="none")
        with pytest.raises(Invalid, match="unattended"):
            await ctx.ask("Pay?", due=DAY, on_expiry="proceed")
        return await ctx.tasks.backlog()

    assert await finish(app, mistaken) == 0


async def test_the_same_question_twice_needs_two_answers(app):
    @app.workflow
    async def twice(ctx):
        return [each.approved for each in await asyncio.gather(ctx.ask("A?"), ctx.ask("B?"))]

    async with app.worker():
        run = await app.start(twice)
        await reaches(app, run, "waiting")
        for task in reversed(await app.tasks.list()):
            await app.tasks.decide(task.id, ALICE, approved=task.summary == "A?")
        assert await run.result(PATIENCE) == [True, False]
