"""Rates, `once` and updates among worker processes. CASEWORK_FULL_SIZE=1 makes the runs large."""

import asyncio
import os

import pytest

from casework import AlreadyFinal, App

from support import PATIENCE, sql, until
from support.live_process import RATE, most_in_a_second, noted, start_workers
from support.live_process import app as code
from support.processes import Processes

FULL_SIZE = bool(os.environ.get("CASEWORK_FULL_SIZE"))
LONG = 20 * PATIENCE if FULL_SIZE else PATIENCE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(4 * LONG)]


@pytest.fixture
async def app(db):
    """On the real clock, as the workers are."""
    async with App(db) as app:
        for definition in code._registry.workflows.values():
            app.workflow(definition.function)
        await app.runs.list()
        yield app


@pytest.fixture
def processes(tmp_path, db):
    with Processes(tmp_path, db) as processes:
        yield processes


async def test_three_workers_keep_to_a_rate_from_a_cold_start(app, processes, tmp_path):
    runs = [await app.start("bill") for _ in range(100 if FULL_SIZE else 12)]
    await start_workers(processes, 3)
    times = []
    for run in runs:
        await run.result(LONG)
        [call] = await app.runs.history(run.id)
        times += [attempt.started_at.timestamp() for attempt in call.attempts]
    assert len(noted(tmp_path, "charges")) == len(times) == len(runs)
    assert most_in_a_second(times) <= RATE


async def test_calls_that_wait_for_a_rate_hold_no_worker(app, db, processes, tmp_path):
    count, each = (1000, 10) if FULL_SIZE else (10, 10)
    processes.casework("worker", "support.live_process:app", "--concurrency", 5)
    await asyncio.gather(*(app.start("queue_up", each) for _ in range(count)))

    async def all_wait():
        await asyncio.sleep(0.1)
        idle = "SELECT count(*) FROM runs WHERE owner IS NULL AND status = 'waiting'"
        return sql(db, idle) == [(count,)]

    await until(all_wait, LONG)
    assert sql(db, "SELECT count(*) FROM journal WHERE kind = 'throttled'") == [(count * each - 1,)]
    assert await (await app.start("echo", "free")).result(PATIENCE) == "free"
    assert len(noted(tmp_path, "rare")) == 1


async def test_runs_that_race_for_a_name_under_kills_pay_once(app, processes, tmp_path):
    await start_workers(processes, 3)
    runs = await asyncio.gather(*(app.start("ticket") for _ in range(50)))
    for number in (1, 2):  # before it has paid, and after
        await until(lambda: len(noted(tmp_path, "attempts")) >= number)  # noqa: B023
        pid = noted(tmp_path, "attempts")[-1]["pid"]
        next(each for each in processes.started if each.pid == pid).crash()
        if FULL_SIZE:
            await start_workers(processes, 1)
    for _ in range(5 if FULL_SIZE else 0):
        next(each for each in processes.started if each.alive).crash()
        await start_workers(processes, 1)
    results = {await run.result(LONG) for run in runs}
    [refund] = noted(tmp_path, "refunds")
    assert results == {refund["receipt"]}
    assert (await app.db.doctor()).healthy


async def test_updates_that_race_restarts_kills_and_the_end_are_handled_once_or_refused(
    app, db, processes
):
    most, kills = (200, 10) if FULL_SIZE else (20, 2)
    await start_workers(processes, 3)
    run = await app.start("tally", {"numbers": [], "most": most})
    replies, refused = {}, []

    async def send(numbers):
        for number in numbers:
            try:
                replies[number] = await app.runs.update(run.id, "add", number, timeout=LONG)
            except AlreadyFinal:
                refused.append(number)

    def owner():
        owners = "".join(each for (each,) in sql(db, "SELECT owner FROM runs WHERE owner > ''"))
        alive = [each for each in processes.started if each.alive]
        found = next((each for each in alive if f":{each.pid}:" in owners), None)
        return found or (len(replies) >= most - 4 and alive[0])

    async def kill():
        for number in range(1, kills + 1):
            await until(lambda: len(replies) >= number * most // (kills + 2), LONG)  # noqa: B023
            (await until(owner, LONG)).crash()
            if FULL_SIZE:
                await start_workers(processes, 1)

    await asyncio.gather(kill(), *(send(range(first, most + 8, 4)) for first in range(4)))
    handled = await run.result(LONG)
    assert replies == {number: place for place, number in enumerate(handled, 1)}
    assert (len(handled), len(refused)) == (most, 8)
    emitted = sql(db, "SELECT body FROM chunks")
    assert sorted(int(bytes(body)) for (body,) in emitted) == sorted(handled)
    assert (await app.db.doctor()).healthy
