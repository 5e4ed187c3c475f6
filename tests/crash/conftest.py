import json

import pytest

from casework import App

from support import payments
from support.processes import Processes
from support.world import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
async def app(db, world):
    """The payments app, on the clock that it shares with the test's processes."""
    async with App(db, clock=world.clock) as app:
        yield payments.define(app, world)


@pytest.fixture
def processes(tmp_path, db):
    with Processes(tmp_path, db) as processes:
        yield processes


@pytest.fixture
def spawn(processes, world):
    """Starts the payments app in a process of its own, as a worker unless told otherwise."""
    return lambda **options: processes.python("-m", "support.payments_process", json.dumps(options))


@pytest.fixture
def caught_at(app, world, spawn):
    """Starts a run, and returns it with the worker process that stands at the gate."""

    async def caught_at(gate, workflow, **options):
        world.hold(gate)
        run = await app.start(workflow, "INV-1")
        worker = spawn(**options)
        await world.sees(gate)
        return run, worker

    return caught_at
