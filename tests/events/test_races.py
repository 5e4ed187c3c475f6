import asyncio
from collections import Counter

import pytest

from casework import RunCancelled

from support import PATIENCE
from support.races import RACERS, ROUNDS, as_a_race
from support.scenes import register_waiter, start_waiting

pytestmark = as_a_race


def keys_of(round_, racer):
    """Two keys that all racers share, in an order that half of them reverse."""
    pairs = [("invoice", str(round_)), ("order", str(round_))]
    return pairs[::-1] if racer % 4 < 2 else pairs


async def test_racers_that_send_one_id_store_one_event(db, race):
    async def send(app, racer, round_):
        return await app.events.send("paid", {"racer": str(racer)}, id=str(round_))

    for outcomes in await race(db, send):
        assert Counter(outcomes) == {"buffered": 1, "duplicate": RACERS - 1}


@pytest.mark.parametrize("addressed", [False, True])
async def test_of_racing_events_one_waiter_takes_one(app, db, race, addressed):
    register_waiter(app)
    async with app.worker():
        runs = [await start_waiting(app, keys_of(round_, 0)) for round_ in range(ROUNDS)]

    async def send(app, racer, round_):
        to = runs[round_].id if addressed else None
        return await app.events.send("paid", keys_of(round_, racer)[:1], racer, to=to)

    rounds = await race(db, send)
    async with app.worker():
        for run, outcomes in zip(runs, rounds, strict=True):
            rest = "not_waiting" if addressed else "buffered"
            assert Counter(outcomes) == {"delivered": 1, rest: RACERS - 1}
            assert await run.result() == outcomes.index("delivered")


@pytest.mark.slow
async def test_of_racing_waiters_one_takes_the_one_event(app, db, clock, race):
    for round_ in range(ROUNDS):
        await app.events.send("paid", keys_of(round_, 0), "event")

    async def wait(app, racer, round_):
        options = {"keys": keys_of(round_, racer)[:1], "timeout": 0}
        return await (await app.start("waiter", options)).result(PATIENCE)

    for outcomes in await race(db, wait, clock=clock, register=register_waiter, workers=True):
        assert Counter(outcomes) == {"event": 1, "timed out": RACERS - 1}


@pytest.mark.parametrize("broadcast", [False, True])
@pytest.mark.slow
async def test_senders_and_waiters_that_race_still_meet(db, race, broadcast):
    async def send_or_wait(app, racer, round_):
        keys = keys_of(round_, racer)
        run = await app.start("waiter", {"keys": keys})
        await asyncio.sleep(
            racer / 1000
        )  # spreads the sends over the time that waits take to begin
        if not broadcast or racer == round_:
            await app.events.send("paid", keys, racer, broadcast=broadcast)
        return await run.result(PATIENCE)

    rounds = await race(db, send_or_wait, register=register_waiter, workers=True)
    for round_, outcomes in enumerate(rounds):
        assert Counter(outcomes) == Counter([round_] * RACERS if broadcast else range(RACERS))


@pytest.mark.slow
async def test_an_event_that_races_a_timeout_is_seen_once_or_kept(db, race):
    def register(app):
        register_waiter(app)

        @app.workflow
        async def impatient(ctx, options):
            try:
                async with asyncio.timeout(options["timeout"]):
                    return (await ctx.wait_for("paid", options["keys"])).payload
            except TimeoutError:
                return "timed out"

    async def send_as_time_runs_out(app, racer, round_):
        keys = {"invoice": f"{round_} {racer}"}
        workflow = "waiter" if racer % 2 else "impatient"
        run = await app.start(workflow, {"keys": keys, "timeout": 0.02})
        await asyncio.sleep(0.02 * round_)
        await app.events.send("paid", keys, "event")
        first = await run.result(PATIENCE)
        later = await app.start("waiter", {"keys": keys, "timeout": 0})
        return sorted([first, await later.result(PATIENCE)])

    for outcomes in await race(db, send_as_time_runs_out, register=register, workers=True):
        assert outcomes == [["event", "timed out"]] * RACERS


@pytest.mark.slow
async def test_an_event_that_races_a_cancel_is_journaled_once(app, db, race):
    register_waiter(app)
    async with app.worker():
        runs = [
            [await start_waiting(app, keys_of(round_, racer)) for racer in range(RACERS)]
            for round_ in range(2)
        ]

    async def send_or_cancel(app, racer, round_):
        if racer % 2:
            await app.events.send("paid", keys_of(round_, racer), racer)
        else:
            await app.runs.cancel(runs[round_][racer].id, force=True)

    assert await race(db, send_or_cancel, rounds=2) == [[None] * RACERS] * 2
    async with app.worker():
        for row in runs:
            got = await asyncio.gather(*(r.result(PATIENCE) for r in row), return_exceptions=True)
            assert all(isinstance(outcome, RunCancelled) for outcome in got[::2])
            assert Counter(got[1::2]) == Counter(range(1, RACERS, 2))


async def test_racers_revive_a_dead_letter_once(app, db, clock, race):
    for round_ in range(ROUNDS):
        await app.events.send("paid", id=str(round_), keep_for=0)

    async def resend(app, racer, round_):
        return await app.events.resend(str(round_))

    for outcomes in await race(db, resend, clock=clock):
        assert Counter(outcomes) == {"buffered": 1, "duplicate": RACERS - 1}


@pytest.mark.slow
async def test_runs_that_send_to_each_other_at_once_all_get_through(db, race):
    def register(app):
        @app.workflow
        async def ring(ctx, place):
            round_, racer = place
            own, next_ = ({"seat": f"{round_} {seat % RACERS}"} for seat in [racer, racer + 1])
            heard, _ = await asyncio.gather(
                ctx.wait_for("token", own), ctx.events.send("token", next_, racer)
            )
            await ctx.events.send("token", next_, heard.payload)
            return (await ctx.wait_for("token", own)).payload

    async def join(app, racer, round_):
        return await (await app.start("ring", (round_, racer))).result(PATIENCE)

    for outcomes in await race(db, join, register=register, workers=True, rounds=3):
        assert outcomes == [(racer - 2) % RACERS for racer in range(RACERS)]
