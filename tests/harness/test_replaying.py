import time

import pytest

from casework import App, Invalid, NeedsRepair
from casework.testing import harness


def with_a_global(app):
    seen, paid = set(), []

    @app.effect
    async def pay(claim):
        paid.append(claim)

    @app.workflow
    async def settle(ctx, claim):
        if claim in seen:
            return "duplicate"
        seen.add(claim)
        await pay(claim)
        await ctx.sleep(3)
        return "paid"

    return settle, paid


async def test_a_changed_global_fails_a_test_that_never_looks_at_the_run(db):
    settle, paid = with_a_global(app := App())

    async def users_test():
        async with harness(app, db=db) as test:
            await app.start(settle, "C-1")
            await test.advance(60)

    with pytest.raises(Invalid, match=r"went another way.*diverged"):
        await users_test()
    assert paid == ["C-1"]


async def test_a_replay_that_only_returns_something_else_fails_too(db):
    app, numbers = App(), iter(range(9))

    @app.workflow
    async def number(ctx):
        return next(numbers)

    async def users_test():
        async with harness(app, db=db):
            await (await app.start(number)).result(30)

    with pytest.raises(NeedsRepair, match="another result"):
        await users_test()


async def test_replays_can_be_turned_off(db):
    settle, _ = with_a_global(app := App())
    async with harness(app, db=db, replay=False) as test:
        run = await app.start(settle, "C-1")
        await test.advance(60)
        assert await run.result(0) == "paid"


async def test_it_sees_a_read_of_the_clock_that_no_reading_of_the_code_finds(db):
    app = App()

    @app.workflow
    async def hidden(ctx, name):
        return getattr(time, name)() > 0

    async with harness(app, db=db):
        with pytest.raises(NeedsRepair, match=r"calls time\.time\(\)"):
            await (await app.start(hidden, "time")).result(30)
