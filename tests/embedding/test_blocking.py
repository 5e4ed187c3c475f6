import asyncio
import signal

import pytest

from casework import App, Conflict, Context, Invalid, NotFound, Router, current_call
from casework.testing import fake_call, harness_fixture

from support import reaches, until
from support.processes import Processes

billing = Router()


@billing.effect
def pay(account: str) -> str:
    call = current_call()
    call.emit({"to": account})
    call.spend(2)
    call.link("po_1")
    return f"paid {account}, attempt {call.attempt}"


@billing.workflow
async def payout(ctx: Context, account: str) -> str:
    await ctx.sleep(60)
    return await pay(account)


routed = App()
routed.include(billing)
test = harness_fixture(routed)
blocking_test = harness_fixture(routed, blocking=True)


async def test_a_routers_functions_run_in_each_app_that_includes_it_in_any_order(app, clock):
    outer, inner = Router(), Router()
    app.include(outer)
    for _ in range(2):
        outer.include(inner)
        app.include(inner)

    @inner.step
    def double(number: int) -> int:
        return 2 * number

    @outer.workflow
    async def twice(ctx: Context, number: int) -> int:
        return await double(number)

    async with app.worker():
        assert await (await app.start(twice, 4)).result() == 8
    other = Router()
    other.step(name="double")(lambda: None)
    with pytest.raises(Conflict, match="double"):
        app.include(other)
    with pytest.raises(Invalid, match="Router"):
        app.include(routed)


async def test_the_fixture_gives_a_harness(test):
    run = await routed.start(payout, "DE89")
    await test.advance(60)
    assert await run.result(timeout=0) == "paid DE89, attempt 1"


def test_the_fixture_serves_a_blocking_test(blocking_test):
    run = routed.sync(routed.start(payout, "DE89"))
    routed.sync(blocking_test.advance(60))
    assert routed.sync(run.result(timeout=0)) == "paid DE89, attempt 1"


async def test_an_effects_body_runs_under_a_fake_call_and_nowhere_else():
    with fake_call(key="k", attempt=2) as call:
        assert await pay("DE89") == "paid DE89, attempt 2"
        assert routed.tenant == "default"
    assert (call.key, call.emitted, call.spent, call.linked) == ("k", [{"to": "DE89"}], 2, "po_1")
    with pytest.raises(Invalid, match="fake_call"):
        await pay("DE89")


async def test_sync_works_in_threads_under_a_running_loop_and_in_a_step(app):
    @app.step
    def count() -> int:
        return len(app.sync(app.runs.list()).items)

    @app.workflow
    async def counting(ctx: Context) -> int:
        return await count()

    @app.workflow
    async def careless(ctx: Context) -> None:
        app.sync(asyncio.sleep(0))

    def start():
        return app.sync(app.start(counting, key="one")).id

    assert {start(), *await asyncio.gather(*(asyncio.to_thread(start) for _ in range(4)))} == {
        start()
    }
    with pytest.raises(NotFound):
        app.sync(app.runs.get("nothing"))
    with pytest.raises(Invalid, match="what you would await"):
        app.sync(app.runs.list)
    async with app.worker():
        runs = [await app.for_tenant("other").start(counting) for _ in range(2)]
        assert await runs[1].result() == 2  # of the run's tenant
        await reaches(app, await app.start(careless), "needs_repair", "app.sync")


PROGRAM = """
import os, sys
if sys.argv[1] == "gevent":
    from gevent import monkey; monkey.patch_all()
    import gevent
from casework import App
app = App()

@app.workflow
async def note(ctx, number: int): ...

def start(number):
    return app.sync(app.start(note, number))

start(0)
if sys.argv[1] == "gevent":
    gevent.joinall([gevent.spawn(start, number) for number in (1, 2)], raise_error=True)
elif pid := os.fork():
    start(1)
    assert os.waitpid(pid, 0)[1] == 0
else:
    start(2)
    os._exit(0)
print("runs:", len(app.sync(app.runs.list()).items))
"""


@pytest.mark.slow
@pytest.mark.parametrize("server", ["gevent", "fork"])
async def test_sync_works_under_gevent_and_after_a_fork(db, tmp_path, server):
    with Processes(tmp_path, db) as processes:
        program = processes.python("-c", PROGRAM, server)
        assert await program.exit_code() == 0, program.output
        assert "runs: 3" in program.output


@pytest.mark.slow
async def test_a_reloading_worker_takes_up_edits_outlives_a_mistake_and_dies_with_its_parent(
    sqlite_db, tmp_path
):
    def save(result):
        (tmp_path / "edited.py").write_text(
            "from casework import App\napp = App()\n"
            f"@app.workflow\nasync def answer(ctx):\n    return {result}\n"
        )

    async with App(sqlite_db) as app:

        @app.workflow
        async def answer(ctx): ...

        with Processes(tmp_path, sqlite_db) as processes:
            save(1)
            worker = processes.casework("worker", "edited:app", "--reload")
            assert await (await app.start(answer)).result(timeout=60) == 1
            save("(")
            await worker.says("SyntaxError")
            save(222)
            assert await (await app.start(answer)).result(timeout=60) == 222
            worker.signal(signal.SIGKILL)
            await until(lambda: worker.output.count("worker stopped") == 2)
