from decimal import Decimal

from support import reaches


async def test_an_event_reaches_the_run_that_waits_for_it_once(cli, shop, worker):
    run = await shop.start("listen")
    await reaches(shop, run, "waiting")
    send = ("events", "send", "goods", "site=2", "order=a=1", "--id", "e", "--payload", "[19.90]")
    assert (await cli(*send)).text == "delivered\n"
    assert repr(await run.result()) == repr([Decimal("19.90")])
    assert (await cli(*send, "--json")).json == {"outcome": "duplicate"}
    assert (await cli(*send, "--source", "erp")).text == "buffered\n"


async def test_an_event_goes_to_one_named_run_or_to_all(cli, shop, worker):
    runs = [await shop.start("listen") for _ in range(3)]
    for run in runs:
        await reaches(shop, run, "waiting")
    send = ("events", "send", "goods", "order=a=1", "--payload")
    assert (await cli(*send, "1", "--to", runs[1].id)).text
    assert (await cli(*send, "2", "--broadcast")).text
    assert [await run.result() for run in runs] == [2, 1, 2]


async def test_a_dead_letter_is_listed_and_can_be_sent_again(cli, shop, worker):
    identity = ("e1", "--source", "erp")
    send = ("events", "send", "goods", "order=a=1", "--payload", "7", "--keep-for", "0")
    assert (await cli(*send, "--id", *identity)).text
    assert (await cli("events", "dead")).rows[0][:4] == ["e1", "erp", "goods", "order=a=1"]
    assert (await cli("events", "dead", "--json")).json["items"][0]["payload"] == 7
    assert (await cli("events", "resend", *identity, "--keep-for", "1h")).text == "buffered\n"
    assert (await cli("events", "dead")).text == ""
    assert await (await shop.start("listen")).result() == 7
