import pytest

from casework import Landed, Limits, NotLanded, current_call
from casework.testing import harness

from support.governed import ANN, FINANCE, decide, outcome
from support.scenes import scripted

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("granted", [False, True], ids=["task", "grant"])
async def test_a_crash_neither_asks_nor_pays_again_nor_lets_go_of_the_lock(
    app, db, moment, granted
):
    bank = []

    async def find():
        return Landed() if current_call().run_id in bank else NotLanded()

    @app.effect(approval=FINANCE, locks=["till"], check=find)
    async def pay() -> None:
        bank.append(current_call().run_id)

    @app.workflow
    async def settle(ctx):
        await ctx.sleep(1)
        await pay()

    async with harness(app, db=db) as test:
        test.crash(**{moment: pay})
        first = await app.start(settle, by="sam")
        if granted:
            await app.runs.grant(first.id, pay, ANN)
        await test.advance(1)
        if not granted:
            await decide(app, first)
        await test.idle()
        second = await app.start(settle, by="sam")
        await app.runs.grant(second.id, pay, ANN)
        await test.advance(1)
        if moment == "before":
            assert (bank, (await app.runs.get(second.id)).status) == ([], "waiting")
        await test.advance(3600)
        await outcome(first), await outcome(second)
        assert sorted(bank) == sorted([first.id, second.id])
        assert len(await app.tasks.list(run=first.id)) == (not granted)


@pytest.mark.parametrize("limit", ["attempts", "tree_attempts"])
async def test_a_crashed_step_counts_as_an_attempt_and_frees_its_lock(app, db, limit):
    read = scripted(app.step, "read", "read", locks=["till"])

    @app.workflow
    async def reader(ctx):
        return await read()

    async with harness(app, db=db) as test:
        test.crash(after=read)
        crashed = await app.start(reader, limits=Limits(**{limit: 1}))
        await test.idle()
        assert (await app.runs.get(crashed.id)).status == "paused"
        assert await outcome(await app.start(reader)) == "read"
