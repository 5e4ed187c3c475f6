"""Runs the effects that the manual gives, as they are written there."""

import json
import re
from functools import cache, partial

import pytest

from casework import NeedsRepair, RunFailed

from support import ROOT, until
from support.provider import HANG_UP, PAID, aws, refusal
from support.scenes import only_call

pytestmark = pytest.mark.slow

WITHOUT_A_KEY, WITH_A_KEY = ["httpx", "requests", "aiohttp"], ["sqs", "stripe"]
ALL = WITHOUT_A_KEY + WITH_A_KEY


def load(page, app, blocks=None):
    text = (ROOT / "docs" / "how-to" / page).read_text("utf-8")
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)[:blocks])
    names = {"app": app, "__name__": __name__}
    exec(code.replace("app = App()", ""), names)
    return names


@pytest.fixture
def pay(app, clock, monkeypatch):
    """Makes one payment with a client. Gives the run's result or error, and the call."""

    def effect(client, url):
        if client == "stripe":
            import stripe

            local = partial(stripe.StripeClient, base_addresses={"api": url})
            monkeypatch.setattr(stripe, "StripeClient", local)
            return partial(load("pay-through-stripe.md", app, 1)["charge"], "cus_1", "pm_1")
        monkeypatch.setenv("BANK_URL", url)
        page = load("call-an-api-safely.md", app)
        page["sqs"] = cache(partial(aws, url, page["AWS"]))
        return page[f"pay_with_{client}"]

    async def pay(client, url):
        send = effect(client, url)

        @app.workflow
        async def settle(ctx):
            return await send(100)

        async def rested():
            found = await app.runs.get(run.id)
            if found.status == "waiting":
                clock.advance(seconds=2)
            return found.status in ("completed", "failed", "needs_repair")

        async with app.worker():
            run = await app.start(settle)
            await until(rested)
        try:
            return await run.result(), await only_call(app, run)
        except (NeedsRepair, RunFailed) as error:
            return error, await only_call(app, run)

    return pay


def keys(provider):
    return [
        headers["Idempotency-Key"] or json.loads(body)["MessageDeduplicationId"]
        for headers, body in provider.requests
    ]


@pytest.mark.parametrize("client", WITHOUT_A_KEY)
@pytest.mark.parametrize("answer", [HANG_UP, refusal(500)], ids=["lost reply", "500"])
async def test_a_payment_that_may_have_happened_is_not_sent_again(pay, provider, client, answer):
    provider.answers = [answer, PAID]
    outcome, _ = await pay(client, provider.url)
    assert (type(outcome), len(provider.requests)) == (NeedsRepair, 1)


@pytest.mark.parametrize("client", WITH_A_KEY)
async def test_a_lost_reply_is_settled_by_a_recorded_attempt_with_the_same_key(
    pay, provider, client
):
    provider.answers = [HANG_UP, PAID]
    outcome, call = await pay(client, provider.url)
    assert (outcome, keys(provider), len(call.attempts)) == ("p1", [call.key] * 2, 2)


@pytest.mark.parametrize("client", ALL)
async def test_a_throttled_payment_is_tried_again_and_a_declined_one_is_not(pay, provider, client):
    provider.answers = [refusal(429, "RequestThrottled"), refusal(402), PAID]
    outcome, call = await pay(client, provider.url)
    assert outcome.error == ("CardError" if client == "stripe" else "Declined")
    assert (keys(provider), len(call.attempts)) == ([call.key] * 2, 2)


@pytest.mark.parametrize("client", ALL)
async def test_a_provider_that_is_down_fails_the_call_and_needs_no_person(pay, closed_port, client):
    outcome, call = await pay(client, closed_port)
    assert (type(outcome), len(call.attempts)) == (RunFailed, 4)
