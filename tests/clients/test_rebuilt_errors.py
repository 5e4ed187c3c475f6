"""What a workflow can read of a real client's error."""

import gc
import subprocess
import sys

import pytest

from casework.codec import failures

from support import PATIENCE, reaches, sql
from support.provider import CLIENTS, COOKIE, SECRETS, aws, refusal
from support.replay import finish, force_rebuilds

pytestmark = pytest.mark.slow

LIMIT = "x-ratelimit-remaining-tokens"


def of_response(error):
    response = error.response
    assert response.request.method in ("GET", "POST")
    return response.status_code, response.headers, response.json()["message"]


#: Each gives the status, the headers and the message in the body.
READERS = {
    "httpx": of_response,
    "requests": of_response,
    "openai": of_response,
    "anthropic": of_response,
    "aiohttp": lambda e: (e.status, e.headers, None),
    "urllib": lambda e: (e.code, e.headers, getattr(e, "body", None) or e.read()),
    "stripe": lambda e: (e.http_status, e.headers, e.error.decline_code + e.json_body["message"]),
    "boto3": lambda e: (
        e.response["ResponseMetadata"]["HTTPStatusCode"],
        e.response["ResponseMetadata"]["HTTPHeaders"],
        e.response["Error"]["Message"],
    ),
}
BODIES = {"aiohttp": None, "urllib": b"", "stripe": "lostNö"}


def stored(db):
    bodies = sql(db, "SELECT body FROM journal WHERE body IS NOT NULL")
    return b"".join(bytes(body) for (body,) in bodies).decode()


@pytest.mark.parametrize("client", READERS)
async def test_status_headers_and_body_survive_and_credentials_do_not(
    app, db, provider, monkeypatch, client
):
    force_rebuilds(monkeypatch)
    provider.answers, originals = [refusal(402)], []

    @app.step(retries=0)
    def send():
        try:
            CLIENTS[client](provider.url, PATIENCE)
        except Exception as error:
            originals.append(error)
            raise

    @app.workflow
    async def catch(ctx):
        try:
            await send()
        except Exception as error:
            await ctx.sleep(0)
            status, headers, body = READERS[client](error)
            printed = bool(str(error) and repr(error))
            return isinstance(error, type(originals[0])), printed, status, headers[LIMIT], body

    assert await finish(app, catch) == (True, True, 402, "7", BODIES.get(client, "Nö"))
    assert COOKIE in str(list(READERS[client](originals[0])[1].items()))
    assert [secret for secret in SECRETS if secret in stored(db)] == []


@pytest.mark.parametrize("client", READERS)
def test_an_error_of_connecting_reads_as_it_did(closed_port, client):
    with pytest.raises(Exception, match=r"(?i)connect") as raised:
        CLIENTS[client](closed_port, PATIENCE)
    failure = failures.capture(raised.value)
    rebuilt = failures.rebuild(failure, "a call")
    assert isinstance(rebuilt, type(raised.value))
    assert str(rebuilt) == failures.summary(failure, "a call")[1]
    assert repr(rebuilt)
    assert [secret for secret in SECRETS if secret.encode() in failure] == []


def test_a_body_is_cut_at_its_limit_and_a_stream_is_not_read():
    import httpx

    def body_of(**content):
        response = httpx.Response(500, request=httpx.Request("GET", "http://a.invalid"), **content)
        with pytest.raises(httpx.HTTPStatusError) as raised:
            response.raise_for_status()
        return failures.rebuild(failures.capture(raised.value), "a call").response.content

    assert body_of(content=b"x" * 2**21) == b"x" * 2**19
    assert body_of(content=iter([b"x"])) == b""


async def test_a_class_that_botocore_makes_in_the_clause_catches_the_error_in_a_replay(
    app, provider, monkeypatch
):
    force_rebuilds(monkeypatch)
    provider.answers, clients = [refusal(400, "QueueDoesNotExist")], [aws(provider.url)]

    @app.step(retries=0)
    def send():
        clients[0].send_message(QueueUrl=provider.url, MessageBody="1")

    @app.workflow
    async def catch(ctx):
        try:
            await send()
        except clients[0].exceptions.RequestThrottled:
            branch = "throttled"
        except clients[0].exceptions.QueueDoesNotExist:
            branch = "no queue"
        except Exception:
            branch = "anything else"
        await ctx.wait_for("go")
        return branch

    async with app.worker():
        run = await app.start(catch)
        await reaches(app, run, "waiting")
    clients[0] = aws(provider.url)  # as in a new process, it has made no classes yet
    gc.collect()
    async with app.worker():
        await app.events.send("go")
        assert await run.result() == "no queue"


def test_a_new_process_catches_stripes_error_before_it_has_used_stripe(provider):
    provider.answers = [refusal(402)]
    with pytest.raises(Exception, match="Nö") as raised:
        CLIENTS["stripe"](provider.url, PATIENCE)
    program = """
import sys, stripe
from casework.codec import failures
try:
    raise failures.rebuild(sys.stdin.buffer.read(), "a call")
except stripe.CardError as error:
    print(error.error.decline_code)
"""
    failure = failures.capture(raised.value)
    assert subprocess.check_output([sys.executable, "-c", program], input=failure) == b"lost\n"
