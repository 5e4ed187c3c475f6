"""Tags, filters and actions on many runs."""

from support.api import answer, keyed, problem


async def test_runs_are_tagged_filtered_and_steered_together(app, api, clock):
    @app.workflow
    async def dun(ctx): ...

    for customer in ["a=1"] * 9 + ["b"]:
        start = {"workflow": "dun", "tags": {"customer": customer}}
        assert answer(await api.post("/v1/runs", json=start), 201)["tags"] == start["tags"]
    query = {"tag": "customer=a=1", "since": clock().isoformat()}
    assert len(answer(await api.get("/v1/runs", params=query))["items"]) == 9
    assert answer(await api.get("/v1/runs/matching/count", params=query)) == {"count": 9}

    chosen, path = {"tags": {"customer": "a=1"}}, "/v1/runs/matching/pause"
    for body, status in [
        ({"filter": {}}, 422),
        ({"filter": {"status": "active", "tag": "customer=b"}}, 422),
        ({"filter": chosen, "count": 8}, 409),
    ]:
        problem(await api.post(path, json=body), status)
    assert not await app.runs.list(status="paused")

    body = {"filter": chosen, "count": 9, "reason": "an audit"}
    assert answer(await api.post(path, json=body, headers=keyed())) == {"done": 9, "refused": {}}
    paused = await app.runs.list(status="paused")
    [act] = await app.runs.interventions(paused[0].id)
    assert (len(paused), act.by, act.reason) == (9, "alice", "an audit")

    await app.runs.matching(status="paused").resume()
    assert answer(await api.post(path, json=body, headers=keyed()))["done"] == 9
    assert not await app.runs.list(status="paused")
