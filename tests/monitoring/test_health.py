import re
import subprocess
import sys

import httpx
import pytest

from casework import App
from casework.db import silence
from casework.http import asgi

from support import PATIENCE, ROOT, locked, reaches, until
from support.api import client, problem
from support.silent import switchboard


async def test_only_a_worker_that_is_under_way_counts(app):
    waiting = app.worker()
    async with app.worker() as stopped:
        pass
    async with client(asgi(app)) as api:
        assert (await api.get("/healthz")).status_code == 200
    assert waiting.health()
    assert stopped.health()


@pytest.mark.slow
async def test_a_worker_whose_writes_keep_going_silent_says_so_and_gives_its_run_up(
    postgres_db, monkeypatch
):
    monkeypatch.setattr(silence, "QUIET_SECONDS", 0.3)
    monkeypatch.setattr(silence, "GRACE_SECONDS", 0.1)

    def register(app):
        @app.step
        async def download() -> str:
            return "x" * 100_000

        @app.workflow
        async def fetch(ctx):
            await download()

    async with switchboard(postgres_db) as board, App(board.url) as app, App(postgres_db) as other:
        register(app)
        register(other)
        async with app.worker(lease=1, grace=0), client(asgi(app)) as api:
            board.silences = lambda data: b"78" * 1000 in data  # as where large packets are lost
            run = await other.start("fetch")
            await until(app._database.trouble)
            assert "keep going silent" in problem(await api.get("/healthz"), 503)
            async with other.worker(lease=1):
                await reaches(other, run, "completed")
            board.silences = lambda data: False


@pytest.mark.slow
async def test_a_worker_serves_its_own_health(sqlite_db):
    command = [sys.executable, "-m", "casework", "worker", "support.served:app", "--lease=1"]
    command += ["--health-port=0", f"--db={sqlite_db}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT / "tests") as worker:
        try:
            port = re.search(r"/healthz is on port (\d+)", worker.stderr.readline())[1]
            address = f"http://127.0.0.1:{port}"
            with httpx.Client(base_url=address, trust_env=False, timeout=PATIENCE) as probe:
                await until(lambda: probe.get("/healthz").json() == {"status": "ok"})
                assert probe.get("/v1/runs").status_code == 404
                with locked(sqlite_db):
                    await until(lambda: probe.get("/healthz").status_code == 503)
                    assert "lease" in probe.get("/healthz").json()["detail"]
                await until(lambda: probe.get("/healthz").status_code == 200)
            worker.terminate()
            assert worker.wait(PATIENCE) == 0
        finally:
            worker.kill()
