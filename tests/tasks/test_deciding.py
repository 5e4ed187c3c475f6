from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import pytest

from casework import (
    Actor,
    AlreadyClaimed,
    Conflict,
    Corrupt,
    Excluded,
    Invalid,
    NotFound,
    NotHolder,
    NotPending,
    WrongRole,
)

from support import sql
from support.matters import ALICE, BOB, BOSS, DAY, new_case


@dataclass
class Payment:
    to: str
    amount: Decimal


@pytest.fixture
async def task(app):
    proposal = Payment("ACME", Decimal(10))
    return (await app.tasks.open("Pay?", proposal=proposal, roles=["finance"], exclude=["eve"])).id


async def test_a_task_keeps_all_that_it_was_given(app, clock):
    given = {
        "kind": "payment",
        "proposal": {"amount": Decimal("1.50")},
        "evidence": ["scan.pdf"],
        "confidence": 0.75,
        "cost": Decimal("0.10"),
        "roles": ("finance",),
        "exclude": ("eve",),
        "priority": "high",
        "due": clock.now + DAY,
        "on_expiry": "escalate",
        "escalate_to": ("director",),
    }
    case = await new_case(app)
    task = await app.tasks.open("Pay?", case=case, **given)
    assert {name: getattr(task, name) for name in given} == given
    assert (task.summary, task.case_id, task.run_id) == ("Pay?", case, None)
    assert (task.state, task.holder, task.decision) == ("open", None, None)
    assert await app.tasks.get(task.id) == task


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"priority": "asap"}, "priority"),
        ({"confidence": 80}, "from 0 to 1"),
        ({"cost": -1}, "cost"),
        ({"due": datetime(2031, 1, 1)}, "time zone"),
        ({"exclude": [None]}, "exclude"),
        ({"on_expiry": "escalate"}, "needs a due"),
        ({"on_expiry": "proceed", "due": DAY}, "unattended=True"),
        ({"escalate_to": ["director"], "due": DAY}, "on_expiry='escalate'"),
        ({"proposal": object()}, "proposal"),
    ],
)
async def test_bad_options_name_their_cause_and_open_nothing(app, options, cause):
    with pytest.raises(Invalid, match=cause):
        await app.tasks.open("Pay?", **options)
    assert await app.tasks.backlog() == 0


async def test_without_roles_anyone_decides_who_is_not_excluded(app):
    task = await app.tasks.open("Pay?", exclude="alice")
    with pytest.raises(Excluded):
        await app.tasks.claim(task.id, ALICE)
    assert (await app.tasks.decide(task.id, Actor("a"), approved=True)).decision.by == "a"


@pytest.mark.parametrize("way", ["claim", "take_over", "decide"])
async def test_refusals_come_in_order_and_tell_outsiders_nothing(app, task, way):
    options = {"claim": {}, "take_over": {"holder": "carl"}, "decide": {"approved": True}}[way]

    async def refusal(actor, id=task):
        with pytest.raises((NotFound, Excluded, WrongRole, NotPending, AlreadyClaimed)) as caught:
            await getattr(app.tasks, way)(id, actor, **options)
        if caught.type is not AlreadyClaimed:
            assert "alice" not in f"{caught.value} {vars(caught.value)}"
        return caught.type

    people = [Actor("eve"), Actor("eve", roles=["finance"]), BOSS, BOB]
    assert await refusal(people[0], "none") is NotFound
    await app.tasks.claim(task, ALICE)
    assert [await refusal(each) for each in people] == [*[Excluded] * 2, WrongRole, AlreadyClaimed]
    await app.tasks.decide(task, ALICE, approved=True)
    assert [await refusal(each) for each in people] == [*[Excluded] * 2, WrongRole, NotPending]
    assert len(await app.tasks.history(task)) == 3


async def test_only_the_holder_releases_and_the_task_is_then_back_in_the_queue(app, task):
    with pytest.raises(NotHolder):
        await app.tasks.release(task, ALICE)
    claimed = await app.tasks.claim(task, ALICE)
    assert (claimed.state, claimed.holder) == ("claimed", "alice")
    with pytest.raises(NotHolder):
        await app.tasks.release(task, BOB)
    assert await app.tasks.claim(task, ALICE) == claimed
    assert not await app.tasks.list(actor=BOB)
    released = await app.tasks.release(task, ALICE)
    assert (released.state, released.holder) == ("open", None)
    assert list(await app.tasks.list(actor=BOB)) == [released]


async def test_taking_over_names_the_holder_and_is_recorded(app, task):
    with pytest.raises(Conflict, match="no longer holds"):
        await app.tasks.take_over(task, BOB, holder="alice")
    await app.tasks.claim(task, ALICE)
    for _ in "12":
        assert (await app.tasks.take_over(task, BOB, holder="alice")).holder == "bob"
    with pytest.raises(AlreadyClaimed):
        await app.tasks.decide(task, ALICE, approved=True)
    changes = [(each.action, each.by, each.displaced) for each in await app.tasks.history(task)]
    assert changes[1:] == [("claimed", "alice", None), ("taken_over", "bob", "alice")]


async def test_a_decision_is_final_and_only_the_same_one_can_be_repeated(app, task, clock):
    verdict = {"approved": True, "reason": "less", "amendment": Payment("ACME", Decimal(9))}
    decided = await app.tasks.decide(task, ALICE, **verdict)
    decision = decided.decision
    assert (decided.state, decision.by, decision.reason) == ("decided", "alice", "less")
    assert (decision.approved, decision.amended, decision.expired) == (True, True, False)
    assert (decision.proposal["amount"], decided.proposal["amount"]) == (9, 10)
    clock.advance(days=1)
    assert await app.tasks.decide(task, ALICE, **verdict) == decided
    for attempt in [
        app.tasks.decide(task, BOB, **verdict),
        app.tasks.decide(task, ALICE, **verdict | {"approved": False}),
        app.tasks.decide(task, ALICE, **verdict | {"reason": "other"}),
        app.tasks.decide(task, ALICE, **verdict | {"amendment": None}),
        app.tasks.release(task, ALICE),
        app.tasks.cancel(task),
    ]:
        with pytest.raises(NotPending):
            await attempt
    with pytest.raises(TypeError, match=r"decision\.approved"):
        bool(decision)


@pytest.mark.parametrize(
    "verdict",
    [
        {"approved": "no"},
        {"approved": True, "amendment": "less"},
        {"approved": True, "amendment": {"too": "ACME"}},
        {"approved": True, "amendment": {"to": "ACME", "amount": "a lot"}},
    ],
)
async def test_a_verdict_that_does_not_fit_leaves_no_trace(app, task, verdict):
    before = await app.tasks.get(task)
    with pytest.raises(Invalid):
        await app.tasks.decide(task, ALICE, **verdict)
    assert await app.tasks.get(task) == before
    assert len(await app.tasks.history(task)) == 1


async def test_an_amendment_is_held_to_the_schema_where_the_class_is_not_loaded(app, db, task):
    [(content,)] = sql(db, "SELECT content FROM tasks")
    sql(db, "UPDATE tasks SET content = ?", content.replace(b"test_deciding", b"elsewhere"))
    with pytest.raises(Invalid, match="not of type 'string'"):
        await app.tasks.decide(task, ALICE, approved=True, amendment={"to": 5})
    done = await app.tasks.decide(task, ALICE, approved=True, amendment={"to": "X", "amount": 1})
    assert done.decision.proposal == {"to": "X", "amount": 1}


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("state", "what"),
        ("on_expiry", "what"),
        ("rank", 9),
        ("due", 2**62),
        ("content", b"{"),
        ("content", b"[]"),
        ("audience", "{}"),
        ("audience", '{"roles": null, "exclude": [], "escalate_to": []}'),
        ("audience", '{"roles": [], "exclude": "eve", "escalate_to": []}'),
        ("decision", b"{}"),
    ],
)
async def test_a_damaged_task_is_corrupt_and_named(app, db, task, column, value):
    sql(db, f"UPDATE tasks SET {column} = ?", value)
    for attempt in (app.tasks.get(task), app.tasks.claim(task, ALICE)):
        with pytest.raises(Corrupt, match=task):
            await attempt
