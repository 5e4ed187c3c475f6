"""An encrypted value is read only in the row and the column that it was written to."""

import pytest

from casework import App, Corrupt, current_call
from casework.db.keys import reading
from casework.db.keys.keyring import Keyring
from casework.runs import searching

from support import PATIENCE, sql
from support.firm import Firm
from support.memories import finished, note, recalled

pytestmark = pytest.mark.slow


async def test_a_value_that_is_moved_is_damage_to_that_row_alone(keys, db):
    async with App(db) as app:
        hers, his = [(await app.cases.open("claim")).case.id for _ in range(2)]
        await app.cases.put_state(hers, "tulip", version=0)
        await note(app, "tulip", id="m", provenance="a call")
        move = "UPDATE cases SET state = (SELECT state FROM cases WHERE id = ?) WHERE id = ?"
        sql(db, move, hers, his)
        sql(db, "UPDATE memory_versions SET provenance = content")
        for read, name in ((app.cases.get(his), his), (app.memory.get("m"), "memory 'm'")):
            with pytest.raises(Corrupt, match=name):
                await read
        assert (await app.cases.get(hers)).state == "tulip"
        assert (await app.db.doctor()).counts == {"unreadable": 2}


async def test_a_damaged_payload_stops_its_run_and_no_other(keys, db):
    async with App(db) as app:

        @app.workflow
        async def echo(ctx, given):
            return given

        runs = [await app.start(echo, number) for number in range(3)]
        [(body,)] = sql(db, "SELECT body FROM journal WHERE run_id = ?", runs[0].id)
        changed = body[:-1] + bytes([body[-1] ^ 1])
        sql(db, "UPDATE journal SET body = ? WHERE run_id = ?", changed, runs[0].id)
        async with app.worker():
            assert [await run.result(PATIENCE) for run in runs[1:]] == [1, 2]
        assert runs[0].id in (await app.db.doctor()).findings[0].problem


async def test_a_label_that_looks_encrypted_stays_text(keys, db):
    async with App(db) as app:

        @app.workflow
        async def idle(ctx):
            pass

        await app.runs.pause((await app.start(idle)).id, reason="tulip")
        [(stored,)] = sql(db, "SELECT pause_reason FROM runs")
        for label in (stored, stored[:20]):
            assert (await app.runs.get((await app.start(idle, label=label)).id)).label == label


async def test_each_value_that_a_firm_reads_has_its_place_checked(keys, db, clock, monkeypatch):
    tables, unchecked, decrypt = set(), [], Keyring.decrypt

    def watched(keyring, rows, read, **options):
        found = decrypt(keyring, rows, read, **options)
        checked = {cell.at: cell.table for cell in read.cells or () if cell.table}
        tables.update(checked.values())
        for stored, clear in zip(rows, found, strict=True):
            unchecked.extend(
                v for at, v in enumerate(clear) if v != stored[at] and at not in checked
            )
        return found

    monkeypatch.setattr(Keyring, "decrypt", watched)
    async with Firm(db, clock) as firm:
        await firm.fill()
        await firm.finish()
        assert (await firm.app.db.doctor()).healthy
    compared = {each for each in unchecked if each.startswith((b"[[", b"[]"))}  # events' keys
    assert (set(unchecked) - compared, len(tables) > 10) == (set(), True)


@pytest.mark.parametrize(
    ("query", "added"),
    [
        ("SELECT id, state FROM cases WHERE tenant = ?", "state, tenant FROM"),
        ("SELECT (SELECT 1, 2), c.state FROM runs r JOIN cases c", "c.state, c.tenant, c.id FROM"),
        ("DELETE FROM cases WHERE id = ? RETURNING state", "RETURNING state, tenant, id"),
    ],
)
def test_a_query_is_given_the_identity_of_its_rows(query, added):
    assert added in reading.of_query(query)[0]


async def test_a_run_is_found_by_an_effects_key(keys, db):
    async with App(db) as app:

        @app.effect
        async def pay(reference):
            return current_call().key

        @app.workflow
        async def order(ctx):
            return await pay("x" * 500)

        async with app.worker():
            key = await (run := await finished(app, order)).result()
        found = await app._session.query(
            lambda tx, scope: searching.read_for_effect_key(tx, scope, key, everywhere=True)
        )
        assert found == [run.id]


async def test_words_rank_as_they_do_without_keys(db, tmp_path):
    ranks = []
    for app in (App(tmp_path / "clear.db"), App(db, keys=tmp_path / "keys.db")):
        async with app:
            await note(app, "Refund", id="short")
            await note(app, "refunds, refunded " + "and so on " * 4, id="long")
            await note(app, "other " * 1000)
            await note(app, "東京に住む", id="tokyo")
            ranks.append([await recalled(app, query=query) for query in ("refund", "東京")])
    assert ranks == [[["short", "long"], ["tokyo"]]] * 2
