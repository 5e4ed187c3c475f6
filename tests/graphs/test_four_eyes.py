import pytest

from casework import Actor, Approval, Excluded

from support import PATIENCE, until
from support.graphs import edge, failure, graph, loop

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("rebuilt")]


async def test_no_starter_of_a_continued_run_approves_for_it_or_its_children(app, bank):
    @app.effect(approval=Approval())
    async def wire(number: int):
        return number

    @app.workflow
    async def delegate(ctx, number: int):
        return await wire(number)

    nodes = {"a": "pay", "r": loop("value < 3", 1), "own": "wire", "child": {"call": "delegate"}}
    run = await bank.start(
        graph(nodes, "a>r", edge("r>a", back=True), "r>own", "own>child"), 0, by="ann"
    )
    for name in ("bob", "cy"):
        await failure(run)
        run = await app.graphs.continue_run(run.id, passes=1, by=name)

    for _ in ("own", "child"):
        [task] = await until(app.tasks.list)
        for starter in map(Actor, ("ann", "bob", "cy")):
            with pytest.raises(Excluded):
                await app.tasks.decide(task.id, starter, approved=True)
            with pytest.raises(Excluded):
                await app.runs.grant(task.run_id, wire, starter)
        await app.tasks.decide(task.id, Actor("dee"), approved=True)
    assert task.run_id != run.id
    assert await run.result(PATIENCE) == 3
