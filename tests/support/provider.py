"""An HTTP server that answers, or fails to, as a test says. And the usual clients, aimed at it."""

import asyncio
import gzip
import json
import socket
import ssl
import struct
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from support import PATIENCE

#: What the clients send, and the server sets, that must not be stored.
SECRETS = KEY, COOKIE, QUERY = "sk_test_otter", "badger", "weasel"
PAID = 200, {"id": "p1", "MessageId": "p1"}
HANG_UP, RESET, HALF, SILENCE = "hang up", "reset", "half a reply", "silence"


def refusal(status, aws_code="InvalidMessageContents"):
    error = {"type": "card_error", "code": "card_declined", "decline_code": "lost", "message": "Nö"}
    return status, {"error": error, "__type": aws_code, "message": "Nö"}


class Provider(ThreadingHTTPServer):
    """Gives `answers` in turn, and the last one for ever."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.requests = [PAID], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    timeout = PATIENCE

    def handle(self):
        if self.connection.recv(1, socket.MSG_PEEK) == b"\x16":  # it speaks no TLS
            self.connection.recv(65536)
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_POST(self):
        answers, requests = self.server.answers, self.server.requests
        answer = answers[min(len(requests), len(answers) - 1)]
        requests.append((self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))))
        if answer == RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif answer == SILENCE:
            with suppress(OSError):
                self.rfile.read()  # until the client gives up
        elif answer == HALF:
            self.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"id"')
        elif answer != HANG_UP:
            self._reply(*answer)

    def do_GET(self):
        self.do_POST()

    def _reply(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-RateLimit-Remaining-Tokens", "7")
        self.send_header("Set-Cookie", f"session={COOKIE}")
        self.send_header("X-Auth-Token", COOKIE)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def aws(url, config=None):
    """Is told everything, so that it looks nowhere else."""
    import boto3

    session = boto3.Session("local", "local", KEY, region_name="us-east-1")
    return session.client("sqs", endpoint_url=url, config=config)


def _httpx(url, timeout):
    import httpx

    headers = {"X-Shop": KEY}
    httpx.post(f"{url}/?key={QUERY}", headers=headers, timeout=timeout).raise_for_status()


def _httpx_async(url, timeout):
    import httpx

    async def post():
        async with httpx.AsyncClient(timeout=timeout) as client:
            (await client.post(url)).raise_for_status()

    asyncio.run(post())


def _requests(url, timeout):
    import requests

    headers = {"X-Shop": KEY}
    requests.post(f"{url}/?key={QUERY}", headers=headers, timeout=timeout).raise_for_status()


def _aiohttp(url, timeout):
    import aiohttp

    async def post():
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout)) as session,
            session.post(f"{url}/?key={QUERY}", headers={"X-Shop": KEY}) as response,
        ):
            await response.read()
            response.raise_for_status()

    asyncio.run(post())


def _urllib(url, timeout):
    with urllib.request.urlopen(url, b"", timeout) as response:
        response.read()


def _stripe(url, timeout):
    import stripe

    http = stripe.RequestsClient(timeout=timeout)
    client = stripe.StripeClient(
        KEY, base_addresses={"api": url}, max_network_retries=0, http_client=http
    )
    client.v1.payment_intents.create({"amount": 1, "currency": "eur"})


def _boto3(url, timeout, attempts=1):
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": attempts}, read_timeout=timeout)
    aws(url, config).send_message(QueueUrl=url, MessageBody="1")


def _openai(url, timeout):
    import openai

    with openai.OpenAI(api_key=KEY, base_url=url, max_retries=0, timeout=timeout) as client:
        client.models.list()


def _anthropic(url, timeout):
    import anthropic

    with anthropic.Anthropic(api_key=KEY, base_url=url, max_retries=0, timeout=timeout) as client:
        client.models.list()


#: Each sends one request, blocking, and raises what its library raises.
CLIENTS = {
    send.__name__[1:]: send
    for send in (
        *(_httpx, _httpx_async, _requests, _aiohttp, _urllib),
        *(_stripe, _boto3, _openai, _anthropic),
    )
}


@contextmanager
def keeping_alive(scheme, folder):
    """A server that keeps connections open. Yields its URL, how to trust it, and its requests."""
    import trustme

    authority, posts = trustme.CA(), []

    class Handler(BaseHTTPRequestHandler):
        protocol_version, timeout = "HTTP/1.1", PATIENCE

        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")

    authority.cert_pem.write_to_path(path := str(folder / "authority.pem"))
    trust = SimpleNamespace(path=path, context=ssl.create_default_context(cafile=path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if scheme == "https":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.block_on_close = False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"{scheme}://127.0.0.1:{server.server_port}", trust, posts
        server.shutdown()
