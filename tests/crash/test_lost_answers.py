"""A commit fails in a way that does not say whether it took place."""

import asyncio
import itertools
import random

import pytest

from casework import Unavailable
from casework.runs import ownership

from support import every_call, payments, reaches, sql
from support.lossy import ANSWER, COMMIT, Losses, lossy_app
from support.payments import LONG_LEASE

RECEIPT = "receipt for INV-1"
CLAIM, INTENT, RESULT = 1, 2, 3
PARKING = 2

either_loss = pytest.mark.parametrize("loss", [ANSWER, COMMIT])


@pytest.fixture
def losses():
    return Losses()


@pytest.fixture
async def unlucky(app, db, world, losses):
    """A second app on the same database, whose commits meet the planned losses."""
    await app.runs.list()
    async with lossy_app(db, losses, clock=world.clock) as unlucky:
        yield payments.define(unlucky, world)


@either_loss
@pytest.mark.parametrize("commit", [CLAIM, INTENT, RESULT], ids=["claim", "intent", "result"])
async def test_a_worker_takes_the_run_again_and_leaves_nothing_in_doubt(
    app, db, world, unlucky, losses, loss, commit
):
    run = await app.start("unchecked", "INV-1")
    async with unlucky.worker(lease=LONG_LEASE):
        losses.plan(loss, commit=commit)
        await reaches(app, run, "completed")
    assert not losses.planned
    assert await run.result() == RECEIPT
    assert (world.count("sending"), world.count("archiving")) == (1, 1)
    first_claim_never_was = (commit, loss) == (CLAIM, COMMIT)
    assert sql(db, "SELECT generation FROM runs") == [(1 if first_claim_never_was else 2,)]
    await app.runs.verify(run.id)


async def test_a_slow_reclaim_does_not_disturb_the_same_workers_next_tenure(
    app, world, unlucky, losses, monkeypatch
):
    real_reclaim = ownership.reclaim

    def reclaim(*arguments):
        if not world.count("may reclaim"):
            world.note("reclaim delayed")
            raise Unavailable("not yet")
        world.note("reclaiming")
        return real_reclaim(*arguments)

    async def let_the_worker_look_for_work():
        for _ in range(3):
            await (await unlucky.start("nothing")).result()

    monkeypatch.setattr(ownership, "reclaim", reclaim)
    world.hold("sending")
    run = await app.start("pay_tomorrow", "INV-1")
    async with unlucky.worker(lease=LONG_LEASE, grace=0):
        losses.plan(ANSWER, commit=PARKING)
        await world.sees("reclaim delayed")
        world.clock.advance(days=1)
        await let_the_worker_look_for_work()
        world.note("may reclaim")
        await world.sees("reclaiming")
        await world.sees("sending")
        await let_the_worker_look_for_work()
        assert (await app.runs.get(run.id)).status == "running"
        world.release("sending")
        assert await run.result() == RECEIPT


@either_loss
async def test_a_caller_hears_that_it_may_have_committed_and_can_safely_ask_again(
    unlucky, losses, loss
):
    async def ask_twice(ask):
        losses.plan(loss)
        with pytest.raises(Unavailable) as raised:
            await ask()
        assert raised.value.may_have_committed
        return await ask()

    await unlucky.cases.open("claim")  # the first write to a store also notes its place
    run = await ask_twice(lambda: unlucky.start("unchecked", "INV-1", key="INV-1"))
    assert run.created == (loss == COMMIT)
    sent = await ask_twice(lambda: unlucky.events.send("approved", id="one"))
    assert sent == ("buffered" if loss == COMMIT else "duplicate")
    await ask_twice(lambda: unlucky.runs.pause(run.id, by="Ada"))
    assert len(await unlucky.runs.interventions(run.id)) == 1
    assert len(await unlucky.runs.list()) == 1


@pytest.mark.slow
@either_loss
async def test_each_effect_happens_once_whichever_commit_is_lost(
    app, db, world, unlucky, losses, loss
):
    for number in itertools.count(1):
        invoice = f"INV-{number}"
        run = await app.start("every_call", invoice)
        async with unlucky.worker(lease=LONG_LEASE):
            losses.plan(loss, commit=number)
            await every_call.drive(app, world, run, invoice)
            never_reached, losses.planned = losses.planned, []
        await every_call.judge(app, db, world, run, invoice)
        assert (world.count("archiving", invoice), world.count("fetching", invoice)) == (1, 2)
        if never_reached:
            break
    assert world.count("checked") == 0
    assert number > len(every_call.KINDS)


@pytest.mark.slow
async def test_many_runs_pay_once_when_a_third_of_all_commits_are_lost(db, world, losses):
    invoices = [f"INV-{number}" for number in range(40)]
    async with lossy_app(db, losses) as app:
        payments.define(app, world)
        runs = [await app.start("instalments", invoice) for invoice in invoices]
        async with app.worker(lease=LONG_LEASE, concurrency=8):
            fates = random.Random(0).choices([None, ANSWER, COMMIT], [4, 1, 1], k=100_000)
            losses.planned = fates
            await asyncio.gather(*(run.result(timeout=90) for run in runs))
            losses.planned = []
        calls = [call for run in runs for call in await app.runs.history(run.id)]
    errors = {attempt.error for call in calls for attempt in call.attempts}
    assert errors == {None, "its worker never made it"}
    instalments = sorted(f"{invoice}/{number}" for invoice in invoices for number in range(3))
    for happening in ("sending", "archiving"):
        assert sorted(note.about for note in world.notes(happening)) == instalments
