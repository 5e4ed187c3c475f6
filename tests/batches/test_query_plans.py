import pytest

from support.plans import multiply, scans


async def test_admitting_an_item_costs_the_same_however_many_came_before(app, db, costs):
    @app.workflow
    async def idle(ctx, item): ...

    def stream():
        yield "new"
        raise InterruptedError  # before the report, which has to read every item

    async with app.worker():
        await app.batches.run(idle, ["old"], id="b", key=str)
        multiply(db, "batch_items", "key = 'old'", key="'old' || i", place="i + 10")
        costs.clear()
        with pytest.raises(InterruptedError):
            await app.batches.run(idle, stream(), id="b", key=str)
    assert scans(costs) == []
