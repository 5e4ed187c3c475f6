"""The other ways to run an agent, and to stop one."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ModelHTTPError, ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from casework import RunCancelled, RunFailed
from casework.integrations.pydantic_ai import Durable

from support import PATIENCE, reaches
from support.agents import script, serve
from support.replay import finish, force_rebuilds, has_call


class Verdict(BaseModel):
    refund: bool


@pytest.mark.slow
@pytest.mark.parametrize("way", ["iter", "run_stream", "run_stream_events"])
async def test_every_way_to_run_an_agent_replays(app, monkeypatch, way):
    force_rebuilds(monkeypatch)
    looked_up = []

    @app.step
    def look_up() -> None:
        looked_up.append(1)

    options = {"tools": [look_up], "output_type": Verdict, "instructions": lambda: "Be kind."}
    agent = Agent(TestModel(), name="support", capabilities=[Durable(app)], **options)

    @app.workflow
    async def chat(ctx) -> Verdict:
        async with getattr(agent, way)("Hello") as running:
            if way == "run_stream":
                return await running.get_output()
            last = [each async for each in running][-1]
            return (running if way == "iter" else last).result.output

    assert (await finish(app, chat), looked_up) == (Verdict(refund=False), [1])
    [run] = await app.runs.list()
    assert [(call.name, call.label) for call in await app.runs.history(run.id)] == [
        (name, "agent:support") for name in ("support.model", "look_up", "support.model")
    ]


async def test_a_conversation_goes_on_across_waits_and_each_prompt_is_stored_once(app, monkeypatch):
    force_rebuilds(monkeypatch)
    model = FunctionModel(lambda messages, _: ModelResponse([TextPart(str(len(messages)))]))
    agent = Agent(model, name="support", capabilities=[Durable(app)])

    @app.workflow
    async def chat(ctx):
        history = []
        for _ in range(3):
            result = await agent.run((await ctx.wait_for("said")).payload, message_history=history)
            history = result.all_messages()
        return result.output

    for text in ("Hello", "Hello", "Bye"):
        await app.events.send("said", payload=text)
    assert await finish(app, chat) == "5"
    [run] = await app.runs.list()
    requests = [call for call in await app.runs.history(run.id) if call.kind == "step"]
    assert [call.result["prompt"] for call in requests] == ["Hello", "Hello", "Bye"]


@pytest.mark.parametrize("cause", ["an operator", "a sibling", "its timeout"])
async def test_an_agent_that_is_stopped_lets_its_effect_finish(app, clock, cause):
    paying, may_finish, asked = asyncio.Event(), asyncio.Event(), []

    @app.effect
    async def refund() -> str:
        paying.set()
        await may_finish.wait()
        return "refunded"

    async def sibling():
        await paying.wait()
        if cause == "a sibling":
            raise LookupError("no such order")

    agent = serve(
        app, script([("refund", {}), ("sibling", {})], asked=asked.append), refund, sibling
    )

    @app.workflow
    async def hurried(ctx):
        await agent.run("Help!", timeout=5)

    async with app.worker():
        run = await app.start(hurried)
        ending = "failed" if cause == "a sibling" else "succeeded"
        await has_call(app, run, "support.tool.sibling", ending)
        if cause == "an operator":
            await app.runs.cancel(run.id)
        if cause == "its timeout":
            clock.advance(seconds=6)
            await has_call(app, run, "timer", "succeeded")
        may_finish.set()
        with pytest.raises((RunCancelled, RunFailed)) as stopped:
            await run.result(timeout=PATIENCE)
    errors = {"an operator": None, "a sibling": "LookupError", "its timeout": "RunTimedOut"}
    assert getattr(stopped.value, "error", None) == errors[cause]
    [paid] = [call for call in await app.runs.history(run.id) if call.name == "refund"]
    assert (paid.result, asked) == ("refunded", [0])


async def test_retrying_a_failed_run_goes_on_from_the_request_that_failed(app):
    asked, paid = [], []

    def ask(turn):
        asked.append(turn)
        if asked == [0, 1]:
            raise ModelHTTPError(401, "m")

    @app.effect
    def refund() -> str:
        paid.append(1)
        return "refunded"

    serve(app, script([("refund", {})], asked=ask), refund)
    async with app.worker():
        run = await app.start("chat")
        await reaches(app, run, "failed")
        await app.runs.retry(run.id, reason="the key was renewed")
        assert await run.result(timeout=PATIENCE) == [["success", "refunded"]]
    assert (asked, paid) == ([0, 1, 1], [1])
