"""SIGTERM and Ctrl-C: a normal deploy leaves nothing in doubt."""

import asyncio
import signal

import pytest

from support import reaches, sql
from support.payments import SETTLE, TIMEOUT, caught_up

RECEIPT = "receipt for INV-1"


@pytest.fixture
def command_line_worker(processes, world):
    return lambda *options: processes.casework("worker", "support.payments_process:app", *options)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
@pytest.mark.slow
async def test_a_signalled_worker_finishes_its_effect_starts_nothing_and_hands_back(
    app, db, world, command_line_worker, number
):
    world.hold("sending")
    run = await app.start("unchecked", "INV-1")
    worker = command_line_worker()
    await world.sees("sending")
    worker.signal(number)
    await worker.says("stopping")
    untouched = await app.start("unchecked", "INV-2")
    world.release("sending")
    assert await worker.exit_code() == 0

    assert [call.status for call in await app.runs.history(run.id)] == ["succeeded"]
    assert await app.runs.history(untouched.id) == []
    assert sql(db, "SELECT id FROM runs WHERE owner IS NOT NULL UNION SELECT id FROM workers") == []
    async with app.worker():
        assert await run.result() == RECEIPT
    assert world.count("sending", "INV-1") == 1


async def test_a_step_is_not_waited_for_and_its_interruption_uses_no_retry(app, world):
    world.hold("archiving")
    async with app.worker(grace=3600):
        run = await app.start("unchecked", "INV-1")
        await world.sees("archiving")
    world.release("archiving")
    async with app.worker():
        assert await run.result() == RECEIPT
    assert (world.count("paid"), world.count("archiving")) == (1, 2)


async def test_cancelling_the_task_that_holds_a_worker_lets_its_effect_finish(app, world):
    """That is what Ctrl-C does under `asyncio.run`."""

    async def serve():
        async with app.worker():
            try:
                await asyncio.Event().wait()
            finally:
                world.note("interrupted")

    world.hold("sending")
    run = await app.start("unchecked", "INV-1")
    serving = asyncio.create_task(serve())
    await world.sees("sending")
    serving.cancel()
    await world.sees("interrupted")
    world.release("sending")
    with pytest.raises(asyncio.CancelledError):
        await serving
    assert [call.status for call in await app.runs.history(run.id)] == ["succeeded"]


async def test_an_effect_that_outlasts_the_grace_is_in_doubt(app, world):
    world.hold("paid")
    async with app.worker(grace=0.05):
        run = await app.start("unchecked", "INV-1")
        await world.sees("paid")
    world.release("paid")
    async with app.worker():
        await reaches(app, run, "needs_repair", "shut down before it returned")
    assert [call.status for call in await app.runs.history(run.id)] == ["in_doubt"]
    assert world.count("sending") == 1


@pytest.mark.slow
async def test_a_thread_that_outlasts_the_grace_holds_up_neither_the_exit_nor_its_run(
    app, world, command_line_worker
):
    world.hold("sending")
    run = await app.start("threaded", "INV-1")
    worker = command_line_worker("--grace", "0")
    await world.sees("sending")
    worker.signal(signal.SIGTERM)
    assert await worker.exit_code() == 0
    assert [call.status for call in await app.runs.history(run.id)] == ["in_doubt"]
    world.release("sending")
    async with app.worker():
        await world.sees("checked")
        world.clock.advance(seconds=TIMEOUT + SETTLE - 1)
        await caught_up(app)
        assert world.count("paid") == 0
        world.clock.advance(seconds=1)
        await reaches(app, run, "completed")
    assert world.count("paid") == 1


@pytest.mark.slow
async def test_a_second_signal_stops_the_worker_at_once_and_leaves_the_doubt(
    app, world, command_line_worker
):
    world.hold("paid")
    run = await app.start("unchecked", "INV-1")
    worker = command_line_worker("--grace", "3600")
    await world.sees("paid")
    worker.signal(signal.SIGINT)
    await worker.says("stopping")
    worker.signal(signal.SIGINT)
    assert await worker.exit_code() == 128 + signal.SIGINT
    worker.crash()
    async with app.worker():
        await reaches(app, run, "needs_repair")


@pytest.mark.slow
async def test_deploys_under_load_leave_nothing_in_doubt(app, world, command_line_worker):
    invoices, runs, deploys_at_work = [], [], 0
    while deploys_at_work < 4:
        batch = [f"INV-{len(invoices) + number}" for number in range(150)]
        runs += await asyncio.gather(*(app.start("unchecked", invoice) for invoice in batch))
        invoices += batch
        paid = world.count("paid")
        worker = command_line_worker("--concurrency", "5")
        await world.sees("paid", paid + 10)
        worker.signal([signal.SIGTERM, signal.SIGINT][deploys_at_work % 2])
        assert await worker.exit_code() == 0
        assert "WARNING" not in worker.output
        deploys_at_work += world.count("paid") < len(invoices)
    async with app.worker():
        await asyncio.gather(*(run.result() for run in runs))
    assert sorted(note.about for note in world.notes("sending")) == sorted(invoices)
