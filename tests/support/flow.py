"""A harness on both databases, and an operation whose outside system does as a test says."""

from types import SimpleNamespace

import pytest

from casework import Observation, current_call
from casework.testing import harness

from support.replay import keep_nothing_cached
from support.scenes import Script


@pytest.fixture
async def t(app, db, clock, monkeypatch):
    """Its worker replays a run from the database whenever the run wakes."""
    keep_nothing_cached(monkeypatch)
    async with harness(app, db=db, at=clock()) as test:
        yield test


async def status(app, run):
    return (await app.runs.get(run.id)).status


async def calls(app, run):
    return [(call.name, call.status) for call in await app.runs.history(run.id)]


def farm(app, *submit_errors, **options):
    """Registers the operation `render`, whose jobs run until the test puts a verdict in `seen`.

    `jobs` gives each job's key. With `obeys`, a job that is asked to stop does so.
    """
    submissions = Script(*submit_errors, None)
    world = SimpleNamespace(jobs={}, seen={}, looks=[], cancels=[], obeys=True)

    @app.operation(name="render", **{"every": 60, **options})
    class Render:
        async def submit(self, scene: str = "intro") -> str:
            job = f"job-{len(world.jobs) + 1}"
            world.jobs[job], world.seen[job] = current_call().key, Observation.running()
            current_call().link(job)
            await submissions.answer()
            return job

        async def observe(self, job: str) -> Observation[int]:
            world.looks.append(job)
            return await Script(world.seen[job]).answer()

        async def cancel(self, job: str) -> None:
            world.cancels.append(job)
            if world.obeys:
                world.seen[job] = Observation.cancelled()

    world.render = Render
    return world
