import re

import pytest

from casework import App
from casework.db.sqlite import SqliteTransaction
from casework.db.transaction import Transaction

from support import sql
from support.memories import WHY, finished, note, recalled, register_reader
from support.plans import HISTORY, costs, multiply, rows_visited, scans  # noqa: F401


@pytest.mark.parametrize("analysed", [False, True])
async def test_no_cost_grows_with_what_else_is_stored(app, db, clock, costs, analysed):  # noqa: F811
    register_reader(app)
    old = await note(app, id="old", subject="bob", keep_for=999)
    await note(app, id="summary", derived_from=[source := await note(app, id="source")])
    await note(app, id="held", subject="cy", keep_for=1)
    await app.memory.hold("held", **WHY)
    await app.memory.release_hold("held")
    await app.memory.forget("unknown")
    async with app.worker():
        await finished(app, "reader")
    await app.memory.hold("held", **WHY)
    multiply(db, "memories", f"id = '{old.id}'", id="'other' || i", subject="'person' || i")
    multiply(db, "memories", "id = 'held'", id="'held' || i")
    multiply(db, "memories", "id = 'source'", id="'flood' || i", created_at="i", sensitivity="3")
    multiply(db, "memory_versions", "id = 'source'", id="'flood' || i")
    multiply(db, "memory_lineage", "id = 'summary'", version="-i", source_id="'other' || i")
    multiply(db, "memory_readers", "id = 'source'", id="'other' || i")
    multiply(db, "holds", "released_at IS NOT NULL", id="'other' || i")
    multiply(db, "subjects", "kind = 'run'", id="'run' || i", digest="'person' || i")
    multiply(db, "erasures", "traces = 0", id="'erasure' || i")
    if analysed:
        sql(db, "ANALYZE")
    await note(app, id="due", subject="dee", keep_for=1)
    clock.advance(seconds=1)
    costs.clear()

    assert await recalled(app, limit=2) == ["source", "summary"]
    assert await recalled(app, query="tea", purpose="care") == ["source", "summary"]
    await note(app, id="new", derived_from=[source])
    await app.memory.derivatives("source")
    assert (await app.memory.sweep()).forgotten == 1
    await app.memory.forget("new", cascade=True, runs=True)
    await app.erase_subject("bob")
    await app.erasures.list(limit=5)
    assert len(await app.erasures.holds(limit=5)) == 1
    assert scans(costs) == []


async def test_no_statement_of_an_erasure_reads_a_whole_tenant(sqlite_db, clock, monkeypatch):
    """Costs are counted for plain queries only, so this asks SQLite about the rest as well."""
    steps = set()

    def explaining(run):
        def explained(tx, statement, values):
            plan = query(tx, f"EXPLAIN QUERY PLAN {statement}", values)
            steps.update((step[3], statement) for step in plan)
            return run(tx, statement, values)

        return explained

    async with App(sqlite_db, clock=clock) as app:

        @app.workflow(case=lambda name: ("customer", {"name": name}))
        async def serve(ctx, name):
            await note(ctx, derived_from=await ctx.memory.recall("ada"))
            await ctx.tasks.open("Pay?")
            await ctx.events.send("served")

        for name in ("first", "root"):
            await note(app, id=name)
        async with app.worker():
            for number in range(12):
                await finished(app, serve, str(number), subject="ada")
        query = SqliteTransaction._query
        for name in ("_query", "_execute"):
            monkeypatch.setattr(
                SqliteTransaction, name, explaining(getattr(SqliteTransaction, name))
            )
        await app.memory.lineage("root")
        await app.memory.forget("root")
        await app.memory.forget("root", cascade=True, runs=True)
        await app.erase_subject("ada")
    # `erasure_waits` and `cancellations` hold only work under way. A seed or secret is one row.
    small = r"reached|k\b|w\b|memory_words|casework_seed|.*(CONSTANT|VALUES|erasures_to_scrub)"
    few = "(?<!cancellations_by_origin )(?<!tenant_secrets_1 )"
    whole = rf"{few}\(tenant=\?( AND kind=\?)?\)|^SCAN (?!{small})"
    assert any("memory_lineage_by_source" in step for step, _ in steps)
    assert [each for each in steps if re.search(whole, each[0])] == []


async def test_following_lineage_is_linear_in_a_tenant_that_statistics_missed(
    postgres_db, monkeypatch
):
    visited, query = [], Transaction.all

    def measured(tx, statement, *values):
        if statement.startswith("WITH"):
            explained = query(tx, f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", *values)
            visited.append(rows_visited(explained[0][0][0]["Plan"]))
        return query(tx, statement, *values)

    async with App(postgres_db) as app:
        await note(app, id="link1", derived_from=[await note(app, id="link0")])
        chain = {"id": "'link' || i + 1", "source_id": "'link' || i"}
        multiply(postgres_db, "memory_lineage", "id = 'link1'", tenant="'other'", **chain)
        sql(postgres_db, "ANALYZE")
        multiply(postgres_db, "memory_lineage", "id = 'link1'", **chain)
        monkeypatch.setattr(Transaction, "all", measured)
        assert len(await app.memory.lineage("link0")) == HISTORY + 1
    assert HISTORY < sum(visited) < 20 * HISTORY
