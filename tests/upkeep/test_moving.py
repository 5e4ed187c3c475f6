import itertools

import pytest

from casework import App, Conflict, Invalid
from casework.db.raw import RawStore
from casework.db.raw_sqlite import RawSqlite

from support import PATIENCE, is_postgres, reaches, sql
from support.firm import Firm
from support.scenes import Script, scripted, start_calling
from support.upkeep import crashes, deserted, slow_on_postgres, stock, tenant_rows, works


async def test_live_runs_finish_in_the_other_database_and_the_source_refuses(
    firm, db, other_db, clock, tmp_path
):
    await firm.app.for_tenant("acme").cases.open("claim")
    before = tenant_rows(db)
    moved = await firm.app.db.move(other_db)
    assert (moved.tenants, moved.paused) == (("acme", "default"), 0)
    assert tenant_rows(other_db) == before

    app = firm.app
    for use in [
        app.runs.list,
        lambda: app.start("payment", "twice"),
        lambda: app.worker().__aenter__(),
        lambda: app.db.move(tmp_path / "again.db"),
        app.db.doctor,
    ]:
        with pytest.raises(Invalid, match=r"has been moved to .*(127\.0\.0\.1|other\.db)"):
            await use()
    assert tenant_rows(db) == before
    async with Firm(other_db, clock) as there:
        await there.finish()
        assert (await there.app.db.doctor(all_tenants=True)).healthy


async def test_a_program_that_is_connected_to_postgresql_is_shut_out(postgres_db, sqlite_db):
    async with App(postgres_db) as website, App(postgres_db) as operator:
        await website.cases.open("claim")
        await operator.db.move(sqlite_db)
        for use in (website.db.migrate, website.cases.list, lambda: website.cases.open("claim")):
            with pytest.raises(Invalid, match="has been moved"):
                await use()


async def test_a_move_is_refused_while_a_worker_runs_or_into_a_store_with_data(app, db, other_db):
    await app.cases.open("claim")
    async with app.worker():
        with pytest.raises(Conflict, match="in use by the worker"):
            await app.db.move(other_db)
    with pytest.raises(Invalid, match="this very database"):
        await app.db.move(db)
    if is_postgres(db):
        with pytest.raises(Conflict, match="already holds data of tenant 'default'"):
            await app.db.move(db.replace("127.0.0.1", "localhost"))
    for mistyped in ("-", "postgres:/db", "me:secret@host/db", "host=db password=secret"):
        with pytest.raises(
            Invalid, match=r"^name a file, or a URL that begins with postgresql://$"
        ):
            await app.db.move(mistyped)
    async with App(other_db, tenant="acme") as target:
        await target.cases.open("claim")
    with pytest.raises(Conflict, match="already holds data of tenant 'acme'"):
        await app.db.move(other_db)
    assert len(await app.cases.list()) == 1


@pytest.mark.slow
async def test_an_effect_of_a_dead_worker_is_in_doubt_after_a_move(app, db, other_db):
    async def die_under_the_effect(doomed):
        async with doomed.worker():
            run = await start_calling(doomed, scripted(doomed.effect, "pay", "paid"))
            await run.result(PATIENCE)

    assert await crashes(db, die_under_the_effect, 0, [(Script, "answer")])
    if is_postgres(db):  # on SQLite, its lock file shows that it is dead
        sql(db, "UPDATE workers SET expires_at = 0")
    await deserted(db)
    await app.db.move(other_db)

    async with App(other_db) as there, there.worker():
        [run] = await there.runs.list()
        pay = scripted(there.effect, "pay", "paid")
        await start_calling(there.for_tenant("acme"), pay)
        await reaches(there, run, "needs_repair", "in doubt")
    assert run.id not in {call.run_id for call in pay.calls}


@pytest.mark.slow
async def test_a_store_can_be_reset_and_moved_back_into(app, db, other_db, tmp_path):
    case = (await app.cases.open("claim")).case
    await app.db.move(other_db)
    await app.db.reset(confirm=await app.db.name(), backup=tmp_path / "sealed")
    async with App(other_db) as there:
        await there.db.move(db)
    assert await app.cases.get(case.id) == case


@pytest.mark.slow
async def test_an_unfinished_move_is_not_repeated_into_a_target_that_has_worked_and_been_reset(
    app, db, other_db, tmp_path
):
    await app.cases.open("claim")
    await app.db.move(other_db)
    sql(db, "UPDATE casework_seal SET kind = 'moving'")  # as a crash before the last commit leaves
    async with App(other_db) as there:
        await there.db.reset(confirm=await there.db.name(), backup=tmp_path / "backup")
    with pytest.raises(Conflict, match="lost or reset"):
        await app.db.move(other_db)
    assert not tenant_rows(other_db)


@slow_on_postgres
async def test_a_sealed_store_comes_back_only_as_a_copy(firm, other_db):
    await firm.app.db.move(other_db)
    await firm.app.db.mark_copies()
    await reaches(firm.app, await firm.run("queued"), "paused", "copy")


@pytest.mark.slow
async def test_no_crash_leaves_two_stores_that_work_and_moving_again_finishes(
    db, other_db, template, tmp_path, postgres_cleaner
):
    journal, outcomes = tenant_rows(template[0])["journal"], set()
    for step in itertools.count():
        postgres_cleaner.empty()
        source, target = (
            url if is_postgres(url) else str(tmp_path / f"{step}.db") for url in (db, other_db)
        )
        await stock(source, template[0])
        # Whichever side SQLite is on, these lie before, between and after the two commits.
        points = [(RawSqlite, "commit"), (RawStore, "seal")]
        if not await crashes(source, lambda app, to=target: app.db.move(to), step, points):
            break
        await deserted(postgres_cleaner.url)
        outcomes.add(working := (await works(source), await works(target)))
        async with App(source) as app:
            if working == (False, False):
                with pytest.raises(Conflict, match="was being moved to"):
                    await app.db.move(tmp_path / "third.db")
            if sql(source, "SELECT kind FROM casework_seal") != [("moved",)]:
                await app.db.move(target)
        assert (await works(source), await works(target)) == (False, True)
        assert tenant_rows(target)["journal"] == journal
    assert outcomes == {(True, False), (False, False), (False, True)}
