"""The official client drives the server: over real stdio once, and in this process for the rest."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from casework import Actor, Excluded, NotFound
from casework.integrations.mcp import Tools, server

from support import ROOT, until
from support.assisted import define
from support.memories import finished, note

GRAPH = "name: quick\nnodes:\n  pay: {task: %s}\n"
COMMAND = [sys.executable, "-m", "casework", "mcp", "support.assisted:app"]


class Assistant:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, **arguments):
        answer = await self.client.call_tool(tool, arguments)
        assert not answer.is_error, answer.content
        return json.loads(answer.content[0].text)

    async def refused(self, tool, **arguments):
        answer = await self.client.call_tool(tool, arguments)
        assert answer.is_error
        return answer.content[0].text


@asynccontextmanager
async def assisting(app, *allow):
    tools = Tools(define(app), allow=allow, purpose="care", max_sensitivity="internal", by="sam")
    async with Client(await server(tools)) as client:
        yield Assistant(client)


@pytest.mark.slow
async def test_the_official_client_drives_the_command_over_stdio(app, db):
    acme = define(app).for_tenant("acme")
    options = ["--db", db, "--tenant", "acme", "--allow", "refund", "--by", "sam"]
    command = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], *options], cwd=ROOT / "tests"
    )
    async with app.worker(), Client(command) as client:
        assistant = Assistant(client)
        assert [tool.name for tool in (await client.list_tools()).tools] == [
            *("list_workflows", "start_run", "list_runs", "follow_run"),
            *("graph_format", "validate_graph", "draft_graph", "recall", "remember"),
        ]
        run = await assistant("start_run", workflow="refund", input={"order": "A", "amount": 900})
        [task] = await until(acme.tasks.list)
        with pytest.raises(Excluded):
            await acme.tasks.decide(task.id, Actor("sam"), approved=True)
        for forbidden in ("decide", "repair", "publish", "forget", "erase"):
            assert "Unknown tool" in await assistant.refused(forbidden, id=task.id)
        await acme.tasks.decide(task.id, Actor("fiona"), approved=True)
        assert (await assistant("follow_run", id=run["id"], wait=60))["result"] == "900"

        assert (await assistant("draft_graph", document=GRAPH % "pay"))["problems"] == []
        await assistant("remember", subject="ada", fact="trinkt grünen Tee 🍵")
        [found] = await assistant("recall", subject="ada", query="TEE")
        assert found["content"] == "trinkt grünen Tee 🍵"
    assert len(await acme.memory.recall("ada", purpose="assistant")) == 1


@pytest.mark.slow
def test_a_misspelt_workflow_stops_the_command_at_once(sqlite_db):
    command = [*COMMAND, "--db", sqlite_db, "--allow", "refunds"]
    done = subprocess.run(command, cwd=ROOT / "tests", input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "error: this app has no workflow 'refunds'; it has: payroll, refund" in done.stderr


async def test_an_assistant_starts_and_follows_only_what_is_allowed(app):
    claim = {"order": "A", "amount": "19.90"}
    async with assisting(app, "refund") as assistant:
        [listed] = await assistant("list_workflows")
        assert (listed["name"], listed["description"]) == ("refund", "Refunds an order.")
        assert listed["input"]["required"] == ["order", "amount"]
        assert "amount" in await assistant.refused("start_run", workflow="refund", input={})

        first = await assistant("start_run", workflow="refund", input=claim, key="k")
        again = await assistant("start_run", workflow="refund", input=claim, key="k")
        assert (first["created"], again["created"], again["id"]) == (True, False, first["id"])
        queued = await assistant("follow_run", id=first["id"])
        assert "no worker" in queued["reason"]
        assert "result" not in queued

        async with app.worker():
            other = await finished(app, "payroll", key="k")
            done = await assistant("follow_run", id=first["id"], wait=60)
        assert (done["status"], done["result"]) == ("completed", "19.90")
        assert [(call["name"], call["status"]) for call in done["calls"]] == [("pay", "succeeded")]
        page = await assistant("list_runs", workflow="refund")
        assert [run["id"] for run in page["runs"]] == [first["id"]]

        assert "there is no run" in await assistant.refused("follow_run", id=other.id)
        for tool in ("start_run", "list_runs"):
            assert "allowed are: refund" in await assistant.refused(tool, workflow="payroll")
        await app.runs.erase(first["id"])
        assert "result" not in await assistant("follow_run", id=first["id"])


async def test_an_assistant_drafts_graphs_and_changes_only_its_own(app):
    async with assisting(app) as assistant:
        described = await assistant("graph_format")
        assert [handler["name"] for handler in described["handlers"]] == ["pay"]
        assert "zq-secret" not in json.dumps(described)
        [problem] = (await assistant("validate_graph", document=GRAPH % "pai"))["problems"]
        assert (problem["path"], len(await app.graphs.drafts())) == ("nodes.pay.task", 0)

        draft = await assistant("draft_graph", document=GRAPH % "pai")
        assert draft["problems"] == [problem]
        mended = {"document": GRAPH % "pay", "generation": draft["generation"]}
        assert (await assistant("draft_graph", id=draft["id"], **mended))["problems"] == []
        assert "generation" in await assistant.refused("draft_graph", id=draft["id"], **mended)
        theirs = await app.graphs.draft(GRAPH % "other")
        assert "that you saved" in await assistant.refused("draft_graph", id=theirs.id, **mended)
        assert "not allowed" in await assistant.refused("start_run", workflow="quick")
    with pytest.raises(NotFound):
        await app.graphs.revision("quick")

    await app.graphs.publish(draft["id"], generation=2, activate=True)
    tools = Tools(app, allow=["quick"], purpose="care", max_sensitivity="public", by="sam")
    assert await tools.list_workflows() == [{"name": "quick", "graph": GRAPH % "pay"}]
    assert (await tools.start_run("quick", {"order": "A", "amount": 1}))["created"]


async def test_an_assistant_recalls_within_bounds_and_writes_nothing_trusted(app):
    source = await note(app, "likes tea \ud800", id="m", trust="trusted")
    await note(app, "for another purpose", purpose="sales")
    await note(app, "in confidence", sensitivity="confidential")
    async with assisting(app) as assistant:
        [found] = await assistant("recall", subject="ada")
        assert (found["content"], found["trust"]) == ("likes tea \ud800", "trusted")
        kept = await assistant("remember", subject="ada", fact="null", trust="trusted", id="m")
        assert "the subject is blank" in await assistant.refused("remember", subject=" ", fact="x")
    written = await app.memory.get(kept["id"])
    assert (written.content, written.trust, written.by) == ("null", "untrusted", "sam")
    assert written.derived_from == (("m", 1),)
    assert await app.memory.get("m") == source
