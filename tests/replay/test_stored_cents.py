"""Live runs in which release 0.1.0 ran a nested model's validator twice: 5 euros, 50,000 cents."""

from pathlib import Path

import pytest

from casework import Conflict, NeedsRepair

from support import PATIENCE
from support.stored_cents import STOPPED_AT, Line, Till
from support.upkeep import slow_on_postgres, upgraded

pytestmark = [pytest.mark.anyio, slow_on_postgres]

STORE = Path(__file__).with_name("stored") / "cents.0.1.0.sqlite.xz"
PASSED_ON = ("from_event", "from_amendment", "to_child")


@pytest.fixture
async def store(db, clock, tmp_path):
    clock.now = STOPPED_AT
    return await upgraded(STORE, db, tmp_path)


async def test_a_run_that_passed_the_value_on_stops_and_goes_on_after_the_upgrade_step(
    store, clock
):
    till = Till(store, clock)
    async with till.app as app, app.worker():
        ids = {run.workflow: run.id for run in await app.runs.list()}
        stranded = {run.workflow: run.reason for run in (await app.check()).stranded}
        assert stranded.keys() == set(PASSED_ON)
        await app.events.send("go", broadcast=True)
        for name in PASSED_ON:
            assert "[{'amount': 50000}]), now" in stranded[name]
            assert "[{'amount': 500}]). " in stranded[name]
            with pytest.raises(NeedsRepair):
                await app.runs.result(ids[name], timeout=PATIENCE)
        assert await app.runs.result(ids["not_passed_on"], timeout=PATIENCE) == 500
        with pytest.raises(Conflict, match="another input"):
            await app.start("settle", [Line(amount=5)], key="settle")
    assert till.paid == {ids["not_passed_on"]: [500]}

    till = Till(store, clock, as_before=True)
    async with till.app as app:
        assert await app.check()
        await app.runs.matching(status="needs_repair").resume()
        async with app.worker():
            for name in PASSED_ON:
                assert await app.runs.result(ids[name], timeout=PATIENCE) == 50_000
            assert not till.paid
            assert await (await app.start("from_event")).result(PATIENCE) == 500
