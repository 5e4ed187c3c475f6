"""One app, used from several threads, event loops and processes."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from casework import App

from support import PATIENCE, until
from support.scenes import register_echo


async def test_threads_with_short_lived_loops_share_an_app_with_its_worker(app, worker):
    echo = register_echo(app)

    def view(number):
        run = asyncio.run(app.start(echo, number))
        return asyncio.run(run.result(PATIENCE))

    def serve():
        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(view, range(24)))

    assert await asyncio.to_thread(serve) == list(range(24))


async def test_a_plain_step_can_use_the_app_from_a_loop_of_its_own(app, worker):
    echo = register_echo(app)

    @app.step
    def delegate():
        return asyncio.run(asyncio.run(app.start(echo, 5)).result(PATIENCE))

    @app.workflow
    async def settle(ctx):
        return await delegate()

    assert await (await app.for_tenant("acme").start(settle)).result() == 5


def test_workers_run_on_one_loop_after_another_and_closing_leaves_no_thread(db):
    before = set(threading.enumerate())
    app = App(db)
    echo = register_echo(app)

    async def serve(number):
        async with app, app.worker():
            return await (await app.start(echo, number)).result()

    assert [asyncio.run(serve(number)) for number in range(2)] == [0, 1]
    asyncio.run(until(lambda: set(threading.enumerate()) <= before))


async def test_closing_the_app_while_another_task_awaits_a_result_strands_nobody(app):
    run = await app.start(register_echo(app), 5)
    result = asyncio.create_task(run.result(PATIENCE))
    await app.runs.get(run.id)
    await app.close()
    async with app.worker():
        assert await result == 5


async def test_a_caller_that_is_cancelled_spoils_no_other_write(app):
    echo = register_echo(app)
    starts = [asyncio.create_task(app.start(echo, key=str(number))) for number in range(10)]
    await asyncio.sleep(0)
    for start in starts[::2]:
        start.cancel()
    assert all(run.created for run in await asyncio.gather(*starts[1::2]))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_an_app_in_use_works_on_both_sides_of_a_fork(app, worker):
    echo = register_echo(app)
    assert await (await app.start(echo, "before")).result() == "before"

    async def in_the_child(number):
        async with app:
            run = await app.start(echo, number, key=str(number))
            assert await run.result(PATIENCE) == number

    fork = multiprocessing.get_context("fork")
    children = [
        fork.Process(target=lambda n=number: asyncio.run(in_the_child(n)), daemon=True)
        for number in range(3)
    ]
    for child in children:
        child.start()
    await until(lambda: not any(child.is_alive() for child in children))

    assert [child.exitcode for child in children] == [0] * 3
    assert await (await app.start(echo, "after")).result() == "after"
    assert len(await app.runs.list(status="completed")) == 5
