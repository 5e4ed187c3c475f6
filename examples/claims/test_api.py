import httpx
import pytest
from api import Base, api, app, book, claims, engine
from payments import stripe_client, transfer

from casework import Actor
from casework.testing import fake_call, harness_fixture

harness = harness_fixture(app)


@pytest.fixture
async def client():
    async with engine.begin() as connection:
        for metadata in (Base.metadata, claims.metadata):
            await connection.run_sync(metadata.create_all)
    transport, headers = httpx.ASGITransport(api), {"X-User": "sam"}
    async with httpx.AsyncClient(transport=transport, base_url="http://api", headers=headers) as it:
        yield it
    async with engine.begin() as connection:
        for metadata in (Base.metadata, claims.metadata):
            await connection.run_sync(metadata.drop_all)
    await engine.dispose()


async def file(client, cents, account="acct_1"):
    return await client.post("/claims", json={"account": account, "cents": cents})


async def test_a_claim_is_paid_and_booked_once_through_a_lost_reply_and_a_crash(
    client, harness, stripe_api
):
    stripe_api.replies_to_lose = 1
    harness.crash(after=book)
    await file(client, 25_000)
    await harness.advance(300)
    shown = (await client.get("/claims/1")).json()
    assert shown == {"progress": {"stage": "paid", "cents": 20_000}, "transfers": ["tr_1"]}
    assert [each["amount"] for each in stripe_api.transfers.values()] == [20_000]


async def test_a_claim_that_is_rolled_back_or_that_stripe_refuses_is_not_paid(
    client, harness, stripe_api
):
    assert (await file(client, 20_000_000)).status_code == 422
    assert not (await app.runs.list()).items
    claim = (await file(client, 25_000, account="nobody")).json()["id"]
    await harness.idle()
    assert (await client.get(f"/claims/{claim}")).json()["progress"] == {"stage": "refused"}
    assert not stripe_api.transfers


async def test_a_large_claim_waits_for_two_approvers_who_are_told(client, harness, stripe_api):
    await file(client, 505_000)
    await harness.idle()
    [notice] = (await client.get("/notices")).json()
    assert notice["text"] == "Pay claim 1?"
    for name in ("ann", "bob"):
        assert (await client.get("/claims/1")).json()["progress"]["stage"] == "paying"
        assert not stripe_api.transfers
        await app.tasks.decide(notice["task"], Actor(name, ["finance"]), approved=True)
        await harness.idle()
    assert (await client.get("/claims/1")).json()["transfers"] == ["tr_1"]


async def test_a_transfer_sends_the_calls_key(stripe_api):
    async with stripe_client(app) as stripe:
        with fake_call(key="k", state=stripe) as call:
            assert await transfer(1, "acct_1", 100) == call.linked == "tr_1"
    assert list(stripe_api.transfers) == ["k"]
