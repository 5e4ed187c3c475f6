import json

import pytest
from pydantic_ai import Agent

from casework import Invalid, RunFailed
from casework.integrations.pydantic_ai import Durable, memory_tools

from support import PATIENCE, reaches
from support.agents import script
from support.memories import note, recalled
from support.replay import finish, force_rebuilds

RECALL, REMEMBER = [("recall", {"query": "tea"})], [("remember", {"fact": "prefers green"})]


async def converse(app, on, *turns, **options):
    agent = Agent(script(*turns), name="support", capabilities=[Durable(app)])
    tools = memory_tools(on.memory, subject="ada", purpose="care", **options)
    return json.loads((await agent.run("Hello", toolsets=[tools])).output)


@pytest.mark.parametrize("in_a_run", [True, False])
async def test_what_a_model_writes_is_untrusted_and_derived_from_what_it_recalled(
    app, monkeypatch, in_a_run
):
    force_rebuilds(monkeypatch)
    source = await note(app, "likes tea", trust="trusted")
    await note(app, "tea for another subject", subject="bob")
    await note(app, "tea for another purpose", purpose="sales")
    await note(app, "tea in confidence", sensitivity="confidential")

    async def chat(on):
        return await converse(app, on, RECALL, REMEMBER, keep_for=60)

    (_, [found]), kept = await (finish(app, app.workflow(chat)) if in_a_run else chat(app))
    assert (found["content"], found["trust"]) == ("likes tea", "trusted")
    assert kept == ["success", "Remembered."]
    [written] = await app.memory.recall("ada", query="green")
    assert (written.trust, written.by, written.keep_for.seconds) == ("untrusted", "support", 60)
    assert written.derived_from == ((source.id, 1),)
    assert (await app.memory.forget(source.id, cascade=True)).count == 2


async def test_what_the_workflow_itself_recalled_is_a_source_and_the_journal_has_no_copy(app):
    secret = await note(app, "has diabetes", sensitivity="secret")
    await note(app, "about another subject", subject="bob")

    @app.workflow
    async def chat(ctx):
        await recalled(ctx), await recalled(ctx, "bob")
        await converse(app, ctx, REMEMBER)

    await finish(app, chat)
    [written] = await app.memory.derivatives(secret.id)
    assert (written.content, written.sensitivity) == ("prefers green", "secret")
    [run] = await app.runs.list()
    assert "diabetes" not in repr(await app.runs.history(run.id))


async def test_a_model_cannot_keep_alive_what_has_expired_since_it_was_recalled(app, clock):
    await note(app, "likes tea", keep_for=60)

    @app.workflow
    async def chat(ctx):
        await converse(app, ctx, RECALL)
        await ctx.wait_for("later")
        return await converse(app, ctx, REMEMBER)

    async with app.worker():
        run = await app.start(chat)
        await reaches(app, run, "waiting", "later")
        clock.advance(seconds=60)
        await app.events.send("later")
        [(outcome, why)] = await run.result(timeout=PATIENCE)
    assert (outcome, "has expired" in why) == ("failed", True)
    assert await recalled(app) == []


@pytest.mark.parametrize("turn", [RECALL, REMEMBER], ids=["recall", "remember"])
async def test_the_apps_memory_in_a_workflow_fails_the_run_and_not_just_the_tool(app, turn):
    tools = memory_tools(app.memory, subject="ada", purpose="care")
    agent = Agent(script(turn), name="support", toolsets=[tools], capabilities=[Durable(app)])

    @app.workflow
    async def chat(ctx):
        await agent.run("Hello")

    with pytest.raises(RunFailed, match=r"takes ctx\.memory in workflow code"):
        await finish(app, chat)


def test_the_tools_want_a_memory_and_not_its_owner(sqlite_db):
    with pytest.raises(Invalid, match=r"takes ctx\.memory or app\.memory, not str"):
        memory_tools(sqlite_db, subject="ada", purpose="care")
