import asyncio

import pytest

from casework.db.schema import MIGRATIONS

from support import reaches, sql, until


async def latest_waits(app, key):
    async def waiting():
        run = await app.runs.find(key=key)
        return run if run.status == "waiting" else None

    return await until(waiting)


@pytest.fixture
def payout(app):
    """Listens for a change until it is told to go. Its input says what it does then."""

    @app.workflow
    async def payout(ctx, then: str):
        if then == "listen":
            return (await ctx.wait_for("changed")).payload
        listener = asyncio.ensure_future(ctx.wait_for("changed"))
        await ctx.wait_for("go")
        listener.cancel()
        if then == "fail":
            raise ValueError
        if then.startswith("restart and "):
            await ctx.restart(then.removeprefix("restart and "))
        return "unchanged"

    return payout


async def overtaken(app, payout, then):
    """A run that was handed a change, which it will read only after it has stopped listening."""
    async with app.worker():
        run = await app.start(payout, then, key="payout")
        await reaches(app, run, "waiting", "changed")
    await app.events.send("go")
    assert await app.events.send("changed", None, "NEW", to=run.id, id="c1") == "delivered"
    return run


async def test_an_address_follows_restarts(app, worker):
    @app.workflow
    async def listen(ctx, heard: list[str]):
        heard = [*heard, (await ctx.wait_for("said")).payload]
        return heard if len(heard) == 3 else await ctx.restart(heard)

    run = await app.start(listen, [], key="listener")
    for word in "abc":
        await latest_waits(app, "listener")
        assert await app.events.send("said", None, word, to=run.id, id=word) == "delivered"
        assert await app.events.send("said", None, word, to=run.id, id=word) == "duplicate"
    assert await run.result() == ["a", "b", "c"]
    assert await app.events.send("said", to=run.id) == "not_waiting"


async def test_events_that_race_with_restarts_are_heard_if_they_were_delivered(app, worker):
    @app.workflow
    async def listen(ctx, heard: list[int]):
        heard = [*heard, (await ctx.wait_for("said")).payload]
        return heard if len(heard) == 8 else await ctx.restart(heard)

    async def say(number):
        async def delivered():
            return await app.events.send("said", None, number, to=run.id) == "delivered"

        await until(delivered)

    run = await app.start(listen, [])
    await asyncio.gather(*map(say, range(8)))
    assert sorted(await run.result()) == list(range(8))


@pytest.mark.parametrize(("then", "status"), [("return", "completed"), ("fail", "failed")])
async def test_an_event_whose_run_ends_without_it_is_a_dead_letter_at_once(
    app, clock, payout, then, status
):
    run = await overtaken(app, payout, then)
    async with app.worker():
        await reaches(app, run, status)
    assert await app.events.resend("c1") == "not_waiting"
    (letter,) = await app.events.dead()
    assert (letter.id, letter.payload, letter.expired_at) == ("c1", "NEW", clock.now)
    assert run.id in letter.reason


async def test_an_event_whose_run_is_cancelled_by_force_is_a_dead_letter_at_once(app, payout):
    run = await overtaken(app, payout, "return")
    await app.runs.cancel(run.id, force=True)
    assert [letter.id for letter in await app.events.dead()] == ["c1"]


async def test_an_event_that_a_restarting_run_did_not_take_goes_to_its_successor(app, payout):
    run = await overtaken(app, payout, "restart and listen")
    async with app.worker():
        assert await run.result() == "NEW"
    assert not await app.events.dead()


async def test_a_dead_letter_that_is_sent_again_follows_restarts(app, clock, payout):
    run = await overtaken(app, payout, "restart and listen")
    clock.advance(days=31)
    async with app.worker():
        await reaches(app, run, "completed")
        await latest_waits(app, "payout")
        assert await app.events.resend("c1") == "delivered"
        assert await run.result() == "NEW"


async def test_migrating_makes_dead_letters_of_events_whose_run_had_ended(app, db, payout):
    run = await overtaken(app, payout, "return")
    await app.runs.cancel(run.id, force=True)
    sql(db, "UPDATE events SET expires_at = expires_at + 1000000")  # as format 1 left them
    assert not await app.events.dead()
    statements = (MIGRATIONS / "0002" / "answers.sql").read_text("utf-8").split(";")
    sql(db, next(each for each in statements if "UPDATE events" in each))
    assert [letter.id for letter in await app.events.dead()] == ["c1"]
