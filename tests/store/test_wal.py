"""SQLite's WAL-reset bug needs a checkpoint and a commit at the same time."""

import os
import sqlite3
from contextlib import closing

import pytest

from casework import App
from casework.db import wal

from support import sql

MEGABYTE = 2**20


@pytest.fixture
def checkpoints(monkeypatch, sqlite_db):
    """For each checkpoint that is asked for, whether another connection could have written."""
    seen, connect = [], sqlite3.connect

    def hear(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(sqlite_db, timeout=0)) as rival:
                try:
                    rival.execute("BEGIN IMMEDIATE")
                    seen.append("beside writers")
                except sqlite3.OperationalError:
                    seen.append("alone")

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(hear)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    monkeypatch.setattr(wal, "_LOOK_SECONDS", 0)
    return seen


async def test_the_log_stays_short_by_checkpoints_that_shut_writers_out(sqlite_db, checkpoints):
    async with App(sqlite_db) as app:
        write = app._database.write
        assert await write(lambda tx: tx.all("PRAGMA wal_autocheckpoint")) == [(0,)]
        await write(lambda tx: tx.execute("CREATE TABLE ballast (data BLOB)"))
        for _ in range(12):
            await write(lambda tx: tx.execute("INSERT INTO ballast VALUES (zeroblob(?))", MEGABYTE))
            assert os.path.getsize(f"{sqlite_db}-wal") < 6 * MEGABYTE
    assert set(checkpoints) == {"alone"}
    assert sql(sqlite_db, "SELECT count(*) FROM ballast") == [(12,)]


async def test_an_erasure_empties_the_log_with_writers_shut_out(sqlite_db, checkpoints, tmp_path):
    async with App(sqlite_db) as app:
        await app.memory.remember("lives in Porto", subject="ann", purpose="support")
        await app.erase_subject("ann")
        assert b"Porto" not in (tmp_path / "casework.db-wal").read_bytes()
    assert set(checkpoints) == {"alone"}
