import asyncio

import pytest

from support import reaches
from support.scenes import register_waiter, rests, start_waiting

A, B = {"invoice": "A"}, {"invoice": "B"}


@pytest.fixture(autouse=True)
def waiter(app):
    register_waiter(app)


@pytest.mark.parametrize(("early", "answer"), [(1, "delivered"), (0, "buffered")])
async def test_the_time_of_sending_decides_between_event_and_timeout(app, clock, early, answer):
    async with app.worker():
        run = await start_waiting(app, A, timeout=60)
    clock.advance(seconds=60, microseconds=-early)
    assert await app.events.send("paid", A, "event") == answer
    clock.advance(hours=1)
    async with app.worker():
        first = await run.result()
        second = await (await app.start("waiter", {"keys": A, "timeout": 0})).result()
    assert [first, second] == (["event", "timed out"] if early else ["timed out", "event"])


async def test_an_event_handed_to_a_wait_that_an_outer_timeout_ended_goes_to_the_next(app, clock):
    @app.workflow
    async def impatient(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.wait_for("paid", A), 60)

    async with app.worker():
        first = await app.start(impatient)
        await reaches(app, first, "waiting")
        second = await start_waiting(app, A)
    clock.advance(seconds=61)
    await app.events.send("paid", A, "event")
    async with app.worker():
        await first.result()
        assert await second.result() == "event"


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("order", ["send, cancel", "cancel, send"])
async def test_a_cancelled_run_gives_back_an_event_that_it_had_not_read(app, force, order):
    async with app.worker():
        cancelled, other = await start_waiting(app, A), await start_waiting(app, A)
    acts = {
        "send": lambda: app.events.send("paid", A, "event"),
        "cancel": lambda: app.runs.cancel(cancelled.id, force=force),
    }
    for act in order.split(", "):
        await acts[act]()
    async with app.worker():
        await reaches(app, cancelled, "cancelled")
        assert await other.result() == "event"


async def test_the_losing_wait_of_a_race_gives_its_event_back(app):
    @app.workflow
    async def either(ctx):
        waits = [asyncio.create_task(ctx.wait_for("paid", keys)) for keys in [A, B]]
        (won,), _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return won.result().payload

    await app.events.send("paid", A, "a")
    await app.events.send("paid", B, "b")
    async with app.worker():
        assert await (await app.start(either)).result() == "a"
        assert await (await app.start("waiter", {"keys": B, "timeout": 0})).result() == "b"


async def test_a_run_that_waits_again_after_a_timeout_gets_the_event_that_it_missed(app, clock):
    @app.workflow
    async def patient(ctx):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(60):
                await ctx.wait_for("paid", A)
        return (await ctx.wait_for("paid", A, timeout=0)).payload

    for broadcast in [False, True]:
        async with app.worker():
            run = await app.start(patient)
            await reaches(app, run, "waiting")
        clock.advance(seconds=61)
        await app.events.send("paid", A, "event", broadcast=broadcast)
        async with app.worker():
            assert await run.result() == "event"


async def test_an_addressed_event_that_is_given_back_goes_to_no_other_run(app, clock):
    async with app.worker():
        addressed, other = await start_waiting(app, A), await start_waiting(app, A)
    await app.events.send("paid", A, to=addressed.id)
    await app.runs.cancel(addressed.id)
    async with app.worker():
        await reaches(app, addressed, "cancelled")
        assert (await rests(app, other)).status == "waiting"
    (letter,) = await app.events.dead()
    assert addressed.id in letter.reason
