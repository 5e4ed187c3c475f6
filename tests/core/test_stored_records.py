"""Facts are hashed, so the typed records must write exactly what format 1 wrote."""

import json
import lzma
import sqlite3
from contextlib import closing

import pytest

from casework.journal import records

from support import ROOT

TESTS = ROOT / "tests"
FIXTURES = [TESTS / "replay/journals/rows.jsonl", *sorted(TESTS.glob("*/*/*.sqlite.xz"))]
TABLES = ("journal", "mailbox")


def stored_records(fixture, folder):
    if fixture.suffix == ".jsonl":
        rows = (
            row
            for table, row in map(json.loads, fixture.read_text().splitlines())
            if table in TABLES
        )
        return [(row["kind"], row["at"], row.get("call"), row["facts"]) for row in rows]
    (path := folder / "stored.db").write_bytes(lzma.decompress(fixture.read_bytes()))
    with closing(sqlite3.connect(path)) as store:
        query = " UNION ALL ".join(f"SELECT kind, at, call, facts FROM {name}" for name in TABLES)
        return store.execute(query).fetchall()


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_every_stored_record_is_encoded_again_to_the_same_bytes(fixture, tmp_path):
    stored = stored_records(fixture, tmp_path)
    assert len(stored) > 10
    decoded = (records.decode("a stored row", *row, None) for row in stored)
    assert [
        (each.kind, each.at, each.call or None, records.encode(each)) for each in decoded
    ] == stored
