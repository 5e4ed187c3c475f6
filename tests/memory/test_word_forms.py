import asyncio
import lzma
from unittest import mock

import pytest

from casework import App, Invalid
from casework.cli import main
from casework.db import raw, schema
from casework.memory import indexing, words
from casework.upkeep import stores

from support import is_postgres, sql
from support.memories import finished, note, recalled, traces
from support.upkeep import FORMATS

FORMS = {
    "english": {
        "Wants a refund": ["refunds", "REFUNDED", "refunding"],
        "Has allergies": ["allergy"],
        "Lives in Zürich": ["Zurich", "zürich"],
        "Born in Sao Paulo": ["São"],
        "Łódź or Tromsø": ["lodz", "tromso"],
        "ο δρόμος": ["δρομος"],  # noqa: RUF001
        "שָׁלוֹם": ["שלום"],
    },
    "german": {"Zwei Häuser": ["Haus", "Hauser"], "Offene Rechnungen": ["Rechnung"]},
    "french": {"Sommes remboursées": ["remboursement", "remboursees"]},
    "russian": {"Любит книги": ["книга"]},
}


@pytest.mark.parametrize("language", FORMS)
async def test_a_word_is_found_in_any_form_and_without_its_accents(db, language):
    async with App(db, language=language) as app:
        for text in FORMS[language]:
            await note(app, text, id=text)
        for text, queries in FORMS[language].items():
            for query in queries:
                assert await recalled(app, query=query) == [text], query


async def test_with_no_language_words_stay_whole(db):
    async with App(db, language=None) as app:
        await note(app, "refunds in Zürich", id="m")
        assert await recalled(app, query="refund") == []
        assert await recalled(app, query="zurich") == ["m"]
    with pytest.raises(Invalid, match=r"language must be one of .*german"):
        App(db, language="klingon")


@pytest.mark.parametrize("door", ["app", "run", "command"])
async def test_another_language_holds_at_once_and_the_index_follows(
    app, db, clock, door, monkeypatch, capsys
):
    monkeypatch.setattr(indexing, "_PORTION", 2)
    for number, text in enumerate(["Tee", "Kaffee", "Offene Rechnungen"]):
        await note(app, text, id=f"m{number}")
    async with App(db, clock=clock, language="german") as german:

        @german.workflow
        async def look(ctx, _):
            assert [await recalled(ctx, query="Rechnung") for _ in range(2)] == [["m2"]] * 2

        if door == "run":
            async with german.worker():
                await finished(german, look)
        elif door == "app":
            assert await recalled(german, query="Rechnung") == ["m2"]
        else:
            command = ["memory", "recall", "ada", "--query", "Rechnung", "--language", "german"]
            assert await asyncio.to_thread(main, [*command, "--db", db]) == 0
            assert "Offene Rechnungen" in capsys.readouterr().out
        assert sql(db, "SELECT DISTINCT stemmer FROM memories") == [
            (words.Language("german").stemmer,)
        ]
        assert await recalled(german, query="Rechnung") == ["m2"]
    assert await recalled(app, query="Rechnungen") == ["m2"]


async def test_reindexing_brings_back_no_word_of_what_is_erased_meanwhile(app, db, clock):
    async with App(db, clock=clock, language="german") as german:
        for number in range(5):
            await note(app, "Rechnungen", id=f"m{number}")
            await asyncio.gather(recalled(german, query="x"), app.memory.forget(f"m{number}"))
    assert sql(db, "SELECT count(*) FROM memory_words") == [(0,)]


async def test_the_first_release_s_store_is_reindexed_and_erasure_leaves_no_word(tmp_path, clock):
    path = tmp_path / "stored.db"
    path.write_bytes(lzma.decompress((FORMATS / "0001.sqlite.xz").read_bytes()))
    old, new = (each[6:] for each in words.tokens("default", "ann", ["likes", "like"]))
    assert traces(str(path), [old, new]) == {old}
    async with App(path, clock=clock) as app:
        receipt = await app.db.migrate(backup=tmp_path / "backup.db")
        assert sql(str(path), "SELECT id FROM memories WHERE stemmer IS NULL") == sql(
            str(path), "SELECT id FROM memories WHERE subject IS NULL"
        )
        assert await recalled(app, "ann", query="liked") == ["drink"]
        assert (receipt.old_format, traces(str(path), [new])) == (1, {new})
        await app.memory.forget("drink")
        assert traces(str(path), [old, new]) == set()


@pytest.mark.no_tables
async def test_a_migration_reindexes_on_both_databases(db, clock, monkeypatch):
    monkeypatch.setattr(indexing, "_PORTION", 2)
    if is_postgres(db):
        sql(db, "CREATE SCHEMA casework")
    with mock.patch.object(schema, "FORMAT", 1), stores.opened(db, raw.Access.EXCLUSIVE) as old:
        old.upgrade(0)
        for number in range(1, 4):
            old.tx.execute(
                "INSERT INTO memories (position, tenant, id, version, subject)"
                " VALUES (?, 'default', ?, 1, 'ada')",
                *(number, f"m{number}"),
            )
            old.tx.execute(
                "INSERT INTO memory_versions (tenant, id, version, untrusted, sensitivity,"
                " created_at, digest, provenance, content)"
                " VALUES ('default', ?, 1, 0, 0, 0, '', ?, ?)",
                *(f"m{number}", b"null", '"Zürich"'.encode()),
            )
            old.tx.index_words("default", number, words.tokens("default", "ada", ["zürich"]))
        old.commit()
    async with App(db, clock=clock) as app:
        await app.db.migrate()
    with stores.opened(db, raw.Access.READ) as new:
        for word, found in {"zurich": [1, 2, 3], "zürich": []}.items():
            assert sorted(new.tx.match_words(words.tokens("default", "ada", [word]))) == found
