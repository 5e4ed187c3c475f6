from functools import partial

from support.api import ALICE, answer, bearer


async def test_only_the_secret_scope_reads_a_secret_memory_by_any_route(app, api):
    remember = partial(app.memory.remember, subject="ada", purpose="care")
    source = await remember("Works nights", id="hours", sensitivity="confidential")
    await remember("tulip", id="health")
    await remember("tulip", id="health", sensitivity="secret", derived_from=[source])
    default = bearer(await app.tokens.create(ALICE))
    cleared = bearer(await app.tokens.create(ALICE, scopes=["read", "secret"]))
    for path, status in {
        "memories/health": 403,
        "memories/health?version=1": 403,
        "memories/hours/derivatives": 200,
        "subjects/ada/memories": 200,
        "subjects/ada/memories?max_sensitivity=secret&query=tulip": 200,
    }.items():
        assert "tulip" not in repr(answer(await api.get(f"/v1/{path}", headers=default), status))
        assert "tulip" in repr(answer(await api.get(f"/v1/{path}", headers=cleared)))
    found = answer(await api.get("/v1/subjects/ada/memories?limit=1", headers=default))
    assert [each["content"] for each in found["items"]] == ["Works nights"]


async def test_writing_over_a_secret_memory_does_not_open_its_earlier_versions(app, api):
    about = {"id": "health", "subject": "ada", "purpose": "care"}
    await app.memory.remember("tulip", **about)
    await app.memory.remember("tulip", sensitivity="secret", **about)
    default = bearer(await app.tokens.create(ALICE))
    for _ in range(2):
        answer(await api.post("/v1/memories", json={"content": "", **about}, headers=default), 201)
    for version, status in enumerate([403, 403, 200, 200], 1):
        answer(await api.get(f"/v1/memories/health?version={version}", headers=default), status)
