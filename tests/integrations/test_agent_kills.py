"""Each framework's agent is killed with SIGKILL amid responses, approvals and payments.

CASEWORK_AGENT_KILLS sets how often for each framework and database, such as 50.
"""

import itertools
import multiprocessing
import os
import signal
from collections import Counter

import pytest

from casework import Actor, App
from casework.console import conversations
from casework.testing import harness

from support import frameworks, killed_agent, sql, until
from support.world import World

KILLS = int(os.environ.get("CASEWORK_AGENT_KILLS", "3"))

pytestmark = [pytest.mark.slow, pytest.mark.timeout(60 + 20 * KILLS)]


@pytest.fixture(scope="module")
def processes():
    """Forked from one that has imported the frameworks, which takes longer than a whole run."""
    context = multiprocessing.get_context("forkserver")
    adapters = [f"casework.integrations.{each.__name__}" for each in frameworks.FRAMEWORKS]
    sdks = ["langchain.agents", "langchain_openai", "openai.resources", "pydantic_ai.models.openai"]
    context.set_forkserver_preload(["pytest", "psycopg", *adapters, *sdks])
    return context


def moments():
    """It is told when a commit's number lies past the run's end, and then starts over."""
    named = ["after the payment", "request 1", "the task is decided"]
    named += ["request 0", "request 2", "before the payment", "the task is open"]
    while True:
        for moment in named:  # noqa: UP028
            yield moment
        for number in itertools.count(1):
            if (yield "before", number) or (yield "after", number):
                break


async def approve(app):
    for task in await app.tasks.list():
        await app.tasks.decide(task.id, Actor("fiona", roles=["finance"]), approved=True)


async def recorded_responses(app, run):
    """A graph's are in its checkpoints, and the other frameworks' in the journal."""
    calls = await app.runs.history(run.id)
    if not any(call.name == "support.graph" for call in calls):
        return sum(call.name == "support.model" and call.status == "succeeded" for call in calls)
    from casework.integrations.langgraph import Checkpointer

    found = set()
    async for saved in Checkpointer(app).alist(None):
        said = [x for _, to, new in saved.pending_writes if to == "messages" for x in new]
        found |= {each.id for each in said if getattr(each, "type", None) == "ai"}
    return len(found)


async def dies_at(moment, worker, app, api):
    def kill_if(now):
        if now == moment:
            os.kill(worker.pid, signal.SIGKILL)

    async def has_ended():
        if worker.is_alive() and await app.tasks.list():
            kill_if("the task is open")
            await approve(app)
            kill_if("the task is decided")
        return not worker.is_alive()

    api.on_request = lambda request: kill_if(f"request {request.turn}")
    worker.start()
    try:
        await until(has_ended)
    finally:
        api.on_request = lambda request: None
        worker.kill()
    assert worker.exitcode in (0, -signal.SIGKILL)
    return worker.exitcode != 0


@pytest.mark.parametrize("build", frameworks.FRAMEWORKS)
async def test_a_kill_leaves_one_payment_and_repeats_no_recorded_request(
    build, db, api, tmp_path, processes
):
    world, planned, survived, seen = World(tmp_path), moments(), None, Counter()
    api.turns = killed_agent.TURNS
    async with App(db, clock=world.clock) as app:
        killed_agent.refunding(build, app, api.url, world)
        while seen["kills"] < KILLS:
            moment, api.requests[:] = planned.send(survived), []
            run = await app.start("chat", "My teapot broke")
            arguments = (build, db, api.url, tmp_path, run.id, moment)
            worker = processes.Process(target=killed_agent.work, args=arguments)
            survived = not await dies_at(moment, worker, app, api)
            sql(db, "UPDATE workers SET expires_at = 0")
            recorded = await recorded_responses(app, run)

            async with harness(app, db=db, at=world.clock()) as recovery:
                for _ in range(2):
                    await recovery.advance(2 * 3600)  # until a check may be believed
                    await approve(app)
                await recovery.idle()
            assert await run.result(timeout=0) == killed_agent.ANSWERS, moment
            assert world.count("paid", run.id) == 1, moment
            asked = [api.asked().count(turn) for turn in range(3)]
            assert (asked[:recorded], sum(asked) <= 4) == ([1] * recorded, True), moment
            calls = await app.runs.history(run.id)
            turns = await conversations.of(app, await app.runs.get(run.id), calls)
            assert [
                (each.name, each.text or each.answer) for each in turns if each.call.kind != "task"
            ] == [
                ("User", "My teapot broke"),
                ("support", None),
                ("look_up", "a teapot"),
                ("support", None),
                ("refund", "refunded 480"),
                ("support", '["a teapot", "refunded 480"]'),
            ], moment
            await app.runs.verify(run.id)
            await app.runs.erase(run.id)  # with its thread, so that the next is read alone
            seen["kills"] += not survived
            seen["requests made again"] += sum(asked) - 3
            seen[moment[0] if isinstance(moment, tuple) else moment] += not survived
    print(dict(seen))
