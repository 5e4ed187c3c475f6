import re
from datetime import timedelta

import pytest

from casework import Actor, Invalid
from casework.access.sign_on import rights
from casework.cli import serve
from casework.http import SingleSignOn, asgi

from support import ROOT, sql
from support.browsing import Browser, logged_in

SETTINGS = {
    "issuer": "https://id.example",
    "client_id": "console",
    "console_url": "https://ops.example/console",
    "scopes": {"finance": ["read", "decide"], "on-call": ["operate"]},
}


async def is_in(browser):
    return (await browser.open("/deadlines")).response.url.path == "/console/deadlines"


async def test_the_cookie_is_no_token_and_a_copy_of_it_is_worthless_after_logging_out(
    api, app, alice, db
):
    cookie = alice.client.cookies["casework_session"]
    assert alice.token.secret not in str(alice.client.cookies)
    assert await app.tokens.authenticate(cookie) is None
    assert cookie not in str(sql(db, "SELECT * FROM logins"))
    copied = Browser(api)
    copied.client.cookies = alice.client.cookies
    assert await is_in(copied)
    form = (await alice.open("/deadlines")).log_out
    await alice.post(form.address, form.fields)
    assert not await is_in(copied)


async def test_a_login_ends_when_idle_whatever_refreshes_itself_and_in_the_end_anyway(app, clock):
    api = asgi(app, idle=timedelta(minutes=10))
    busy, away = await logged_in(api, app), await logged_in(api, app, "bob")
    for _ in range(13):
        clock.advance(minutes=9)
        await away.client.get("/console/deadlines", headers={"X-Casework-Refresh": "1"})
        assert await is_in(busy)
    assert not await is_in(away)
    clock.advance(minutes=3)
    assert not await is_in(busy)


async def test_a_form_from_another_site_is_not_carried_through_a_login(api, app):
    task = await app.tasks.open("Pay?", proposal={"amount": 1})
    page = await Browser(api).post(f"/console/tasks/{task.id}", {"field-0": "900"})
    assert page.forms[0].fields.keys() == {"csrf", "token"}


def test_claims_give_the_actor_roles_scopes_and_tenant():
    nested = SingleSignOn(**SETTINGS, roles_claim="realm.roles", tenant_claim="https://a.b/org")
    claims = {"email": "a@b", "realm": {"roles": ["finance", "on-call"]}, "https://a.b/org": "acme"}
    token = rights(nested, claims, "default", None)
    assert (token.actor, token.tenant) == (Actor("a@b", ["finance", "on-call"]), "acme")
    assert token.scopes == ("read", "decide", "operate")
    for change, told in [
        ({"email": None}, "no claim email"),
        ({"email_verified": False}, "not verified"),
        ({"realm": {"roles": "on-call"}}, "no role"),
        ({"https://a.b/org": None}, "no claim https"),
    ]:
        with pytest.raises(Invalid, match=told):
            rights(nested, claims | change, "default", None)


@pytest.mark.parametrize(
    "change", [{"issuer": "http://id.example"}, {"scopes": {}}, {"scopes": {"a": ["all"]}}]
)
def test_unsafe_settings_are_refused(change):
    with pytest.raises(Invalid):
        SingleSignOn(**SETTINGS | change)


def test_the_settings_in_the_manual_are_read_with_the_secret_from_the_environment(
    tmp_path, monkeypatch
):
    manual = (ROOT / "docs/how-to/use-the-console.md").read_text("utf-8")
    (path := tmp_path / "sso.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.S)[1])
    monkeypatch.setenv("CASEWORK_SSO_SECRET", "shh")
    settings = serve._sign_on(path)
    assert (settings.client_secret, settings.scopes["on-call"]) == ("shh", ["read", "operate"])
    assert "shh" not in repr(settings)
    path.write_text("isuer = 'https://id.example'")
    with pytest.raises(Invalid, match="isuer"):
        serve._sign_on(path)
