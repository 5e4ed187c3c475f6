"""An app whose operation drives a real process. As a program, it is a worker for that app."""

import asyncio
import fcntl
import os
import signal
import subprocess
from pathlib import Path

from casework import App, Landed, NotLanded, Observation, current_call

from support.world import World

JOB = 'echo $$ >> "$0.pids"; while [ -e job ]; do sleep 0.05; done; echo 42 > "$0.result"'


def is_running(job):
    """The job's process inherits a lock, which lasts as long as it does."""
    with open(job, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False


def define(app, world):
    @app.operation(name="render", every=1, settle=1, timeout=3600)
    class Render:
        async def submit(self) -> str:
            job = str(world.folder / current_call().key)
            await world.pass_gate("before")
            with open(job, "a") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                options = {"pass_fds": [file.fileno()], "start_new_session": True}
                subprocess.Popen(["sh", "-c", JOB, job], cwd=world.folder, **options)
            await world.pass_gate("during")
            return job

        def check(self) -> Landed[str] | NotLanded:
            job = str(world.folder / current_call().key)
            return Landed(job) if is_running(job) or Path(f"{job}.pids").exists() else NotLanded()

        async def observe(self, job: str) -> Observation[int]:
            await world.pass_gate("after")
            if is_running(job):
                return Observation.running()
            if (result := Path(f"{job}.result")).exists():
                return Observation.succeeded(int(result.read_text()))
            return Observation.cancelled()

        def cancel(self, job: str) -> None:
            if is_running(job):
                os.killpg(int(Path(f"{job}.pids").read_text()), signal.SIGTERM)

    @app.workflow
    async def film(ctx) -> int:
        return await Render()

    @app.step(locks=["ledger"])
    async def post(gate: str) -> None:
        await world.pass_gate(gate)

    @app.workflow(concurrency=1)
    async def close_books(ctx, gate: str | None) -> None:
        if gate:
            await post(gate)

    @app.workflow
    async def correct(ctx) -> None:
        await post("correcting")

    return app


async def work():
    world = World(Path.cwd())
    async with define(App(clock=world.clock), world).worker():
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(work())
