from datetime import datetime

import pytest

from casework import Case, CaseStatus, Invalid, Outstanding

from support import sql
from support.matters import DAY, HOUR, TICK, new_case


async def test_a_new_case_is_open_with_no_state_and_no_runs(app, clock):
    opening = await app.cases.open("claim", [("policy", "P"), ("claim", "C"), ("policy", "P")])
    keys = (("policy", "P"), ("claim", "C"))
    assert opening.opened
    assert opening.case == Case(
        opening.case.id, "claim", CaseStatus.OPEN, keys, None, 0, clock.now, ()
    )
    assert await app.cases.get(opening.case.id) == opening.case


async def test_opening_gives_the_case_of_the_first_key_that_has_one_and_changes_nothing(app):
    first = await app.cases.get(await new_case(app, a="1"))
    second = await app.cases.get(await new_case(app, b="2"))
    opening = await app.cases.open("other", {"new": "3", "b": "2", "a": "1"})
    assert (opening.case, opening.opened) == (second, False)
    assert await app.cases.find({"new": "3", "a": "1", "b": "2"}) == first
    assert await app.cases.find({"new": "3"}) is None
    assert len(await app.cases.list()) == 2


async def test_without_keys_find_finds_nothing_and_open_always_opens(app):
    assert await new_case(app) != await new_case(app)
    assert await app.cases.find({}) is None


async def test_keys_are_compared_exactly(app):
    values = ["inv-7", "INV-7", "INV-7 ", "é", "e\u0301", "%", "'; --"]
    assert len({await new_case(app, invoice=value) for value in values}) == len(values)
    assert await app.cases.find({"order": "INV-7"}) is None


async def test_an_opening_time_is_kept_to_the_microsecond_and_must_be_aware(app, clock):
    at = clock.now - DAY - TICK
    assert (await app.cases.open("claim", at=at)).case.opened_at == at
    with pytest.raises(Invalid, match="time zone"):
        await app.cases.open("claim", at=datetime(2030, 1, 1))
    assert len(await app.cases.list()) == 1


@pytest.mark.parametrize("keys", ["INV-7", {"invoice": 7}, {"invoice": " "}, [("a", "b", "c")]])
async def test_malformed_keys_are_refused(app, keys):
    with pytest.raises(Invalid):
        await app.cases.open("invoice", keys)


async def test_closing_is_refused_while_a_deadline_is_pending_warned_or_unreadable(app, db):
    case = await new_case(app, invoice="7")
    for name in ("pending", "unreadable", "met", "cancelled"):
        await app.deadlines.add(case, name, DAY)
    await app.deadlines.add(case, "warned", DAY, warn_at=0)
    await app.deadlines.sweep()
    await app.deadlines.meet(case, "met")
    await app.deadlines.cancel(case, "cancelled")
    sql(db, "UPDATE deadlines SET state = 'what' WHERE name = 'unreadable'")
    for closing in (app.cases.close(case), app.cases.set_status(case, "closed")):
        with pytest.raises(Outstanding) as refusal:
            await closing
        assert refusal.value.count == 3
    assert (await app.cases.find({"invoice": "7"})).status == "open"


async def test_a_closed_case_is_not_found_and_still_lists_its_keys(app):
    case = await new_case(app, invoice="7")
    await app.deadlines.add(case, "pay", HOUR)
    await app.deadlines.meet(case, "pay")
    closed = await app.cases.close(case)
    assert (closed.status, closed.keys) == ("closed", (("invoice", "7"),))
    assert await app.cases.close(case) == closed
    assert await app.cases.find({"invoice": "7"}) is None
    assert await new_case(app, invoice="7") != case


@pytest.mark.parametrize("status", ["open", "awaiting_external", "awaiting_human", "escalated"])
async def test_reopening_takes_back_only_the_keys_that_are_free(app, status):
    old = await new_case(app, invoice="7", order="8")
    await app.cases.close(old)
    new = await new_case(app, order="8")
    assert (await app.cases.set_status(old, status)).status == status
    assert (await app.cases.find({"invoice": "7"})).id == old
    assert (await app.cases.find({"order": "8"})).id == new


async def test_closing_frees_only_the_keys_it_still_holds(app):
    old = await new_case(app, invoice="7", order="8")
    await app.cases.close(old)
    new = await new_case(app, order="8")
    await app.cases.set_status(old, "open")
    assert len((await app.cases.close(old)).keys) == 2
    assert await app.cases.find({"invoice": "7"}) is None
    assert (await app.cases.find({"order": "8"})).id == new


async def test_an_unknown_status_is_refused_with_the_known_ones(app):
    with pytest.raises(Invalid, match="awaiting_human"):
        await app.cases.set_status(await new_case(app), "done")
