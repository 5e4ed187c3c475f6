"""Each test first finds its markers in the store, so that their absence later means something."""

from hashlib import sha256

import pytest

from support import sql
from support.api import BATCH, answer, event, keyed, problem
from support.doors import REFUND, document
from support.memories import traces

MARK = "zqmarker"


class Saved:
    """Requests that were made with a key."""

    def __init__(self, api, db):
        self._api, self._db, self._sent = api, db, []

    async def post(self, path, headers=None, **request):
        request["headers"] = keyed(str(len(self._sent))) | (headers or {})
        self._sent.append((path, request))
        response = await self._api.post(path, **request)
        assert response.is_success, response.text
        return response.json()

    async def are_erased_by(self, erasure, *needles):
        digests = [digest for (digest,) in sql(self._db, "SELECT digest FROM inbox")]
        needles = [*needles, *digests]
        bystander = await self._api.post("/v1/runs", json={"workflow": "echo"}, headers=keyed("b"))
        assert traces(self._db, needles) == set(needles)
        await erasure
        assert not traces(self._db, needles)
        for path, request in self._sent:
            assert "was done" in problem(await self._api.post(path, **request), 410)
        again = await self._api.post("/v1/runs", json={"workflow": "echo"}, headers=keyed("b"))
        assert again.content == bystander.content


@pytest.fixture
def saved(api, db):
    return Saved(api, db)


async def test_erasing_a_run_erases_the_responses_that_quote_it(app, saved, clock):
    @app.workflow(trust_task=REFUND)
    async def refund(ctx, payload):
        return payload

    start = {"workflow": "echo", "input": MARK, "label": MARK, "key": "1"}
    run = (await saved.post("/v1/runs", json=start))["id"]
    await saved.post("/v1/runs", json=start)
    await saved.post(f"/v1/runs/{run}/pause", json={"reason": MARK})
    await saved.post(f"/v1/runs/{run}/cancel")
    async with app.worker():
        await saved.post("/v1/trust-tasks", json=document(clock, {"a": MARK}, recipient=None))

    async def erase(runs):
        for each in runs:
            await app.runs.erase(each.id)

    await saved.are_erased_by(erase(await app.runs.list()), MARK)
    assert len(await app.runs.list()) == 3


async def test_erasing_a_subject_erases_the_responses_about_it(app, saved):
    about = {"subject": "ada"}
    opening = {"kind": "claim", "keys": {"claim": MARK}, **about}
    case = (await saved.post("/v1/cases", json=opening))["case"]["id"]
    await saved.post("/v1/cases", json=opening)
    await saved.post(f"/v1/cases/{case}/deadlines", json={"name": "answer", "due": 60})
    task = await saved.post("/v1/tasks", json={"summary": MARK, **about})
    await saved.post(f"/v1/tasks/{task['id']}/decision", json={"approved": True, "reason": MARK})
    await saved.post("/v1/memories", json={"content": MARK, "purpose": "help", **about})
    await saved.post("/v1/events?about=ada", json=event("1", data=MARK))
    await saved.post("/v1/events?about=ada", BATCH, json=[event("2", data=MARK), event("3")])
    await saved.are_erased_by(app.erase_subject("ada"), MARK)


async def test_erasing_an_attachment_erases_its_digest_from_responses(app, saved):
    case, digest = (await app.cases.open("claim")).case.id, sha256(b"x").hexdigest()
    assert await saved.post(f"/v1/cases/{case}/attachments", content=b"x") == {"digest": digest}
    await saved.are_erased_by(app.cases.erase_attachment(case, digest), digest)


async def test_forgetting_a_memory_erases_the_digest_of_a_request_that_cited_it(app, saved):
    about = {"subject": "ada", "purpose": "help"}
    source = await app.memory.remember(MARK, **about)
    cited = {"id": source.id, "version": source.version, "digest": source.digest}
    await saved.post("/v1/memories", json={"content": "tea", "derived_from": [cited], **about})
    await saved.are_erased_by(app.memory.forget(source.id), MARK)


async def test_an_erasure_over_http_is_scrubbed_also_under_a_key(app, api, db):
    await app.memory.remember(MARK, subject="ada", purpose="help", id="m")
    receipt = answer(await api.post("/v1/memories/m/forget", headers=keyed()))
    assert (receipt["memories"], receipt["by"]) == ({"m": [1]}, "alice")
    assert not traces(db, [MARK])
    assert answer(await api.get(f"/v1/erasures/{receipt['id']}"))["scrubbed"]
