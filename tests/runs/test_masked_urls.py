import asyncio

import pytest

from casework import RunFailed
from casework.cli import main
from casework.codec.secrets import masked

from support import PATIENCE, reaches, sql
from support.scenes import only_call, scripted, start_calling

URL = "https://shop:tulip@chat.invalid/send?key=otter"
SHOWN = "https://***@chat.invalid/send?***"
TOKEN = "AAq7Zk2otterX9w-Lm4Rt8vB"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"500 for url '{URL}'\nSee more", f"500 for url '{SHOWN}'\nSee more"),
        (f'{{"a":"{URL}","b":"{URL}"}}', f'{{"a":"{SHOWN}","b":"{SHOWN}"}}'),
        (
            "exceeded with url: /send?key=otter (Caused by",
            "exceeded with url: /send?*** (Caused by",
        ),
        ("https://otter@git.invalid/a", "https://***@git.invalid/a"),
        ("redis://:tu@lip@cache:6379/0", "redis://***@cache:6379/0"),
        ("postgresql://ann:tu/l?p@db/shop", "postgresql://***@db/shop"),
        ("http://a.invalid?otter.", "http://a.invalid?***."),
        ("http://a.invalid/?q=it's&key=otter", "http://a.invalid/?***"),
        ("http://a.invalid/back#access_token=otter", "http://a.invalid/back#***"),
        ("'https://hooks.chat.invalid/services/T01/B02/otter'", "'https://hooks.chat.invalid/***'"),
        (
            "https://a.invalid/api/webhooks/12/otter?wait=1",
            "https://a.invalid/api/webhooks/***?***",
        ),
        ("(https://a.invalid/hooks/catch/1/otter/).", "(https://a.invalid/hooks/***)."),
        (f"https://a.invalid/bot12:{TOKEN}/sendMessage", "https://a.invalid/***/sendMessage"),
        (f"wss://a.invalid/v3/{TOKEN.lower()}", "wss://a.invalid/v3/***"),
        ("http://a.invalid/5f0c2a9e-41d7-4b6a-9c3e-7d1f08b2a6c4/fail", "http://a.invalid/***/fail"),
        (f"with url: /with/key/{TOKEN} (Caused by", "with url: /with/key/*** (Caused by"),
        ("Cannot POST /services/T01/B02/otter", "Cannot POST /services/***"),
        (f"control characters. '/bot12:{TOKEN}\\n/send'", "control characters. '/***/send'"),
        (f"Invalid URL 'api.a.invalid/v3/{TOKEN}'", "Invalid URL 'api.a.invalid/v3/***'"),
        (f"found for 'htps://a.invalid/v3/{TOKEN}'", "found for 'htps://a.invalid/v3/***'"),
        (f"control characters. '/v3/{TOKEN} ' (found", "control characters. '/v3/*** ' (found"),
        ("Invalid URL 'hooks.chat.invalid/otter'", "Invalid URL 'hooks.chat.invalid/***'"),
    ],
)
def test_credentials_and_queries_are_masked(text, shown):
    assert masked(text) == shown == masked(shown)


@pytest.mark.parametrize(
    "text",
    [
        "is it http://a.invalid/b?",
        "http://a.invalid:8080/users/@me",
        "http://a.invalid/docs#errors, or ask ann@a.invalid",
        "yes/no? 1/2",
        "https://a.invalid/en-US/docs/Web/HTTP/Status/500",
        "https://a.invalid/v1beta/models/gemini-2.5-flash:generateContent",
        "https://a.invalid/invoices/INV-2024-000123456/payment_method_configurations",
        "https://a.invalid/v1/webhooks/",
        f"No such file: '/srv/shop.example/{TOKEN}'",
        f'File "/srv/{TOKEN}/hooks/webhooks.py", line 3',
    ],
)
def test_other_text_is_left_alone(text):
    assert masked(text) == text


async def test_no_reason_or_error_shows_the_secrets_of_a_url(app, worker):
    run = await start_calling(app, scripted(app.step, "notify", OSError(URL), retries=0))
    with pytest.raises(RunFailed) as raised:
        await run.result()
    call, failed = await only_call(app, run), raised.value
    for text in [
        (await app.runs.get(run.id)).reason,
        *(str(failed), failed.message, failed.traceback),
        *(call.error, call.traceback, call.attempts[0].error),
    ]:
        assert SHOWN in text
        assert "tulip" not in text
        assert "otter" not in text


@pytest.mark.slow
@pytest.mark.parametrize("path", [f"/bot12:{TOKEN}/sendMessage", "/api/webhooks/12/otter"])
async def test_no_clients_error_shows_a_token_in_the_path(app, db, capsys, path):
    import aiohttp
    import httpx
    import requests
    from aiohttp import test_utils, web

    async def with_aiohttp(url):
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.post(url)

    def with_retries(url):  # whose error has only the path
        retry = requests.adapters.Retry(1, status_forcelist=[404])
        with requests.Session() as session:
            session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
            session.get(url)

    clients = [
        lambda url: httpx.post(url, timeout=PATIENCE).raise_for_status(),
        lambda url: requests.post(url, timeout=PATIENCE).raise_for_status(),
        lambda url: asyncio.run(with_aiohttp(url)),
        with_retries,
    ]

    @app.step(retries=0)
    def notify(client: int):
        clients[client](f"http://127.0.0.1:{server.port}{path}")

    @app.workflow
    async def tell(ctx, client: int):
        await notify(client)

    async with test_utils.TestServer(web.Application()) as server, app.worker():
        for client in range(len(clients)):
            await reaches(app, run := await app.start(tell, client), "failed")
            for command in (["show", run.id], ["list"]):
                for form in ([], ["--json"]):
                    await asyncio.to_thread(main, ["runs", *command, "--db", db, *form])
                    shown = capsys.readouterr().out
                    assert "otter" not in shown
                    assert "***" in shown or command == ["list"]


async def test_a_reason_that_was_stored_unmasked_is_shown_masked(app, db, worker):
    run = await start_calling(app, scripted(app.step, "notify", OSError("down"), retries=0))
    await reaches(app, run, "failed")
    sql(db, "UPDATE runs SET detail = ?", URL)
    assert (await app.runs.get(run.id)).reason == f"OSError: {SHOWN}"
