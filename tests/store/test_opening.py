import shutil
from pathlib import Path

import pytest

from casework import App, Corrupt, Invalid

from support import connect, is_postgres, sql
from support.races import RACERS, as_a_race
from support.scenes import register_echo

pytestmark = pytest.mark.no_tables


def contents(db):
    """The bytes of a SQLite file, or every table and row version of a PostgreSQL schema."""
    if not is_postgres(db):
        return Path(db).read_bytes()
    tables = sql(db, "SELECT tablename FROM pg_tables WHERE schemaname = 'casework' ORDER BY 1")
    return {name: sql(db, f"SELECT xmin::text, * FROM {name}") for (name,) in tables}


async def assert_refused_untouched(db, error, message):
    before = contents(db)
    async with App(db) as app:
        echo = register_echo(app)
        for use in [app.runs.list, lambda: app.start(echo), lambda: app.worker().__aenter__()]:
            with pytest.raises(error, match=message):
                await use()
    assert contents(db) == before


async def set_up(db):
    async with App(db) as app:
        await app.start(register_echo(app))


@as_a_race
@pytest.mark.slow
async def test_racers_set_up_a_new_database_once(db, race, tmp_path):
    addresses = [f"{db}{round_}" for round_ in range(3)]
    if is_postgres(db):
        for address in addresses:
            name = address.rpartition("/")[2]
            sql(db, f"DROP DATABASE IF EXISTS {name}")
            sql(db, f"CREATE DATABASE {name}")

    async def open_and_start(_, racer, round_):
        async with App(addresses[round_]) as app:
            return (await app.start(register_echo(app))).created

    assert await race(db, open_and_start, rounds=3) == [[True] * RACERS] * 3
    for address in addresses:
        assert sql(address, "SELECT count(*) FROM casework_format") == [(1,)]
        assert sql(address, "SELECT count(*) FROM runs") == [(RACERS,)]


async def test_a_newer_store_is_refused_untouched(db):
    await set_up(db)
    sql(db, "UPDATE casework_format SET version = 99")
    await assert_refused_untouched(db, Invalid, "format 99.*upgrade")


async def test_a_store_without_its_version_is_corrupt_and_not_set_up_again(db):
    await set_up(db)
    sql(db, "DELETE FROM casework_format")
    await assert_refused_untouched(db, Corrupt, "format version")


async def test_a_foreign_store_is_refused_untouched(db):
    if is_postgres(db):
        sql(db, "CREATE SCHEMA casework")
    sql(db, "CREATE TABLE runs (distance BIGINT)")
    sql(db, "INSERT INTO runs VALUES (42)")
    await assert_refused_untouched(db, Invalid, "not casework's")


async def test_a_foreign_file_with_a_log_left_by_a_crash_is_refused_untouched(sqlite_db, tmp_path):
    with connect(str(tmp_path / "live")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("CREATE TABLE photos (name)")
        for suffix in ["", "-wal"]:
            shutil.copy(tmp_path / f"live{suffix}", sqlite_db + suffix)
    await assert_refused_untouched(sqlite_db, Invalid, "not casework's")


@pytest.mark.parametrize("text", ["x", "invoice,cents\n" * 500], ids=["tiny", "long"])
async def test_a_file_that_is_no_database_is_refused_untouched(sqlite_db, tmp_path, text):
    Path(sqlite_db).write_text(text)
    await assert_refused_untouched(sqlite_db, Invalid, "not a SQLite database")
    assert list(tmp_path.iterdir()) == [Path(sqlite_db)]


async def test_an_empty_file_is_set_up(sqlite_db):
    Path(sqlite_db).touch()
    await set_up(sqlite_db)
    assert sql(sqlite_db, "PRAGMA journal_mode") == [("wal",)]


async def test_casework_lives_beside_other_tables_in_postgresql(postgres_db):
    sql(postgres_db, "CREATE TABLE public.runs (distance BIGINT)")
    try:
        await set_up(postgres_db)
        assert sql(postgres_db, "SELECT count(*) FROM public.runs") == [(0,)]
    finally:
        sql(postgres_db, "DROP TABLE public.runs")


async def test_the_address_comes_from_the_argument_the_environment_or_the_folder(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CASEWORK_DB", raising=False)
    apps = [App()]
    monkeypatch.setenv("CASEWORK_DB", "environment.db")
    apps += [
        App(),
        App(Path("path.db")),
        App("sqlite:///url.db"),
        App(f"sqlite:///{tmp_path}/a b.db"),
    ]
    assert not list(tmp_path.iterdir())

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    for app in apps:
        async with app:
            await app.runs.list()
    made = {path.stem for path in tmp_path.glob("*.db")}
    assert made == {"casework", "environment", "path", "url", "a b"}


@pytest.mark.parametrize(
    ("address", "message"),
    [
        (":memory:", "database file"),
        ("", "database file"),
        ("missing/casework.db", "folder does not exist"),
        (".", "folder"),
        ("mysql:///casework", "mysql"),
    ],
)
async def test_an_address_that_cannot_work_is_refused(tmp_path, monkeypatch, address, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Invalid, match=message):
        await set_up(address)
    assert not list(tmp_path.iterdir())
