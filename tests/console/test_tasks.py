from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr, field_validator

from casework import Actor, Approval, Invalid
from casework.console import amendments, changes
from casework.tasks import amending

from support import until


@dataclass
class Payment:
    payee: str
    amount: Decimal
    note: str


async def test_the_queue_shows_what_a_person_may_decide_most_urgent_first(app, alice):
    assert "Nothing for you to decide" in (await alice.open("/tasks")).text
    low = await app.tasks.open("Low", priority="low")
    urgent = await app.tasks.open("Urgent", priority="urgent", roles=["finance"])
    others = [
        await app.tasks.open("Legal", roles=["legal"]),
        await app.tasks.open("Own", exclude=["alice"]),
    ]

    async def listed(**query):
        links = (await alice.open("/tasks", **query)).links
        return [link.removeprefix("/console/tasks/") for link in links if "/tasks/" in link]

    assert await listed() == [urgent.id, low.id]
    assert await listed(view="pending") == [urgent.id, *(task.id for task in others), low.id]


async def test_an_amendment_reaches_the_workflow_with_its_types_and_a_slip_loses_nothing(
    app, alice
):
    @app.workflow
    async def ask(ctx) -> Payment:
        payment = Payment("Mill", Decimal("1250.00"), "\nfirst\r\nsecond\u202e")
        return (await ctx.ask("Pay?", proposal=payment, evidence={"order": "PO-1"})).proposal

    async with app.worker():
        run = await app.start(ask)
        [task] = await until(app.tasks.list)
        page = await alice.open(f"/tasks/{task.id}")
        for shown in ["amount 1,250.00", "order PO-1", r"second\u202e"]:
            assert shown in page.text
        page = await alice.press(page, "approve", **{"field-1": "1,100", "reason": "Discount"})
        assert (page.status, "amount must be a number" in page.text) == (422, True)
        page = await alice.confirm(page, **{"field-1": " 1100.10 "})
        assert "Approved as amended by alice" in page.text
        assert await run.result() == Payment("Mill", Decimal("1100.10"), "\nfirst\r\nsecond\u202e")
    assert (await app.tasks.get(task.id)).decision.reason == "Discount"


async def test_an_untouched_form_amends_nothing_and_a_denial_ignores_edits(app, alice):
    proposal = {"lines": [1, 2.5, None, True, []], "text": " a\nb ", "on": date(2030, 1, 1)}
    for action, query, typed in [
        ("approve", {}, {}),
        ("approve", {"json": 1}, {}),
        ("deny", {}, {"field-0": "nonsense"}),
    ]:
        task = await app.tasks.open("Pay?", proposal=proposal)
        page = await alice.press(await alice.open(f"/tasks/{task.id}", **query), action, **typed)
        decision = (await app.tasks.get(task.id)).decision
        assert (decision.approved, decision.amended, decision.by) == (
            action == "approve",
            False,
            "alice",
        )
        assert page.actions == []


async def test_four_eyes_and_roles_hold_against_a_forged_form_and_hide_the_holder(app, person):
    task = await app.tasks.open("Pay?", roles=["finance"], exclude=["bob"])
    await app.tasks.claim(task.id, Actor("carol", ["finance"]))
    for browser, told in [
        (await person("bob"), "bob is excluded"),
        (await person("dan", ["legal"]), "needs one of the roles finance"),
    ]:
        page = await browser.forge(f"/tasks/{task.id}", "approve", by="carol", actor="carol")
        assert (page.status, told in page.text, page.actions) == (403, True, [])
        assert "carol" not in page.text
    assert (await app.tasks.get(task.id)).decision is None


async def test_whoever_comes_second_is_told_and_can_take_over(app, alice, person):
    bob, task = await person("bob"), await app.tasks.open("Pay?")
    alices, bobs = [await each.open(f"/tasks/{task.id}") for each in (alice, bob)]
    alices = await alice.press(alices, "claim")
    bobs = await bob.press(bobs, "deny")
    assert (bobs.status, "alice holds" in bobs.text, bobs.actions) == (409, True, ["take_over"])
    await bob.press(await bob.press(bobs, "take_over"), "release")
    assert "Approved." in (await alice.press(alices, "approve")).text
    assert "Approved." not in (await alice.open("/tasks")).text
    changes = [(change.action, change.by) for change in await app.tasks.history(task.id)]
    assert changes[1:] == [
        ("claimed", "alice"),
        ("taken_over", "bob"),
        ("released", "bob"),
        ("approved", "alice"),
    ]


async def test_the_approval_of_an_effect_shows_its_arguments_and_offers_no_amendment(app, alice):
    @app.effect(approval=Approval(roles=["finance"]))
    async def pay(amount: int) -> int:
        return amount

    @app.workflow
    async def settle(ctx) -> int:
        return await pay(10)

    async with app.worker():
        run = await app.start(settle, by="bob")
        [task] = await until(app.tasks.list)
        page = await alice.open(f"/tasks/{task.id}")
        assert ("amount 10" in page.text, "Amend" in page.text) == (True, False)
        assert (await alice.press(page, "approve", **{"field-0": "900"})).status == 422
        await alice.press(page, "approve")
        assert await run.result() == 10


@pytest.mark.parametrize(
    ("original", "typed", "meant"),
    [
        (3, "4", 4),
        (3, "4.5", 4.5),
        (1.5, "2", 2.0),
        (Decimal("1.00"), "19.90", Decimal("19.90")),
        (Decimal("1.00"), "1,019.90", Decimal("1019.90")),
        ("007", "008", "008"),
        (True, "false", False),
        (None, '"now set"', "now set"),
        (date(2030, 1, 1), "2030-02-03", date(2030, 2, 3)),
        (3, "1_000", Invalid),
        (Decimal(1), "NaN", Invalid),
        (date(2030, 1, 1), "03/02/2030", Invalid),
        (datetime(2030, 1, 1, tzinfo=UTC), "2030-01-02T10:00", Invalid),
        (None, "unquoted", Invalid),
    ],
)
def test_a_field_is_read_as_the_kind_of_value_that_it_held(original, typed, meant):
    def amend():
        return amendments.amended({"a": [original]}, {"field-0": typed}, as_json=False)

    if meant is Invalid:
        with pytest.raises(Invalid, match=r"a\[0\]"):
            amend()
    else:
        assert repr(amend()) == repr({"a": [meant]})


@pytest.mark.parametrize(
    ("typed", "shown", "warning"),
    [
        ("125000", "125,000", "That is about 100 times more."),
        ("-1000", "-1,000", "It is now negative."),
        ("1,100", "1,100", "It is no longer a plain number."),
    ],
)
def test_an_amount_that_is_text_gets_its_separators_and_warnings_too(typed, shown, warning):
    assert changes.between({"amount": "1250.00"}, {"amount": typed}) == [
        ("amount", "1,250.00", shown, warning)
    ]


def test_amending_to_null_is_refused_rather_than_approving_the_original():
    with pytest.raises(Invalid, match="deny it instead"):
        amendments.amended({"amount": 900}, {"proposal": "null"}, as_json=True)


async def test_an_input_gate_asks_for_each_property_and_stays_open_after_a_bad_answer(app, alice):
    members = {
        "code": {"type": "string"},
        "days": {"type": "integer", "maximum": 30},
        "urgent": {"type": "boolean"},
        "way": {"enum": ["post", "email"]},
    }
    schema = {"type": "object", "properties": members, "required": ["days"]}
    await app.graphs.deploy({"name": "ask", "nodes": {"gate": {"input": {"schema": schema}}}})
    async with app.worker():
        run = await app.start("ask")
        [task] = await until(app.tasks.list)
        page = await alice.open(f"/tasks/{task.id}")
        choices = [each["value"] for each in page.all("option") if each]
        assert choices == ["true", "false", '"post"', '"email"']
        numbered = {member: f"answer-{number}" for number, member in enumerate(members)}
        page = await alice.press(
            page, "approve", **{numbered["code"]: "007", numbered["days"]: "31"}
        )
        assert (page.status, "maximum of 30" in page.text) == (422, True)
        page = await alice.press(
            page, "approve", **{numbered["days"]: "3", numbered["way"]: '"post"'}
        )
        assert "Answered by alice" in page.text
        assert await run.result() == {"code": "007", "days": 3, "way": "post"}


class Login(BaseModel):
    user: str
    password: SecretStr
    key: SecretBytes

    @field_validator("user")
    @classmethod
    def not_root(cls, user):
        if user == "root":
            raise ValueError("root may not log in")
        return user


@pytest.mark.parametrize(
    ("query", "edits", "password"),
    [
        ({}, {"field-0": "bob"}, "tulip4417"),
        ({}, {"field-0": "bob", "field-1": "rose"}, "rose"),
        ({"json": 1}, {"proposal": '{"user": "bob", "password": "**********"}'}, "tulip4417"),
    ],
)
async def test_a_secret_is_masked_and_changes_only_if_it_is_typed_over(
    app, alice, query, edits, password
):
    @app.workflow
    async def ask(ctx) -> Login:
        login = Login(user="ann", password="tulip4417", key=b"k3y-9")
        return (await ctx.ask("Log in?", proposal=login)).proposal

    async with app.worker():
        run = await app.start(ask)
        [task] = await until(app.tasks.list)
        pages = [await alice.open(f"/tasks/{task.id}", **query)]
        pages.append(await alice.confirm(pages[0], **edits))
        assert await run.result() == Login(user="bob", password=password, key=b"k3y-9")
    pages.append(await alice.open(f"/runs/{run.id}"))
    assert not [page for page in pages if "tulip4417" in page.text or "k3y-9" in page.text]


async def test_a_task_that_is_open_again_says_why(app, alice, monkeypatch):
    monkeypatch.setattr(amending, "_at_hand", lambda proposal: {})

    @app.workflow
    async def ask(ctx):
        await ctx.ask("Log in?", proposal=Login(user="ann", password="x1", key=b"k"))

    async with app.worker():
        await app.start(ask)
        [task] = await until(app.tasks.list)
        await alice.confirm(await alice.open(f"/tasks/{task.id}"), **{"field-0": "root"})
        await until(app.tasks.list)
    assert "root may not log in" in (await alice.open(f"/tasks/{task.id}")).text


async def test_one_of_several_approvers_cannot_approve_an_amendment_unseen(app, alice):
    task = await app.tasks.open("Pay?", proposal={"amount": 100}, count=3)
    page = await alice.open(f"/tasks/{task.id}")
    await app.tasks.decide(task.id, Actor("bob"), approved=True, amendment={"amount": 100, "x": 1})
    assert "has changed since you read it" in (await alice.press(page, "approve")).text
    page = await alice.open(f"/tasks/{task.id}")
    assert "1 of 3: bob" in page.text
    assert "It needs 1 more" in (await alice.press(page, "approve")).text
    assert (await app.tasks.get(task.id)).approvers == ("bob", "alice")
