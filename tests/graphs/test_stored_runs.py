"""Revisions and live runs that release 0.1.0 stored, when edges dropped classes."""

from pathlib import Path

import pytest

from support import PATIENCE, until
from support.graphs import BOB
from support.stored_graphs import STOPPED_AT, Charge, Shop
from support.upkeep import slow_on_postgres, upgraded

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("rebuilt"), slow_on_postgres]

STORE = Path(__file__).with_name("stored") / "0.1.0.sqlite.xz"


@pytest.fixture
async def shop(db, clock, tmp_path):
    clock.now = STOPPED_AT
    shop = Shop(await upgraded(STORE, db, tmp_path), clock)
    async with shop.app as app:
        shop.runs = {run.workflow: run.id for run in await app.runs.list()}
        async with app.worker():
            yield shop


async def approved(app, run_id):
    async def has_ended():
        for task in await app.tasks.list(state="pending"):
            await app.tasks.decide(task.id, BOB, approved=True)
        return (await app.runs.get(run_id)).status in ("completed", "failed", "needs_repair")

    await until(has_ended)
    return await app.runs.result(run_id, timeout=PATIENCE)


async def test_what_was_done_replays_and_what_is_left_gets_exact_values(shop):
    app, runs = shop.app, shop.runs
    assert await approved(app, runs["billing"]) == "3.30"
    assert shop.made[runs["billing"]] == ["1250 JPY", "3.30"]
    results = {call.label: call.result for call in await app.runs.history(runs["billing"])}
    earlier = [results[label] for label in ("early", "sum", "sums[0]", "amended")]
    assert earlier == ["125000 EUR", "3.3000000000000003", "3.3000000000000003", "7"]
    assert await approved(app, runs["outer"]) == "3.30"
    assert await approved(app, runs["parent"]) == 1250

    continued = await app.graphs.continue_run(runs["looping"], passes=1)
    assert await continued.result(PATIENCE) == 3
    again = await app.start("inner", Charge(cents=1), key="unbegun")
    assert (await approved(app, again.id))["cents"] == 100
    assert len(await app.runs.list(workflow="inner")) == 3


async def test_a_revision_that_would_now_need_a_join_runs_is_edited_and_is_imported(shop):
    app, run_id = shop.app, shop.runs["meeting"]
    exported = await app.graphs.export("meeting")
    [problem] = await app.graphs.validate(exported["revisions"][0]["source"])
    assert problem.code == "needs_join"
    assert (await app.for_tenant("other").graphs.import_(exported)).latest == 1
    more = {"nodes": {"more": {"task": "count"}}, "edges": [{"from": "end", "to": "more"}]}
    await app.graphs.edit(run_id, more, revision=1)
    assert await approved(app, run_id) == 4
    assert await approved(app, (await app.start("meeting", 5)).id) == 7
