"""An agent that calls tools in parallel is killed on each side of each of its commits."""

import itertools
import multiprocessing
import signal

import pytest

from casework import Actor, App
from casework.testing import harness

from support import sql, until
from support.agents import refunding, work_until_killed
from support.world import World

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ANSWERS = ["A was paid", "B was paid", "refunded A", "refunded B"]


@pytest.fixture(scope="module")
def processes():
    """Forked from one that has imported the framework, which takes longer than a whole run."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "psycopg", "casework.integrations.pydantic_ai"])
    return context


async def approve_all(app):
    for task in await app.tasks.list():
        await app.tasks.decide(task.id, Actor("fiona"), approved=True)


async def exit_code(app, worker):
    async def has_ended():
        await approve_all(app)
        return not worker.is_alive()

    worker.start()
    try:
        await until(has_ended)
    finally:
        worker.kill()
    return worker.exitcode


@pytest.mark.parametrize("when", ["before", "after"])
async def test_no_finished_model_request_and_no_refund_is_repeated(db, tmp_path, processes, when):
    world = World(tmp_path)
    async with App(db, clock=world.clock) as app:
        refunding(app, world)
        for number in itertools.count(1):
            run = await app.start("chat", by="sam")
            arguments = (db, tmp_path, run.id, when, number)
            code = await exit_code(app, processes.Process(target=work_until_killed, args=arguments))
            assert code in (0, -signal.SIGKILL)
            sql(db, "UPDATE workers SET expires_at = 0")
            requests = [c for c in await app.runs.history(run.id) if c.name == "support.model"]
            finished = sum(call.status == "succeeded" for call in requests)

            async with harness(app, db=db, at=world.clock()) as recovery:
                await recovery.idle()
                await approve_all(app)
                await recovery.advance(2 * 3600)  # until a check may be believed
                await approve_all(app)
                await recovery.idle()
            assert await run.result(timeout=0) == [["success", answer] for answer in ANSWERS]
            asked = [world.count("asked", f"{run.id} {turn}") for turn in range(3)]
            assert asked[:finished] == [1] * finished, "a finished request was made again"
            assert sum(asked) <= 4, "more than the interrupted request was made again"
            assert [world.count("refunded", f"{run.id} {order}") for order in "AB"] == [1, 1]
            estimate = 256  # of a request that was interrupted
            assert (await app.runs.get(run.id)).spent in (30, 30 + estimate)
            await app.runs.verify(run.id)
            if code == 0:
                break
    print(f"killed {when} each of {number - 1} commits")
    assert number > 6
