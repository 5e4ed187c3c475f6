import pytest

from casework import Limits

from support import PATIENCE, until
from support.graphs import BOB, failure, graph

pytestmark = pytest.mark.anyio


async def test_a_child_stays_on_the_revision_that_its_parent_found(rebuilt, app, bank):
    @app.workflow
    async def parent(ctx, name: str):
        return [await ctx.child(name, 1), await ctx.child(name, 5, limits=Limits(attempts=9))]

    await app.graphs.deploy(graph({"ok": {"approval": {}}, "a": "pay"}, "ok>a"))
    run = await app.start(parent, "g")
    [task] = await until(app.tasks.list)
    await app.graphs.deploy(graph({"a": "echo"}))
    await app.tasks.decide(task.id, BOB, approved=True)
    assert (await run.result(PATIENCE), [*bank.paid.values()]) == ([2, 5], [[1]])
    assert "no workflow 'h'" in await failure(await app.start(parent, "h"))


async def test_a_batch_runs_a_graph_and_holds_items_to_its_schema(app, bank):
    await app.graphs.deploy(graph({"a": "pay"}, input={"type": "integer"}))
    for _ in range(2):
        report = await app.batches.run("g", [1, "x", 2], id="b", key=str)
        assert (report.counts, [*report.invalid]) == ({"completed": 2}, ["x"])
    assert sorted(bank.paid.values()) == [[1], [2]]
