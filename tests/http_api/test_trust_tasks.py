import pytest

from casework import Actor, App
from casework.http import asgi

from support.api import answer, bearer, client, keyed
from support.doors import REFUND, US, Signer, document


@pytest.fixture
async def app(db, clock):
    async with App(db, clock=clock, identity=US) as app:

        @app.workflow(trust_task=REFUND)
        async def refund(ctx, payload):
            return {"refunded": payload["amount"]}

        yield app


def code(response, status):
    assert response.headers["content-type"] == "application/json"
    return answer(response, status)["payload"]["code"]


async def test_a_document_accepted_at_one_door_is_a_duplicate_at_the_other(app, clock):
    signer = Signer()
    by_post, by_call = (signer.sign(document(clock)) for _ in range(2))
    async with client(asgi(app), bearer(await app.tokens.create(Actor(signer.did)))) as api:
        assert (await app.inbox.accept(by_call, wait=0)).status == 202
        running = await api.post("/v1/trust-tasks", json=by_call)
        assert (running.status_code, running.content) == (202, b"")
        async with app.worker():
            response = answer(await api.post("/v1/trust-tasks?wait=50", json=by_post))
            for run in await app.runs.list():
                await app.runs.result(run.id)
        assert response["payload"] == {"refunded": 10}
        assert (await app.inbox.accept(by_post)).document == response
        repeat = await api.post("/v1/trust-tasks", json=by_call)
        assert answer(repeat) == (await app.inbox.accept(by_call)).document

        changed = signer.sign(document(clock, {"amount": 900}, id=by_post["id"]))
        assert code(await api.post("/v1/trust-tasks", json=changed), 409) == "idConflict"
    assert len(await app.runs.list()) == 2


async def test_the_token_is_the_senders_identity_and_permission(app, api, clock):
    signer = Signer()
    signed = signer.sign(document(clock))
    await app.tokens.create(Actor(signer.did))
    reader = bearer(await app.tokens.create(Actor(signer.did), scopes=["read"]))
    for headers in ({}, keyed()):
        assert (
            code(await api.post("/v1/trust-tasks", content="{", headers=headers), 400)
            == "malformedRequest"
        )
        assert (
            code(await api.post("/v1/trust-tasks", json=signed, headers=headers), 422)
            == "identityMismatch"
        )
        refusal = await api.post("/v1/trust-tasks", json=signed, headers=headers | reader)
        assert code(refusal, 403) == "permissionDenied"
    assert not await app.runs.list()
