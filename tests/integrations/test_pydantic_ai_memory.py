import json

import pytest
from pydantic_ai import Agent, Tool

from casework import Invalid, RunFailed
from casework.integrations.pydantic_ai import Durable, memory_tools

from support import PATIENCE, reaches, until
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


async def test_a_recalled_memory_that_expires_blocks_no_write_and_stays_its_source(app, clock):
    source = await note(app, "likes tea", keep_for=60, sensitivity="confidential")

    @app.workflow
    async def chat(ctx):
        await converse(app, ctx, RECALL, max_sensitivity="confidential")
        await ctx.wait_for("later")
        return await converse(app, ctx, REMEMBER)

    async with app.worker():
        run = await app.start(chat)
        await reaches(app, run, "waiting", "later")
        clock.advance(seconds=60)
        await app.events.send("later")
        assert await run.result(timeout=PATIENCE) == [["success", "Remembered."]]
    [written] = await app.memory.recall("ada")
    assert (written.sensitivity, written.derived_from) == ("confidential", ((source.id, 1),))
    assert (written.provenance["run"], written.provenance["tool"]) == (run.id, "remember")


async def test_outside_a_run_a_source_that_was_swept_blocks_no_write_either(app, clock):
    await note(app, "likes tea", keep_for=60, sensitivity="confidential")
    tools = memory_tools(app.memory, subject="ada", purpose="care", max_sensitivity="secret")
    await Agent(script(RECALL)).run("Hello", toolsets=[tools])
    clock.advance(seconds=60)
    assert (await app.memory.sweep()).forgotten
    await Agent(script(REMEMBER)).run("Hello", toolsets=[tools])
    [written] = await app.memory.recall("ada")
    assert (written.content, written.sensitivity) == ("prefers green", "confidential")


@pytest.mark.parametrize("query", [None, "tea"])
async def test_trusted_memories_hide_no_untrusted_one_from_a_model(app, query):
    for number in range(11):
        await note(app, f"tea {number}", trust="trusted")
    await note(app, "no more tea")
    [(_, found)] = await converse(app, app, [("recall", {"query": query})])
    assert [each["trust"] for each in found] == ["trusted"] * 10 + ["untrusted"]


async def test_an_approver_learns_of_untrusted_memories_by_id_and_the_task_has_no_copy(app):
    rumour = await note(app, "is owed tea for life")
    await note(app, "likes tea", trust="trusted")
    tools = [Tool(lambda: None, name="refund", requires_approval=True)]
    durable = Durable(app, approvers=["finance"])
    agent = Agent(script(RECALL, [("refund", {})]), name="a", tools=tools, capabilities=[durable])

    @app.workflow
    async def chat(ctx):
        await agent.run("Hi", toolsets=[memory_tools(ctx.memory, subject="ada", purpose="care")])

    async with app.worker():
        await app.start(chat)
        [task] = await until(app.tasks.list)
    assert task.evidence["untrusted_memories"] == [{"id": rumour.id, "version": 1}]
    assert "for life" not in repr(task)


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
