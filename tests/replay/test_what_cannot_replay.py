import asyncio
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from casework import NeedsRepair, RunFailed

from support.replay import finish, outcome


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()


def connect(address):
    with socket.socket() as client:
        client.connect(address)


def use_a_pool(_):
    with ThreadPoolExecutor() as pool:
        pool.submit(int).result()


FORBIDDEN = {
    "open_connection": lambda address: asyncio.open_connection(*address),
    "blocking socket": connect,
    "to_thread": lambda _: asyncio.to_thread(int),
    "anyio's to_thread": lambda _: anyio.to_thread.run_sync(int),
    "thread": lambda _: threading.Thread(target=int).start(),
    "thread pool": use_a_pool,
    "subprocess": lambda _: subprocess.run([sys.executable, "-V"]),
    "async subprocess": lambda _: asyncio.create_subprocess_exec(sys.executable, "-V"),
}


async def test_sockets_threads_and_processes_must_move_into_a_step(app, address):
    @app.workflow
    async def reach_out(ctx, how):
        await FORBIDDEN[how](address)

    async with app.worker():
        ends = {how: await outcome(await app.start(reach_out, how)) for how in FORBIDDEN}
    assert {how: end for how, end in ends.items() if "move it into a step" not in str(end)} == {}


async def test_a_step_may_use_them(app, address):
    @app.step
    async def reach_out():
        await asyncio.to_thread(connect, address)
        return "connected"

    @app.workflow
    async def delegate(ctx):
        return await reach_out()

    assert await finish(app, delegate) == "connected"


@pytest.mark.parametrize(
    "block",
    [lambda: asyncio.Event().wait(), lambda: asyncio.Queue().get(), anyio.sleep_forever],
    ids=["event", "queue", "sleep for ever"],
)
async def test_a_run_blocked_on_nothing_durable_needs_repair(app, either_way, block):
    @app.workflow
    async def stuck(ctx):
        await ctx.sleep(0)
        await block()

    with pytest.raises(NeedsRepair, match="nothing durable"):
        await finish(app, stuck)


@pytest.mark.slow
async def test_a_run_that_only_spins_needs_repair(app):
    @app.workflow
    async def spin(ctx):
        while True:
            await asyncio.sleep(0)

    with pytest.raises(NeedsRepair, match="without ever awaiting a call"):
        await finish(app, spin)


async def test_exiting_ends_the_run_and_not_the_worker(app):
    @app.workflow
    async def leave(ctx, code):
        return sys.exit(code) if code else "still here"

    async with app.worker():
        with pytest.raises(RunFailed, match="SystemExit"):
            await (await app.start(leave, 3)).result(timeout=30)
        assert await (await app.start(leave, 0)).result(timeout=30) == "still here"
