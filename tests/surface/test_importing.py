"""What a program loads, and when. Each needs a Python of its own."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

DEFINE = """
import asyncio, sys
from casework import App, Context

app = App(sys.argv[1])

@app.effect
async def pay(number: int) -> int:
    return number

@app.workflow
async def part(ctx: Context, number: int) -> int:
    return await pay(number)
"""
RUN = """
@app.workflow
async def whole(ctx):
    before = set(sys.modules)
    ctx.events, ctx.cases, ctx.deadlines, ctx.tasks, ctx.memory
    await ctx.sleep(0)
    await ctx.about("ann")
    await pay(await ctx.child(part, 1))
    return sorted(set(sys.modules) - before)

async def main():
    async with app, app.worker():
        print(*await (await app.start(whole)).result(60))

asyncio.run(main())
"""


def printed(folder, code):
    (folder / "program.py").write_text(code)
    command = [sys.executable, "program.py", "store.db"]
    return set(subprocess.check_output(command, cwd=folder, text=True).split())


def test_defining_workflows_loads_no_service_no_worker_and_no_heavy_library(tmp_path):
    loaded = printed(tmp_path, DEFINE + "print(*sys.modules)")
    ours = {name.removeprefix("casework.") for name in loaded if name.startswith("casework.")}
    assert "api.app" in ours
    assert not loaded & {"pydantic", "psycopg", "sqlite3", "jsonschema", "fastapi"}
    assert not ours & {"engine.core", "engine.worker", "journal.records", "tabular", "graphs"}
    assert not [name for name in ours if name.endswith(".service")]


def test_no_part_of_casework_is_first_imported_while_workflow_code_runs(tmp_path):
    assert not [name for name in printed(tmp_path, DEFINE + RUN) if name.startswith("casework.")]
