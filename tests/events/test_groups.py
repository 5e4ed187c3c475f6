"""Events that are sent at once share a transaction, and each still fares as it would alone."""

import asyncio
from collections import Counter

import pytest

from casework import Delivery
from casework.events import matching

from support import sql
from support.plans import multiply, scans
from support.scenes import register_waiter, start_waiting

A, B, C = ({"invoice": each} for each in "ABC")


@pytest.fixture
async def together(app, worker, monkeypatch):
    """Sends events, each with its number as its payload, in one transaction."""
    register_waiter(app)

    async def send_all(*events):
        sendings = []

        async def collect(bulk, sending):
            sendings.append(sending)

        with monkeypatch.context() as patch:
            patch.setattr(app._database, "write_in_bulk", collect)
            for number, (keys, event_id) in enumerate(events):
                await app.events.send("paid", keys, number, id=event_id)
        return await app._database.write(lambda tx: matching.send_all(tx, sendings))

    return send_all


async def payloads(*runs):
    return [await run.result() for run in runs]


async def test_each_goes_to_its_own_waiter_or_is_kept_and_a_repeat_is_a_duplicate(app, together):
    for_a, for_b = await start_waiting(app, keys=A), await start_waiting(app, keys=B)
    assert await together((B, "1"), (C, "2"), (A, "1"), (A, "3")) == [
        *(Delivery.DELIVERED, Delivery.BUFFERED, Delivery.DUPLICATE, Delivery.DELIVERED)
    ]
    for_c = await app.start("waiter", {"keys": C})
    assert await payloads(for_a, for_b, for_c) == [3, 0, 1]


async def test_on_one_key_the_first_event_goes_to_the_oldest_waiter(app, together):
    first, second = await start_waiting(app, keys=A), await start_waiting(app, keys=A)
    deliveries = await together((A, None), (A, None), (A, None))
    assert deliveries == [Delivery.DELIVERED, Delivery.DELIVERED, Delivery.BUFFERED]
    assert await payloads(first, second, await app.start("waiter", {"keys": A})) == [0, 1, 2]


async def test_a_wait_on_two_keys_takes_one_of_two_events(app, db, together):
    run = await start_waiting(app, keys={**A, "order": "7"})
    deliveries = await together((A, None), ({"order": "7"}, None))
    assert Counter(deliveries) == {Delivery.DELIVERED: 1, Delivery.BUFFERED: 1}
    assert await payloads(run, await app.start("waiter", {"keys": {"order": "7"}})) == [0, 1]
    assert sql(db, "SELECT claimed FROM events") == [(1,), (1,)]


async def test_a_group_reads_no_other_waits_or_offers(app, db, together, costs):
    await app.events.send("paid", C)
    runs = [await start_waiting(app, keys=keys) for keys in (A, B)]
    multiply(db, "event_waits", "position = 1", route="'other' || i", run_id="'other' || i")
    multiply(db, "event_offers", "event = 1", route="'other' || i")
    costs.clear()
    await together((A, None), (B, None))
    await asyncio.gather(*(start_waiting(app, keys={"invoice": each}) for each in "DEF"))
    assert await payloads(*runs) == [0, 1]
    assert not scans(costs)
