from datetime import datetime

import pytest

from casework import (
    Acknowledgement,
    AlreadyFinal,
    Calendar,
    Conflict,
    Corrupt,
    Deadline,
    DeadlineState,
    Invalid,
    NotFound,
)

from support import sql
from support.matters import DAY, HOUR, TICK

either_end = pytest.mark.parametrize(("end", "state"), [("meet", "met"), ("cancel", "cancelled")])


async def test_the_first_registration_of_a_name_stands(app, case, clock):
    office, due = Calendar("Europe/Berlin"), clock.now + DAY + TICK
    first = await app.deadlines.add(case, "pay", due, warn_at=HOUR, calendar=office)
    pending = DeadlineState.PENDING
    assert first == Deadline(case, "pay", due, clock.now + HOUR, office.digest, pending)
    assert await app.deadlines.add(case, "pay", 9 * DAY, calendar=Calendar("UTC")) == first
    assert list(await app.deadlines.list(case)) == [first]


async def test_a_closed_or_missing_case_takes_no_deadline(app, case):
    await app.cases.close(case)
    with pytest.raises(Conflict, match="closed"):
        await app.deadlines.add(case, "pay", DAY)
    with pytest.raises(NotFound):
        await app.deadlines.add("none", "pay", DAY)
    with pytest.raises(NotFound, match="no deadline"):
        await app.deadlines.meet(case, "pay")


@pytest.mark.parametrize("due", [datetime(2031, 1, 1), datetime(2031, 1, 1).date(), "soon", None])
async def test_a_due_instant_must_be_an_aware_instant_or_a_duration(app, case, due):
    with pytest.raises(Invalid, match="due"):
        await app.deadlines.add(case, "pay", due)


@either_end
async def test_exactly_at_the_due_instant_is_in_time_and_final(app, case, clock, end, state):
    await app.deadlines.add(case, "pay", DAY, warn_at=HOUR)
    clock.advance(days=1)
    await app.deadlines.sweep()
    ended = await getattr(app.deadlines, end)(case, "pay")
    assert (ended.state, ended.ended_at) == (state, clock.now)
    clock.advance(days=1)
    await app.deadlines.sweep()
    assert await getattr(app.deadlines, end)(case, "pay") == ended
    with pytest.raises(AlreadyFinal) as refusal:
        await (app.deadlines.cancel if end == "meet" else app.deadlines.meet)(case, "pay")
    assert refusal.value.status == state
    assert (await app.cases.get(case)).status == "open"


@pytest.mark.parametrize("end", ["meet", "cancel"])
@pytest.mark.parametrize("swept", [False, True])
async def test_a_late_answer_is_a_breach_with_or_without_a_sweep(app, case, clock, end, swept):
    await app.deadlines.add(case, "pay", DAY)
    clock.advance(days=1, microseconds=1)
    if swept:
        await app.deadlines.sweep()
    breach = await getattr(app.deadlines, end)(case, "pay")
    assert breach.state == "breached"
    assert list(await app.deadlines.breached()) == [breach]
    assert (await app.cases.get(case)).status == "escalated"


async def test_a_backdated_answer_stores_the_real_time_too(app, case, clock):
    due = (await app.deadlines.add(case, "pay", DAY)).due
    clock.advance(days=5)
    await app.deadlines.meet(case, "pay", at=due)
    met = await app.deadlines.get(case, "pay")
    assert (met.state, met.ended_at, met.recorded_at) == ("met", due, clock.now)


async def test_a_backdated_answer_cannot_undo_a_breach(app, case, clock):
    await app.deadlines.add(case, "pay", DAY)
    await app.deadlines.sweep(at=clock.now + 2 * DAY)
    assert (await app.deadlines.meet(case, "pay", at=clock.now)).state == "breached"


async def test_a_breach_outlives_its_case_until_the_first_account_of_it(app, case, clock):
    await app.deadlines.add(case, "pay", DAY)
    with pytest.raises(Conflict, match="not a breach"):
        await app.deadlines.acknowledge(case, "pay", by="alice")
    clock.advance(days=2)
    await app.deadlines.sweep()
    await app.cases.close(case)
    assert (await app.deadlines.meet(case, "pay")).state == "breached"
    assert len(await app.deadlines.breached()) == 1
    at = clock.now - HOUR
    assert await app.deadlines.acknowledge(case, "pay", by="alice", note="a strike", at=at) is True
    assert await app.deadlines.acknowledge(case, "pay", by="bob", note="the rain") is False
    account = (await app.deadlines.get(case, "pay")).acknowledgement
    assert account == Acknowledgement("alice", "a strike", at, clock.now)
    assert not await app.deadlines.breached()
    assert (await app.cases.get(case)).status == "closed"


async def test_a_later_account_of_a_breach_is_kept_once_and_erased_with_its_case(app, db, clock):
    case = (await app.cases.open("claim", subject="amara")).case.id
    await app.deadlines.add(case, "pay", DAY)
    clock.advance(days=2)
    await app.deadlines.sweep()
    for by, note in [("alice", None), ("bob", "She was ill"), ("bob", "She was ill")]:
        await app.deadlines.acknowledge(case, "pay", by=by, note=note)
    later = (await app.deadlines.get(case, "pay")).later_acknowledgements
    assert later == (Acknowledgement("bob", "She was ill", clock.now, clock.now),)
    await app.erase_subject("amara")
    assert sql(db, "SELECT later_accounts FROM deadlines") == [(None,)]


@pytest.mark.parametrize("damage", ["state = 'what'", "calendar = 'abc'", f"due = {2**62}"])
async def test_a_damaged_deadline_is_corrupt_and_named(app, db, case, damage):
    await app.deadlines.add(case, "pay", DAY)
    sql(db, f"UPDATE deadlines SET {damage}")
    for attempt in (app.deadlines.list(case), app.deadlines.meet(case, "pay")):
        with pytest.raises(Corrupt, match=f"'pay' of case {case}"):
            await attempt
