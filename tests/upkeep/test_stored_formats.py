"""A store of every format that has existed must open, and its live runs must finish."""

import lzma
import re

import pytest

from casework import App
from casework.db import schema

from support import is_postgres, sql
from support.firm import Firm
from support.upkeep import FORMATS, slow_on_postgres


@pytest.fixture(params=sorted(FORMATS.glob("*.sqlite.xz")), ids=lambda path: path.name[:-10])
async def stored(request, tmp_path, monkeypatch):
    """The stored file, migrated."""
    path = tmp_path / "stored.db"
    path.write_bytes(lzma.decompress(request.param.read_bytes()))
    keys = request.param.with_name(request.param.name.replace("sqlite", "keys"))
    if keys.exists():
        (tmp_path / "keys.db").write_bytes(lzma.decompress(keys.read_bytes()))
        monkeypatch.setenv("CASEWORK_KEYS", str(tmp_path / "keys.db"))
    async with App(path) as app:
        await app.db.migrate()
    return str(path)


def test_every_format_has_its_store():
    assert all((FORMATS / f"{each + 1:04}.sqlite.xz").exists() for each in range(schema.FORMAT))


async def test_it_has_the_schema_of_a_new_store(stored, sqlite_db):
    def definitions(db):
        found = sql(db, "SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")
        return {name: re.sub(r"\s+", " ", text) for name, text in found}

    async with App(sqlite_db) as app:
        await app.db.migrate()
    advice = "add a migration; or, if the format is not released, run tests/upkeep/record_format.py"
    assert definitions(stored) == definitions(sqlite_db), advice


@slow_on_postgres
async def test_its_runs_finish(stored, db, clock):
    clock.advance(minutes=1)
    if is_postgres(db):
        async with App(stored) as app:
            await app.db.move(db)
    async with Firm(db if is_postgres(db) else stored, clock) as firm:
        await firm.finish()
        assert (await firm.app.db.doctor()).healthy
