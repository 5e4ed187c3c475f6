"""Tools that are effects, and tools that wait for a person."""

import asyncio
import json
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    ToolFailed,
)
from pydantic_ai.toolsets import DynamicToolset

from casework import Actor, Approval, Excluded, Invalid, Limits, RunFailed, WrongRole
from casework.integrations.pydantic_ai import Durable

from support import PATIENCE, reaches, sql, until
from support.agents import script, serve
from support.replay import finish, force_rebuilds, has_call, keep_nothing_cached

FIONA = Actor("fiona", roles=["finance"])


async def open_tasks(app, count):
    async def all_there():
        tasks = await app.tasks.list()
        return len(tasks) == count and sorted(tasks, key=lambda task: task.proposal["amount"])

    return await until(all_there)


def refunds(*amounts):
    return script([("refund", {"amount": amount}) for amount in amounts])


async def test_an_effect_waits_as_a_row_for_its_approval_and_a_denial_goes_to_the_model(
    app, db, monkeypatch
):
    keep_nothing_cached(monkeypatch)
    paid = []

    @app.effect(approval=Approval(roles=["finance"], when=lambda amount: amount > 100))
    def refund(amount: Decimal) -> str:
        paid.append(amount)
        return f"refunded {amount}"

    serve(app, refunds("19.90", 200, 900), refund)
    async with app.worker():
        run = await app.start("chat", by="sam")
        modest, large = await open_tasks(app, 2)
        await until(lambda: paid and sql(db, "SELECT owner FROM runs") == [(None,)])
    assert paid == [Decimal("19.90")]
    await app.tasks.decide(modest.id, FIONA, approved=True)
    await app.tasks.decide(large.id, FIONA, approved=False, reason="over the order's total")
    async with app.worker():
        *made, (outcome, why) = await run.result(timeout=PATIENCE)
    assert made == [["success", "refunded 19.90"], ["success", "refunded 200"]]
    assert (outcome, why) == ("denied", "This call was denied.")
    assert paid == [Decimal("19.90"), 200]


async def test_an_effect_in_doubt_stops_the_agent_until_it_is_repaired(app):
    asked, tried = [], []

    @app.effect(fails_on=ToolFailed, ignore="ctx")
    async def refund(ctx: RunContext, amount: int) -> str:
        tried.append((ctx.tool_name, amount))
        raise ToolFailed("The card has expired.") if amount == 1 else ConnectionError()

    turns = [[("refund", {"amount": amount})] for amount in (1, 2)]
    serve(app, script(*turns, asked=asked.append), refund)
    async with app.worker():
        run = await app.start("chat")
        await reaches(app, run, "needs_repair")
        assert asked == [0, 1]
        await app.runs.repair(run.id, "succeeded", result="refunded", reason="on the statement")
        answers = await run.result(timeout=PATIENCE)
    assert answers == [["failed", "The card has expired."], ["success", "refunded"]]
    assert tried == [("refund", 1), ("refund", 2)]


async def test_parallel_calls_of_an_effect_keep_to_its_lock(app):
    gate, entered = asyncio.Event(), []

    @app.effect(locks=["ledger"])
    async def refund(amount: int) -> int:
        entered.append(amount)
        await gate.wait()
        return len(entered)

    serve(app, refunds(1, 2, 3), refund)
    async with app.worker():
        run = await app.start("chat")
        await until(lambda: entered)
        await has_call(app, run, "refund", "running")
        gate.set()
        assert sorted(count for _, count in await run.result(timeout=PATIENCE)) == [1, 2, 3]


async def test_a_tools_timeout_cannot_hide_that_its_effect_happened(app, clock):
    gate, entered = asyncio.Event(), []

    @app.effect
    async def refund(amount: int) -> str:
        entered.append(amount)
        await gate.wait()
        return "refunded"

    serve(app, refunds(1), Tool(refund, timeout=5))
    async with app.worker():
        run = await app.start("chat")
        await until(lambda: entered)
        clock.advance(seconds=6)
        await has_call(app, run, "timer", "succeeded")
        gate.set()
        assert await run.result(timeout=PATIENCE) == [["success", "refunded"]]


async def test_an_effect_above_the_runs_ceiling_is_denied_to_the_model(app):
    @app.effect
    def refund(amount: int) -> None:
        pytest.fail("a read-only run made an effect")

    serve(app, refunds(1), refund)
    async with app.worker():
        run = await app.start("chat", limits=Limits(ceiling="read_only"))
        [(outcome, _)] = await run.result(timeout=PATIENCE)
    assert outcome == "denied"


async def test_an_effect_that_would_store_the_run_context_says_what_to_do(app):
    @app.effect
    def refund(context: RunContext, amount: int) -> None: ...

    serve(app, refunds(1), refund)
    with pytest.raises(RunFailed, match="give it ignore='context'"):
        await finish(app, "chat")


async def test_decorators_in_the_wrong_order_cannot_get_round_an_approval(app):
    agent = serve(app, refunds(900))

    @app.effect(approval=Approval())
    @agent.tool_plain
    def refund(amount: int) -> None:
        pytest.fail("it ran without an approval")

    with pytest.raises(RunFailed, match="undecorated function of the effect refund"):
        await finish(app, "chat")
    with pytest.raises(Invalid, match="give the agent what"):
        await agent.run("Outside a workflow too")


@pytest.mark.parametrize("marked", ["always", "by the tool"])
async def test_tools_that_the_framework_wants_approved_become_tasks(
    app, clock, monkeypatch, marked
):
    force_rebuilds(monkeypatch)
    paid = []

    async def refund(ctx: RunContext, amount: int) -> int:
        if not ctx.tool_call_approved:
            raise ApprovalRequired({"why": "large"})
        paid.append(amount)
        return amount

    tool = Tool(refund, requires_approval=marked == "always")
    serve(app, refunds("1", 2, 3, 4), tool, approvers=["finance"], approve_within=3600)
    async with app.worker():
        run = await app.start("chat", by="sam")
        approved, amended, denied, _ = await open_tasks(app, 4)
        assert (approved.kind, approved.proposal, paid) == ("tool_approval", {"amount": 1}, [])
        assert approved.evidence.get("details") == (
            None if marked == "always" else {"why": "large"}
        )
        with pytest.raises(Excluded):
            await app.tasks.decide(approved.id, Actor("sam", roles=["finance"]), approved=True)
        with pytest.raises(WrongRole):
            await app.tasks.decide(approved.id, Actor("tom"), approved=True)
        await app.tasks.decide(approved.id, FIONA, approved=True)
        await app.tasks.decide(amended.id, FIONA, approved=True, amendment={"amount": 20})
        await app.tasks.decide(denied.id, FIONA, approved=False, reason="a duplicate")
        clock.advance(hours=1)
        assert await run.result(timeout=PATIENCE) == [
            ["success", 1],
            ["success", 20],
            ["denied", "This call was denied."],
            ["denied", "Nobody approved this call in time."],
        ]
    assert sorted(paid) == [1, 20]


async def test_an_effect_stays_one_in_a_toolset_under_another_name_or_behind_a_tool(app):
    @app.effect
    def pay(amount: int) -> int:
        return amount

    async def pay_in_halves(amount: int) -> int:
        return await pay(amount // 2) + await pay(amount - amount // 2)

    tools = FunctionToolset([Tool(pay, name="send"), Tool(pay_in_halves, durable=False)], id="bank")
    model = script([("bank_send", {"amount": 1})], [("bank_pay_in_halves", {"amount": 5})])
    agent = Agent(model, name="a", toolsets=[tools.prefixed("bank")], capabilities=[Durable(app)])

    @app.workflow
    async def chat(ctx):
        return (await agent.run("Hello")).output

    assert await finish(app, chat) == '[["success", 1], ["success", 5]]'
    [run] = await app.runs.list()
    effects = [call for call in await app.runs.history(run.id) if call.kind == "effect"]
    assert [call.arguments for call in effects] == [{"amount": n} for n in (1, 2, 3)]


async def test_an_approver_amends_the_arguments_of_a_tool_that_takes_one_model(app):
    class Claim(BaseModel):
        order: str
        amount: Decimal

    def refund(claim: Claim) -> Claim:
        return claim

    model = script([("refund", {"order": "A", "amount": "19.90"})])
    serve(app, model, Tool(refund, requires_approval=True))
    async with app.worker():
        run = await app.start("chat", by="sam")
        [task] = await until(app.tasks.list)
        assert task.proposal == {"claim": {"order": "A", "amount": Decimal("19.90")}}
        less = {"order": "A", "amount": "9.90"}
        await app.tasks.decide(task.id, FIONA, approved=True, amendment={"claim": less})
        assert await run.result(timeout=PATIENCE) == [["success", less]]


async def test_an_amendment_changes_no_argument_that_the_approver_left_alone(app):
    in_cents = AfterValidator(lambda amount: amount * 100)

    def refund(amount: Annotated[int, in_cents], card: SecretStr, note: str) -> list:
        return [amount, card.get_secret_value(), note]

    model = script([("refund", {"amount": 5, "card": "4242", "note": "brokn"})])
    serve(app, model, Tool(refund, requires_approval=True))
    async with app.worker():
        run = await app.start("chat", by="sam")
        [task] = await until(app.tasks.list)
        assert task.proposal["amount"] == 500
        with pytest.raises(Invalid, match="amendment"):
            await app.tasks.decide(task.id, FIONA, approved=True, amendment=["broken"])
        amendment = {**task.proposal, "note": "broken"}
        await app.tasks.decide(task.id, FIONA, approved=True, amendment=amendment)
        assert await run.result(timeout=PATIENCE) == [["success", [500, "4242", "broken"]]]


Cents = Annotated[int, Field(gt=0), AfterValidator(lambda euros: euros * 100)]


async def test_a_tool_gets_what_the_approver_typed_and_its_validators_only_judge(app, monkeypatch):
    force_rebuilds(monkeypatch)

    class Card(BaseModel):
        number: SecretStr
        limit: Cents
        name: str

    def refund(amount: Cents, card: Card, currency: str = "EUR", days: int = Field(1, lt=9)):
        return [amount, currency, card.number.get_secret_value(), card.limit, card.name]

    card = {"number": "4242", "limit": 9, "name": "Ann"}
    model = script([("refund", {"amount": 5, "card": card, "currency": "JPY"})])
    serve(app, model, Tool(refund, requires_approval=True))

    async def refusal():
        return (await app.tasks.get(task.id)).refusal

    async with app.worker():
        run = await app.start("chat", by="sam")
        [task] = await until(app.tasks.list)
        assert "4242" not in repr(task.proposal)
        refused = [({"amount": 0}, "greater than 0"), ({"days": 9}, "less"), ({"sum": 1}, "'sum'")]
        for amendment, cause in refused:
            await app.tasks.decide(task.id, FIONA, approved=True, amendment=amendment)
            assert cause in await until(refusal)
        amendment = {"amount": 400, "card": {"name": "Bo", "number": "**********"}}
        await app.tasks.decide(task.id, FIONA, approved=True, amendment=amendment)
        assert await run.result(timeout=PATIENCE) == [["success", [400, "JPY", "4242", 900, "Bo"]]]


async def test_a_tools_args_validator_sees_the_amended_arguments(app):
    paid = []

    def refund(amount: int) -> None:
        paid.append(amount)

    def within_budget(ctx, amount):
        if amount > 100:
            raise ModelRetry("over budget")

    tool = Tool(refund, requires_approval=True, args_validator=within_budget)
    serve(app, refunds(5), tool)
    async with app.worker():
        run = await app.start("chat", by="sam")
        [task] = await until(app.tasks.list)
        await app.tasks.decide(task.id, FIONA, approved=True, amendment={"amount": 900})
        assert "over budget" in repr(await run.result(timeout=PATIENCE))
    assert paid == []


async def test_a_tools_timeout_does_not_cover_the_wait_for_approval(app, clock, monkeypatch):
    force_rebuilds(monkeypatch)

    @app.effect(approval=Approval(roles=["finance"]))
    async def refund(amount: int) -> str:
        return "refunded"

    serve(app, refunds(1), Tool(refund, timeout=5))
    async with app.worker():
        run = await app.start("chat", by="sam")
        [task] = await until(app.tasks.list)
    clock.advance(minutes=5)
    async with app.worker():
        await app.tasks.decide(task.id, FIONA, approved=True)
        assert await run.result(timeout=PATIENCE) == [["success", "refunded"]]
    assert "timer" not in [call.kind for call in await app.runs.history(run.id)]


def choosing(app, model, *tools, **options):
    """The tools are in a dynamic toolset, under a prefix."""
    chosen = DynamicToolset(lambda ctx: FunctionToolset(tools).prefixed("bank"), id="chosen")
    agent = Agent(model, name="support", toolsets=[chosen], capabilities=[Durable(app, **options)])

    @app.workflow
    async def chat(ctx):
        return json.loads((await agent.run("Help!")).output)


async def test_effects_work_in_a_dynamic_toolset(sqlite_app, monkeypatch):
    force_rebuilds(monkeypatch)
    app, paid = sqlite_app, []

    class Claim(BaseModel):
        amount: Decimal
        id: UUID = Field(default_factory=uuid4)

    @app.effect(ignore="ctx")
    async def refund(ctx: RunContext, claim: Claim, note: str) -> Decimal:
        paid.append(claim.amount)
        return claim.amount

    def credit(amount: int) -> int:
        paid.append(amount)
        return amount

    model = script(
        [("bank_refund", {"claim": {"amount": "1.10"}, "note": ""})],
        [("bank_credit", {"amount": 2})],
    )
    choosing(app, model, refund, Tool(credit, requires_approval=True), approvers=["finance"])
    async with app.worker():
        run = await app.start("chat")
        [task] = await until(app.tasks.list)
        await app.tasks.decide(task.id, FIONA, approved=True)
        assert await run.result(timeout=PATIENCE) == [["success", "1.10"], ["success", 2]]
    effects = [call.name for call in await app.runs.history(run.id) if call.kind == "effect"]
    assert (paid, effects) == ([Decimal("1.10"), 2], ["refund", "support.effect.bank_credit"])


@pytest.mark.parametrize("toolset", ["dynamic", "given to run"])
async def test_an_effects_bare_function_is_refused_in_any_toolset(sqlite_app, toolset):
    async def refund() -> None:
        pytest.fail("it ran as a plain tool")

    sqlite_app.effect(refund)
    if toolset == "dynamic":
        choosing(sqlite_app, script([("bank_refund", {})]), refund)
    else:
        agent = Agent(script([("refund", {})]), name="a", capabilities=[Durable(sqlite_app)])

        @sqlite_app.workflow
        async def chat(ctx):
            await agent.run("Help!", toolsets=[FunctionToolset([refund], durable=False)])

    with pytest.raises(RunFailed, match="undecorated function of the effect refund"):
        await finish(sqlite_app, "chat")


@pytest.mark.parametrize("toolset", ["its own", "dynamic"])
async def test_a_tool_that_is_an_effect_may_say_no_but_its_timeout_is_doubt(sqlite_app, toolset):
    async def refund() -> None:
        raise ToolFailed("The card has expired.")

    async def notify() -> None:
        await asyncio.Event().wait()

    names, asked = [("bank_" * (toolset == "dynamic")) + x for x in ("refund", "notify")], []
    model = script(*([(name, {})] for name in names), asked=asked.append)
    make = serve if toolset == "its own" else choosing
    tools = Tool(refund, timeout=PATIENCE), Tool(notify, timeout=0.01)
    make(sqlite_app, model, *tools, effects={name: {} for name in names})
    async with sqlite_app.worker():
        run = await reaches(sqlite_app, await sqlite_app.start("chat"), "needs_repair")
    calls = await sqlite_app.runs.history(run.id)
    assert [call.status for call in calls if call.kind == "effect"] == ["failed", "in_doubt"]
    assert asked == [0, 1]
