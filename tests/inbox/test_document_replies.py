import json
from datetime import timedelta
from decimal import Decimal

import jsonschema
import pytest

from casework import Actor, App, Conflict

from support import reaches, sql, until
from support.doors import REFUND, US, break_inbox, document, entries, mend_inbox, stamp
from support.memories import traces
from support.races import ROUNDS, as_a_race


async def run_of(app, reply):
    return await app.runs.get(reply.run_id)


async def test_a_document_is_run_once_and_its_duplicate_gets_the_same_response(shop, clock):
    request = shop.signer.sign(document(clock))
    async with shop.app.worker():
        reply = await shop.accept(request, None)
        threaded = await shop.accept(document(clock, {"amount": 5}, threadId="thread"))
    assert reply.status == 200
    assert reply.document["id"] not in (request["id"], threaded.document["id"])
    assert reply.document == {
        "id": reply.document["id"],
        "type": f"{REFUND}#response",
        "threadId": request["id"],
        "issuer": US,
        "recipient": shop.signer.did,
        "issuedAt": stamp(clock.now),
        "payload": {"refunded": 10},
    }
    assert threaded.document["threadId"] == "thread"
    assert (await run_of(shop.app, reply)).started_by == shop.signer.did

    clock.advance(minutes=5)
    assert await shop.accept(json.dumps(request, indent=1), shop.signer.did) == reply
    resigned = shop.signer.sign(document(clock) | {"id": request["id"]})
    assert await shop.code(resigned, None) == "idConflict"
    assert shop.paid == [10, 5]


async def test_responses_and_errors_fit_the_drafts_schemas(shop, clock, public_data):
    def schema(name):
        return json.loads((public_data / "trust-tasks" / f"{name}.schema.json").read_bytes())

    async with shop.app.worker():
        replies = [await shop.accept(each) for each in (document(clock), "{", document(clock, {}))]
    assert [reply.status for reply in replies] == [200, 400, 400]
    for reply in replies:
        jsonschema.validate(reply.document, schema("envelope-0.4"))
    for reply in replies[1:]:
        jsonschema.validate(reply.document["payload"], schema("error-0.4.payload"))


async def test_an_id_is_kept_for_as_long_as_its_document_is_accepted(shop, clock):
    request = document(clock, expiresAt=stamp(clock.now + timedelta(days=20)))
    async with shop.app.worker():
        reply = await shop.accept(request)
    clock.advance(days=20, microseconds=-1)
    assert await shop.app.inbox.sweep() == 0
    assert await shop.accept(request) == reply


async def test_an_entry_cannot_expire_while_its_run_or_a_successor_is_live(shop, db, clock):
    app, lasting = shop.app, stamp(clock.now + timedelta(days=2))
    short = document(clock, {"amount": 1, "then": "wait"})
    long = document(clock, {"amount": 2, "then": "restart"}, expiresAt=lasting)
    async with app.worker():
        for request in (short, long):
            assert (await shop.accept(request, wait=0)).status == 202
        await until(lambda: len(sql(db, "SELECT 1 FROM runs WHERE status = 'waiting'")) == 2)
        duplicates = [await shop.accept(request) for request in (short, long)]
        assert [(each.status, each.document) for each in duplicates] == [(202, None)] * 2

        clock.advance(days=1)
        assert await app.inbox.sweep() == 0
        assert await shop.code(short | {"issuedAt": stamp(clock.now)}) == "idConflict"
        await app.events.send("go", broadcast=True)
        for each in duplicates:
            await app.runs.result(each.run_id)
    assert (await shop.accept(long)).document["payload"] == {"refunded": 2}
    await app.inbox.sweep()
    assert entries(db) == 1


async def test_a_failure_releases_the_id_only_if_it_changed_nothing(shop, clock):
    harmless, harmful = document(clock), document(clock, {"amount": 7, "then": "fail"})
    async with shop.app.worker():
        shop.down = True
        failure = await shop.accept(harmless)
        assert (failure.status, failure.document["payload"]["code"]) == (422, "taskFailed")
        shop.down = False
        again = await shop.accept(harmless)
        assert (again.status, again.run_id != failure.run_id) == (200, True)

        failure = await shop.accept(harmful)
        assert (failure.status, failure.document["payload"]["code"]) == (422, "taskFailed")
        assert "private" not in json.dumps(failure.document)
        assert await shop.accept(harmful) == failure
    assert shop.paid == [10, 7]


async def test_a_repeat_after_an_operators_retry_does_not_pay_again(shop, clock):
    request, shop.down = document(clock), True
    async with shop.app.worker():
        failure = await shop.accept(request)
        shop.down = False
        await shop.app.runs.retry(failure.run_id)
        await shop.app.runs.result(failure.run_id)
        repeat = await shop.accept(request)
    assert (failure.status, repeat.status, repeat.run_id) == (422, 200, failure.run_id)
    assert shop.paid == [10]


@pytest.mark.parametrize("amount", [10, 12], ids=["the same", "corrected"])
async def test_a_run_cannot_be_retried_once_a_repeat_has_taken_over(shop, clock, amount):
    request, shop.down = document(clock), True
    async with shop.app.worker():
        failure = await shop.accept(request)
        shop.down = False
        repeat = await shop.accept(request | {"payload": {"amount": amount}})
        for _ in ["while the id is kept", "after"]:
            with pytest.raises(Conflict, match=f"run {repeat.run_id} has taken it over"):
                await shop.app.runs.retry(failure.run_id)
            clock.advance(days=1)
            await shop.app.inbox.sweep()
    assert shop.paid == [amount]


async def test_a_run_whose_document_never_came_again_can_be_retried_later(shop, db, clock):
    shop.down = True
    async with shop.app.worker():
        failure = await shop.accept(document(clock))
        clock.advance(days=1)
        await shop.app.inbox.sweep()
        shop.down = False
        await shop.app.runs.retry(failure.run_id)
        await shop.app.runs.result(failure.run_id)
    assert (entries(db), shop.paid) == (0, [10])


@as_a_race
async def test_of_a_racing_retry_and_repeat_one_does_the_work(shop, db, clock, race):
    requests = [document(clock, {"amount": n}, recipient=None) for n in range(ROUNDS)]
    shop.down = True
    async with shop.app.worker():
        failures = [await shop.accept(request) for request in requests]

    def register(app):
        @app.workflow(trust_task=REFUND)
        async def refund(ctx, wanted: shop.model): ...

    async def act(app, racer, round_):
        if racer < round_:  # from no retry at all to half of the racers
            await app.runs.retry(failures[round_].run_id)
        else:
            await app.inbox.accept(requests[round_], sender="alice", wait=0)

    await race(db, act, clock=clock, register=register)
    shop.down = False
    live = await shop.app.runs.list(status="active")
    async with shop.app.worker():
        for run in live:
            await shop.app.runs.result(run.id)
    assert sorted(shop.paid) == list(range(ROUNDS))


async def test_a_long_integer_is_accepted_unless_a_signature_would_have_to_cover_it(shop, clock):
    order = 731_904_482_615_530_127
    async with shop.app.worker():
        reply = await shop.accept(json.dumps(document(clock, {"amount": order})))
    assert reply.document["payload"] == {"refunded": order}
    signed = shop.signer.sign(document(clock)) | {"payload": {"amount": order}}
    refusal = (await shop.accept(signed, None)).document["payload"]
    assert (refusal["code"], "send it as text" in refusal["message"]) == ("proofInvalid", True)


async def test_a_retry_does_not_undo_an_operators_cancel(shop, clock):
    request = document(clock)
    first = await shop.accept(request, wait=0)
    await shop.app.runs.cancel(first.run_id)
    await reaches(shop.app, await run_of(shop.app, first), "cancelled")
    assert await shop.code(request) == "taskFailed"
    assert len(await shop.app.runs.list()) == 1


async def test_no_run_starts_unless_its_claim_is_recorded(shop, db, clock):
    request = document(clock)
    break_inbox(db)
    reply = await shop.accept(request)
    assert reply.status == 503
    assert reply.document["payload"] == {
        "code": "unavailable",
        "retryable": True,
        "message": "the request cannot be recorded now: send it again later",
    }
    assert not await shop.app.runs.list()
    mend_inbox(db)
    assert (await shop.accept(request, wait=0)).status == 202


async def test_erasing_a_run_erases_its_response_and_keeps_its_id(shop, db, clock):
    seen, unseen = (document(clock, threadId=f"zqthread{n}") for n in range(2))
    async with shop.app.worker():
        replies = [await shop.accept(seen), await shop.accept(unseen, wait=0)]
        await shop.app.runs.result(replies[1].run_id)
    needles = ["zqthread0", "zqthread1", *(each for (each,) in sql(db, "SELECT digest FROM inbox"))]
    assert traces(db, needles) == set(needles)
    for reply in replies:
        await shop.app.runs.erase(reply.run_id)
    assert not traces(db, needles)
    assert [(await shop.accept(request)).status for request in (seen, unseen)] == [204, 204]
    assert len(await shop.app.runs.list()) == 2


async def test_the_highest_version_answers_and_any_result_makes_an_object(app, clock):
    for version in (9, 10):

        @app.workflow(name="refund", version=version, trust_task=REFUND)
        async def refund(ctx, payload):
            return Decimal("1.50")

    @app.workflow(trust_task="urn:example:ping/0.1")
    async def ping(ctx): ...

    await app.tokens.create(Actor("alice"))
    async with app.worker():
        requests = [
            document(clock, {}, type=each, recipient=None)
            for each in (REFUND, "urn:example:ping/0.1")
        ]
        replies = [await app.inbox.accept(each, sender="alice") for each in requests]
    assert [reply.document["payload"] for reply in replies] == [{"result": "1.50"}, {}]
    assert (await run_of(app, replies[0])).version == "10"


@as_a_race
async def test_racing_doors_start_one_run_for_a_document(db, clock, race):
    def register(app):
        @app.workflow(trust_task=REFUND)
        async def refund(ctx, payload): ...

    async def accept(app, racer, round_):
        request = document(clock, id=str(round_), recipient=None)
        return await app.inbox.accept(request, sender="alice", wait=0)

    async with App(db, clock=clock) as app:
        await app.tokens.create(Actor("alice"))
    rounds = await race(db, accept, clock=clock, register=register)
    assert [{reply.status for reply in replies} for replies in rounds] == [{202}] * len(rounds)
    assert [len({reply.run_id for reply in replies}) for replies in rounds] == [1] * len(rounds)
    assert len(sql(db, "SELECT id FROM runs")) == len(rounds)
