import pytest

from casework import App

from support import PATIENCE, ROOT, until
from support.graphs import BOB, edge, graph
from support.processes import Processes

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

SHOP = """
import asyncio, os
from casework import App

app = App()

@app.effect
async def pay(number: int) -> int:
    with open("paid.txt", "a") as book:
        print(number, file=book)
    return number + 1

@app.step
async def check(number: int) -> int:
    print("checking", flush=True)
    await asyncio.sleep(float(os.environ["CHECK_SECONDS"]))
    return number * 10
"""


async def test_an_edited_run_outlives_its_workers_and_repeats_nothing(db, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    async with App(db) as app:
        app.effect(name="pay")(lambda number: None)
        app.step(name="check")(lambda number: None)
        await app.graphs.deploy(
            graph({"a": "pay", "ok": {"approval": {}}, "z": "pay"}, "a>ok", "ok>z")
        )
        run = await app.start("g", 1)
        with Processes(tmp_path, db) as processes:
            worker = processes.casework("worker", "shop:app", CHECK_SECONDS="600")
            [task] = await until(lambda: app.tasks.list(run=run.id))
            changes = graph({"new": "check"}, "ok>new", "new>z") | {
                "remove": {"edges": [edge("ok>z")]}
            }
            del changes["name"]
            await app.graphs.edit(run.id, changes, revision=1)
            worker.crash()

            await app.tasks.decide(task.id, BOB, approved=True)
            worker = processes.casework("worker", "shop:app", CHECK_SECONDS="600")
            await worker.says("checking")
            worker.crash()

            processes.casework("worker", "shop:app", CHECK_SECONDS="0")
            assert await run.result(PATIENCE) == 21
        assert (tmp_path / "paid.txt").read_text().split() == ["1", "20"]
        assert len(await app.tasks.list(run=run.id)) == 1


@pytest.mark.parametrize(
    ("example", "ending"),
    [
        ("refund", ["waiting for finance: refund: sign_off", "refunded 450.00 for A-2"]),
        (
            "review",
            ["reviewed: score 4", "posted: On refunds. Say who pays. Say when. Say how to ask."],
        ),
        ("quote", ["total: 24.50", "children: 2"]),
    ],
)
async def test_the_examples_run(db, tmp_path, example, ending):
    with Processes(tmp_path, db) as processes:
        process = processes.python(ROOT / "examples" / "graphs" / f"{example}.py")
        assert await process.exit_code() == 0
        assert process.output.splitlines()[-2:] == ending


WITHOUT_THE_EXTRA = """
import asyncio, sys
sys.modules.update(dict.fromkeys(["cel_expr_python", "jsonschema_rs", "yaml"]))
from casework import App, CaseworkError

async def main():
    async with App() as app:
        @app.workflow
        async def plain(ctx):
            return "done"

        async with app.worker():
            print(await (await app.start(plain)).result())
        for name in ("g", "unknown"):
            try:
                await app.start(name)
            except CaseworkError as refusal:
                print(refusal)

asyncio.run(main())
"""


async def test_without_the_extra_a_graph_names_it_and_all_else_works(sqlite_db, tmp_path):
    async with App(sqlite_db) as app:
        await app.graphs.deploy(graph({"a": {"branch": "true"}}))
        run = await app.start("g")
        with Processes(tmp_path, sqlite_db) as processes:
            process = processes.python("-c", WITHOUT_THE_EXTRA)
            assert await process.exit_code() == 0
        done, graph_found, not_found = process.output.splitlines()
        assert (done, (await app.runs.get(run.id)).status) == ("done", "queued")
        assert graph_found.endswith("pip install 'casework[graphs]'")
        assert "no workflow 'unknown'" in not_found
