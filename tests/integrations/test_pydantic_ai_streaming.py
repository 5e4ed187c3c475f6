import asyncio

import pytest
from pydantic_ai import Agent, ModelHTTPError
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from casework import current_call
from casework.integrations.pydantic_ai import Durable

from support import PATIENCE, until
from support.replay import force_rebuilds


def chatting(app, speak, **options):
    def look_up() -> str:
        return "found"

    model, durable = FunctionModel(stream_function=speak), Durable(app, stream=True, **options)
    agent = Agent(model, name="support", tools=[look_up], capabilities=[durable])

    @app.workflow
    async def chat(ctx):
        return (await agent.run("Hello")).output


@pytest.mark.parametrize("listening", [False, True])
async def test_a_models_output_is_streamed_as_it_comes_and_once(app, monkeypatch, listening):
    force_rebuilds(monkeypatch)
    first_word_seen, heard = asyncio.Event(), []

    async def speak(messages, _):
        if len(messages) == 1:
            yield {0: DeltaThinkingPart(content="Hm.")}
            yield {1: DeltaToolCall("look_up", "{}")}
        else:
            yield "All "
            await first_word_seen.wait()
            yield "done."

    async def listen(ctx, events):
        heard.extend([event.event_kind async for event in events])

    chatting(app, speak, event_stream_handler=listen if listening else None)
    values = []
    async with app.worker(), asyncio.timeout(PATIENCE):
        run = await app.start("chat")
        async for chunk in app.runs.stream(run.id):
            values.append(chunk.value)
            if "text" in chunk.value:
                first_word_seen.set()
    assert values == [
        {"thinking": "Hm."},
        {"tool": "look_up"},
        {"tool_result": "look_up", "outcome": "success", "result": "found"},
        {"text": "All "},
        {"text": "done."},
        {"end": "support"},
    ]
    assert await run.result() == "All done."
    assert (heard.count("part_start"), heard.count("function_tool_call")) == (
        (3, 1) if listening else (0, 0)
    )
    steps = [call for call in await app.runs.history(run.id) if call.kind == "step"]
    assert listening or len(steps) == 3  # none for an unheard event


async def test_chunks_of_a_retried_request_name_their_attempt(app, clock):
    async def speak(*_):
        yield f"try {current_call().attempt}"
        if current_call().attempt == 1:
            raise ModelHTTPError(503, "m")

    async def finished():
        clock.advance(seconds=1)
        return (await app.runs.get(run.id)).status == "completed"

    chatting(app, speak)
    async with app.worker():
        run = await app.start("chat")
        await until(finished)
    chunks = [
        (each.attempt, each.value["text"]) async for each in app.runs.stream(run.id) if each.call
    ]
    assert chunks == [(1, "try 1"), (2, "try 2")]
    assert await run.result() == "try 2"
