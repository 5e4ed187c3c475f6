"""`CASEWORK_COMMIT_KILLS=200 pytest -s tests/embedding/test_kills.py` runs it at full length."""

import os

import pytest

from casework import App

from support import claims_process, shops, until
from support.processes import Processes

KILLS = int(os.environ.get("CASEWORK_COMMIT_KILLS", len(claims_process.POINTS)))


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("kind", shops.KINDS)
async def test_each_committed_claim_has_one_run_and_one_booking(db, shop_db, tmp_path, kind):
    async with App(db) as app:
        await app.runs.list()
        shop = shops.shop_of(kind, app, shop_db)
        claims_process.declare(app, shop)
        await shop.set_up()
        with Processes(tmp_path, db) as processes:
            lives = processes.python("-m", "support.claims_process", kind, shop_db, KILLS)
            assert await lives.exit_code(60 + 10 * KILLS) == 0, lives.output

        resumed = set()

        async def settled():
            # A run that these kills hit five times in a row is rightly taken for their cause.
            for run in (await app.runs.list(status="needs_repair")).items:
                assert "workers have died" in run.reason
                resumed.add(run.id)
                await app.runs.resume(run.id)
            return not (shop.outbox() or (await app.runs.list(status="active")).items)

        async with app.worker():
            await until(settled, 120)
        runs, after = [], None
        while after != "":
            page = await app.runs.list(limit=1000, after=after)
            runs, after = [*runs, *page.items], page.next or ""
        await shop.close()

    entries = [name.split() for name in shop.rows()]
    claims = sorted(name for what, name in entries if what == "claim")
    print(
        f"\n{kind}: {KILLS} kills, {len(claims)} claims, {len(runs)} runs, {len(resumed)} resumed"
    )
    assert claims
    assert sorted(run.label for run in runs) == claims
    assert sorted(name for what, name in entries if what == "booking") == claims
    assert {run.status for run in runs} == {"completed"}
