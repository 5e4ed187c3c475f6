"""A backup is older than the outside world, so a restored run makes its effect's call again."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from support import connect, is_postgres, postgres, reaches


def back_up(db, path):
    if is_postgres(db):
        program = postgres.programs() / "pg_dump"
        subprocess.run([program, "-Fc", "--schema=casework", "--file", path, db], check=True)
    else:
        with connect(db) as source, closing(sqlite3.connect(path)) as copy:
            source.backup(copy)


def restore(db, path):
    if is_postgres(db):
        program = postgres.programs() / "pg_restore"
        subprocess.run([program, "--clean", "--dbname", db, path], check=True)
    else:
        with closing(sqlite3.connect(path)) as copy, connect(db) as target:
            copy.backup(target)


@pytest.mark.slow
async def test_a_restored_backup_makes_the_same_key_in_another_process(
    app, db, world, spawn, tmp_path
):
    run = await app.start("idempotent", "INV-1")
    back_up(db, tmp_path / "backup")
    async with app.worker():
        await run.result()
    await app.close()
    restore(db, tmp_path / "backup")
    assert await app.runs.history(run.id) == []
    world.clock.advance(days=1)
    spawn()
    await reaches(app, run, "paused", "is a copy")
    await app.db.clear_copies(reason="the provider honours keys")
    await reaches(app, run, "completed")
    first, second = world.notes("offered")
    assert first.key == second.key
    assert first.pid != second.pid
    assert world.count("paid") == 1
