import gc
import hashlib
import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from casework import App, Corrupt, Invalid, Unavailable
from casework.inbox import content

from support import sql, until
from support.doors import break_inbox, entries, mend_inbox
from support.plans import multiply, scans
from support.races import RACERS, as_a_race

TICK = timedelta(microseconds=1)


async def done(app, id="1", content="x", response=None, **options):
    claim = await app.inbox.claim(id, content, **options)
    assert claim.state == "fresh"
    assert await claim.complete(response)


async def state(app, id="1", content="x", **options):
    """Leaves the inbox as it was."""
    claim = await app.inbox.claim(id, content, **options)
    await claim.release()
    return claim.state


async def test_the_same_content_is_a_duplicate_and_any_other_a_conflict(app, db, clock):
    first = await app.inbox.claim("1", {"amount": 1, "to": ["é"]})
    assert await state(app, content={"to": ["é"], "amount": 1.0}) == "in_flight"
    assert await state(app, content={"amount": 2, "to": ["é"]}) == "conflict"
    assert await first.complete({"paid": Decimal("1.50")})

    async with App(db, clock=clock) as restarted:
        repeat = await restarted.inbox.claim("1", {"to": ("é",), "amount": 1})
        other = await restarted.inbox.claim("1", {"amount": True, "to": ["é"]})
    assert (repeat.state, repeat.response) == ("duplicate", {"paid": Decimal("1.50")})
    assert (other.state, other.response) == ("conflict", None)
    assert not await repeat.complete("again")
    assert not await repeat.release()


def test_content_takes_the_form_of_the_rfc_8785_vectors(public_data):
    inputs = sorted((public_data / "jcs" / "input").iterdir())
    assert len(inputs) == 6
    for path in inputs:
        value = content.parse(path.read_bytes(), "it")
        wanted = (public_data / "jcs" / "output" / path.name).read_bytes()
        assert content.canonical(value, "it") == wanted, path.name


async def test_a_refused_claim_leaves_no_entry(app):
    circle = []
    circle += [circle, circle]
    deep = json.loads("[" * 101 + "]" * 101)
    for value in (
        float("nan"),
        [2**53, float("nan")],
        {1: 2},
        "\ud800",
        {"\ud800": 1},
        b"x",
        Decimal(1),
        circle,
        deep,
    ):
        with pytest.raises(Invalid, match="the content"):
            await app.inbox.claim("1", value)
    for options in ({"keep_for": 0}, {"keep_for": float("inf")}, {"keep_for": None}, {"scope": ""}):
        with pytest.raises(Invalid):
            await app.inbox.claim("1", "x", **options)
    with pytest.raises(Invalid, match="time zone"):
        await app.inbox.claim("1", "x", at=datetime(2030, 1, 1))
    assert await state(app) == "fresh"


async def test_only_the_claim_that_made_an_entry_ends_it(app, clock):
    slow, slower = await app.inbox.claim("1", "x"), await app.inbox.claim("2", "x")
    clock.advance(days=30)
    later, latest = await app.inbox.claim("1", "x"), await app.inbox.claim("2", "x")
    assert not await slow.complete("stale")
    assert not await slower.release()
    assert [await state(app, "1"), await state(app, "2")] == ["in_flight"] * 2

    with pytest.raises(Invalid, match="the response"):
        await later.complete(object())
    assert await later.complete("first")
    assert not await later.release()
    assert not await later.complete("second")
    assert (await app.inbox.claim("1", "x")).response == "first"
    assert await latest.release()
    assert await state(app, "2", "corrected") == "fresh"


async def test_a_dropped_claim_warns_and_blocks_its_id_until_it_expires(app, clock, caplog):
    gc.collect()
    caplog.clear()
    await done(app, "finished")
    await app.inbox.claim("dropped", "a secret")
    gc.collect()
    (warning,) = [each for each in caplog.records if each.name == "casework.inbox"]
    assert warning.levelname == "WARNING"
    assert "'dropped'" in warning.message
    assert "secret" not in warning.message
    assert await state(app, "dropped", "a secret") == "in_flight"
    clock.advance(days=30)
    assert await state(app, "dropped", "a secret") == "fresh"


async def test_an_entry_is_absent_from_its_end_on_whether_swept_or_not(app, db, clock):
    await done(app, "usual")
    await done(app, "long", keep_for=timedelta(days=31))
    await done(app.for_tenant("other"), "usual")
    late = await app.inbox.claim("late", "x")
    end = clock.now + timedelta(days=30)
    assert await state(app, "usual", at=end - TICK) == "duplicate"
    assert await app.inbox.sweep(at=end - TICK) == 0
    clock.now = end
    assert not await late.complete()
    assert await app.inbox.sweep() == 1
    assert entries(db) == 2
    assert await state(app.for_tenant("other"), "usual", "y") == "fresh"
    assert await state(app, "long") == "duplicate"


async def test_complete_does_not_ask_for_a_repeat_of_work_that_is_done(app, db, clock, caplog):
    claim = await app.inbox.claim("m-1", "x", scope="orders")
    break_inbox(db)
    assert await claim.complete("a secret") is False
    assert "the work for 'm-1' in scope 'orders' is done" in caplog.text
    assert "secret" not in caplog.text
    mend_inbox(db)
    assert not await claim.release()
    clock.advance(days=30, microseconds=-1)
    assert await state(app, "m-1", scope="orders") == "in_flight"
    assert await claim.complete("shipped")
    assert (await app.inbox.claim("m-1", "x", scope="orders")).response == "shipped"


async def test_a_clean_up_after_a_response_that_cannot_be_stored_does_not_free_the_id(app):
    claim = await app.inbox.claim("1", "x")
    with pytest.raises(Invalid, match="the response"):
        await claim.complete(object())
    assert not await claim.release()
    assert await state(app) == "in_flight"


async def test_an_operator_frees_a_dead_handlers_id_and_no_other(app):
    dead = await app.inbox.claim("1", "x", scope="orders")
    await done(app, "2", scope="orders")
    assert not await app.inbox.release("1")
    assert not await app.for_tenant("other").inbox.release("1", scope="orders")
    assert not await app.inbox.release("2", scope="orders")
    with pytest.raises(Invalid, match="built-in"):
        await app.inbox.release("1", scope="casework:document")
    assert [await app.inbox.release("1", scope="orders") for _ in range(2)] == [True, False]
    again = await app.inbox.claim("1", "x", scope="orders")
    assert (again.state, await dead.complete(), await again.complete()) == ("fresh", False, True)
    assert await state(app, "2", scope="orders") == "duplicate"


async def test_long_integers_are_compared_exactly(app):
    order = 731_904_482_615_530_127
    await done(app, content={"ids": [order, -(2**64), 10**5000], "amount": 1})
    same = {"amount": 1.0, "ids": (order, -(2**64), 10**5000)}
    assert await state(app, content=same) == "duplicate"
    for other in (order + 1, float(order), str(order), f"n{order:x}", -order):
        changed = same | {"ids": [other, -(2**64), 10**5000]}
        assert await state(app, content=changed) == "conflict"


def test_content_without_a_long_integer_has_the_digest_that_format_1_stored():
    stored = hashlib.sha256(b'{"a":[9007199254740991,"t"]}').hexdigest()
    assert content.digest({"a": [2**53 - 1, "t"]}, "it") == stored


async def test_a_backdated_claim_can_still_be_completed(app):
    past = datetime(2001, 1, 1, tzinfo=UTC)
    await done(app, at=past)
    assert [await state(app, at=past), await state(app)] == ["duplicate", "fresh"]


async def test_tenants_and_scopes_have_their_own_ids(app):
    await done(app, response="first")
    await done(app, scope="orders", response="second")
    await done(app.for_tenant("other"), response="third")
    assert (await app.inbox.claim("1", "x")).response == "first"


async def test_a_worker_sweeps_every_tenant_past_unreadable_entries(app, db, clock, caplog):
    await done(app, "damaged")
    await done(app.for_tenant("other"), "whole")
    sql(db, "UPDATE inbox SET response = ? WHERE id = 'damaged'", b"{")
    clock.advance(days=30)
    await done(app, "live")
    async with app.worker():
        await until(lambda: entries(db) == 2)
    assert sorted(sql(db, "SELECT id FROM inbox")) == [("damaged",), ("live",)]
    assert "inbox entry 'damaged'" in caplog.text


async def test_claims_and_sweeps_cost_the_same_beside_many_live_entries(app, db, clock, costs):
    await done(app, "kept", keep_for=timedelta(days=60))
    multiply(db, "inbox", "id = 'kept'", id="CAST(i AS TEXT)", holder="CAST(i AS TEXT)")
    await done(app, "new")
    clock.advance(days=30)
    assert await app.inbox.sweep() == 1
    assert not scans(costs)


async def test_a_sweep_goes_on_past_its_first_batch(app, db, clock):
    await done(app, "old")
    multiply(db, "inbox", "i < 450", id="CAST(i AS TEXT)", holder="CAST(i AS TEXT)")
    clock.advance(days=30)
    assert (await app.inbox.sweep(), entries(db)) == (450, 0)


async def test_a_record_that_cannot_be_used_refuses_without_saying_why(app, db, caplog):
    await done(app, "damaged")
    for damage in ("state = 'mislaid'", "state = 'completed', digest = 'abc'"):
        sql(db, f"UPDATE inbox SET {damage}")
        with pytest.raises(Unavailable) as unreadable:
            await app.inbox.claim("damaged", "x")
        assert isinstance(unreadable.value, Corrupt)
        assert "'damaged'" in unreadable.value.row

    break_inbox(db)
    with pytest.raises(Unavailable) as unwritable:
        await app.inbox.claim("new", "x")
    assert str(unwritable.value) == "the request cannot be recorded now: send it again later"
    assert unwritable.value.__cause__ is None
    assert "cannot use" in caplog.text
    mend_inbox(db)
    assert await state(app, "new") == "fresh"


async def test_erasing_a_run_erases_what_its_steps_saved(app):
    @app.step
    async def answer():
        await done(app, response="a secret")

    @app.workflow
    async def handle(ctx):
        await answer()

    async with app.worker():
        run = await app.start(handle)
        await run.result()
    await app.runs.erase(run.id)
    repeat = await app.inbox.claim("1", "any content")
    assert (repeat.state, repeat.response, repeat.erased) == ("duplicate", None, True)


@as_a_race
async def test_racing_claims_give_one_fresh_also_over_an_expired_entry(db, clock, race):
    async def claim(app, racer, round_):
        claim = await app.inbox.claim("1", "x", at=clock.now + timedelta(days=30 * round_))
        return str(claim.state), await claim.complete(racer), claim.response

    for outcomes in await race(db, claim, clock=clock):
        states = Counter(state for state, _, _ in outcomes)
        assert (states["fresh"], states["in_flight"] + states["duplicate"]) == (1, RACERS - 1)
        (winner,) = [racer for racer, (_, completed, _) in enumerate(outcomes) if completed]
        assert {saved for state, _, saved in outcomes if state == "duplicate"} <= {winner}
