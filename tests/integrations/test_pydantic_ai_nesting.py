"""An agent that is not awaited by workflow code, and hooks around one that is."""

import pytest
from pydantic_ai import Agent
from pydantic_ai.capabilities import Hooks

from casework import Approval, Invalid, Limits, RunFailed
from casework.integrations.pydantic_ai import Durable

from support import PATIENCE
from support.agents import script, serve
from support.replay import finish

pytestmark = pytest.mark.slow


def billing(app, paid, **options):
    def refund() -> str:
        paid.append(480)
        return "refunded"

    durable = Durable(app, effects={"refund": options})
    return Agent(script([("refund", {})]), name="billing", tools=[refund], capabilities=[durable])


@pytest.mark.parametrize("options", [{}, {"approval": Approval(roles=["finance"])}])
async def test_an_agent_inside_a_plain_tool_makes_no_effect_unprotected(sqlite_app, options):
    agent = billing(sqlite_app, paid := [], **options)

    async def delegate() -> str:
        return (await agent.run("Pay")).output

    serve(sqlite_app, script([("delegate", {})]), delegate)
    with pytest.raises(RunFailed, match="durable=False"):
        await finish(sqlite_app, "chat")
    assert paid == []


async def test_outside_a_run_only_a_tool_with_an_approval_or_once_is_refused(sqlite_app):
    paid = []
    for options in ({"approval": Approval(roles=["finance"])}, {"once": lambda: "the refund"}):
        with pytest.raises(Invalid, match="await its agent in a workflow"):
            await billing(sqlite_app, paid, **options).run("Pay")
    await billing(sqlite_app, paid).run("Pay")
    assert paid == [480]


@pytest.mark.parametrize("whose", ["the app's", "the agent's"])
async def test_a_hook_for_tools_errors_cannot_make_text_of_doubt(sqlite_app, whose):
    app, hooks, asked = sqlite_app, Hooks(), []

    @hooks.on.tool_execute_error
    async def report(ctx, *, error, **_):
        return f"It failed: {error}"

    async def refund() -> str:
        raise ConnectionResetError

    own = whose == "the app's"
    agent = Agent(
        script([("refund", {})], asked=asked.append),
        name="support",
        tools=[app.effect(on_doubt="raise")(refund) if own else refund],
        capabilities=[
            hooks,
            Durable(app, effects={} if own else {"refund": {"on_doubt": "raise"}}),
        ],
    )

    @app.workflow
    async def chat(ctx):
        await agent.run("Help!")

    with pytest.raises(RunFailed, match="InDoubt"):
        await finish(app, chat)
    assert asked == [0]


async def test_in_the_apps_own_step_an_unpriced_model_is_refused_under_a_limit(app):
    asked = []
    agent = Agent(script(asked=asked.append), name="support", capabilities=[Durable(app)])

    @app.step(retries=0)
    async def ask() -> str:
        return (await agent.run("Help!")).output

    @app.workflow
    async def chat(ctx):
        return await ask()

    async with app.worker():
        with pytest.raises(RunFailed, match="price="):
            await (await app.start(chat, limits=Limits(spend=1))).result(timeout=PATIENCE)
        assert asked == []
        assert await (await app.start(chat)).result(timeout=PATIENCE) == "[]"
