import json
from datetime import datetime, timedelta

import pytest

from casework import Actor, App, Invalid
from casework.inbox import proofs

from support.doors import REFUND, US, Signer, document, entries, stamp

TICK, MINUTE = timedelta(microseconds=1), timedelta(minutes=1)


async def test_a_document_of_the_wrong_shape_is_malformed_and_leaves_no_entry(shop, db, clock):
    good = document(clock)
    texts = ["", "{", "[]", "null", json.dumps(good)[:-1] + ', "id": "2"}', "[" * 100_000]
    lacking = [document(clock, **{name: None}) for name in ("id", "type", "issuedAt")]
    changes = [
        *({"id": each} for each in ("", 7, None, "x" * 513, "a\0b")),
        *(
            {"type": each}
            for each in ("refund/1.0", REFUND[:-2], f"{REFUND}#response", REFUND + "\n")
        ),
        *({"payload": each} for each in (None, [], {}, {"amount": "ten"})),
        *(
            {"issuedAt": each}
            for each in (5, "2030-01-07", "2030-01-07T09:00:00", "2030-13-07T09:00:00Z")
        ),
        *({name: 1} for name in ("issuer", "recipient", "threadId", "expiresAt", "proof")),
    ]
    for bad in [*texts, *lacking, *(good | change for change in changes)]:
        reply = await shop.accept(bad)
        assert (reply.status, reply.document["payload"]["code"]) == (400, "malformedRequest"), bad
    assert entries(db) == 0
    assert (
        await shop.code(
            good | {"ceremony": {"step": 1}, "issuedAt": "2030-01-07t10:00:00.123456789+01:00"}
        )
        is None
    )


async def test_the_checks_come_in_their_order(shop, clock):
    stranger, taken = Signer(), document(clock)
    await shop.accept(taken, wait=0)
    faults = [
        ("unsupportedType", 422, {"type": "https://tasks.example/spec/other/1.0"}),
        ("unsupportedVersion", 422, {"type": REFUND.replace("1.0", "2.0")}),
        ("malformedRequest", 400, {"payload": {}}),
        ("expired", 422, {"issuedAt": "2001-01-01T00:00:00Z"}),
        ("wrongRecipient", 422, {"recipient": "did:web:them.example"}),
        ("identityMismatch", 422, {"issuer": "mallory"}),
        ("proofInvalid", 422, {"proof": {}}),
        ("permissionDenied", 403, {}),
    ]
    while faults:
        members = {name: value for _, _, fault in faults[::-1] for name, value in fault.items()}
        code, status, _ = faults.pop(0)
        reply = await shop.accept(stranger.sign(taken) | members, stranger.did)
        payload = reply.document["payload"]
        assert (reply.status, payload["code"], payload["retryable"]) == (status, code, False)
        assert reply.document["type"] == "https://trusttasks.org/spec/trust-task-error/0.6"
        assert (reply.document["threadId"], reply.document["issuer"]) == (taken["id"], US)
        assert reply.document["recipient"] == stranger.did
    await shop.app.tokens.create(Actor(stranger.did))
    reply = await shop.accept(stranger.sign(taken), stranger.did)
    assert (reply.status, reply.document["payload"]["code"]) == (409, "idConflict")


async def test_a_document_is_accepted_only_within_its_time(shop, clock):
    now, month = clock.now, timedelta(days=30)
    for issued, expires, code in [
        (now + MINUTE, None, None),
        (now + MINUTE + TICK, None, "malformedRequest"),
        (now - 11 * MINUTE + TICK, None, None),
        (now - 11 * MINUTE, None, "expired"),
        (now + MINUTE, now + MINUTE, "malformedRequest"),
        (now - month / 2, now + TICK, None),
        (now - MINUTE, now, "expired"),
        (now - month + TICK, now + month, None),
        (now - month, now + month, "expired"),
    ]:
        times = {"issuedAt": stamp(issued), "expiresAt": expires and stamp(expires)}
        assert await shop.code(document(clock, **times)) == code, times


async def test_without_a_known_sender_only_a_permitted_signer_is_accepted(shop, clock):
    signer, stranger = shop.signer, Signer()
    assert await shop.code(signer.sign(document(clock)), None) is None
    assert await shop.code(document(clock, issuer=signer.did), None) == "proofRequired"
    assert await shop.code(signer.sign(document(clock, recipient=None)), None) == "malformedRequest"
    assert await shop.code(stranger.sign(document(clock)), None) == "permissionDenied"

    await shop.app.tokens.create(Actor(stranger.did), scopes=["read"])
    await shop.app.for_tenant("other").tokens.create(Actor(stranger.did))
    await shop.app.tokens.revoke((await shop.app.tokens.create(Actor(stranger.did))).id)
    await shop.app.tokens.create(Actor(stranger.did), expires_at=1)
    clock.advance(seconds=1)
    assert await shop.code(stranger.sign(document(clock)), None) == "permissionDenied"


async def test_a_proof_covers_every_value_as_it_was_received(shop, clock):
    signer, unsigned = (
        shop.signer,
        document(clock, issuedAt="2030-01-07T10:00:00.000+01:00", note=1),
    )
    signed = signer.sign(unsigned, created="2030-01-07T09:00:00.10Z")
    proof = signed["proof"]
    forgeries = [
        signed | {"payload": {"amount": 900}},
        signed | {"issuedAt": "2030-01-07T09:00:00Z"},
        signed | {"note": 2},
        signed | {"issuer": "alice"},
        {name: value for name, value in signed.items() if name != "issuer"},
        Signer().sign(unsigned | {"issuer": signer.did}),
        *(
            signed | {"proof": proof | change}
            for change in (
                {"created": "2030-01-07T09:00:00.1Z"},
                {"proofValue": proof["proofValue"][:-2]},
                {"proofValue": "z" + "2" * 100_000},
                {"proofValue": None},
                {"verificationMethod": ["did:key:z"]},
            )
        ),
        signer.sign(unsigned, cryptosuite="eddsa-rdfc-2022"),
        signer.sign(unsigned, proofPurpose="keyAgreement"),
        signer.sign(unsigned, verificationMethod=f"{signer.did}#other"),
        signer.sign(unsigned, created="yesterday"),
        signer.sign(unsigned, expires=stamp(clock.now)),
        signer.sign(unsigned, **{"@context": "https://other.example"}),
    ]
    for forgery in forgeries:
        assert await shop.code(forgery, None) == "proofInvalid", forgery
    assert await shop.code(json.dumps(signed, indent=2, sort_keys=True).encode(), None) is None


def test_the_w3c_vector_verifies_until_it_is_changed(public_data):
    signed = json.loads((public_data / "eddsa-jcs-2022" / "signedJCS.json").read_bytes())
    assert proofs.signer(signed) == signed["proof"]["verificationMethod"].partition("#")[0]
    with pytest.raises(Invalid, match="does not match"):
        proofs.signer(signed | {"name": "Alumni credential"})


async def test_the_drafts_placeholder_signatures_fail(sqlite_db, public_data):
    examples = [
        json.loads(path.read_bytes()) for path in (public_data / "trust-tasks").glob("*-example-*")
    ]
    requests = [each for each in examples if "proof" in each and "#" not in each["type"]]
    assert len(requests) >= 3
    for example in requests:
        issued = datetime.fromisoformat(example["issuedAt"])
        async with App(sqlite_db, clock=lambda at=issued: at, identity=example["recipient"]) as app:

            @app.workflow(trust_task=example["type"])
            async def handle(ctx, payload): ...

            reply = await app.inbox.accept(example, sender=example["issuer"])
        assert reply.document["payload"]["code"] == "proofInvalid"


async def test_two_workflows_for_one_type_are_the_recipients_fault(shop, clock, caplog):
    @shop.app.workflow(trust_task=REFUND)
    async def rival(ctx): ...

    reply = await shop.accept(document(clock))
    assert (reply.status, reply.document["payload"]["code"]) == (500, "internalError")
    assert "refund and rival both handle" in caplog.text
