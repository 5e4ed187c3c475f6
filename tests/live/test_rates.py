"""Rates, and locks with a number of holders."""

import asyncio

import pytest

from casework import App, Invalid, Rate, Shared
from casework.testing import harness

from support import PATIENCE, sql, until


def most_in_a_window(times, seconds):
    return max(
        sum(0 <= (other - each).total_seconds() <= seconds for other in times) for each in times
    )


async def test_functions_keep_to_a_shared_rate_and_come_close_to_it(db):
    app, times = App(), []

    @app.effect(rate=Rate(5, per=1, name="stripe"), timeout=0.5)
    async def charge(number):
        times.append(test.now)

    @app.step(rate=Rate(5, per=1, name="stripe"))
    async def look_up(number):
        times.append(test.now)

    @app.workflow
    async def bill(ctx, number):
        await (charge if number % 2 else look_up)(number)

    async with harness(app, db=db, replay=False) as test:
        began = test.now
        runs = [await app.start(bill, number) for number in range(20)]
        await test.idle()
        waiting = await app.runs.list(status="waiting")
        assert (len(times), len(waiting)) == (5, 15)
        assert "its turn under a rate until" in waiting[0].reason
        await (await app.for_tenant("other").start(bill, 0)).result(PATIENCE)
        times.pop()
        await test.advance(10)
        for run in runs:
            await run.result(0)
    assert most_in_a_window(times, 1) == 5
    assert (max(times) - began).total_seconds() <= 20 / 5 / 0.9
    assert sql(db, "SELECT count(*) FROM journal WHERE kind = 'throttled'") == [(15,)]


async def test_calls_that_are_overdue_after_an_outage_do_not_go_at_once(app, clock):
    made = []

    @app.effect(rate=Rate(2, per=60))
    async def charge(number):
        made.append(number)

    @app.workflow
    async def bill(ctx):
        await asyncio.gather(*map(charge, range(8)))

    async def rests_after(count):
        found = await app.runs.get(run.id)
        due = [call.due for call in await app.runs.history(run.id) if call.due]
        return found.status == "waiting" and len(due) == 8 - count and min(due) > clock()

    run = await app.start(bill)
    for count in (2, 4):
        async with app.worker():
            await until(lambda: rests_after(count))  # noqa: B023
        assert len(made) == count
        clock.advance(hours=1)


async def test_a_shared_lock_has_no_more_holders_than_it_says(app):
    inside, peaks, go = set(), [], asyncio.Event()

    @app.effect(locks=lambda number: [Shared("calls", most=3)])
    async def phone(number):
        inside.add(number)
        peaks.append(len(inside))
        await go.wait()
        inside.remove(number)

    @app.workflow
    async def ring(ctx, number):
        await phone(number)

    async def others_wait():
        return len(await app.runs.list(status="waiting")) == 5 and len(inside) == 3

    async with app.worker(), app.worker():
        runs = await asyncio.gather(*(app.start(ring, number) for number in range(8)))
        await until(others_wait)
        go.set()
        for run in runs:
            await run.result(PATIENCE)
    assert (max(peaks), len(peaks)) == (3, 8)


@pytest.mark.parametrize(
    "make", [lambda: Rate(0), lambda: Rate(1.5), lambda: Rate(1, per=0), lambda: Shared("a", 0)]
)
def test_nonsense_is_refused(make):
    with pytest.raises(Invalid):
        make()


def test_functions_that_share_a_rate_must_agree_on_it():
    app = App()
    app.effect(name="charge", rate=Rate(5, per=1, name="stripe"))(lambda: None)
    with pytest.raises(Invalid, match=r"charge.*stripe"):
        app.step(name="look", rate=Rate(100, per=60, name="stripe"))(lambda: None)
