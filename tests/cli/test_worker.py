"""The worker as a real process, with real signals."""

import json
import signal
import subprocess
import sys

import pytest

from support import PATIENCE, reaches, until

pytestmark = pytest.mark.slow


@pytest.fixture
def log(folder):
    return folder / "worker.log"


@pytest.fixture
def spawn(db, log):
    processes = []

    async def spawn(*options):
        command = [sys.executable, "-m", "casework", "worker", "shop:app", "--db", db, *options]
        with log.open("w") as stderr:
            processes.append(subprocess.Popen(command, stderr=stderr))
        await until(lambda: "worker ready" in log.read_text())
        return processes[-1]

    yield spawn
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def hold(shop, folder):
    async def hold(effect):
        run = await shop.start("call", effect)
        await until((folder / "begun").exists)
        return run

    return hold


@pytest.mark.parametrize(
    ("db", "number"), [("sqlite", signal.SIGINT), ("postgres", signal.SIGTERM)], indirect=["db"]
)
async def test_a_signal_lets_an_effect_finish_and_exits_with_0(
    shop, spawn, hold, log, folder, number
):
    process = await spawn()
    run = await hold("in_thread")
    process.send_signal(number)
    await until(lambda: "stopping" in log.read_text())
    (folder / "go").touch()
    assert process.wait(PATIENCE) == 0
    assert [call.status for call in await shop.runs.history(run.id)] == ["succeeded"]
    assert [line.split()[1] for line in log.read_text().splitlines()] == ["INFO"] * 3


async def test_a_thread_that_outlasts_the_grace_does_not_keep_the_process(shop, spawn, hold):
    process = await spawn("--grace", "0")
    run = await hold("in_thread")
    process.terminate()
    assert process.wait(PATIENCE) == 0
    assert [call.status for call in await shop.runs.history(run.id)] == ["in_doubt"]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
async def test_a_second_signal_stops_even_a_worker_whose_loop_is_blocked(spawn, hold):
    process = await spawn("--grace", "1h")
    await hold("on_loop")
    process.send_signal(signal.SIGINT)
    process.terminate()
    assert process.wait(PATIENCE) in (130, 143)


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
async def test_a_step_can_still_terminate_a_child_that_it_forked(shop, spawn):
    await spawn()
    assert await (await shop.start("call", "fork")).result(PATIENCE) == 143


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
async def test_json_logs_are_one_object_a_line_and_cover_all_tenants(shop, spawn, log):
    await spawn("--json")
    theirs = shop.for_tenant("acme")
    run = await reaches(theirs, await theirs.start("settle", "a secret"), "needs_repair")
    await until(lambda: log.read_text().endswith("\n") and "needs repair" in log.read_text())
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert (records[0]["level"], records[-1]["level"]) == ("INFO", "WARNING")
    assert {(record["tenant"], record["run_id"]) for record in records[1:]} == {("acme", run.id)}
    assert any("call" in record for record in records)
    assert "a secret" not in log.read_text()
