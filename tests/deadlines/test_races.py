import asyncio

import pytest

from support import PATIENCE
from support.matters import DAY, HOUR, kinds, new_case
from support.races import RACERS, ROUNDS, as_a_race

pytestmark = as_a_race


@pytest.fixture
async def cases(app):
    return [await new_case(app) for _ in range(ROUNDS)]


async def test_no_case_closes_with_a_deadline_outstanding(app, db, cases, race):
    async def close_or_add(app, racer, round_):
        if racer % 2:
            return await app.cases.close(cases[round_])
        return await app.deadlines.add(cases[round_], "pay", DAY + racer * HOUR)

    for case, outcomes in zip(cases, await race(db, close_or_add), strict=True):
        half, stored = RACERS // 2, await app.deadlines.list(case)
        if (await app.cases.get(case)).status == "closed":
            assert (kinds(outcomes), len(stored)) == ({"Case": half, "Conflict": half}, 0)
        else:
            assert kinds(outcomes) == {"Outstanding": half, "Deadline": half}
            assert set(outcomes[::2]) == set(stored)


async def test_racing_sweeps_warn_and_breach_each_deadline_once(app, db, clock, cases, race):
    for case in cases:
        for round_ in range(ROUNDS):
            await app.deadlines.add(case, str(round_), (round_ + 0.75) * DAY, warn_at=round_ * DAY)

    async def sweep(app, racer, round_):
        return await app.deadlines.sweep(at=clock.now + round_ * DAY)

    for round_, sweeps in enumerate(await race(db, sweep)):
        assert sum(swept.warned for swept in sweeps) == len(cases)
        assert sum(swept.breached for swept in sweeps) == (len(cases) if round_ else 0)


async def test_of_racing_accounts_of_a_breach_one_stands(app, db, clock, cases, race):
    for case in cases:
        await app.deadlines.add(case, "pay", 1)
    await app.deadlines.sweep(at=clock.now + DAY)

    async def acknowledge(app, racer, round_):
        return await app.deadlines.acknowledge(cases[round_], "pay", by=str(racer))

    for case, outcomes in zip(cases, await race(db, acknowledge), strict=True):
        assert sum(outcomes) == 1
        stored = await app.deadlines.get(case, "pay")
        assert stored.acknowledgement.by == str(outcomes.index(True))


@pytest.mark.slow
async def test_a_wait_that_races_the_end_of_its_deadline_hears_of_it(app, db, clock, cases, race):
    def register(app):
        @app.workflow
        async def watcher(ctx, case: str):
            return (await ctx.wait_for_deadline(case, "pay")).state.value

    for case in cases:
        await app.deadlines.add(case, "pay", DAY)

    async def wait_or_meet(app, racer, round_):
        run = await app.start("watcher", cases[round_])
        if racer == 0:
            await asyncio.sleep(round_ / 100)  # lands at another point of the waits each round
            await app.deadlines.meet(cases[round_], "pay")
        return await run.result(PATIENCE)

    rounds = await race(db, wait_or_meet, clock=clock, register=register, workers=True)
    assert rounds == [["met"] * RACERS] * ROUNDS
