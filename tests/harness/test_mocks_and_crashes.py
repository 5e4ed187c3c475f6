import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from casework import Invalid, Landed, NotFound, NotLanded, RunFailed, current_call
from casework.testing import harness

from support import PATIENCE
from support.matters import DAY, HOUR
from support.scenes import Declined


@pytest.fixture
def shop(app):
    """`paid` and `read` are the real world's books."""
    paid, read = [], []

    @app.step
    async def price(item: str) -> int:
        read.append(item)
        return 10

    async def find(amount):
        return Landed("found") if current_call().key in paid else NotLanded()

    @app.effect(check=find, fails_on=Declined)
    def pay(amount: int) -> str:
        paid.append(current_call().key)
        return "paid"

    @app.workflow
    async def buy(ctx) -> str:
        return await pay(await price("tea"))

    return SimpleNamespace(paid=paid, read=read, price=price, pay=pay, buy=buy)


@pytest.mark.parametrize("make", [Mock, AsyncMock])
async def test_a_mock_runs_in_place_of_the_function(app, t, shop, make):
    t.mock(shop.price, lambda item: 7)
    t.mock(shop.pay, fake := make(return_value="mocked"))
    assert await (await app.start(shop.buy)).result(PATIENCE) == "mocked"
    fake.assert_called_once_with(7)
    assert shop.paid == shop.read == []


async def test_a_mocked_step_is_also_mocked_where_it_is_a_plain_call(t, shop):
    t.mock(shop.price, lambda item: 7)
    assert await shop.price("tea") == 7


async def test_a_mock_keeps_the_options_of_its_effect(app, t, shop):
    t.mock(shop.pay, Mock(side_effect=Declined))
    with pytest.raises(RunFailed, match="Declined"):
        await (await app.start(shop.buy)).result(PATIENCE)


async def test_only_a_step_or_effect_can_be_mocked_or_crashed(t, shop):
    with pytest.raises(NotFound, match="buy is not a step"):
        t.mock(shop.buy, Mock())
    with pytest.raises(Invalid, match="either"):
        t.crash()


@pytest.mark.parametrize(("moment", "result"), [("after", "found"), ("before", "paid")])
async def test_a_crash_around_an_effect_pays_once(app, t, shop, moment, result):
    t.crash(**{moment: shop.pay})
    run = await app.start(shop.buy)
    await t.idle()
    assert len(shop.paid) == (moment == "after")
    await t.advance(HOUR)
    assert (await run.result(timeout=0), len(shop.paid), shop.read) == (result, 1, ["tea"])


async def test_each_crash_after_a_step_runs_it_once_more(app, t, shop):
    t.crash(after=shop.price)
    t.crash(after=shop.price)
    run = await app.start(shop.buy)
    assert await run.result(PATIENCE) == "paid"
    assert shop.read == ["tea"] * 3


async def test_a_mocked_check_settles_the_doubt_of_a_mocked_effect(app, t, shop):
    t.mock(shop.pay, fake := Mock(return_value="lost"), check=lambda amount: Landed("looked up"))
    t.crash(after=shop.pay)
    run = await app.start(shop.buy)
    await t.advance(HOUR)
    assert (await run.result(timeout=0), fake.call_count) == ("looked up", 1)


async def test_a_crash_leaves_every_effect_in_flight_in_doubt(app, t):
    started = asyncio.Event()

    @app.effect
    async def slow():
        started.set()
        await asyncio.Event().wait()

    @app.effect
    async def quick():
        await started.wait()

    @app.workflow
    async def both(ctx):
        await asyncio.gather(slow(), quick())

    t.crash(after=quick)
    run = await app.start(both)
    await t.advance(DAY)
    assert (await app.runs.get(run.id)).status == "needs_repair"
    assert [call.status for call in await app.runs.history(run.id)] == ["in_doubt"] * 2


async def test_a_crash_that_never_happened_is_warned_of(app, shop):
    with pytest.warns(RuntimeWarning, match="after pay") as warned:
        async with harness(app) as t:
            t.crash(after=shop.pay)
    assert warned.pop(RuntimeWarning).filename == __file__


async def test_the_apps_own_database_is_never_touched(app, shop, tmp_path):
    for _ in "12":
        async with harness(app):
            run = await app.start(shop.buy, key="same")
            assert (run.created, await run.result(PATIENCE)) == (True, "paid")
    assert not list(tmp_path.iterdir())


async def test_everything_is_put_back_even_after_a_failure(app, shop, clock):
    real, tasks = await app.start(shop.buy), asyncio.all_tasks()

    async def failing_test():
        async with harness(app, at=clock.now) as t:
            t.mock(shop.pay, Mock(return_value="mocked"), check=Mock())
            t.mock(shop.pay, Mock(return_value="mocked again"), check=Mock())
            t.crash(before=shop.price)
            assert not await app.runs.list()
            raise KeyError

    with pytest.raises(KeyError):
        await failing_test()
    await asyncio.sleep(0)
    assert asyncio.all_tasks() == tasks
    assert (await app.cases.open("claim")).case.opened_at != clock.now
    async with app.worker():
        assert await real.result(PATIENCE) == "paid"
    async with harness(app) as t:
        t.crash(after=shop.pay)
        assert await (await app.start(shop.buy)).result(PATIENCE) == "found"
