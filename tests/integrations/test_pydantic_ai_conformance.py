"""Pydantic AI's own suite for durable engines.

A run is recovered from a copy of the database as it stood part of the way through, by an app and a
worker that have never seen it.
"""

import sqlite3
from contextlib import closing

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from casework import App, current_call
from casework.integrations.agents import engine as calls
from casework.integrations.pydantic_ai import Durable

from support import PATIENCE, connect, sql
from support.upkeep import duplicate


class Engine:
    name = "casework"

    def __init__(self, folder):
        self._folder, self._app = folder, App(folder / "first.db")

    def durability(self):
        return Durable(self._app)

    async def keep_a_copy(self):
        """From inside a step of the first run. It is named for how many steps had succeeded."""
        if self._copying:
            units, _ = await self._units(self._app, current_call().run_id)
            copy = self._folder / f"after-{len(units)}.db"
            with (
                connect(str(self._folder / "first.db")) as db,
                closing(sqlite3.connect(copy)) as to,
            ):
                db.backup(to)

    async def run(self, agent, prompt):
        self._agent, self._prompt, self._copying = agent, prompt, True
        return await self._work(self._app)

    async def recover(self, run, *, after=None):
        self._copying, kept = False, len(run.units) if after is None else after
        db = duplicate(self._folder / f"after-{kept}.db", self._folder / f"from-{kept}.db")
        sql(db, "UPDATE workers SET expires_at = 0")
        app = App(db)
        assert (await self._units(app, run.id))[0] == run.units[:kept]
        return await self._work(app)

    async def _work(self, app):
        outputs = []

        @app.step
        async def end():
            await self.keep_a_copy()

        @app.workflow
        async def work(ctx):
            try:
                outputs.append((await self._agent.run(self._prompt)).output)
            except Exception as error:
                outputs.append(error)
            await end()

        async with app, app.worker():
            run = await app.start(work, key="the run")
            await run.result(timeout=PATIENCE)
            units, failed = await self._units(app, run.id)
        return EngineRun(run.id, outputs[-1], units, failed=failed)

    async def _units(self, app, run_id):
        made = [c for c in await app.runs.history(run_id) if c.kind == "step" and c.name != "end"]
        return [
            [call.name.removeprefix(self._agent.name) for call in made if call.status == status]
            for status in ("succeeded", "failed")
        ]


@pytest.mark.slow
class TestCasework(DurableEngineSuite):
    """The case `MCP` is skipped unless FastMCP, which Pydantic AI's MCP client needs, is there."""

    @pytest.fixture
    def engine(self, tmp_path, monkeypatch):
        engine, unit = Engine(tmp_path), calls._do

        async def copy_first(place, work):
            await engine.keep_a_copy()
            return await unit(place, work)

        monkeypatch.setattr(calls, "_do", copy_first)
        return engine
