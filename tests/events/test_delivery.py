import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pytest

from casework import Delivery, Event, Invalid, NotFound

from support import reaches
from support.scenes import Gate, register_waiter, rests, scripted, start_waiting

pytestmark = pytest.mark.usefixtures("worker")

A, B = {"invoice": "A"}, {"invoice": "B"}


@pytest.fixture(autouse=True)
def waiter(app):
    register_waiter(app)


async def takes(app, keys=None, **options):
    """What a wait that has no patience finds."""
    return await (await app.start("waiter", {"keys": keys, "timeout": 0, **options})).result()


async def test_an_event_arrives_whole(app, clock):
    @dataclass
    class Payment:
        amount: Decimal

    @app.workflow
    async def typed(ctx) -> Event[Payment]:
        return await ctx.wait_for("paid", A, payload=Payment)

    sent_at = clock.now
    keys = (("invoice", "A"), ("invoice", "B"))
    await app.events.send("paid", keys, {"amount": "1.50"}, id="7", source="bank")
    clock.advance(hours=1)
    event = await (await app.start(typed)).result()
    assert event == Event("bank", "7", "paid", keys, Payment(Decimal("1.50")), sent_at)


async def test_a_payload_that_does_not_fit_raises_in_the_workflow(app):
    @app.workflow
    async def typed(ctx):
        with pytest.raises(Invalid, match="payload"):
            await ctx.wait_for("paid", payload=int)
        return (await ctx.wait_for("paid", payload=int)).payload

    await app.events.send("paid", payload="many")
    await app.events.send("paid", payload=5)
    assert await (await app.start(typed)).result() == 5


async def test_a_repeat_is_a_duplicate_and_another_source_is_another_event(app):
    assert await app.events.send("paid", A, "first", id="7") == "buffered"
    assert await app.events.send("paid", A, "repeat", id="7") == "duplicate"
    assert await app.events.send("paid", A, "bank's", id="7", source="bank") == "buffered"
    assert [await takes(app, A), await takes(app, A)] == ["first", "bank's"]

    run = await start_waiting(app, B)
    assert await app.events.send("paid", B, "repeat", id="7") == "duplicate"
    assert await app.events.send("paid", B, "new", id="8") == "delivered"
    assert await run.result() == "new"


async def test_one_event_wakes_the_oldest_waiter_on_any_of_its_keys(app):
    runs = [await start_waiting(app, keys) for keys in [B, A, B]]
    for number in range(3):
        assert await app.events.send("paid", [*A.items(), *B.items()], number) == "delivered"
    assert [await run.result() for run in runs] == [0, 1, 2]


async def test_one_waiter_takes_the_oldest_event_on_any_of_its_keys(app):
    for number, keys in enumerate([B, A, B]):
        await app.events.send("paid", keys, number)
    both = [*A.items(), *B.items()]
    assert [await takes(app, both) for _ in range(4)] == [0, 1, 2, "timed out"]


async def test_a_waiter_or_an_event_with_two_keys_is_used_once(app):
    both = [*A.items(), *B.items()]
    run = await start_waiting(app, both)
    assert [await app.events.send("paid", keys, 1) for keys in [A, B]] == ["delivered", "buffered"]
    await run.result()
    await app.events.send("paid", both, 2)
    assert [await takes(app, keys) for keys in [A, B, B]] == [2, 1, "timed out"]


@pytest.mark.parametrize("first", ["event", "wait"])
async def test_a_match_needs_the_kind_and_one_key_or_with_match_all_every_key(app, first):
    wanted = {"invoice": "A", "vendor": "V"}
    misses = [
        ("Paid", wanted),
        ("paid", {"invoice": "a"}),
        ("paid", {"invoice": "A "}),
        ("paid", {"order": "A"}),
        ("paid", None),
    ]

    async def send():
        for kind, keys in misses:
            await app.events.send(kind, keys, "miss")
        await app.events.send("paid", {"invoice": "A", "vendor": "W"}, "one")
        await app.events.send("paid", wanted | {"extra": "X"}, "all")

    if first == "event":
        await send()
        assert [await takes(app, wanted, match=match) for match in ["all", "any"]] == ["all", "one"]
    else:
        runs = [await start_waiting(app, wanted, match=match) for match in ["all", "any"]]
        await send()
        assert [await run.result() for run in runs] == ["all", "one"]


async def test_a_match_is_found_behind_many_near_misses(app):
    await asyncio.gather(*(app.events.send("paid", A, "miss") for _ in range(40)))
    await app.events.send("paid", A | {"vendor": "V"}, "hit")
    assert await takes(app, A | {"vendor": "V"}, match="all") == "hit"


async def test_a_broadcast_reaches_each_run_once_and_later_waiters_too(app):
    @app.workflow
    async def twice(ctx):
        return [(await ctx.wait_for("paid", A)).payload for _ in range(2)]

    early, again = await start_waiting(app, A), await app.start(twice)
    await reaches(app, again, "waiting")
    assert await app.events.send("paid", A, "all", broadcast=True) == "delivered"
    assert [await early.result(), await takes(app, A)] == ["all", "all"]
    assert (await rests(app, again)).status == "waiting"
    await app.events.send("paid", A, "next")
    assert await again.result() == ["all", "next"]


async def test_an_addressed_event_passes_over_an_older_waiter_and_wakes_nothing_twice(app):
    older, addressed = await start_waiting(app, A), await start_waiting(app, A)
    assert await app.events.send("paid", A, "yours", id="7", to=addressed.id) == "delivered"
    assert await addressed.result() == "yours"
    for to in [addressed.id, older.id, None]:
        assert await app.events.send("paid", A, "yours", id="7", to=to) == "duplicate"
    assert (await rests(app, older)).status == "waiting"


async def test_an_event_for_a_run_that_is_not_waiting_for_it_is_not_stored(app):
    run = await start_waiting(app, A)
    for kind, keys in [("paid", B), ("shipped", A)]:
        assert await app.events.send(kind, keys, id="7", to=run.id) == "not_waiting"
    with pytest.raises(NotFound):
        await app.events.send("paid", A, id="7", to="nope")
    assert await takes(app, B) == "timed out"
    assert await app.events.send("paid", None, "yours", id="7", to=run.id) == "delivered"
    assert await run.result() == "yours"


async def test_an_event_reaches_a_run_that_is_busy_in_another_branch(app):
    gate = Gate("invoice")
    read = scripted(app.step, "read", gate)

    @app.step
    async def release():
        gate.open()

    async def open_gate(ctx):
        await ctx.wait_for("paid")
        await release()

    @app.workflow
    async def busy(ctx):
        return (await asyncio.gather(read(), open_gate(ctx)))[0]

    run = await app.start(busy)
    await gate.entered()
    assert await app.events.send("paid") == "delivered"
    assert await run.result() == "invoice"


async def test_a_workflow_sends_once_and_hears_refusals(app):
    @app.workflow
    async def sender(ctx) -> Delivery:
        sent = await ctx.events.send("paid", A, "from a run")
        with pytest.raises(NotFound):
            await ctx.events.send("paid", A, to="nope")
        return sent

    run = await start_waiting(app, A)
    assert await (await app.start(sender)).result() == "delivered"
    assert [await run.result(), await takes(app, A)] == ["from a run", "timed out"]


async def test_a_malformed_event_is_refused_and_does_not_use_up_its_id(app):
    for options in [
        {"keys": "INV-7"},
        {"keys": {"invoice": 7}},
        {"keys": ["invoice", "INV-7"]},
        {"payload": object()},
        {"keep_for": -1},
        {"to": "run", "broadcast": True},
    ]:
        with pytest.raises(Invalid):
            await app.events.send("paid", id="7", **options)
    assert await app.events.send("paid", id="7") == "buffered"
