import json
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from casework import Conflict, Invalid
from casework.http import asgi

from support import sql
from support.api import answer, client, problem
from support.doors import break_inbox, entries
from support.memories import traces

OLD, NEW, OTHER = ("whsec_" + letters * 8 for letters in ("QUJD", "REVG", "R0hJ"))
BODY = '{"type": "paid", "data": {"order": "7", "payer": "ada"}}'


def signed(at, body=BODY, id="msg_1", secret=NEW):
    signature = Webhook(secret).sign(id, at, body)
    headers = {"webhook-id": id, "webhook-timestamp": str(int(at.timestamp()))}
    return {"content": body, "headers": headers | {"webhook-signature": signature}}


@pytest.fixture
async def bank(app, api):
    """Posts to the endpoint, without a token."""
    app.inbox.webhook(
        "bank",
        [NEW, OLD],
        keys=lambda body: {"order": body["data"]["order"]},
        subject=lambda body: body["data"]["payer"],
    )
    async with client(asgi(app)) as anyone:
        yield lambda request, name="bank": anyone.post(f"/v1/webhooks/{name}", **request)


async def test_a_signed_webhook_becomes_one_event_however_often_it_is_retried(app, bank, clock):
    first = answer(await bank(signed(clock.now)))
    assert (first["source"], first["id"], first["outcome"]) == ("webhook:bank", "msg_1", "buffered")
    async with app.worker():
        assert await (await app.start("receive", {"number": "7"})).result() == json.loads(BODY)

    clock.advance(days=4, seconds=-1)
    retry = signed(clock.now, json.dumps(json.loads(BODY), indent=2), secret=OLD)
    retry["headers"]["webhook-signature"] = (
        "v1,AAAA v2,BBBB " + retry["headers"]["webhook-signature"]
    )
    assert answer(await bank(retry))["outcome"] == "duplicate"
    assert "another body" in problem(await bank(signed(clock.now, BODY.replace("7", "8"))), 409)
    clock.advance(seconds=1)
    assert answer(await bank(signed(clock.now)))["outcome"] == "duplicate"


async def test_a_bad_signature_or_time_is_a_401_and_a_refusal_leaves_no_entry(app, db, bank, clock):
    good, limit = signed(clock.now), timedelta(minutes=5)
    changes = [
        {"webhook-id": "msg_2"},
        {"webhook-timestamp": "9" * 400},
        {"webhook-signature": b"\xe9"},
    ]
    for forgery in [
        signed(clock.now, secret=OTHER),
        signed(clock.now - limit - timedelta(seconds=1)),
        signed(clock.now + limit + timedelta(seconds=1)),
        good | {"content": BODY + " "},
        good | {"headers": {}},
        *(good | {"headers": good["headers"] | change} for change in changes),
    ]:
        problem(await bank(forgery), 401)
    problem(await bank(good, "unknown"), 401)
    assert "not valid JSON" in problem(await bank(signed(clock.now, "a=1")), 400)
    assert "'data'" in problem(await bank(signed(clock.now, "{}")), 422)
    assert entries(db) == 0
    for number, at in enumerate([clock.now - limit, clock.now + limit]):
        assert answer(await bank(signed(at, id=str(number))))["outcome"] == "buffered"


async def test_no_event_is_stored_unless_its_id_is_and_erasing_reaches_both(app, db, bank, clock):
    answer(await bank(signed(clock.now)))
    (digest,) = sql(db, "SELECT digest FROM inbox")[0]
    await app.erase_subject("ada")
    assert not traces(db, [digest, "payer"])
    assert answer(await bank(signed(clock.now)))["outcome"] == "duplicate"
    break_inbox(db)
    problem(await bank(signed(clock.now, id="msg_2")), 503)
    assert sql(db, "SELECT id FROM events") == [("msg_1",)]


async def test_the_published_vector_is_accepted_for_the_endpoints_tenant(
    lone_app, clock, public_data
):
    vector = json.loads((public_data / "standard-webhooks" / "sign-vector.json").read_bytes())
    acme = lone_app.for_tenant("acme")
    acme.inbox.webhook("test", vector.pop("secret"))
    clock.now = datetime.fromtimestamp(int(vector["webhook-timestamp"]), UTC)
    async with client(asgi(lone_app)) as anyone:
        answer(await anyone.post("/v1/webhooks/test", content=vector.pop("body"), headers=vector))
    clock.advance(days=31)
    (event,) = await acme.events.dead()
    assert (event.kind, event.keys, event.payload) == ("test", (), {"test": 2432232314})
    assert not await lone_app.events.dead()


async def test_a_mistake_in_an_endpoint_shows_at_once_and_never_quotes_the_secret(lone_app):
    lone_app.inbox.webhook("bank", f" {NEW}\n")
    with pytest.raises(Conflict):
        lone_app.inbox.webhook("bank", OLD)
    for name, secrets, options in [
        ("a/b", NEW, {}),
        ("x", [], {}),
        ("x", None, {}),
        ("x", "whsec_QUJD", {}),
        ("x", "QUJD is my password, and a long one", {}),
        ("x", NEW, {"keys": {"order": "7"}}),
    ]:
        with pytest.raises(Invalid) as refusal:
            lone_app.inbox.webhook(name, secrets, **options)
        assert "QUJD" not in str(refusal.value)


async def test_a_64_bit_id_arrives_exactly_and_tells_bodies_apart(app, bank, clock):
    def request(id):
        return signed(clock.now, json.dumps(json.loads(BODY) | {"id": id}))

    order = 2**64 - 2
    outcomes = [answer(await bank(request(order)))["outcome"] for _ in range(2)]
    assert outcomes == ["buffered", "duplicate"]
    assert "another body" in problem(await bank(request(order + 1)), 409)
    async with app.worker():
        assert (await (await app.start("receive", {"number": "7"})).result())["id"] == order
