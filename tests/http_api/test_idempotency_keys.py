import asyncio

from casework import Actor, App, TokenScope
from casework.http import asgi

from support import sql, until
from support.api import ALICE, BATCH, answer, bearer, client, event, keyed, problem
from support.doors import REFUND, break_inbox, document, entries, mend_inbox
from support.races import as_a_race

START = {"workflow": "echo", "input": {"amount": 1, "to": "a"}}


def same(first, second):
    return (first.status_code, first.content) == (second.status_code, second.content)


async def test_a_repeat_gets_the_first_answer_for_a_day(app, api, clock):
    first = await api.post("/v1/runs", json=START, headers=keyed('a"b'))
    async with app.worker():
        await app.runs.result(answer(first, 201)["id"])
    clock.advance(hours=24, microseconds=-1)
    respelt = '{ "input": {"to": "\\u0061", "amount": 1.0}, "workflow": "echo" }'
    rotated = bearer(await app.tokens.create(ALICE, scopes=TokenScope))
    repeat = await api.post("/v1/runs", content=respelt, headers=keyed('"a\\"b"') | rotated)
    assert same(first, repeat)
    assert [each.headers.get("idempotent-replayed") for each in (first, repeat)] == [None, "true"]
    clock.advance(microseconds=1)
    assert not same(first, await api.post("/v1/runs", json=START, headers=keyed('a"b')))
    assert len(await app.runs.list()) == 2


async def test_another_body_path_or_query_under_the_key_is_refused(app, api):
    ids = [(await app.start("echo")).id for _ in range(2)]
    answer(await api.post(f"/v1/runs/{ids[0]}/pause", headers=keyed()))
    for path, body in [
        (f"{ids[0]}/pause", {"reason": "other"}),
        (f"{ids[0]}/pause?x=1", None),
        (f"{ids[0]}/cancel", None),
        (f"{ids[1]}/pause", None),
    ]:
        refusal = await api.post(f"/v1/runs/{path}", json=body, headers=keyed())
        assert "another request" in problem(refusal, 422)
    assert [(await app.runs.get(each)).status for each in ids] == ["paused", "queued"]

    binary = {"ce-specversion": "1.0", "ce-source": "/", "ce-type": "paid"} | keyed("2")
    answer(await api.post("/v1/events", content=b"\xff", headers=binary | {"ce-id": "1"}))
    problem(await api.post("/v1/events", content=b"\xff", headers=binary | {"ce-id": "2"}), 422)
    files = f"/v1/cases/{(await app.cases.open('claim')).case.id}/attachments"
    answer(await api.post(files, content=b"[1]", headers=keyed("3")), 201)
    problem(await api.post(files, content=b"[1.0]", headers=keyed("3")), 422)


async def test_a_key_belongs_to_its_caller_and_still_needs_the_scope(app, api):
    tokens = [
        await app.tokens.create(ALICE, scopes=TokenScope),
        await app.tokens.create(Actor("bob")),
        await app.for_tenant("other").tokens.create(ALICE, scopes=TokenScope),
    ]
    runs = [await api.post("/v1/runs", json=START, headers=keyed() | bearer(t)) for t in tokens]
    assert len({answer(run, 201)["id"] for run in runs}) == 3
    reader = bearer(await app.tokens.create(ALICE, scopes=["read"]))
    problem(await api.post("/v1/runs", json=START, headers=keyed() | reader), 403)


async def test_a_refused_request_leaves_its_key_free(app, api, db):
    task = await app.tasks.open("Pay?", exclude=["alice"])
    for path, body, status in [
        ("/v1/runs", {"workflow": "bill", "input": 1}, 422),
        ("/v1/runs", {"workflow": "echo", "case": "missing"}, 404),
        (f"/v1/tasks/{task.id}/decision", {"approved": True}, 403),
    ]:
        problem(await api.post(path, json=body, headers=keyed()), status)
    for key in ("", '""', "x" * 256, b"\xe9", "a\tb"):
        assert "255" in problem(await api.post("/v1/runs", json=START, headers=keyed(key)), 400)
    assert (entries(db), len(await app.runs.list())) == (0, 0)
    answer(await api.post("/v1/runs", json=START, headers=keyed("~ " * 127 + "~")), 201)


async def test_nothing_is_done_unless_it_can_be_recorded(app, api, db, caplog):
    break_inbox(db)
    refusal = await api.post("/v1/runs", json=START, headers=keyed())
    assert problem(refusal, 503) == "the request cannot be recorded now: send it again later"
    assert not await app.runs.list()
    mend_inbox(db)
    answer(await api.post("/v1/runs", json=START, headers=keyed()), 201)
    sql(db, "UPDATE inbox SET response = ?", b"{")
    problem(await api.post("/v1/runs", json=START, headers=keyed()), 503)
    assert "inbox entry '1'" in caplog.text
    assert len(await app.runs.list()) == 1


async def test_a_batch_that_broke_off_is_finished_by_its_repeat(api, db):
    batch = [event("1"), event("2")]
    break_inbox(db, "NEW.state = 'completed'")
    problem(await api.post("/v1/events", json=batch, headers=BATCH | keyed()), 503)
    assert entries(db) == 0
    mend_inbox(db)
    first = await api.post("/v1/events", json=batch, headers=BATCH | keyed())
    assert [each["outcome"] for each in answer(first)["items"]] == ["duplicate"] * 2
    assert same(first, await api.post("/v1/events", json=batch, headers=BATCH | keyed()))


async def test_a_request_that_is_still_being_handled_is_a_409(app, api, db, clock):
    @app.workflow(trust_task=REFUND)
    async def refund(ctx, payload):
        return payload

    def send(request):
        return api.post("/v1/trust-tasks?wait=50", json=request, headers=keyed())

    request = document(clock, recipient=None)
    waiting = asyncio.create_task(send(request))
    await until(lambda: entries(db) == 2)
    refusal = await send(request)
    assert ("still being handled" in problem(refusal, 409), refusal.headers["retry-after"]) == (
        True,
        "1",
    )
    problem(await send(document(clock, recipient=None)), 422)
    async with app.worker():
        first = await waiting
    assert answer(first)["payload"] == {"amount": 10}
    clock.advance(hours=1)  # the document itself has expired
    assert same(first, await send(request))


@as_a_race
async def test_racing_requests_start_one_run_and_all_get_its_answer(db, clock, race):
    async with App(db, clock=clock) as app:
        token = await app.tokens.create(ALICE, scopes=TokenScope)

    def register(app):
        @app.workflow
        async def echo(ctx, value): ...

    async def start(app, racer, round_):
        async with client(asgi(app), bearer(token) | keyed(str(round_))) as api:
            response = await api.post("/v1/runs", json=START)
        return response.status_code, response.text

    rounds = await race(db, start, clock=clock, register=register)
    assert [len(set(answers)) for answers in rounds] == [1] * len(rounds)
    assert [answers[0][0] for answers in rounds] == [201] * len(rounds)
    assert len(sql(db, "SELECT id FROM runs")) == len(rounds)


async def test_a_body_with_a_64_bit_id_is_known_again_exactly(app, api):
    def start(order):
        return api.post("/v1/runs", json=START | {"input": {"id": order}}, headers=keyed())

    first = await start(2**63 - 2)
    assert same(first, await start(2**63 - 2))
    assert "another request" in problem(await start(2**63 - 1), 422)
    assert await app.runs.input(answer(first, 201)["id"]) == {"id": 2**63 - 2}


async def test_a_repeated_release_does_not_free_the_next_handlers_id(app, api):
    def release():
        return api.post("/v1/inbox/release", json={"id": "1", "scope": "orders"}, headers=keyed())

    for freed in (True, False):
        claim = await app.inbox.claim("1", "x", scope="orders")
        assert answer(await release()) == {"changed": True}
        assert await claim.complete() is not freed


async def test_starts_that_share_a_commit_each_get_their_own_answer(app, api):
    await app.start("echo", "first", key="taken")
    sent = [
        ("a", START),
        ("a", START),
        ("b", {"workflow": "echo", "input": "other", "key": "taken"}),
        ("c", {"workflow": "echo", "input": "first", "key": "taken"}),
        ("d", START | {"tags": {"team": "x"}, "label": "D", "priority": 2, "subject": "ann"}),
    ]
    one, repeat, refused, found, tagged = await asyncio.gather(
        *(api.post("/v1/runs", json=body, headers=keyed(key)) for key, body in sent)
    )
    assert same(one, repeat)
    assert [each.status_code for each in (one, refused, found)] == [201, 409, 200]
    shown = answer(tagged, 201)
    stored = answer(await api.get(f"/v1/runs/{shown['id']}"))
    assert shown | {"result": None} == stored | {"created": True}
    assert len(await app.runs.list()) == 3
    answer(await api.post("/v1/runs", json=START, headers=keyed("b")), 201)
