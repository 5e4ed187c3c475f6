import pytest

from casework import Actor, Task, TaskSweep

from support import PATIENCE
from support.matters import ALICE, DAY, kinds, task_of
from support.races import RACERS, ROUNDS, as_a_race

pytestmark = as_a_race


def winner(outcomes):
    [task] = [outcome for outcome in outcomes if isinstance(outcome, Task)]
    return task


@pytest.mark.parametrize("holder", [None, "alice"])
async def test_of_racing_claims_or_take_overs_one_holds_the_task(app, db, race, holder):
    ids = [(await app.tasks.open("Pay?")).id for _ in range(ROUNDS)]
    for id in ids if holder else ():
        await app.tasks.claim(id, ALICE)

    async def take(app, racer, round_):
        if holder:
            return await app.tasks.take_over(ids[round_], Actor(str(racer)), holder=holder)
        return await app.tasks.claim(ids[round_], Actor(str(racer)))

    for id, outcomes in zip(ids, await race(db, take), strict=True):
        assert kinds(outcomes) == {"Task": 1, "AlreadyClaimed": RACERS - 1}
        assert await app.tasks.get(id) == winner(outcomes)


@pytest.fixture
async def asked(app):
    """A waiting run for each round, with a task that is due a day after the one before."""

    @app.workflow
    async def asker(ctx, days: int):
        return (await ctx.ask("Pay?", due=days * DAY)).by

    async with app.worker():
        runs = [await app.start(asker, round_ + 1) for round_ in range(ROUNDS)]
        return [(run, await task_of(app, run)) for run in runs]


async def test_of_racing_decisions_the_run_hears_the_one_that_stands(app, db, clock, asked, race):
    async def decide(app, racer, round_):
        return await app.tasks.decide(asked[round_][1].id, Actor(str(racer)), approved=True)

    rounds = await race(db, decide, clock=clock)
    async with app.worker():
        for (run, _), outcomes in zip(asked, rounds, strict=True):
            assert kinds(outcomes) == {"Task": 1, "NotPending": RACERS - 1}
            assert await run.result(PATIENCE) == winner(outcomes).decision.by


async def test_when_deciding_races_expiring_exactly_one_happens(app, db, clock, asked, race):
    async def decide_or_sweep(app, racer, round_):
        task = asked[round_][1]
        if racer % 2:
            return await app.tasks.sweep(at=task.due)
        return await app.tasks.decide(task.id, Actor(str(racer)), approved=True)

    rounds = await race(db, decide_or_sweep, clock=clock)
    async with app.worker():
        for (run, _), outcomes in zip(asked, rounds, strict=True):
            expired = sum(each.expired for each in outcomes if isinstance(each, TaskSweep))
            assert expired + kinds(outcomes)["Task"] == 1
            assert await run.result(PATIENCE) == (None if expired else winner(outcomes).holder)


async def test_racing_sweeps_escalate_each_task_once(app, db, clock, race):
    for n in range(3 * ROUNDS):
        await app.tasks.open("Pay?", due=n // 3 * DAY, on_expiry="escalate")

    async def sweep(app, racer, round_):
        return (await app.tasks.sweep(at=clock.now + round_ * DAY)).escalated

    assert [*map(sum, await race(db, sweep))] == [3] * ROUNDS
