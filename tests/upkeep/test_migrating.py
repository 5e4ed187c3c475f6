"""Only one format exists, so these tests make up the next."""

import hashlib
import itertools
import os
from pathlib import Path

import pytest

from casework import App, Conflict, Invalid, Unavailable
from casework.db import raw, schema
from casework.db.raw import RawStore
from casework.db.raw_postgres import RawPostgres
from casework.db.raw_sqlite import RawSqlite
from casework.upkeep import stores

from support import connect, is_postgres, reaches, sql
from support.firm import Firm
from support.upkeep import crashes, deserted, next_release, slow_on_postgres, tenant_rows, works

OLD, NEW = schema.FORMAT, schema.FORMAT + 1


class Steps:
    @staticmethod
    def done(count, total):
        """Follows each statement of a migration, and each stretch of its backup."""


def layout(db):
    with stores.opened(db, raw.Access.READ) as store:
        return store.state().format, {table: store.columns(table) for table in store.tables()}


@slow_on_postgres
async def test_an_older_store_is_refused_until_it_is_migrated_and_then_its_runs_finish(
    firm, db, clock, tmp_path
):
    await firm.app.close()
    before = tenant_rows(db)
    with next_release():
        async with Firm(db, clock) as newer:
            with pytest.raises(Invalid, match=f"has format {OLD}.*casework db migrate"):
                await newer.app.runs.list()
            assert tenant_rows(db) == before

            receipt = await newer.app.db.migrate()
            assert (receipt.old_format, receipt.new_format, receipt.at) == (OLD, NEW, clock())
            assert await newer.app.db.migrate() is None
            assert await newer.app.db.migrations() == [receipt]
            assert sql(db, "SELECT position, name FROM regions") == [(1, "north")]
            await newer.finish()
        if not is_postgres(db):
            assert receipt.sha256 == hashlib.sha256(Path(receipt.backup).read_bytes()).hexdigest()
            assert tenant_rows(receipt.backup) == before
            async with App(tmp_path / "fresh.db") as fresh:
                await fresh.db.migrate()
            assert layout(db) == layout(str(tmp_path / "fresh.db"))
    assert not await works(db)


async def test_a_connected_program_of_the_old_release_is_shut_out_of_postgresql(postgres_db):
    async with App(postgres_db) as website:
        await website.cases.open("claim")
        with next_release():
            async with App(postgres_db) as operator:
                assert (await operator.db.migrate()).backup is None
        with pytest.raises(Invalid, match="upgrade casework"):
            await website.cases.open("claim")


async def test_a_store_in_use_is_not_migrated(app, db):
    await app.cases.open("claim")
    before = layout(db)

    async def refused(by):
        with next_release():
            async with App(db) as newer:
                with pytest.raises(Conflict, match=f"in use by {by}"):
                    await newer.db.migrate()

    async with app.worker():
        assert await app.db.migrate() is None
        worker = sql(db, "SELECT id FROM workers")[0][0]
    sql(db, "INSERT INTO workers (id, expires_at) VALUES (?, ?)", worker, 2**62)
    await refused("the worker")
    sql(db, "DELETE FROM workers")
    with connect(db) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM casework_format")
        await refused("(another program|a transaction)")
    assert layout(db) == before


@slow_on_postgres
async def test_a_migration_that_fails_changes_nothing(firm, db):
    await firm.app.close()
    before = layout(db), tenant_rows(db)
    with next_release(wrong="UPDATE regions SET missing = 1"):
        async with App(db) as newer:
            with pytest.raises(Unavailable, match="missing"):
                await newer.db.migrate()
    assert (layout(db), tenant_rows(db)) == before
    assert await works(db)


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
@pytest.mark.parametrize("release", ["old", "new"])
async def test_the_backup_of_a_migration_comes_back_as_a_copy(firm, db, clock, release):
    await firm.app.close()
    with next_release():
        async with App(db, clock=clock) as newer:
            backup = (await newer.db.migrate()).backup
        if release == "new":
            async with App(backup) as restored:
                await restored.db.migrate()
                await reaches(restored, await restored.runs.find(key="queued"), "paused", "backup")
            return
    async with App(backup) as restored:
        with pytest.raises(Invalid, match="is a backup from before a migration"):
            await restored.runs.list()
        await restored.db.mark_copies()
        await reaches(restored, await restored.runs.find(key="queued"), "paused", "copy")


@slow_on_postgres
async def test_an_export_of_an_older_format_is_migrated_on_its_way_in(db, template, tmp_path):
    async with App(template[0]) as app:
        export = await app.db.export(tmp_path / "export")
    async with App(db) as app:
        await app.runs.list()
    with next_release():
        async with App(db) as newer:
            await newer.db.migrate()
            await newer.db.import_(export.path)
    assert sql(db, "SELECT DISTINCT region FROM cases") == [("north",)]
    assert export.sha256 == hashlib.sha256(Path(export.path).read_bytes()).hexdigest()


@pytest.mark.slow
async def test_a_crash_at_any_step_leaves_the_old_store_or_the_new(firm, db, tmp_path):
    await firm.app.close()
    before = layout(db), tenant_rows(db)
    points = [
        *((Steps, "done"), (RawStore, "upgrade"), (RawStore, "seal")),
        *((RawSqlite, "commit"), (RawPostgres, "commit")),
        *((RawSqlite, "copy_pages"), (os, "fsync"), (Path, "rename")),
    ]
    for step in itertools.count():
        with next_release():
            assert await crashes(db, lambda app: app.db.migrate(progress=Steps.done), step, points)
            await deserted(db)
            if layout(db)[0] == NEW:
                break
        assert (layout(db), tenant_rows(db)) == before
    assert step > 2 * 8  # the migration has eight statements

    with next_release():
        async with Firm(db, firm.clock) as newer:
            [receipt] = await newer.app.db.migrations()
            await newer.finish()
    # Whatever has a backup's name is whole.
    backups = sorted(tmp_path.glob("casework.format-*.db"))
    assert is_postgres(db) or Path(receipt.backup) in backups
    for backup in backups:
        assert sql(str(backup), "PRAGMA integrity_check") == [("ok",)]
        assert tenant_rows(str(backup))["journal"] == before[1]["journal"]
