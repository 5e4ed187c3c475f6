"""The console behind nginx with TLS, and a provider of single sign-on. All are on loopback."""

import socket
import subprocess
from contextlib import contextmanager

import httpx
import pytest
import trustme

from casework import Actor, App
from casework.http import SingleSignOn, asgi

from support import PATIENCE, chromium, until
from support.browsing import Browser, Page

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:get_jwt_config")]

NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/server.pem;
        # From another address than the server's own, as a proxy on another host would.
        location /work/ {{ proxy_pass {upstream}; proxy_bind 127.0.0.2; {headers} }}
    }}
}}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(program, folder, **settings):
    certificate = trustme.CA().issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "nginx.conf").write_text(NGINX.format(folder=folder, **settings))
    with subprocess.Popen([program, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def provider():
    from oidc_provider_mock import User, run_server_in_thread

    people = [
        User(sub="u1", claims={"email": "ann@firm.test", "groups": ["finance"], "org": "acme"}),
        User(sub="u2", claims={"email": "guest@firm.test", "groups": ["canteen"], "org": "acme"}),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")  # for the provider, which has no TLS
        with run_server_in_thread(user_claims=people, require_nonce=True) as server:
            yield f"http://localhost:{server.server_port}"


def settings(issuer, console_url):
    return SingleSignOn(
        issuer=issuer,
        client_id="console",
        client_secret="shh",
        console_url=console_url,
        scopes={"finance": ["read", "decide"]},
        tenant_claim="org",
    )


@pytest.mark.parametrize(
    ("strips", "headers"), [("/", ""), ("", "proxy_set_header X-Forwarded-Proto $scheme;")]
)
async def test_people_log_in_and_decide_behind_nginx_and_every_cookie_is_secure(
    sqlite_db, provider, browser, nginx_program, tmp_path, strips, headers
):
    port = free_port()
    home = f"https://127.0.0.1:{port}/work/console"
    async with (
        App(sqlite_db) as app,
        chromium.serving(asgi(app, root_path="/work", sso=settings(provider, home))) as upstream,
        await browser.new_context(ignore_https_errors=True) as window,
    ):
        # The provider's page would fetch its stylesheet from elsewhere.
        await window.route(lambda url: not url.startswith((home, provider)), lambda it: it.abort())
        acme, page = app.for_tenant("acme"), await window.new_page()
        task = await acme.tasks.open("Pay?", roles=["finance"])
        options = {"port": port, "upstream": upstream + strips, "headers": headers}
        with nginx(nginx_program, tmp_path, **options):
            await until(lambda: answers(port))
            await page.goto(f"{home}/tasks/{task.id}")
            await page.get_by_role("link", name="single sign-on").click()
            await page.get_by_role("button", name="u1").first.click()
            await page.get_by_role("button", name="Approve").click()
            await page.get_by_role("heading", name="Approved by ann@firm.test").wait_for()
            cookies = {each["name"]: each for each in await window.cookies()}
            ours = {name: each for name, each in cookies.items() if name.startswith("casework")}
            assert {(each["secure"], each["path"]) for each in ours.values()} == {
                (True, "/work/console/")
            }
            assert ours["casework_session"]["httpOnly"]
            await page.get_by_role("button", name="Log out").click()
            await page.get_by_label("Token").fill((await app.tokens.create(Actor("bob"))).secret)
            await page.keyboard.press("Enter")
            await page.get_by_role("heading", name="Overview").wait_for()


async def test_a_stranger_a_denial_another_browsers_answer_and_another_issuer_get_no_login(
    app, provider
):
    async def answer(browser, **choice):
        begun = await browser.client.get("/console/login/sso", follow_redirects=False)
        async with httpx.AsyncClient(timeout=PATIENCE) as direct:
            return (await direct.post(begun.headers["location"], data=choice)).headers["location"]

    origin = "http://localhost"
    api = asgi(app, sso=settings(provider, f"{origin}/console"))
    misnamed = asgi(app, sso=settings(f"{provider}/", f"{origin}/console"))
    ann, other, wary = (Browser(each, origin=origin) for each in (api, api, misnamed))
    for browser, asker, choice, told in [
        (other, other, {"sub": "u2"}, "has no role"),
        (other, other, {"action": "deny"}, "did not let you in"),
        (other, ann, {"sub": "u1"}, "did not begin here"),
        (wary, wary, {"sub": "u1"}, "its answer was refused"),
    ]:
        assert told in Page(await browser.client.get(await answer(asker, **choice))).text
        assert "casework_session" not in browser.client.cookies
    page = Page(await ann.client.get(await answer(ann, sub="u1")))
    assert "ann@firm.test finance Tenant acme" in page.text
    assert (await ann.forge("/dead-letters", "resend")).status == 403
