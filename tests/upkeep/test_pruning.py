import asyncio
from datetime import timedelta
from unittest import mock

import pytest

from casework import Conflict, Forgotten, Invalid, NotFound
from casework.upkeep import pruning, removing, retention
from casework.upkeep.records import Pruned
from casework.upkeep.tables import TABLES

from support import PATIENCE, reaches, sql, until
from support.firm import ALICE
from support.plans import multiply, scans
from support.races import ROUNDS, as_a_race
from support.scenes import register_echo, register_waiter, start_waiting
from support.upkeep import slow_on_postgres, tenant_rows

MONTH = timedelta(days=30)


def register(app):
    register_echo(app)

    @app.workflow
    async def brood(ctx, sizes: list[int]):
        """Has so many children, each of which has so many, and then fails."""
        for _ in range(sizes[0] if sizes else 0):
            await asyncio.gather(ctx.child(brood, sizes[1:]), return_exceptions=True)
        raise LookupError

    @app.workflow
    async def relay(ctx, left: int):
        return await ctx.restart(left - 1) if left else (await ctx.wait_for("go")).payload


@pytest.fixture
async def finished(app):
    """Runs a workflow to its end, and returns the run."""
    register(app)

    async def finished(workflow="echo", input=None, **options):
        run = await app.start(workflow, input, **options)
        await asyncio.gather(run.result(PATIENCE), return_exceptions=True)
        return run

    async with app.worker():
        yield finished


async def remaining(app):
    return {run.id for run in await app.runs.list(limit=1000)}


@slow_on_postgres
async def test_when_all_is_over_only_what_is_declared_to_stay_is_left(firm, db, clock):
    app = firm.app
    await firm.finish()
    runs, cases = await app.runs.list(), await app.cases.list()
    clock.advance(days=61)
    while page := await app.feed.read(
        after=(reader := await app.feed.checkpoint("reader")).position
    ):
        await app.feed.save("reader", page.cursor, version=reader.version)
    before = tenant_rows(db)

    foreseen = await app.db.prune(MONTH, dry_run=True)
    assert tenant_rows(db) == before
    heard = []
    assert await app.db.prune(MONTH, progress=lambda *counts: heard.append(counts)) == foreseen
    events, changes = len(before["events"]), len(before["changes"])
    assert foreseen == Pruned(len(runs), len(cases), 1, events, changes)
    assert heard[-1][0] == heard[-1][1] > 0

    after = tenant_rows(db)
    assert sql(db, "SELECT DISTINCT length(keys), length(payload) FROM events") == [(2, 4)]
    del after["events"]
    assert after == {name: rows for name, rows in before.items() if TABLES[name].stays}
    assert (await app.db.doctor()).healthy
    assert await app.db.prune(MONTH) == Pruned()

    again = await app.start("payment", "another input", key="queued")
    assert not again.created
    with pytest.raises(Forgotten):
        await again.result()
    assert await app.events.send("go", id="early") == "duplicate"


@slow_on_postgres
async def test_live_work_is_left_whole_however_old(firm, clock):
    app, began = firm.app, clock()
    clock.advance(days=1)
    pruned = await app.db.prune(0)
    gone = [key for key in ("failed", "restarted", "settled") if not await firm.run(key)]
    assert (gone, pruned.tasks) == (["failed", "restarted", "settled"], 0)
    assert len(await app.runs.list(parent=(await firm.run("family")).id)) == 2
    assert set((await app.db.doctor()).counts) == {"in_doubt", "no_worker"}
    clock.now = began
    await firm.finish()


async def test_age_counts_from_the_end_and_other_tenants_are_left(app, clock, finished):
    case = (await app.cases.open("claim", at=clock() - 10 * MONTH)).case
    task, acme = await app.tasks.open("Pay?", at=clock() - 10 * MONTH), app.for_tenant("acme")
    await app.tasks.decide(task.id, ALICE, approved=True)
    await app.cases.close(case.id)
    await acme.cases.close((await acme.cases.open("claim")).case.id)
    await finished()
    clock.advance(days=30)
    assert await app.db.prune(MONTH) == Pruned(changes=2)  # the two that were backdated
    clock.advance(microseconds=1)
    pruned = await app.db.prune(MONTH)
    assert (pruned.runs, pruned.cases, pruned.tasks) == (1, 1, 1)
    assert await acme.cases.list()
    assert (await app.db.prune(MONTH, all_tenants=True)).cases == 1
    with pytest.raises(Invalid, match="older_than must be zero or more"):
        await app.db.prune(-1)


async def test_holds_breaches_open_cases_and_pending_tasks_keep_their_runs(app, clock, finished):
    async def case_with_run():
        case = (await app.cases.open("claim")).case.id
        await finished(case=case)
        return case

    held_tree = await finished("brood", [1, 1])
    [_, _, leaf] = sorted(await app.runs.list(), key=lambda run: _depth(run, held_tree))
    await app.runs.hold(leaf.id, reason="a dispute")
    held, breached, asked, still_open = [await case_with_run() for _ in range(4)]
    await app.cases.hold(held, reason="a dispute")
    await app.deadlines.add(breached, "answer", clock())
    task = await app.tasks.open("Pay?", case=asked)
    clock.advance(seconds=1)
    await app.deadlines.meet(breached, "answer")
    for case in (held, breached, asked):
        await app.cases.close(case)
    everything = await remaining(app)
    clock.advance(days=31)
    for dry_run in (True, False):
        pruned = await app.db.prune(MONTH, dry_run=dry_run)
        assert (pruned.runs, pruned.cases, await remaining(app)) == (0, 0, everything)

    await app.runs.release_hold(leaf.id)
    await app.cases.release_hold(held)
    await app.deadlines.acknowledge(breached, "answer", by="ann")
    await app.tasks.cancel(task.id)
    pruned = await app.db.prune(MONTH)
    assert (pruned.runs, pruned.cases) == (6, 3)
    assert await remaining(app) == set((await app.cases.get(still_open)).runs)
    assert len(await app.erasures.holds(released=True)) == 2
    assert (await app.db.doctor()).healthy


@pytest.mark.slow
async def test_a_dry_run_reads_the_trees_of_a_case_once_and_not_for_each_run(app, clock, finished):
    case = (await app.cases.open("claim")).case.id
    await finished("brood", [8], case=case)
    await app.events.send("go")
    await finished("relay", 3, case=case)
    await app.cases.close(case)
    clock.advance(days=31)
    with mock.patch.object(retention, "tree", wraps=retention.tree) as tree:
        foreseen = await app.db.prune(MONTH, dry_run=True)
    assert tree.call_count < 9
    assert (foreseen.runs, foreseen.cases) == (13, 1)
    assert await app.db.prune(MONTH) == foreseen


def _depth(run, root):
    return 0 if run.id == root.id else 1 if run.parent_id == root.id else 2


async def test_a_large_tree_goes_in_steps_that_leave_no_orphan(app, clock, finished, monkeypatch):
    root = await finished("brood", [2, 2])
    clock.advance(days=31)
    monkeypatch.setattr(removing, "_RECORDS_A_BATCH", 1)
    write, sizes = app._database.write, []

    async def step(work):
        result = await write(work)
        if getattr(getattr(work, "func", None), "__name__", "") == "_remove_runs":
            assert (await app.db.doctor()).healthy
            sizes.append(len(await remaining(app)))
            if sizes[-1]:
                with pytest.raises(Forgotten):
                    await app.runs.retry(root.id)
            if sizes[-1] == 4:
                await app.runs.hold(root.id, reason="just in time")
        return result

    monkeypatch.setattr(app._database, "write", step)
    assert (await app.db.prune(MONTH)).runs == 3
    await app.runs.release_hold(root.id)
    assert (await app.db.prune(MONTH)).runs == 4
    assert sorted({*sizes}) == list(range(7))


async def test_a_run_that_restarts_for_ever_loses_its_middle_and_keeps_its_key(
    app, clock, finished
):
    first = await app.start("relay", 5, key="relay")

    async def last():
        run = await app.runs.find(key="relay")
        return run if run.status == "waiting" else None

    latest = await until(last)
    clock.advance(days=31)
    for end in (first, latest):
        await app.runs.hold(end.id, reason="a dispute")
        assert (await app.db.prune(MONTH)).runs == 0
        await app.runs.release_hold(end.id)
    assert (await app.db.prune(MONTH)).runs == 4
    assert await remaining(app) == {first.id, latest.id}
    assert (await app.runs.find(key="relay")).id == latest.id
    with pytest.raises(Conflict, match="another input"):
        await app.start("relay", 1, key="relay")
    await app.events.send("go", None, "done")
    assert await first.result(PATIENCE) == "done"
    assert (await app.db.prune(MONTH)).runs == 0
    clock.advance(days=31)
    assert (await app.db.prune(MONTH)).runs == 2


async def test_an_event_keeps_its_content_while_anyone_may_still_get_it(app, db, clock, worker):
    register_waiter(app)
    used, paused = [await start_waiting(app, {"for": name}) for name in ("used", "paused")]
    await app.runs.pause(paused.id)
    for name in ("used", "paused", "buffered"):
        await app.events.send("paid", {"for": name}, name, id=name, keep_for=12 * MONTH)
    await app.events.send("paid", {"for": "nobody"}, id="dead", keep_for=MONTH)
    await used.result(PATIENCE)

    async def emptied_after(days):
        clock.advance(days=days)
        await app.db.prune(MONTH)
        return sorted(name for (name,) in sql(db, "SELECT id FROM events WHERE erased = 1"))

    assert await emptied_after(31) == ["used"]
    assert await emptied_after(30) == ["dead", "used"]


async def test_the_feed_is_kept_for_its_slowest_checkpoint(app, clock):
    for _ in range(3):
        await app.cases.open("claim")
    await app.feed.save("slow", (await app.feed.read(limit=1)).cursor, version=0)
    await app.cases.open("claim")
    clock.advance(days=31)
    assert await app.db.prune(MONTH) == Pruned(changes=1)
    assert [change.position for change in await app.feed.read()] == [2, 3, 4]


async def test_a_saved_response_keeps_its_run_within_reach_of_erasure(app, clock, worker):
    @app.step
    async def answer():
        await (await app.inbox.claim("request", {}, keep_for=2 * MONTH)).complete("for ann")

    @app.workflow
    async def serve(ctx):
        await answer()

    await (await app.start(serve)).result(PATIENCE)
    clock.advance(days=31)
    assert (await app.db.prune(MONTH)).runs == 0
    clock.advance(days=30)
    assert (await app.db.prune(MONTH)).runs == 1


async def test_a_worker_prunes_every_tenant_on_its_retention(app, clock, finished):
    old = await app.for_tenant("acme").start("echo")
    await old.result(PATIENCE)
    clock.advance(days=31)
    young = await finished()

    async def gone():
        return not await app.for_tenant("acme").runs.list()

    async with app.worker(retain=MONTH):
        await until(gone)
    await reaches(app, young, "completed")


@as_a_race
async def test_a_run_that_is_held_or_retried_in_a_race_with_pruning_is_whole_or_gone(
    app, db, clock, race
):
    register(app)
    async with app.worker():
        runs = [await app.start("brood", [1]) for _ in range(8)]
        for run in runs:
            await reaches(app, run, "failed")
    clock.advance(days=31)

    async def act(app, racer, _):
        if racer % 2:
            return await app.db.prune(MONTH)
        await app.runs.hold(runs[racer].id, reason="a dispute")
        return await app.runs.retry(runs[racer + 1].id)

    [outcomes] = await race(db, act, clock=clock, rounds=1)
    left = await remaining(app)
    assert sum(pruned.runs for pruned in outcomes[1::2]) == 16 - len(left)
    held = {hold.id for hold in await app.erasures.holds()}
    retried = {run.id for run in outcomes[::2] if not isinstance(run, NotFound)}
    assert left & {run.id for run in runs} == held | retried
    assert len(left) == 2 * len(held | retried)
    assert set((await app.db.doctor()).counts) <= {"no_worker"}


@pytest.mark.slow
@as_a_race
async def test_nothing_joins_a_case_while_it_is_pruned(app, db, clock, race):
    tenants = [app.for_tenant(str(round_)) for round_ in range(ROUNDS)]
    cases = [(await tenant.cases.open("claim")).case.id for tenant in tenants]
    for tenant, case in zip(tenants, cases, strict=True):
        await tenant.cases.close(case)
    clock.advance(days=31)

    def act(app, racer, round_):
        tenant, case = app.for_tenant(str(round_)), cases[round_]
        if racer > 1:
            return tenant.db.prune(MONTH)
        return id_of(
            tenant.start("echo", case=case) if racer else tenant.tasks.open("?", case=case)
        )

    async def id_of(joining):
        return (await joining).id

    for outcomes in await race(db, act, clock=clock, register=register):
        joined = not all(isinstance(outcome, NotFound) for outcome in outcomes[:2])
        assert sum(pruned.cases for pruned in outcomes[2:]) == (not joined)
    assert "dangling" not in (await app.db.doctor(all_tenants=True)).counts


@pytest.mark.slow
async def test_the_cost_of_pruning_ignores_what_is_young(firm, db, clock, costs):
    young = str(2**61)
    times = {"updated_at": young, "rested_at": young}
    multiply(db, "runs", "key = 'failed'", id="'r' || i", key="NULL", **times)
    multiply(db, "cases", "kind = 'case'", id="'c' || i", closed_at=young)
    multiply(db, "events", "id = 'early'", id="'e' || i", sent_at=young)
    multiply(db, "tasks", "state = 'cancelled'", id="'t' || i", run_id="'r' || i", case_id="NULL")
    multiply(db, "subjects", "kind = 'case'", id="'c' || i", digest="id")
    multiply(db, "mailbox", "kind = 'paused'", run_id="'r' || i")
    for table in ("memory_readers", "event_receipts", "case_runs"):
        first = f"run_id = (SELECT min(run_id) FROM {table})"
        multiply(db, table, first, run_id="'r' || i", case_id="'c' || i")
    clock.advance(days=31)
    costs.clear()
    await pruning.prune_all_tenants(firm.app._database, firm.app._core.clock, 0)
    assert scans(costs) == []
    assert not await firm.run("settled")
