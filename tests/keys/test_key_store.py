"""A store and its key store are used together or not at all."""

import lzma
import re
import shutil

import pytest

from casework import App, CaseworkError, Conflict, Invalid, Unavailable
from casework.db import raw, schema
from casework.db.keys import columns, sealing
from casework.db.keys.store import KeyStore
from casework.db.raw_postgres import RawPostgres
from casework.db.raw_sqlite import RawSqlite
from casework.upkeep import stores
from casework.upkeep.tables import TABLES

from support import PATIENCE, is_postgres, sql
from support.firm import Firm
from support.memories import note, traces
from support.upkeep import FORMATS, crashes, tenant_rows

# Definitions, which are no subject's data, and the journal's hashes.
NOT_CONTENT = {
    *(("runs", "head"), ("journal", "digest"), ("journal", "hash")),
    *(("content_keys", "key"), ("doomed_keys", "key")),
    *(("graph_drafts", "source"), ("graph_contents", "content"), ("graph_presets", "content")),
    *(("graph_revisions", "source"), ("graph_revisions", "titles")),
}


def marked_as_content():
    """The columns that the migrations call content, in a comment beside or above them."""
    for path in schema.MIGRATIONS.glob("*/*.sql"):
        table = above = None
        for line in path.read_text().splitlines():
            if found := re.match(r"(?:CREATE|ALTER) TABLE (\w+)", line):
                table = found[1]
            column = re.match(r"(?:ALTER TABLE \w+ ADD COLUMN| +) ?(\w+) +(?:TEXT|BLOB)", line)
            if column and ("-- content" in line or above):
                yield table, column[1]
            above = line.startswith("-- Content")


async def test_every_column_of_content_is_encrypted_or_declared_readable(sqlite_db):
    async with App(sqlite_db) as app:
        await app.runs.list()
    with stores.opened(sqlite_db, raw.Access.READ) as store:
        blobs = {(t, each.name) for t in TABLES for each in store.columns(t) if each.type == "BLOB"}
    declared = {(table, c) for table, content in columns.ENCRYPTED.items() for c in content.columns}
    declared |= {(table, c) for table, names in columns.READABLE.items() for c in names.split()}
    assert (blobs | set(marked_as_content())) - NOT_CONTENT == declared


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE cases SET state = coalesce(?, state) WHERE id = ?",
        "UPDATE cases SET state = ?",
        "UPDATE cases SET kind = (SELECT kind FROM tasks WHERE id = ?), state = ? WHERE id = ?",
        "INSERT INTO chunks (tenant, body) SELECT tenant, ? FROM runs",
        "INSERT INTO chunks (tenant, body) VALUES (?, ?), (?, ?)",
        "INSERT INTO chunks (tenant, body) VALUES (?, ?) ON CONFLICT DO UPDATE SET body = ?",
    ],
)
def test_a_statement_that_cannot_be_followed_is_refused_and_leaks_nothing(statement):
    with pytest.raises(NotImplementedError):
        sealing._parse(statement)


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("unnamed", "is encrypted"),
        ("missing", "is missing"),
        ("wrong", "is not the one"),
        ("older", "is older"),
        ("before an erasure", "is older"),
    ],
)
async def test_another_key_store_is_refused_and_changes_nothing(
    keys, db, monkeypatch, mishap, message
):
    early, late = keys.with_name("early"), keys.with_name("late")
    async with App(db) as app:
        await note(app, id="first")
    shutil.copy(keys, early)
    async with App(db) as app:
        await note(app, id="m")
        shutil.copy(keys, late)
        await app.memory.forget("first")
    if mishap == "wrong":
        async with App(keys.with_name("other.db"), keys=keys.with_name("wrong")) as other:
            await other.runs.list()
    monkeypatch.delenv("CASEWORK_KEYS")
    named = {"unnamed": None, "older": early, "before an erasure": late}
    before = tenant_rows(db)
    async with App(db, keys=named.get(mishap, keys.with_name(mishap))) as app:
        for act in (lambda: app.memory.get("m"), lambda: note(app)):
            with pytest.raises(CaseworkError, match=message) as refusal:
                await act()
            assert type(refusal.value).__name__ in ("Invalid", "Unavailable")
        assert (await app.db.doctor()).counts == {"keys": 1}
    assert (tenant_rows(db), keys.with_name("missing").exists()) == (before, False)
    async with App(db, keys=keys) as app:
        assert (await app.memory.get("m")).content == "likes tea"


@pytest.mark.slow
async def test_the_secret_is_needed_and_can_be_rotated(keys, sqlite_db, monkeypatch):
    async def read(**secrets):
        with monkeypatch.context() as patch:
            for name, secret in secrets.items():
                patch.setenv(f"CASEWORK_KEYS_{name}", secret)
            async with App(sqlite_db) as app:
                return (await app.memory.get("m")).content

    async with App(sqlite_db) as app:
        await note(app, id="m")
    before = tenant_rows(sqlite_db)
    assert await read(SECRET="one") == await read(SECRET="two", OLD_SECRET="one") == "likes tea"
    for wrong in ({}, {"SECRET": "one"}, {"OLD_SECRET": "two"}):
        with pytest.raises(Invalid, match="SECRET"):
            await read(**wrong)
    assert (await read(SECRET="two"), tenant_rows(sqlite_db)) == ("likes tea", before)


@pytest.mark.slow
async def test_keys_can_be_kept_in_postgresql(postgres_server, sqlite_db):
    sql(postgres_server.url(), "CREATE DATABASE key_store")
    try:
        async with App(sqlite_db, keys=postgres_server.url("key_store")) as app:
            await note(app, id="m")
            await note(app, subject="bob")
            assert (await app.erase_subject("bob")).reach == "backups"
        async with App(sqlite_db, keys=postgres_server.url("key_store")) as app:
            assert (await app.memory.get("m")).content == "likes tea"
    finally:
        sql(postgres_server.url(), "DROP DATABASE key_store WITH (FORCE)")


@pytest.mark.slow
async def test_a_whole_firm_works_encrypted_and_moves(keys, sqlite_db, postgres_db, clock):
    async with Firm(sqlite_db, clock) as firm:
        await firm.fill()
        await firm.app.db.backup(backup := f"{sqlite_db}.backup")
        await firm.app.db.move(postgres_db)
    async with App(backup, clock=clock) as copy:
        assert set((await copy.db.doctor()).counts) <= {"copy", "in_doubt"}
    async with Firm(postgres_db, clock) as firm:
        await firm.finish()
        assert (await firm.app.db.doctor()).healthy
    assert traces(postgres_db, ["green tea", "a scan", "on the statement", "to all"]) == set()


@pytest.mark.slow
async def test_format_1_is_encrypted_with_kills_and_its_runs_finish(
    db, clock, tmp_path, monkeypatch
):
    clock.advance(minutes=1)
    stored, keys = tmp_path / "stored.db" if is_postgres(db) else db, tmp_path / "keys"
    with open(stored, "wb") as file:
        file.write(lzma.decompress((FORMATS / "0001.sqlite.xz").read_bytes()))
    async with App(stored) as app:
        await app.db.migrate(backup=tmp_path / "clear.db")
        if is_postgres(db):
            await app.db.move(db)
    needles = {"green tea", "a scan", "to all"}
    assert traces(db, needles) == needles
    async with App(db, keys=keys) as app:
        with pytest.raises(Invalid, match="in the clear"):
            await app.runs.list()

    step, points = 1, [(RawPostgres if is_postgres(db) else RawSqlite, "commit")]
    while await crashes(db, lambda app: app.db.encrypt(keys=keys), step, points):
        if sql(db, "SELECT converting FROM casework_keys") == [(1,)]:
            async with App(db, keys=keys) as app:
                with pytest.raises(Invalid, match="being encrypted"):
                    await app.runs.list()
        step += 9
    assert step > 19
    if is_postgres(db):
        sql(db, "ANALYZE")
    assert traces(db, needles) == set()

    monkeypatch.setenv("CASEWORK_KEYS", str(keys))
    async with Firm(db, clock) as firm:
        await firm.finish()
        assert (await firm.app.db.doctor()).healthy
        assert await firm.app.memory.recall("ann", query="green")
        receipt = await firm.app.memory.forget("drink")
        assert receipt.reach == ("tables" if is_postgres(db) else "files")
        assert (await firm.app.memory.forget((await note(firm.app)).id)).reach == "backups"


async def test_encrypting_is_refused_while_another_program_is_connected(db, tmp_path):
    async with App(db) as idle, App(db) as app:
        await note(idle)
        with pytest.raises(Conflict, match="in use"):
            await app.db.encrypt(keys=tmp_path / "keys")
        assert await idle.memory.recall("ada")


async def test_an_outage_of_the_key_store_is_never_recorded(keys, db, monkeypatch):
    async with App(db) as app:
        case = (await app.cases.open("claim")).case.id
    refusals, fetch = [], KeyStore.fetch

    def fetch_later(store, ids):
        if len(refusals) < 2 and sql(
            db, "SELECT 1 FROM content_keys WHERE kind = 'case' AND key = ?", ids[0]
        ):
            refusals.append(ids)
            raise Unavailable("the key store is away")
        return fetch(store, ids)

    def refuse(store, count):
        raise Unavailable("the key store is away")

    async with App(db) as app:

        @app.workflow
        async def read(ctx):
            return (await ctx.cases.get(case)).kind

        with monkeypatch.context() as patch:
            patch.setattr(KeyStore, "issue", refuse)
            with pytest.raises(Unavailable):
                await app.start(read, key="once")
        assert sql(db, "SELECT * FROM run_keys") == []
        monkeypatch.setattr(KeyStore, "fetch", fetch_later)
        async with app.worker():
            assert await (await app.start(read, key="once")).result(PATIENCE) == "claim"
    assert len(refusals) == 2


def test_a_destroyed_key_is_in_no_byte_of_the_key_store(keys):
    store = KeyStore(str(keys))
    store.open(None)
    ids = [id for count in (8, 16, 300) for id, _ in store.issue(count)]
    wrapped = dict(sql(str(keys), "SELECT id, key FROM keys"))
    store.destroy(ids[::2])
    store.close()
    data = b"".join(path.read_bytes() for path in keys.parent.iterdir())
    assert [id for id in ids if wrapped[id] in data] == ids[1::2]
