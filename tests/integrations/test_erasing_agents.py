"""What agents' frameworks store is reached by its subject."""

import pytest

from support.memories import finished

pytestmark = pytest.mark.slow


async def test_a_run_with_memory_tools_is_about_their_subject_though_it_uses_none(app):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    from casework.integrations.pydantic_ai import Durable, memory_tools

    agent = Agent(TestModel(call_tools=[]), name="support", capabilities=[Durable(app)])

    @app.workflow
    async def chat(ctx, subject):
        await agent.run("Hi", toolsets=[memory_tools(ctx.memory, subject=subject, purpose="care")])

    async with app.worker():
        run, _ = [await finished(app, chat, subject) for subject in ("ada", "bob")]
    assert (await app.erase_subject("ada")).runs == (run.id,)


async def test_a_default_subject_covers_the_namespaces_below_it_and_their_readers(app):
    from casework.integrations.langgraph import MemoryStore

    store = MemoryStore(app)
    for path in ("users.42", "users.42.notes", "users.42.old", "users.420"):
        await store.aput(tuple(path.split(".")), "item", {"text": path})
    await app.memory.remember("no item", subject="users.42.other", purpose="care", id="m")

    @app.step
    async def look(label):
        return (await store.aget(("users", "42", label), "item")).value

    @app.workflow
    async def read(ctx, label):
        return await look(label)

    async with app.worker():
        runs = {(await finished(app, read, label)).id for label in ("notes", "old")}
    await store.adelete(("users", "42", "old"), "item")
    receipt = await app.erase_subject("users.42")
    assert (receipt.count, set(receipt.runs)) == (2, runs)
    assert await store.alist_namespaces() == [("users", "420")]
    assert await app.memory.ids("users.42.other") == ["m"]
