"""A client of the HTTP API, in this process."""

import json
from contextlib import asynccontextmanager

import httpx

from casework import Actor, TokenScope
from casework.http import asgi

ALICE = Actor("alice", roles=["finance"])
CLOUD_EVENT = {"Content-Type": "application/cloudevents+json"}
BATCH = {"Content-Type": "application/cloudevents-batch+json"}


def bearer(token):
    return {"Authorization": f"Bearer {token.secret}"}


def keyed(key="1"):
    return {"Idempotency-Key": key}


def event(id="1", **members):
    return {"specversion": "1.0", "id": id, "source": "/shop", "type": "paid", **members}


def client(served, headers=None):
    transport = httpx.ASGITransport(served)
    return httpx.AsyncClient(transport=transport, base_url="http://test", headers=headers)


@asynccontextmanager
async def as_alice(app, **options):
    async with client(
        asgi(app, **options), bearer(await app.tokens.create(ALICE, scopes=TokenScope))
    ) as api:
        yield api


def answer(response, status=200):
    assert response.status_code == status, response.text
    return json.loads(response.content, parse_constant=ValueError) if response.content else None


def problem(response, status):
    """The detail of a well-formed problem."""
    body = answer(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert (body["status"], bool(body["title"])) == (status, True)
    return body["detail"]
