"""The runs' queries, beside a long finished history."""

import asyncio
import re
from operator import methodcaller

import pytest

from casework.db import Transaction
from casework.journal import rows

from support import reaches, sql
from support.plans import multiply, scans, watch_queries
from support.scenes import register_echo, register_waiter, start_waiting


@pytest.fixture(params=["fresh", "analysed"])
async def history(request, app, db):
    """Finished runs and claimed events, all newer than one run that failed. Returns that run."""
    register_waiter(app)
    register_echo(app)

    @app.workflow
    async def rare(ctx):
        await ctx.child("echo")
        raise KeyError

    async with app.worker():
        await app.events.send("paid")
        await (await app.start("waiter", {})).result()
        failed = await app.start(rare)
        await reaches(app, failed, "failed")
    newer = {
        "created_at": "created_at + i",
        "updated_at": "updated_at + i",
        "rested_at": "rested_at + i",
    }
    multiply(db, "runs", "workflow = 'waiter'", id="'old' || i", **newer)
    multiply(
        db,
        "journal",
        "kind = 'ended' AND seq = 5 AND facts LIKE '%completed%'",
        run_id="'old' || i",
    )
    multiply(db, "events", "claimed = 1", id="'old' || i")
    if request.param == "analysed":
        sql(db, "ANALYZE")
    return failed


async def test_a_worker_polls_claims_and_delivers_without_reading_history(app, history, costs):
    async with app.worker():
        woken, cancelled = await start_waiting(app), await start_waiting(app, timeout=60)
        await app.events.send("paid")
        await woken.result()
        await app.runs.cancel(cancelled.id)
        await reaches(app, cancelled, "cancelled")
    assert any("SKIP LOCKED" in query for _, query in costs)
    assert scans(costs) == []


async def test_first_pages_do_not_read_history(app, history, costs):
    await app.start("waiter", {})
    scanning = []
    for order in ["newest", "updated"]:
        for filters in [
            {},
            {"status": "active"},
            {"status": "needs_attention"},
            {"status": "queued"},
            {"status": "completed"},
            {"status": "failed"},
            {"workflow": "waiter"},
            {"workflow": "rare"},
            {"workflow": "waiter", "status": "active"},
            {"workflow": "waiter", "status": "failed"},
            {"workflow": "rare", "status": "completed"},
            {"case": "none"},
            {"tags": {"customer": "c1"}},
            {"error": "KeyError"},
            {"since": 3600, "status": "failed"},
            {"parent": history.id},
            {"ancestor": history.id},
        ]:
            if (
                order == "updated"
                and "workflow" in filters
                and filters.get("status") in (None, "completed")
            ):
                continue  # a documented limit: no index serves this pair
            await app.runs.list(order=order, limit=10, **filters)
            if scans(costs):
                scanning.append(f"{order}: {filters}")
    assert not scanning, "\n".join(scanning)
    await app.events.dead()
    await app.runs.find(key="K")
    await app.runs.history(history.id)
    assert scans(costs) == []


async def test_the_measure_sees_the_scan_that_a_search_needs(app, history, costs):
    await app.runs.list(search="no such text")
    assert scans(costs)


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
async def test_a_tenant_newer_than_the_statistics_finds_a_run_by_its_key(app, db):
    run = await app.start(register_echo(app))
    multiply(db, "runs", "true", id="'old' || i")
    sql(db, "ANALYZE runs")
    multiply(db, "runs", f"id = '{run.id}'", id="'new' || i", tenant="'new'")

    def indexes_used(tx):
        scans = (
            "SELECT indexrelid::regclass::text, pg_stat_get_xact_numscans(indexrelid)"
            " FROM pg_index WHERE indrelid = 'runs'::regclass"
        )
        before = set(tx.all(scans))
        rows.store(tx, rows.get(tx, "new", "new7"))
        rows.lock_those_free(tx, [("new", "new8")])
        return [index for index, _ in set(tx.all(scans)) - before]

    assert await app._database.write(indexes_used) == ["runs_pkey"]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
async def test_runs_are_fetched_by_their_keys_from_a_young_table(app, db, monkeypatch):
    register_echo(app)
    keys, plans, query = [], [], Transaction.all

    def explained(tx, statement, *values):
        if "LATERAL" in statement and " runs " in statement:
            plans.append(str(query(tx, f"EXPLAIN {statement}", *values)))
        return query(tx, statement, *values)

    watch_queries(monkeypatch, explained)
    for _ in range(10):
        runs = await asyncio.gather(*(app.start("echo") for _ in range(30)))
        keys += [("default", run.id) for run in runs]
        await app._database.read(methodcaller("fetch", rows.WHOLE, keys))
    assert {re.search(r"Scan using (\w+)", plan)[1] for plan in plans} == {"runs_pkey"}
