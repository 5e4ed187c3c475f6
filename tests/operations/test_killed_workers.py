"""Workers are killed with -9 while they drive a real process, or hold a slot and a lock."""

import pytest

from casework import App

from support import PATIENCE, reaches, until
from support.flow import status
from support.jobs import define, is_running
from support.processes import Processes
from support.world import World

pytestmark = pytest.mark.slow


@pytest.fixture
def world(tmp_path):
    (world := World(tmp_path)).hold("job")
    yield world
    (tmp_path / "job").unlink(missing_ok=True)  # which ends any job that is left


@pytest.fixture
async def app(db, world):
    async with App(db, clock=world.clock) as app:
        yield define(app, world)


@pytest.fixture
def spawn(tmp_path, db):
    with Processes(tmp_path, db) as processes:
        yield lambda: processes.python("-m", "support.jobs")


def jobs_started(world):
    return [pid for file in world.folder.glob("*.pids") for pid in file.read_text().split()]


@pytest.mark.parametrize("ending", ["completed", "cancelled"])
@pytest.mark.parametrize("moment", ["before", "during", "after"])
async def test_a_job_is_started_once_and_seen_to_its_end(app, world, spawn, moment, ending):
    async def in_time(condition):
        await until(lambda: world.clock.advance(seconds=20) or condition())

    async def has_ended():
        return await status(app, run) == ending

    world.hold(moment)
    run, victim = await app.start("film"), spawn()
    await world.sees(moment)
    victim.crash()
    world.release(moment)

    looks = world.count("after")
    spawn()
    await in_time(lambda: world.count("after") >= looks + 2 and jobs_started(world))
    [call] = await app.runs.history(run.id)
    assert (call.status, is_running(call.receipt)) == ("running", True)

    if ending == "cancelled":
        await app.runs.cancel(run.id)
    else:
        world.release("job")
    await in_time(has_ended)
    assert (len(jobs_started(world)), is_running(call.receipt)) == (1, False)
    assert (await app.runs.history(run.id))[0].result == (42 if ending == "completed" else None)
    await app.runs.verify(run.id)


async def test_the_slot_and_the_lock_of_a_killed_worker_come_free(app, world, spawn):
    world.hold("posting")
    holder, victim = await app.start("close_books", "posting"), spawn()
    await world.sees("posting")
    wants_slot, wants_lock = await app.start("close_books"), await app.start("correct")
    async with app.worker():
        await reaches(app, wants_lock, "waiting", "lock")
        assert await status(app, wants_slot) == "queued"
        await app.runs.pause(holder.id)  # so that it does not free them by running to its end
        victim.crash()
        await wants_slot.result(PATIENCE)
        await wants_lock.result(PATIENCE)
        world.release("posting")
        await app.runs.resume(holder.id)
        await holder.result(PATIENCE)
