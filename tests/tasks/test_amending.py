import asyncio
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID, uuid4

import pytest
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    SecretBytes,
    SecretStr,
    field_validator,
    model_validator,
)

from casework import Invalid, NotPending, codec
from casework.codec import values
from casework.engine.calls.task import AskRequest
from casework.tasks import amending

from support import PATIENCE, reaches, until
from support.matters import ALICE, BOB, task_of
from support.replay import force_rebuilds

T = TypeVar("T")
MASK = "**********"


@dataclass
class Payee:
    name: str


@dataclass
class SepaPayee(Payee):
    iban: str = ""


@dataclass
class Payment:
    amount: Decimal
    payee: Payee
    currency: str = "EUR"
    tags: dict[str, int] = field(default_factory=dict)
    reference: str = field(init=False, default="")


def payment(amount="900", **changes):
    made = Payment(Decimal(amount), SepaPayee("Acme", "DE89"), "JPY", {"a": 1, "b": 2})
    made = replace(made, **changes)
    made.reference = "RF18"
    return made


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Refund(BaseModel):
    cents: int = Field(alias="amountCents", gt=0)
    note: str = ""
    speed: Speed = Speed.SLOW
    on: date = date(2026, 1, 1)
    id: UUID = Field(default_factory=uuid4)

    @field_validator("cents", mode="before")
    @classmethod
    def from_euros(cls, euros):
        return round(euros * 100)

    @field_validator("note")
    @classmethod
    def polite(cls, note):
        if "!" in note:
            raise ValueError("no shouting")
        return note.upper()


REFUND = Refund(amountCents=12, note="draft")


def refund(**changes):
    return REFUND.model_copy(update=changes)


@dataclass
class Line:
    count: int
    price: int
    total: int = field(init=False)

    def __post_init__(self):
        self.total = self.count * self.price


class Invoice(BaseModel):
    net: int
    gross: int = 0
    note: str = ""

    @model_validator(mode="after")
    def add_tax(self):
        self.gross = self.net * 2
        return self


class Box(BaseModel, Generic[T]):
    model_config = ConfigDict(frozen=True)
    label: str
    items: list[T]


class Amounts(RootModel[list[Decimal]]):
    pass


class Card(BaseModel):
    number: str


class Order(BaseModel):
    paid_by: Card | SepaPayee


class Span(NamedTuple):
    first: int
    last: int


class Login(BaseModel):
    user: str
    password: SecretStr
    key: SecretBytes = SecretBytes(b"k3y")
    spare: SecretStr | None = None

    @field_validator("password")
    @classmethod
    def long_enough(cls, password):
        if len(password) < 6:
            raise ValueError(f"{password.get_secret_value()} is too short")
        return password


def login(**changes):
    return Login(**{"user": "ann", "password": "tulip4417"} | changes)


def as_json(value):
    return values.from_json(values.to_json(codec.plain(codec.encode(value, None, "it"), "it")))


ACME, ZED = SepaPayee("Acme", "DE89"), Payee("Zed")
TAKEN = [
    (payment(), {"amount": 800}, payment("800")),
    (payment(), as_json(payment("800.10")), payment("800.10")),
    (payment(), {"payee": {"name": "B"}}, payment(payee=SepaPayee("B", "DE89"))),
    (payment(), {"payee": ZED}, payment(payee=ZED)),
    (payment(), {"tags": {"a": 5}}, payment(tags={"a": 5})),
    (REFUND, as_json(REFUND) | {"note": "checked"}, refund(note="checked")),
    (REFUND, {"amountCents": 800}, refund(cents=800)),
    (REFUND, {"speed": "fast", "on": "2026-02-03"}, refund(speed=Speed.FAST, on=date(2026, 2, 3))),
    (REFUND, refund(cents=5), refund(cents=5)),
    (Line(2, 5), {"count": 3, "total": 15}, Line(3, 5)),
    (Invoice(net=5), {"note": "ok"}, Invoice(net=5, note="ok")),
    (Invoice(net=5), {"net": 6, "gross": 12}, Invoice(net=6)),
    (
        Box[Payee](label="a", items=[ZED, ACME]),
        {"items": [as_json(ACME), {"name": "New"}]},
        Box[Payee](label="a", items=[ACME, Payee("New")]),
    ),
    ([REFUND], [as_json(REFUND) | {"note": "x"}], [refund(note="x")]),
    (Order(paid_by=Card(number="1")), {"paid_by": as_json(ACME)}, Order(paid_by=ACME)),
    ({"span": Span(1, 2), "n": 1}, {"span": [1, 2], "n": 2}, {"span": Span(1, 2), "n": 2}),
    (Amounts([1]), ["2.50"], Amounts(["2.50"])),
    ({"a": Decimal(1), "b": 2}, {"a": "1.10"}, {"a": Decimal("1.10")}),
    ({"r": REFUND}, {"r": {"cents": 7}}, {"r": refund(cents=7)}),
    (login(), as_json(login()) | {"user": "bob"}, login(user="bob")),
    (login(), {"password": "rose9000", "spare": "iris"}, login(password="rose9000", spare="iris")),
    ({"pin": SecretStr("1234"), "n": 1}, {"pin": MASK, "n": 2}, {"pin": SecretStr("1234"), "n": 2}),
]
REFUSED = [
    (payment(), {"ammount": 1}, "names 'ammount'"),
    (payment(), {"amount": "a lot"}, "amount"),
    (REFUND, {"cents": 0}, "greater than 0|minimum of 0"),
    (REFUND, {"note": "no!"}, "no shouting"),
    (Order(paid_by=ACME), {"paid_by": {"nme": "B"}}, "nme"),
    (Line(2, 5), {"count": 3}, r"total is derived .* 15"),
    (Line(2, 5), {"total": 3}, r"total is derived .* 10"),
    (Invoice(net=5), {"net": 6}, r"gross is derived .* 12"),
    (login(), {"spare": MASK}, "mask with no secret"),
    (login(), {"password": "rose"}, r"\*{10} is too short"),
]


@pytest.fixture(params=["with the classes", "without them"])
def decide(request, app, monkeypatch):
    async def decide(task, amendment, approved=True):
        with monkeypatch.context() as patched:
            if request.param == "without them":
                patched.setattr(amending, "_at_hand", lambda proposal: {})
            return await app.tasks.decide(task.id, ALICE, approved=approved, amendment=amendment)

    return decide


@pytest.fixture
def without_classes(monkeypatch):
    monkeypatch.setattr(amending, "_at_hand", lambda proposal: {})


@pytest.fixture(autouse=True)
def rebuilding(monkeypatch):
    force_rebuilds(monkeypatch)


def ask_about(app, proposals, **options):
    """Gives what each run was told, in its last replay."""
    told = {}

    @app.workflow
    async def asker(ctx, n: int = 0):
        told[n] = await ctx.ask("Pay?", proposal=proposals[n], **options)
        await ctx.record("done", n)

    return told


async def reopened(app, task):
    async def refused():
        again = await app.tasks.get(task.id)
        return again.refusal and again

    return await until(refused)


async def test_an_amendment_changes_only_what_was_amended(app, decide):
    told = ask_about(app, [case[0] for case in TAKEN])
    async with app.worker():
        runs = [await app.start("asker", n) for n in range(len(TAKEN))]
        for n, (_, amendment, meant) in enumerate(TAKEN):
            await decide(await task_of(app, runs[n]), amendment)
            await runs[n].result(PATIENCE)
            assert (told[n].proposal, repr(told[n].proposal)) == (meant, repr(meant))


async def test_a_refused_amendment_leaves_the_task_open_and_names_the_cause(app, decide):
    told = ask_about(app, [case[0] for case in REFUSED])
    async with app.worker():
        for n, (proposal, amendment, cause) in enumerate(REFUSED):
            run = await app.start("asker", n)
            task = await task_of(app, run)
            with pytest.raises(Invalid, match=cause):  # noqa: PT012 - now, or by the worker
                await decide(task, amendment)
                raise Invalid((await reopened(app, task)).refusal)
            done = await app.tasks.decide(task.id, BOB, approved=True)
            await run.result(PATIENCE)
            assert (told[n].proposal, told[n].by, done.refusal) == (proposal, "bob", None)


async def test_a_reopened_task_shows_in_its_history_and_not_in_the_runs(app, without_classes):
    told = ask_about(app, [REFUND])
    async with app.worker():
        run = await app.start("asker", 0)
        task = await task_of(app, run)
        await app.tasks.decide(task.id, ALICE, approved=True, amendment={"note": "no!"})
        again = await reopened(app, task)
        await reaches(app, run, "waiting", task.id)
    assert (again.state, again.holder, again.decision, told) == ("open", None, None, {})
    assert [*await app.tasks.list()] == [again]
    actions = [change.action for change in await app.tasks.history(task.id)]
    assert actions == ["opened", "approved", "reopened"]
    assert [call.status for call in await app.runs.history(run.id)] == ["waiting"]


async def test_a_refused_amendment_does_not_let_the_original_go_ahead_unattended(
    app, clock, without_classes
):
    told = ask_about(app, [REFUND], due=60, on_expiry="proceed", unattended=True)
    async with app.worker():
        run = await app.start("asker", 0)
        task = await task_of(app, run)
        await app.tasks.decide(task.id, ALICE, approved=True, amendment={"note": "no!"})
        await reopened(app, task)
        clock.advance(minutes=2)
        await run.result(PATIENCE)
    assert (told[0].approved, told[0].expired) == (False, True)


async def test_a_denial_stands_though_its_amendment_is_refused(app, without_classes):
    told = ask_about(app, [REFUND])
    async with app.worker():
        run = await app.start("asker", 0)
        task = await task_of(app, run)
        await app.tasks.decide(task.id, ALICE, approved=False, amendment={"note": "no!"})
        await run.result(PATIENCE)
    assert (told[0].approved, told[0].amended, told[0].proposal) == (False, False, REFUND)


async def test_a_task_that_its_run_gives_up_on_is_not_left_open(app, clock, without_classes):
    @app.workflow
    async def impatient(ctx):
        try:
            await asyncio.wait_for(ctx.ask("Pay?", proposal=REFUND), 60)
        except TimeoutError:
            await ctx.sleep(3600)

    async with app.worker():
        run = await app.start(impatient)
        task = await task_of(app, run)
        await reaches(app, run, "waiting", task.id)
    await app.tasks.decide(task.id, ALICE, approved=True, amendment={"note": "no!"})
    clock.advance(minutes=2)

    async def sleeps():
        return len(await app.runs.history(run.id)) == 3

    async with app.worker():
        await until(sleeps)
    assert await app.tasks.backlog() == 0


async def test_a_replay_asks_no_validator_about_an_amendment(app):
    most = [100]

    class Capped(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def within(cls, amount):
            if amount > most[0]:
                raise ValueError("too much")
            return amount

    @app.workflow
    async def asker(ctx):
        decision = await ctx.ask("Pay?", proposal=Capped(amount=1))
        await ctx.ask("Sure?")
        return decision.proposal.amount

    async with app.worker():
        run = await app.start(asker)
        task = await task_of(app, run)
        await app.tasks.decide(task.id, ALICE, approved=True, amendment={"amount": 90})
        [second] = await until(app.tasks.list)
        most[0] = 10
        await app.tasks.decide(second.id, ALICE, approved=True)
        assert await run.result(PATIENCE) == 90


async def test_an_amendment_that_format_1_recorded_replays_as_it_was_taken(app, monkeypatch):
    @app.workflow
    async def asker(ctx):
        decision = await ctx.ask("Pay?", proposal=payment())
        await ctx.ask("Sure?")
        return decision.proposal.currency

    with monkeypatch.context() as format_1:
        format_1.setattr(amending, "outcome", lambda row, amendment, approved: amendment.tree)
        format_1.delattr(AskRequest, "vet")
        async with app.worker():
            run = await app.start(asker)
            task = await task_of(app, run)
            whole = {"amount": 8, "payee": {"name": "Acme"}}
            await app.tasks.decide(task.id, ALICE, approved=True, amendment=whole)
            [second] = await until(app.tasks.list)
    await app.tasks.decide(second.id, ALICE, approved=True)
    async with app.worker():
        assert await run.result(PATIENCE) == "EUR"


class Claim(BaseModel):
    refunds: list[Refund] = []


@pytest.mark.anyio
async def test_a_decision_can_be_repeated_though_its_amendment_draws_a_default(app):
    task = await app.tasks.open("Refund?", proposal=Claim())

    async def decide(actor=ALICE, cents=5, approved=True):
        amendment = {"refunds": [{"cents": cents}]}
        return await app.tasks.decide(task.id, actor, approved=approved, amendment=amendment)

    assert await decide() == await decide()
    for other in ({"actor": BOB}, {"cents": 6}, {"approved": False}):
        with pytest.raises(NotPending):
            await decide(**other)
