from datetime import timedelta

import pytest

from casework import NotFound

from support.scenes import register_waiter, start_waiting

A = {"invoice": "A"}


@pytest.fixture(autouse=True)
def waiter(app):
    register_waiter(app)


@pytest.mark.parametrize(("options", "days"), [({}, 30), ({"keep_for": timedelta(days=2)}, 2)])
async def test_an_unclaimed_event_dies_after_keep_for_with_a_reason(app, clock, options, days):
    await app.events.send("paid", A, {"cents": 5}, id="7", source="bank", **options)
    clock.advance(days=days, microseconds=-1)
    assert not await app.events.dead()
    clock.advance(microseconds=1)

    (letter,) = await app.events.dead()
    assert (letter.source, letter.id, letter.kind) == ("bank", "7", "paid")
    assert (dict(letter.keys), letter.payload, letter.expired_at) == (A, {"cents": 5}, clock.now)
    assert "no run waited" in letter.reason


@pytest.mark.parametrize("broadcast", [False, True])
async def test_a_dead_letter_is_delivered_only_if_it_is_sent_again(app, worker, clock, broadcast):
    await app.events.send("paid", A, "event", id="7", broadcast=broadcast)
    clock.advance(days=30)
    run = await start_waiting(app, A)
    assert await app.events.send("paid", A, "event", id="7") == "duplicate"

    assert [await app.events.resend("7"), await app.events.resend("7")] == [
        "delivered",
        "duplicate",
    ]
    assert await run.result() == "event"
    clock.advance(days=90)
    assert not await app.events.dead()


async def test_a_letter_sent_again_is_kept_anew(app, worker, clock):
    await app.events.send("paid", A, "event", id="7", keep_for=0)
    assert await app.events.resend("7", keep_for=60) == "buffered"
    assert not await app.events.dead()
    clock.advance(seconds=59)
    assert await (await app.start("waiter", {"keys": A})).result() == "event"
    with pytest.raises(NotFound):
        await app.events.resend("7", source="bank")


async def test_an_event_claimed_in_time_does_not_die_while_no_worker_reads_it(app, clock):
    async with app.worker():
        run = await start_waiting(app, A)
    await app.events.send("paid", A, "event")
    clock.advance(days=90)
    assert not await app.events.dead()
    async with app.worker():
        assert await run.result() == "event"


async def test_an_event_given_back_after_its_time_dies_rather_than_vanishes(app, clock):
    async with app.worker():
        cancelled = await start_waiting(app, A)
        await start_waiting(app, A)
    await app.events.send("paid", A, id="7")
    clock.advance(days=90)
    await app.runs.cancel(cancelled.id, force=True)
    assert [letter.id for letter in await app.events.dead()] == ["7"]
    assert await app.events.resend("7") == "delivered"


async def test_dead_letters_page_longest_dead_first_while_others_are_sent_again(app, clock):
    for name, seconds in zip("abcde", [3, 1, 1, 1, 2], strict=True):
        await app.events.send("paid", id=name, keep_for=seconds)
    clock.advance(seconds=3)
    first = await app.events.dead(limit=2)
    await app.events.resend("b")
    second = await app.events.dead(limit=3, after=first.next)
    assert [letter.id for letter in [*first, *second]] == list("bcdea")
    assert second.next is None


async def test_a_workflow_can_read_dead_letters_and_send_them_again(app, worker):
    @app.workflow
    async def janitor(ctx):
        (letter,) = await ctx.events.dead()
        await ctx.events.resend(letter.id, source=letter.source)
        return letter.payload, (await ctx.wait_for("paid", letter.keys)).payload

    await app.events.send("paid", A, {"cents": 5}, keep_for=0)
    assert await (await app.start(janitor)).result() == ({"cents": 5}, {"cents": 5})
