"""What an agent's run records, and what a replay of it sees."""

import asyncio
import threading
from dataclasses import replace
from decimal import Decimal
from functools import partial
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field
from pydantic_ai import (
    Agent,
    FunctionToolset,
    ModelHTTPError,
    ModelResponse,
    ModelRetry,
    RequestUsage,
    RunContext,
    TextPart,
)
from pydantic_ai.exceptions import ModelRequestRejectedError
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import DynamicToolset

from casework import App, Invalid, Limits, RunFailed, current_call
from casework.integrations.pydantic_ai import Durable

from support import PATIENCE, reaches, sql, until
from support.agents import script, serve
from support.replay import Witness, finish, force_rebuilds, keep_nothing_cached


class Refund(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    amount: int


@pytest.mark.parametrize("use", ["argument", "output"])
async def test_a_factory_that_fills_in_a_models_answer_is_refused_before_it_pays(app, use):
    paid = []

    @app.effect
    async def pay(refund: Refund) -> None:
        paid.append(refund)

    options = {"tools": [pay]} if use == "argument" else {"output_type": Refund}
    agent = Agent("test", name="clerk", capabilities=[Durable(app)], **options)

    @app.workflow
    async def refund(ctx):
        await pay((await agent.run("Refund me")).output)

    async with app.worker():
        await reaches(app, await app.start(refund), "needs_repair", "the factory of Refund.id")
    assert paid == []


def echo(messages, _):
    return ModelResponse([TextPart(messages[-1].parts[-1].content)])


async def test_model_requests_and_tools_are_steps_that_a_replay_does_not_repeat(app, monkeypatch):
    force_rebuilds(monkeypatch)
    asked, looked_up, witness = [], [], Witness()

    def look_up(order: str) -> dict:
        looked_up.append((order, threading.current_thread() is threading.main_thread()))
        assert current_call().attempt == 1
        if order == "?":
            raise ModelRetry("Which order?")
        return {"order": order}

    model = script(
        [("look_up", {"order": "A"}, "c1"), ("look_up", {"order": "?"})], asked=asked.append
    )
    agent = serve(app, model, look_up)

    @agent.instructions
    def plain_function(ctx: RunContext):
        witness.saw((ctx.run_id, ctx.conversation_id))
        return "Be kind."

    async with app.worker():
        run = await app.start("chat")
        answers = await run.result(timeout=PATIENCE)
    assert answers[0] == ["success", {"order": "A"}]
    assert (asked, sorted(looked_up)) == ([0, 1], [("?", False), ("A", False)])
    assert len(witness.lives(run)) > 3
    assert len(set(witness.story(run))) == 1

    first, tool, retried, last = calls = await app.runs.history(run.id)
    assert {(call.kind, call.label) for call in calls} == {("step", "agent:support")}
    assert (first.name, tool.name) == ("support.model", "support.tool.look_up")
    assert (first.result["prompt"], last.result["prompt"]) == ("Help!", None)
    assert first.result["response"]["usage"]["input_tokens"] == 100
    assert first.result["response"]["parts"][0]["args"] == {"order": "A"}
    assert (tool.result["tool_call_id"], tool.result["answer"]["result"]) == ("c1", {"order": "A"})
    assert retried.result["answer"]["message"] == "Which order?"


async def test_agents_that_run_side_by_side_keep_their_own_answers(app, monkeypatch):
    force_rebuilds(monkeypatch)

    def whose(ctx: RunContext[int]) -> int:
        return ctx.deps

    model = script([("whose", {}, "the same id")])
    agent = Agent(model, name="support", tools=[whose], capabilities=[Durable(app)])

    @app.workflow
    async def many(ctx):
        results = await asyncio.gather(*(agent.run("the same prompt", deps=n) for n in range(3)))
        assert len({result.run_id for result in results}) == 3
        return [result.output for result in results]

    assert await finish(app, many) == [f'[["success", {n}]]' for n in range(3)]


async def test_new_instructions_strand_nothing_but_another_prompt_does(app, monkeypatch):
    keep_nothing_cached(monkeypatch)
    agent = Agent(FunctionModel(echo), capabilities=[Durable(app, name="support")])
    wording = {"user_prompt": "Hello", "instructions": "Be kind."}

    @app.workflow
    async def chat(ctx, name: str):
        said = await agent.run(**wording)
        await ctx.wait_for(name)
        return said.output

    async with app.worker():
        runs = [await app.start(chat, name) for name in ("first", "second")]
        for run, name in zip(runs, ("first", "second"), strict=True):
            await reaches(app, run, "waiting", name)
    async with app.worker():
        wording["instructions"] = "Be brief."
        await app.events.send("first")
        assert await runs[0].result(timeout=PATIENCE) == "Hello"
        wording["user_prompt"] = "Goodbye"
        await app.events.send("second")
        await reaches(app, runs[1], "needs_repair", "support.model")


async def test_a_request_is_retried_when_the_provider_asks_and_a_rejected_one_is_not(app, clock):
    errors = [
        ModelHTTPError(429, "m", headers={"retry-after": "90"}),
        ModelHTTPError(503, "m"),
        ModelHTTPError.for_category(ModelRequestRejectedError, status_code=400, model_name="m"),
    ]

    async def refuse(*_):
        raise errors[current_call().attempt - 1]

    agent = Agent(FunctionModel(refuse), name="support", capabilities=[Durable(app, retries=9)])

    @app.workflow
    async def chat(ctx):
        try:
            await agent.run("Hello")
        except ModelHTTPError as error:
            return error.status_code

    async with app.worker():
        run = await app.start(chat)
        for attempts, seconds in ((1, 90), (2, 2)):
            call = await until(partial(awaits_retry, app, run, attempts))
            assert (call.due - clock()).total_seconds() == seconds
            clock.advance(seconds=seconds)
        assert await run.result(timeout=PATIENCE) == 400


async def awaits_retry(app, run, attempts):
    calls = await app.runs.history(run.id)
    return calls and sum(bool(each.ended_at) for each in calls[0].attempts) == attempts and calls[0]


async def test_priced_tokens_count_against_the_spend_limit(app):
    asked = []
    model = script(*[[("noop", {})]] * 3, asked=asked.append)

    def noop(): ...

    serve(app, model, noop, price=lambda response: response.usage.input_tokens * Decimal("0.01"))
    async with app.worker():
        run = await app.start("chat", limits=Limits(spend=2))
        assert (await reaches(app, run, "paused")).spent == 2
        assert asked == [0, 1]
        await app.runs.raise_limit(run.id, "spend", old=2, new=9, reason="a hard case")
        await run.result(timeout=PATIENCE)
    assert (await app.runs.get(run.id)).spent == 4


async def test_an_agent_inside_a_tool_adds_its_tokens_and_cost_once(app, monkeypatch):
    force_rebuilds(monkeypatch)

    def costly(*_):
        usage = RequestUsage(input_tokens=7, cost=Decimal("0.25"))
        return ModelResponse([TextPart("42")], usage=usage)

    expert = Agent(FunctionModel(costly), name="expert", capabilities=[Durable(app)])

    async def consult(ctx: RunContext) -> str:
        return (await expert.run("Well?", usage=ctx.usage)).output

    agent = serve(app, script([("consult", {})] * 2), consult)

    @app.workflow
    async def count(ctx):
        return (await agent.run("Help!")).usage.input_tokens, await ctx.spent()

    assert await finish(app, count) == (100 + 7 + 7 + 100, Decimal("0.50"))


async def test_without_a_price_each_response_costs_what_pydantic_ai_estimates(sqlite_db):
    usage = RequestUsage(input_tokens=1000, output_tokens=100)
    poor, good = (
        ModelResponse([TextPart(text)], usage=replace(usage), provider_name="openai")
        for text in "01"
    )

    def is_poor(response: ModelResponse) -> bool:
        return response.text == "0"

    models = [FunctionModel(lambda *_, r=r: r, model_name="gpt-4o") for r in (poor, good)]
    async with App(sqlite_db) as app, app.worker():
        serve(app, FallbackModel(*models, fallback_on=is_poor))
        assert await (run := await app.start("chat")).result(timeout=PATIENCE) == 1
        assert (await app.runs.get(run.id)).spent == 2 * good.cost().total_price > 0


async def test_a_dynamic_toolset_is_opened_and_closed_only_inside_steps(app):
    events = []

    class Connected(FunctionToolset):
        async def __aenter__(self):
            events.append(("open", current_call().key))
            return self

        async def __aexit__(self, *_):
            events.append(("close", current_call().key))

    def ping() -> str:
        return "pong"

    tools = DynamicToolset(lambda _: Connected([ping]), id="remote", per_run_step=False)
    agent = Agent(script([("ping", {})]), name="a", toolsets=[tools], capabilities=[Durable(app)])

    @app.workflow
    async def chat(ctx):
        return (await agent.run("Hello")).output

    assert await finish(app, chat) == '[["success", "pong"]]'
    assert events == [(what, key) for _, key in events[::2] for what in ("open", "close")]


async def test_tools_that_would_escape_the_journal_are_refused(app):
    agent = serve(app, script())

    @app.workflow
    async def chat_with_more(ctx):
        await agent.run("Hello", toolsets=[FunctionToolset([lambda: None], id="late")])

    with pytest.raises(RunFailed, match="cannot be added at runtime"):
        await finish(app, chat_with_more)


async def test_outside_a_workflow_an_agent_is_unchanged_and_an_effect_is_refused(sqlite_db):
    app = App(sqlite_db)

    @app.step
    def look_up() -> str:
        return "found"

    @app.effect
    def refund() -> None: ...

    agent = serve(app, script([("look_up", {})]), look_up, refund)
    assert (await agent.run("Hello")).output == '[["success", "found"]]'
    with pytest.raises(Invalid, match="outside a workflow"):
        await agent.run("Hello", model=script([("refund", {})]))


@pytest.mark.parametrize(
    "options",
    [
        {"effects": {"a": {"chek": 1}}},
        {"retries": -1},
        {"price": 3},
        {"approvers": [""]},
        {"approve_within": "soon"},
    ],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(Invalid, match=next(iter(options))):
        Durable(App(), **options)


async def test_a_turn_stores_no_more_late_in_a_conversation_than_early(sqlite_db):
    def look_up(order: str) -> str:
        return order * 100

    async with App(sqlite_db) as app:
        serve(app, script(*[[("look_up", {"order": "A"})]] * 20), look_up)
        await finish(app, "chat")
    stored = sql(sqlite_db, "SELECT length(body) FROM journal WHERE body NOT NULL ORDER BY rowid")
    sizes = [size for (size,) in stored]
    early, late = sum(sizes[5:25]), sum(sizes[-25:-5])
    assert 0 < late < 1.1 * early
