from datetime import timedelta

import pytest
from fastapi import FastAPI

from casework import Actor, Unavailable
from casework.tasks.service import Tasks

from support import reaches
from support.browsing import Browser, add_payments, logged_in

OPEN_TO_ALL = {"/login", "/logout", "/console.css", "/console.js", "/icon.svg"}
SCOPES = {"read", "start", "decide", "operate", "author", "erase"}


async def test_no_page_opens_without_a_login_and_none_is_in_the_api_description(api):
    stranger = Browser(api)
    routes = [route for route in api.routes[-1].routes if route.path not in OPEN_TO_ALL]
    assert len(routes) > 10
    for route in routes:
        for method in route.methods:
            address = "/console" + route.path_format.format(id="x")
            response = await stranger.client.request(method, address)
            assert response.url.path == "/console/login", (method, address)
    assert api.openapi()["paths"] == {}


async def test_logging_in_leads_back_to_the_page_that_was_wanted_but_never_elsewhere(api, app):
    secret = (await app.tokens.create(Actor("alice"))).secret
    page = await Browser(api).log_in(f" {secret}\n", "/memory?subject=a%26b")
    assert page.response.url.raw_path == b"/console/memory?subject=a%26b"
    for elsewhere in ["//testserver/x", "http://testserver/x", "/other", "/console/%0d%0aa:b"]:
        page = await Browser(api).log_in(secret, f"/login?next={elsewhere}")
        assert page.response.url == "http://testserver/console/"


async def test_a_token_that_is_wrong_or_cannot_read_is_told_why(api, app):
    blind = await app.tokens.create(Actor("alice"), scopes=["decide"])
    for secret, status, told in [
        ("", 401, "unknown"),
        ("cw_é\0", 401, "unknown"),
        (blind.secret, 403, "lacks the read scope"),
    ]:
        browser = Browser(api)
        page = await browser.log_in(secret)
        assert (page.status, told in page.text) == (status, True)
        assert "casework_session" not in browser.client.cookies


async def test_a_login_ends_by_revoking_by_expiry_and_by_logging_out(app, person, clock):
    revoked, leaving = await person("rita"), await person("leo")
    expiring = await person("eve", expires_at=timedelta(hours=1))
    await app.tokens.revoke(revoked.token.id)
    clock.advance(hours=1)
    for browser in (revoked, expiring):
        assert "Your login has ended" in (await browser.open("/runs")).text
    form = (await leaving.open("/runs")).log_out
    await leaving.post(form.address, form.fields)
    assert (await leaving.open("/runs")).response.url.path == "/console/login"


async def test_cookies_and_pages_are_locked_down(api, app):
    secret = (await app.tokens.create(Actor("alice"))).secret
    page = await Browser(api, origin="https://testserver").log_in(secret)
    cookie = page.response.history[0].headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Secure", "Path=/console/"} <= set(cookie.split("; "))
    assert page.response.headers["content-security-policy"].startswith("default-src 'none';")
    assert page.response.headers["cache-control"] == "no-store"
    assert secret not in page.response.text


async def test_a_form_without_this_logins_csrf_token_does_nothing(api, app, alice, person):
    task = await app.tasks.open("Pay?")
    page = await alice.open(f"/tasks/{task.id}")
    bobs = (await (await person("bob")).open("/")).log_out.fields["csrf"]
    for csrf in ["", "é", bobs]:
        assert (await alice.press(page, "approve", csrf=csrf)).status == 403
    assert (await alice.post("/console/logout", {})).status == 403
    assert (await app.tasks.get(task.id)).state == "open"
    stranger = Browser(api)
    assert (await stranger.post("/console/login", {"token": alice.token.secret})).status == 403
    assert "casework_session" not in stranger.client.cookies


async def test_every_action_needs_its_scope_and_stays_in_the_tokens_tenant(api, app, person):
    _, settle = add_payments(app)
    async with app.worker():
        run = await reaches(app, await app.start(settle, "INV-7"), "needs_repair")
    task, case = await app.tasks.open("Pay?"), (await app.cases.open("claim")).case
    await app.memory.remember("Likes tea", subject="amara", purpose="support", id="tea")
    outsider = await logged_in(api, app.for_tenant("other"))
    about = f"call=1&name=spend&old=1&kind=case&workflow=x&id={case.id}&source=x&holder=x&seen=0"
    for path, scope, actions in [
        (f"/runs/{run.id}", "operate", "pause resume cancel retry raise_limit repair"),
        (f"/tasks/{task.id}", "decide", "approve deny edit as_json claim release take_over"),
        (f"/cases/{case.id}", "operate", "acknowledge"),
        (f"/cases/{case.id}", "erase", "hold release_hold"),
        ("/schedules", "operate", "pause resume trigger"),
        ("/dead-letters", "operate", "resend"),
        ("/memory/erase?id=tea", "erase", "erase"),
    ]:
        lacking = await person("lena", scopes=SCOPES - {scope})
        assert not {*actions.split()} & {*(await lacking.open(path)).actions}
        for action in actions.split():
            fields = {"about": about, "verdict": "failed", "reason": "why not", "new": "2"}
            page = await lacking.forge(path, action, **fields)
            assert (page.status, f"lacks the {scope} scope" in page.text) == (403, True)
            assert (await outsider.forge(path, action, **fields)).status in (404, 409)
    for path in [
        f"/runs/{run.id}",
        f"/tasks/{task.id}",
        f"/cases/{case.id}",
        "/memory/item?id=tea",
    ]:
        assert (await outsider.open(path)).status == 404
    assert "Nothing needs your attention" in (await outsider.open("/")).text
    assert await app.runs.interventions(run.id) == []
    assert (await app.tasks.get(task.id)).state == "open"
    assert await app.memory.ids("amara") == ["tea"]


async def test_it_works_under_a_prefix(api, app):
    host = FastAPI()
    host.mount("/ops/work", api)
    browser, task = Browser(host, "/ops/work/console"), await app.tasks.open("Pay?")
    for address in ["/ops/work/", "/ops/work/console"]:
        assert (await browser.client.get(address)).url.path == "/ops/work/console/login"
    page = await browser.log_in((await app.tokens.create(Actor("alice"))).secret)
    for address in {*page.links, *(each["href"] for each in page.all("link"))} - {"#content"}:
        assert address.startswith("/ops/work/console/")
        assert (await browser.client.get(address)).status_code == 200
    assert (
        "Approved."
        in (await browser.press(await browser.open(f"/tasks/{task.id}"), "approve")).text
    )


async def test_bad_addresses_and_forms_get_a_page_that_says_what_is_wrong(app, alice):
    task = await app.tasks.open("Pay?")
    for path, status, told in [
        ("/nowhere", 404, "there is no page at this address"),
        ("/runs/nothing", 404, "there is no run 'nothing'"),
        ("/runs/%00", 422, "NUL"),
        ("/runs?status=lost", 422, "not 'lost'"),
        ("/runs?after=%ff", 422, "not a cursor"),
        ("/runs?search=" + "x" * 600, 422, "the limit is 512"),
        ("/tasks?view=all", 422, "must be one of mine"),
        ("/cases?from=soon", 422, "must be a date"),
        ("/memory/item", 422, "blank"),
        ("/memory/item?id=a&version=-1", 422, "must be a whole number"),
        ("/memory/erase", 422, "blank"),
    ]:
        page = await alice.open(path)
        assert (page.status, told in page.text) == (status, True), path
    assert (await alice.forge(f"/tasks/{task.id}", "shred")).status == 400
    assert (await alice.forge(f"/tasks/{task.id}", "deny", reason="x" * 2**20)).status == 413
    assert (await app.tasks.get(task.id)).state == "open"


async def test_a_graph_that_does_not_exist_gets_a_page_that_says_so(alice):
    pytest.importorskip("cel_expr_python")
    page = await alice.open("/graphs?name=none")
    assert (page.status, "none" in page.text) == (404, True)


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
async def test_an_outage_is_a_503_that_names_no_storage(alice, monkeypatch):
    async def fail(*_, **__):
        raise Unavailable("cannot open /srv/secret/casework.db")

    monkeypatch.setattr(Tasks, "list", fail)
    page = await alice.open("/")
    assert (page.status, "try again" in page.text, "secret" in page.text) == (503, True, False)
