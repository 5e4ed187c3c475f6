import pytest

from casework import App

from support.api import answer, as_alice


@pytest.fixture
async def app(sqlite_db):
    async with App(sqlite_db) as app:
        yield app


async def test_json_has_what_the_same_request_gets_over_http(app, casework, sqlite_db):
    @app.workflow
    async def idle(ctx): ...

    run = (await app.start(idle)).id
    case = (await app.cases.open("claim", {"claim": "7"})).case.id
    await app.cases.attach(case, b"scan")
    await app.cases.hold(case, reason="dispute")
    await app.deadlines.add(case, "reply", 3600)
    await app.tasks.open("Pay?")
    await app.memory.remember("tea", subject="ada", purpose="help", id="m")
    async with as_alice(app) as api:
        for line, path, body in [
            ("runs versions", "runs/versions", None),
            (f"runs verify {run}", f"runs/{run}/verify", None),
            (f"runs grants {run}", f"runs/{run}/grants", None),
            ("cases open claim claim=7", "cases", {"kind": "claim", "keys": {"claim": "7"}}),
            (f"cases attachments {case}", f"cases/{case}/attachments", None),
            (f"cases hold {case} --reason again", f"cases/{case}/hold", {"reason": "again"}),
            (f"deadlines list {case}", f"cases/{case}/deadlines", None),
            ("tasks list", "tasks", None),
            ("tasks backlog", "tasks/backlog", None),
            ("memory recall ada", "subjects/ada/memories", None),
            ("memory lineage m", "memories/m/lineage", None),
            ("feed read", "feed", None),
        ]:
            printed = (await casework(*line.split(), "--db", sqlite_db, "--json")).json
            response = await api.request("POST" if body else "GET", f"/v1/{path}", json=body)
            assert printed == answer(response), line
