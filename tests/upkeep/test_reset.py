import itertools
from pathlib import Path

import pytest

from casework import App, Conflict, Invalid
from casework.db.raw import RawStore
from casework.db.raw_postgres import RawPostgres
from casework.db.raw_sqlite import RawSqlite

from support import is_postgres, reaches
from support.snapshots import every_row
from support.upkeep import crashes, deserted, slow_on_postgres, tenant_rows


def name_of(db):
    return "postgres" if is_postgres(db) else "casework.db"


@slow_on_postgres
async def test_a_reset_leaves_an_empty_store_and_a_backup(firm, db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    journal = tenant_rows(db)["journal"]
    backup = await firm.app.db.reset(confirm=name_of(db))
    assert Path(backup.path) == tmp_path / "casework.reset.20300107T090002Z.db"
    assert list(every_row(db)) == ["casework_format"]
    assert (await firm.app.start("payment", "again", key="queued")).created

    assert tenant_rows(backup.path)["journal"] == journal
    async with App(backup.path) as copy:
        await reaches(copy, await copy.runs.find(key="queued"), "paused", "backup")
    assert (await firm.app.db.reset(confirm=name_of(db))).path != backup.path


async def test_a_reset_needs_the_name_the_store_to_itself_and_a_backup(app, db, tmp_path):
    await app.cases.open("claim")
    before, backup = tenant_rows(db), tmp_path / "backup"
    for wrong in ("yes", "", True):
        with pytest.raises(Invalid, match=f"confirm with the database's name, {name_of(db)}"):
            await app.db.reset(confirm=wrong, backup=backup)
    async with app.worker():
        with pytest.raises(Conflict, match="in use by the worker"):
            await app.db.reset(confirm=name_of(db), backup=backup)
    with pytest.raises(Invalid, match="folder does not exist"):
        await app.db.reset(confirm=name_of(db), backup=tmp_path / "missing" / "backup")
    assert tenant_rows(db) == before
    assert not backup.exists()


async def test_a_sqlite_file_that_another_app_has_open_is_not_reset(sqlite_db):
    async with App(sqlite_db) as website, App(sqlite_db) as operator:
        await website.cases.open("claim")
        with pytest.raises(Conflict, match="in use by another program"):
            await operator.db.reset(confirm="casework.db")
        assert await website.cases.list()


@pytest.mark.slow
async def test_a_crash_leaves_the_old_store_or_an_empty_one_with_its_backup(firm, db, tmp_path):
    await firm.app.close()
    before = tenant_rows(db)
    points = [(Path, "rename"), (RawStore, "clear"), (RawSqlite, "commit"), (RawPostgres, "commit")]
    for step in itertools.count():
        backup = str(tmp_path / f"backup-{step}")

        def reset(app, backup=backup):
            return app.db.reset(confirm=name_of(db), backup=backup)

        assert await crashes(db, reset, step, points)
        await deserted(db)
        if (after := tenant_rows(db)) != before:
            break
    assert (after, step > 6) == ({}, True)
    assert tenant_rows(backup)["journal"] == before["journal"]
