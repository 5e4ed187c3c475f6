import hmac
import json
from urllib.parse import urlencode

import pytest

from casework import Invalid
from casework.http import asgi

from support import sql
from support.api import answer, client, problem

SECRET = "whsec_" + "QUJD" * 8
GITHUB_SECRET = "It's a Secret to Everybody"


@pytest.fixture
async def post(app):
    app.inbox.webhook("svix", SECRET)
    app.inbox.webhook("stripe", ["whsec_" + "x" * 32, SECRET], scheme="stripe")
    app.inbox.webhook("github", GITHUB_SECRET, scheme="github")
    async with client(asgi(app)) as anyone:
        yield lambda name, body, headers: anyone.post(
            f"/v1/webhooks/{name}", content=body, headers=headers
        )


def kinds(db):
    return [kind for (kind,) in sql(db, "SELECT kind FROM events ORDER BY position")]


@pytest.mark.slow
async def test_what_stripes_library_signs_is_one_event_though_a_retry_differs(post, db, clock):
    from stripe import WebhookSignature

    def signed(pending=1, secret=SECRET, age=0):
        body = json.dumps({"id": "evt_1", "type": "payout.paid", "pending_webhooks": pending})
        at = int(clock.now.timestamp()) - age
        header = WebhookSignature.generate_signature_header(body, secret, at)
        return body, {"Stripe-Signature": f"{header},v0=00,v1=00"}

    body, headers = signed()
    only_v0 = {"Stripe-Signature": headers["Stripe-Signature"].replace("v1=", "v0=")}
    for bad in [signed(secret="whsec_x"), signed(age=301), (body + " ", headers), (body, only_v0)]:
        problem(await post("stripe", *bad), 401)
    problem(await post("svix", body, headers), 401)
    first = answer(await post("stripe", body, headers))
    assert (first["id"], first["outcome"]) == ("evt_1", "buffered")
    assert answer(await post("stripe", *signed(pending=2, age=300)))["outcome"] == "duplicate"
    assert kinds(db) == ["payout.paid"]


@pytest.mark.slow
async def test_what_svixs_library_signs_is_accepted_under_its_own_headers(post, db, clock):
    from svix.webhooks import Webhook

    body = '{"type": "user.created"}'
    headers = {
        "svix-id": "msg_1",
        "svix-timestamp": str(int(clock.now.timestamp())),
        "svix-signature": Webhook(SECRET).sign("msg_1", clock.now, body),
    }
    problem(await post("svix", body, headers | {"svix-id": "msg_2"}), 401)
    assert answer(await post("svix", body, headers))["id"] == "msg_1"
    assert kinds(db) == ["user.created"]


async def test_githubs_signature_is_checked_and_a_new_delivery_id_makes_no_new_event(post, db):
    # The example in GitHub's documentation. It passes the signature, and then is no JSON.
    vector = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    problem(await post("github", "Hello, World?", {"X-Hub-Signature-256": vector}), 401)
    assert "JSON" in problem(
        await post("github", "Hello, World!", {"X-Hub-Signature-256": vector}), 400
    )

    async def deliver(body, event, delivery):
        mac = hmac.digest(GITHUB_SECRET.encode(), body.encode(), "sha256").hex()
        headers = {"X-GitHub-Event": event, "X-GitHub-Delivery": delivery}
        sent = await post("github", body, headers | {"X-Hub-Signature-256": f"sha256={mac}"})
        return answer(sent)["outcome"]

    assert await deliver('{"action": "opened"}', "issues", "1") == "buffered"
    assert await deliver('{"action": "opened"}', "issues", "2") == "duplicate"
    assert await deliver(urlencode({"payload": '{"ref": "é &"}'}), "push", "3") == "buffered"
    assert kinds(db) == ["issues.opened", "push"]


async def test_an_unknown_scheme_is_refused(lone_app):
    with pytest.raises(Invalid, match="stripe"):
        lone_app.inbox.webhook("x", SECRET, scheme="paypal")
