"""What only the OpenAI Agents SDK has: handoffs, guardrails, agents as tools, hosted tools."""

import asyncio
from decimal import Decimal

import pytest

from casework import Actor, Approval, Invalid, RunFailed

from support import PATIENCE, until
from support.frameworks import client, openai_agents_model
from support.replay import finish, force_rebuilds

pytestmark = pytest.mark.slow

FIONA = Actor("fiona", roles=["finance"])


@pytest.fixture
def sdk():
    return pytest.importorskip("agents")


def durable(app, agent, **options):
    from casework.integrations.openai_agents import Durable

    return Durable(app, agent, approvers=["finance"], **options)


def tools_of(request):
    return {tool["name"] for tool in request.body["tools"]}


@pytest.mark.parametrize("way", ["a handoff", "a handoff with a hook", "a tool", "a streamed tool"])
async def test_an_agent_that_is_reached_from_another_is_as_durable(
    sqlite_app, api, sdk, monkeypatch, way
):
    force_rebuilds(monkeypatch)
    app, model, paid = sqlite_app, openai_agents_model(api.url), []

    @sdk.function_tool(needs_approval=True)
    def refund(amount: int) -> str:
        paid.append(amount)
        return "refunded"

    billing = sdk.Agent("billing", model=model, tools=[refund])
    as_tool = billing.as_tool(
        "ask", "Asks", on_stream=(lambda _: None) if "stream" in way else None
    )
    reach = {"tools": [as_tool]} if "tool" in way else {"handoffs": [billing]}
    if "hook" in way:
        reach = {"handoffs": [sdk.handoff(billing, on_handoff=lambda ctx: None)]}
    support = durable(app, sdk.Agent("support", model=model, **reach))

    def script(request):
        if any("refunded" in each for each in request.results):
            return []
        [name] = tools_of(request)
        return [(name, {"refund": {"amount": 480}, "ask": {"input": "Pay"}}.get(name, {}))]

    @app.workflow
    async def chat(ctx):
        result = await support.run("Help!")
        return result.last_agent is billing, result.context_wrapper.usage.input_tokens

    api.script = script
    async with app.worker():
        run = await app.start(chat)
        [task] = await until(app.tasks.list)
        await app.tasks.decide(task.id, FIONA, approved=True)
        requests = 4 if "tool" in way else 3
        assert await run.result(timeout=PATIENCE) == ("handoff" in way, 100 * requests)
    assert (paid, len(api.requests), billing.model, billing.tools) == (
        [480],
        requests,
        model,
        [refund],
    )


async def test_a_guardrail_is_a_step_whose_own_agent_is_charged(sqlite_app, api, sdk, monkeypatch):
    force_rebuilds(monkeypatch)
    app, model = sqlite_app, openai_agents_model(api.url)

    @sdk.input_guardrail(run_in_parallel=False)
    async def on_topic(ctx, agent, prompt):
        await sdk.Runner.run(sdk.Agent("judge", model=model), "Is it on topic?")
        return sdk.GuardrailFunctionOutput({"prompt": prompt}, tripwire_triggered=prompt != "Tea")

    agent = sdk.Agent("support", model=model, input_guardrails=[on_topic])
    support = durable(app, agent, price=lambda reply: 1)

    @app.workflow
    async def chat(ctx):
        first = await support.run("Tea")
        try:
            await support.run("Homework")
        except sdk.InputGuardrailTripwireTriggered as tripped:
            return (
                first.final_output,
                tripped.guardrail_result.output.output_info,
                await ctx.spent(),
            )

    assert await finish(app, chat) == ("[]", {"prompt": "Homework"}, Decimal(3))
    assert len(api.requests) == 3


async def test_a_model_by_name_goes_on_with_a_conversation(sqlite_app, api, sdk, monkeypatch):
    force_rebuilds(monkeypatch)
    support = durable(sqlite_app, sdk.Agent("support", model="gpt-4o"))
    provider = sdk.OpenAIProvider(openai_client=client(api.url), use_responses=False)

    @sqlite_app.workflow
    async def chat(ctx):
        history = []
        for prompt in ("Hello", "Bye"):
            history.append({"role": "user", "content": prompt})
            result = await support.run(history, run_config=sdk.RunConfig(model_provider=provider))
            history = result.to_input_list()

    await finish(sqlite_app, chat)
    assert [len(each.body["messages"]) for each in api.requests] == [1, 3]


async def test_the_model_hears_of_a_steps_error_and_of_bad_arguments_to_an_effect(
    sqlite_app, api, sdk
):
    def look_up() -> str:
        raise LookupError("no such order")

    def refund(amount: int) -> str:
        pytest.fail("its arguments do not fit")

    told = {"failure_error_function": lambda ctx, error: str(error)}
    tools = [sdk.function_tool(each, **told) for each in (look_up, refund)]
    agent = sdk.Agent("support", model=openai_agents_model(api.url), tools=tools)
    support = durable(sqlite_app, agent, effects={"refund": {}})
    api.turns = [[("look_up", {})], [("refund", {"amount": "all"})]]

    @sqlite_app.workflow
    async def chat(ctx):
        await support.run("Help!")

    await finish(sqlite_app, chat)
    missing, malformed = api.requests[-1].results
    assert (missing, "Invalid JSON input" in malformed) == ("no such order", True)


async def test_a_timeout_spares_an_approval_and_puts_an_effect_in_doubt(
    sqlite_app, api, sdk, clock
):
    app = sqlite_app

    @app.effect(approval=Approval(roles=["finance"]), ignore="ctx")
    async def refund(ctx: sdk.RunContextWrapper, amount: int) -> str:
        return f"refunded {ctx.context}"

    async def notify() -> None:
        await asyncio.Event().wait()

    tools = [sdk.function_tool(refund, timeout=30), sdk.function_tool(notify, timeout=0.01)]
    agent = sdk.Agent("support", model=openai_agents_model(api.url), tools=tools)
    support = durable(app, agent, effects={"notify": {"on_doubt": "raise"}})
    api.turns = [[("refund", {"amount": 480})], [("notify", {})]]

    @app.workflow
    async def chat(ctx):
        await support.run("Help!", context="Ada")

    async with app.worker():
        run = await app.start(chat, by="sam")
        [task] = await until(app.tasks.list)
        clock.advance(minutes=5)
        await app.tasks.decide(task.id, FIONA, approved=True)
        with pytest.raises(RunFailed, match="InDoubt"):
            await run.result(timeout=PATIENCE)
    assert api.requests[-1].results == ["refunded Ada"]


async def test_what_could_act_twice_is_refused(sqlite_app, sdk):
    app = sqlite_app

    @app.effect
    async def pay() -> None: ...

    @sdk.function_tool(needs_approval=True)
    async def refund() -> None:
        await pay()

    with pytest.raises(Invalid, match="LocalShellTool could act twice"):
        durable(app, sdk.Agent("a", tools=[sdk.LocalShellTool(lambda _: "")]))
    with pytest.raises(Invalid, match="cannot call the effect pay"):
        durable(app, sdk.Agent("a", tools=[refund]))
    with pytest.raises(Invalid, match="session"):
        await durable(app, sdk.Agent("a")).run("Hi", session=object())
    with pytest.raises(Invalid, match="effects names 'refnud', which is no tool"):
        await durable(app, sdk.Agent("a"), effects={"refnud": {}}).run("Hi")


async def test_doubt_inside_an_agent_as_a_tool_is_no_text_for_the_outer_model(sqlite_app, api, sdk):
    @sdk.function_tool
    def refund() -> str:
        raise ConnectionResetError

    model = openai_agents_model(api.url)
    billing = sdk.Agent("billing", model=model, tools=[refund]).as_tool("ask", "Asks")
    agent = sdk.Agent("support", model=model, tools=[billing])
    support = durable(sqlite_app, agent, effects={"refund": {"on_doubt": "raise"}})
    calls = {"Help!": [("ask", {"input": "Pay"})], "Pay": [("refund", {})]}
    api.script = lambda request: [] if request.turn else calls[request.prompt]

    @sqlite_app.workflow
    async def chat(ctx):
        await support.run("Help!")

    with pytest.raises(RunFailed, match="InDoubt"):
        await finish(sqlite_app, chat)
    assert api.asked() == [0, 0]


async def test_a_misspelt_tool_behind_a_handoff_is_refused(sqlite_app, sdk):
    def refund() -> None: ...

    agent = sdk.Agent("a", handoffs=[sdk.Agent("b", tools=[sdk.function_tool(refund)])])
    with pytest.raises(Invalid, match="effects names 'pay', which is no tool; there are: refund"):
        await durable(sqlite_app, agent, effects={"pay": {}}).run("Hi")
