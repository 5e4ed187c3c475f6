import os

import django
import pytest

os.environ["DJANGO_SETTINGS_MODULE"] = "insurer.settings"
django.setup()

from django.core import mail  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.db import connections  # noqa: E402
from django.test import Client, override_settings  # noqa: E402
from insurer.workflows import app, book  # noqa: E402

from casework import Actor  # noqa: E402
from casework.testing import harness_fixture  # noqa: E402

harness = harness_fixture(app, blocking=True)


@pytest.fixture
def client():
    """Requests really commit here. With pytest-django, ask for `transactional_db` instead."""
    call_command("migrate", verbosity=0)
    mail.outbox = []
    with override_settings(EMAIL_BACKEND="django.core.mail.backends.locmem.EmailBackend"):
        yield Client(headers={"X-User": "sam"})
    for label in ("insurer", "casework"):
        call_command("migrate", label, "zero", verbosity=0)
    connections.close_all()


def test_a_claim_is_paid_and_booked_once_through_a_lost_reply_and_a_crash(
    client, harness, stripe_api
):
    stripe_api.replies_to_lose = 1
    harness.crash(after=book)
    client.post("/claims", {"account": "acct_1", "cents": 25_000})
    app.sync(harness.advance(300))
    shown = client.get("/claims/1").json()
    assert shown == {"progress": {"stage": "paid", "cents": 20_000}, "transfers": ["tr_1"]}
    assert [each["amount"] for each in stripe_api.transfers.values()] == [20_000]


def test_a_claim_that_is_rolled_back_has_no_run(client, harness):
    assert client.post("/claims", {"account": "acct_1", "cents": 20_000_000}).status_code == 400
    app.sync(harness.idle())
    assert not app.sync(app.runs.list()).items


def test_a_large_claim_waits_for_two_approvers_who_get_a_mail(client, harness, stripe_api):
    client.post("/claims", {"account": "acct_1", "cents": 505_000})
    app.sync(harness.idle())
    [task], [message] = app.sync(app.tasks.list()).items, mail.outbox
    assert (message.subject, message.to) == ("Pay claim 1?", ["finance@example.com"])
    for name in ("ann", "bob"):
        assert client.get("/claims/1").json()["progress"]["stage"] == "paying"
        assert not stripe_api.transfers
        app.sync(app.tasks.decide(task.id, Actor(name, ["finance"]), approved=True))
        app.sync(harness.idle())
    assert client.get("/claims/1").json()["transfers"] == ["tr_1"]
