import asyncio
import json
from decimal import Decimal

import pytest
from fastapi import FastAPI
from pydantic import SecretStr

from casework import Actor, App, Invalid, current_call
from casework.access.logins import Logins
from casework.http import asgi, limits
from casework.http.routes import runs, server

from support import connect, is_postgres, reaches, sql, until
from support.api import ALICE, answer, as_alice, bearer, client, keyed, problem
from support.doors import break_inbox, entries, mend_inbox


async def test_a_run_is_started_and_read_with_every_digit(app, db, api):
    body = '{"workflow": "bill", "input": {"number": "7", "amount": 99999999999999.99}, "key": "7"}'
    run = answer(await api.post("/v1/runs", content=body), 201)
    assert (run["status"], run["started_by"], run["created"]) == ("queued", "alice", True)
    assert answer(await api.get(f"/v1/runs/{run['id']}"))["result"] is None
    async with app.worker():
        ended = answer(await api.get(f"/v1/runs/{run['id']}", params={"wait": 60}))
    assert (ended["id"], ended["status"]) == (run["id"], "completed")
    assert ended["result"] == {"number": "7", "amount": "99999999999999.99"}
    assert (await app.runs.result(run["id"])).amount == Decimal("99999999999999.99")

    again = answer(await api.post("/v1/runs", content=body.encode("utf-8-sig")), 200)
    assert (again["id"], again["created"]) == (run["id"], False)
    assert "another input" in problem(
        await api.post("/v1/runs", content=body.replace("9.", "8.")), 409
    )
    sql(db, "DELETE FROM runs")
    assert "pruned" in problem(await api.post("/v1/runs", content=body), 410)


async def test_the_token_says_who_decides_and_refusals_have_their_statuses(app, api):
    async def decide(task, who=None, **body):
        headers = bearer(await app.tokens.create(who)) if who else {}
        path = f"/v1/tasks/{task.id}/decision"
        return await api.post(path, json={"approved": True, **body}, headers=headers)

    bob, eve = Actor("bob", roles=["finance"]), Actor("eve", roles=["finance"])
    task = await app.tasks.open("Pay?", roles=["finance"], exclude=["eve"])
    assert answer(await decide(task, eve), 403)["error"] == "Excluded"
    assert answer(await decide(task, Actor("bob")), 403)["facts"]["roles"] == ["finance"]
    for claim in ({"by": "bob"}, {"actor": "bob"}, {"roles": ["finance"]}, {"tenant": "other"}):
        assert "not permitted" in problem(await decide(task, eve, **claim), 422)
    problem(await decide(task, approved="no"), 422)
    queue = await api.get("/v1/tasks?mine=true", headers=bearer(await app.tokens.create(eve)))
    assert answer(queue) == {"items": [], "next": None}
    assert [each["id"] for each in answer(await api.get("/v1/tasks"))["items"]] == [task.id]

    await app.tasks.claim(task.id, ALICE)
    assert answer(await decide(task, bob), 409)["error"] == "AlreadyClaimed"
    decision = answer(await decide(task, reason="fine"))["decision"]
    assert (decision["by"], decision["approved"], decision["reason"]) == ("alice", True, "fine")
    assert answer(await decide(task, bob, approved=False), 409)["error"] == "NotPending"

    await app.memory.remember("tea", subject="ada", purpose="help", id="m")
    await app.memory.hold("m", reason="dispute")
    assert answer(await api.post("/v1/memories/m/forget"), 409)["error"] == "OnHold"
    assert "no run 'x'" in problem(await api.get("/v1/runs/x"), 404)


async def test_a_late_answer_cannot_be_backdated_to_hide_a_miss(lone_app, lone_api, clock):
    in_time = {"at": clock.now.isoformat()}
    assert "body.at" in problem(await lone_api.post("/v1/cases", json={"kind": "k"} | in_time), 422)
    case = (await lone_app.cases.open("claim")).case
    await lone_app.deadlines.add(case.id, "reply", 60)
    clock.advance(seconds=61)
    path = f"/v1/cases/{case.id}/deadlines/reply"
    for action in ("meet", "cancel"):
        assert "body.at" in problem(await lone_api.post(f"{path}/{action}", json=in_time), 422)
    assert answer(await lone_api.post(f"{path}/meet"))["state"] == "breached"


async def test_what_cancels_a_run_needs_the_scope_operate_too(lone_app, lone_api):
    headers = bearer(await lone_app.tokens.create(ALICE, scopes=["start", "erase", "author"]))
    for path, body in {
        "/v1/runs": {"workflow": "echo", "exclusive": "x", "replace": True},
        "/v1/subjects/ada/erase": {"cancel_live": True},
        "/v1/runs/x/graph/edits": {"changes": {}, "revision": 1},
    }.items():
        assert "operate" in problem(await lone_api.post(path, json=body, headers=headers), 403)


async def test_finding_a_case_by_opening_it_does_not_read_it_without_the_scope(app, api):
    case = (await app.cases.open("claim", {"claim": "7", "iban": "DE02"})).case
    await app.cases.put_state(case.id, {"diagnosis": "flu"}, version=case.version)
    opening = {"kind": "claim", "keys": {"claim": "7"}}
    starter = bearer(await app.tokens.create(Actor("shop"), scopes=["start"]))
    for key in ({}, keyed()):
        found = answer(await api.post("/v1/cases", json=opening, headers=starter | key))["case"]
        assert (found["id"], found["state"], found["keys"]) == (case.id, None, [])
        found = answer(await api.post("/v1/cases", json=opening, headers=key))["case"]
        assert (found["state"], len(found["keys"])) == ({"diagnosis": "flu"}, 2)


async def test_bad_input_is_a_problem_that_names_its_cause(lone_app, lone_api):
    def start(input):
        return '{"workflow": "echo", "input": ' + input + "}"

    for body, status, cause in [
        ("", 422, "Field required"),
        ("{", 400, "not valid JSON"),
        (b"\xff{}", 400, "not valid JSON"),
        ("[]", 422, "body"),
        (start("NaN"), 400, "NaN"),
        (start("1e999"), 400, "too large"),
        (start("1e-9999999"), 400, "exponent"),
        (start("0." + "1" * 10_000), 400, "10,000 digits"),
        (start("9" * 5000), 400, "digits"),
        (start('{"a": 1, "a": 2}'), 400, "2 times"),
        (start("[" * 100 + "]" * 100), 400, "100 levels"),
        (start("[" * 100_000), 400, "100 levels"),
        ('{"workflow": "nothing"}', 404, "no workflow"),
        ('{"workflow": "\\ud800"}', 422, "workflow"),
        ('{"workflow": "a\\u0000"}', 422, "NUL"),
        ('{"workflow": "bill", "input": {"number": "7"}}', 422, "amount"),
        ('{"workflow": "receive", "input": {}}', 422, "'number'"),
        ('{"workflow": "echo", "limits": {"deadline": "2030-01-01T00:00"}}', 422, "time zone"),
        ('{"workflow": "echo", "limits": {"deadline": "30"}}', 422, "deadline"),
    ]:
        assert cause in problem(await lone_api.post("/v1/runs", content=body), status), body
    for path in ("/v1/runs?limit=0", "/v1/runs?after=x", "/v1/runs/a%00", "/v1/runs/x?wait=nan"):
        problem(await lone_api.get(path), 422)
    for path, body in {
        "/v1/graphs/validate": {"documents": ["a: 1"] * 1001},
        "/v1/tasks": {"summary": "Pay?", "roles": [0] * 1001},
    }.items():
        assert "at most 1000" in problem(await lone_api.post(path, json=body), 422)
    problem(await lone_api.get("/v1/nothing"), 404)
    problem(await lone_api.delete("/v1/runs"), 405)
    assert not await lone_app.runs.list()
    answer(await lone_api.post("/v1/runs", content=start("[" * 99 + "]" * 99)), 201)


async def test_an_oversized_body_is_refused_before_it_is_read_whole(lone_app):
    async def endless(sent):
        while True:
            sent.append(1)
            yield b" " * 30

    async with as_alice(lone_app, max_body=100) as api:
        for path in ("/v1/runs", "/console/login"):
            sent = []
            assert "100 bytes" in problem(await api.post(path, content=endless(sent)), 413)
            assert len(sent) == 4
            sent.clear()
            problem(
                await api.post(path, content=endless(sent), headers={"Content-Length": "101"}), 413
            )
            assert not sent
        answer(await api.post("/v1/runs", content='{"workflow": "echo"}'.ljust(100)), 201)
    with pytest.raises(Invalid, match="max_body"):
        asgi(lone_app, max_body=0)


async def test_each_token_has_its_own_rate(lone_app, monkeypatch):
    monkeypatch.setattr(limits, "monotonic", lambda: 0)
    async with as_alice(lone_app, rate=3) as api:
        assert [(await api.get("/v1/runs")).status_code for _ in range(4)] == [200] * 3 + [429]
        respelt = api.headers["authorization"].replace("Bearer", "bearer ")
        refusal = await api.get("/v1/tasks", headers={"Authorization": respelt})
        assert (problem(refusal, 429), refusal.headers["retry-after"]) == (
            "the limit is 3 requests a second",
            "1",
        )
        answer(await api.get("/v1/runs", headers=bearer(await lone_app.tokens.create(ALICE))))
        monkeypatch.setattr(limits, "monotonic", lambda: 1)
        answer(await api.get("/v1/runs"))

        del api.headers["authorization"]
        logins = [(await api.get("/console/login")).status_code for _ in range(4)]
        assert logins == [200] * 3 + [429]
        secret = await Logins(lone_app._session, 10**9).begin(await lone_app.tokens.create(ALICE))
        proxied = {"Authorization": "Basic YTpi", "Cookie": f"casework_session={secret}"}
        assert (await api.get("/console/tasks", headers=proxied)).status_code == 200


async def test_it_can_be_mounted_under_a_prefix_and_names_may_hold_slashes(lone_app):
    outer = FastAPI()
    outer.mount("/work", asgi(lone_app))
    for name in ("a/b/lineage", "50%2F50/é", "plain"):
        await lone_app.memory.remember(name, subject="ada", purpose="help", id=name)
    async with client(outer, bearer(await lone_app.tokens.create(ALICE))) as api:
        answer(await api.post("/work/v1/runs", json={"workflow": "echo"}, headers=keyed()), 201)
        found = [
            answer(await api.get(f"/work/v1/memories/{name}"))["id"]
            for name in ("a%2Fb%2flineage", "50%252F50%2F%C3%A9", "plain")
        ]
        assert found == ["a/b/lineage", "50%2F50/é", "plain"]
        assert (await api.get("/work/", follow_redirects=True)).url.path == "/work/console/login"
    async with as_alice(lone_app) as api:
        answer(await api.post("/v1/runs", json={"workflow": "echo"}, headers=keyed()), 201)
    assert len(await lone_app.runs.list()) == 1


async def test_a_store_that_cannot_be_read_is_a_503_without_its_details(tmp_path):
    (tmp_path / "private.db").write_text("not a database")
    async with App(tmp_path / "private.db") as app, client(asgi(app)) as api:
        refusal = await api.get("/v1/runs", headers={"Authorization": "Bearer cw_" + "0" * 64})
        assert "private" not in problem(refusal, 503)
        assert refusal.headers["retry-after"] == "1"
        assert "private" not in problem(await api.get("/healthz"), 503)


async def test_health_fails_while_the_store_cannot_be_written(app, db, monkeypatch):
    now = [0]
    monkeypatch.setattr(server, "monotonic", lambda: now[0])
    monkeypatch.setattr(server, "_PATIENCE_SECONDS", 60)

    async def status(*, later=True):
        now[0] += later
        return (await api.get("/healthz")).status_code

    async with client(asgi(app)) as api:
        assert (await status(), entries(db)) == (200, 0)
        break_inbox(db)
        assert [await status(later=False), await status()] == [200, 503]
        mend_inbox(db)
        assert await status() == 200

        with connect(db) as other, monkeypatch.context() as briefly:
            other.execute("BEGIN; LOCK inbox" if is_postgres(db) else "BEGIN IMMEDIATE")
            briefly.setattr(server, "_PATIENCE_SECONDS", 0.01)
            assert await status() == 503
            other.execute("ROLLBACK")
        assert await status() == 200


async def test_the_health_check_really_reaches_sqlites_log(lone_api, sqlite_db):
    with connect(sqlite_db) as other:
        before = other.execute("PRAGMA data_version").fetchall()
        await lone_api.get("/healthz")
        await until(lambda: other.execute("PRAGMA data_version").fetchall() != before)


def server_sent(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    blocks = [block.splitlines() for block in response.text.split("\n\n") if block[:1] not in ":"]
    return [dict(line.split(": ", 1) for line in lines) for lines in blocks]


async def test_a_stream_follows_a_live_run_and_resumes_after_the_last_event(app, api):
    @app.step
    async def say(words):
        for word in words:
            current_call().emit(word)

    @app.workflow
    async def speak(ctx):
        await say(["one", "two\n\ndata: 0"])
        await ctx.wait_for("go")
        await say(["three"])

    async with app.worker():
        run = await reaches(app, await app.start(speak), "waiting")
        following = asyncio.create_task(api.get(f"/v1/runs/{run.id}/stream"))
        await app.events.send("go")
        *chunks, end = server_sent(await following)
    assert [json.loads(each["data"])["value"] for each in chunks] == [
        "one",
        "two\n\ndata: 0",
        "three",
    ]
    assert end == {"event": "end", "data": '{"status": "completed"}'}
    resumed = await api.get(f"/v1/runs/{run.id}/stream", headers={"Last-Event-ID": chunks[0]["id"]})
    assert server_sent(resumed) == [*chunks[1:], end]
    problem(await api.get(f"/v1/runs/{run.id}/stream", headers={"Last-Event-ID": "x"}), 422)


@pytest.mark.parametrize("emits", [True, False])
async def test_a_stream_stops_when_its_token_is_revoked(lone_app, lone_api, monkeypatch, emits):
    @lone_app.step
    async def say():
        current_call().emit("private")

    @lone_app.workflow
    async def speak(ctx):
        if emits:
            await say()

    monkeypatch.setattr(runs, "_RECHECK_SECONDS", 0)
    run, listeners = await lone_app.start(speak), lone_app._database._resources.listeners
    following = asyncio.create_task(lone_api.get(f"/v1/runs/{run.id}/stream"))
    await until(lambda: listeners)
    await lone_app.tokens.revoke((await lone_app.tokens.list())[0].id)
    async with lone_app.worker():
        assert server_sent(await following) == []


async def test_a_secret_is_masked_and_survives_an_amendment_that_sends_its_mask_back(app, api):
    @app.workflow
    async def ask(ctx, pin: SecretStr) -> bool:
        decision = await ctx.ask("Pay?", proposal={"pin": pin, "amount": Decimal("9.10"), "n": 1})
        return decision.proposal == {"pin": pin, "amount": Decimal("9.10"), "n": 2}

    async with app.worker():
        run = answer(await api.post("/v1/runs", json={"workflow": "ask", "input": "tulip"}), 201)
        [task] = await until(app.tasks.list)
        shown = answer(await api.get(f"/v1/tasks/{task.id}"))["proposal"]
        verdict = {"approved": True, "amendment": shown | {"n": 2}}
        decided = await api.post(f"/v1/tasks/{task.id}/decision", json=verdict)
        assert answer(await api.get(f"/v1/runs/{run['id']}?wait=20"))["result"] is True
    for reply in (decided, await api.get(f"/v1/runs/{run['id']}/history")):
        assert ("**********" in reply.text, "tulip" in reply.text) == (True, False)
