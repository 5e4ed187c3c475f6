import pytest

from casework import Corrupt

from support import reaches, sql
from support.scenes import scripted

COLUMNS = "tenant, run_id, seq, kind, at, call, facts, digest, hash"
TAMPERINGS = {
    "edited kind": ["UPDATE journal SET kind = 'failed' WHERE seq = 4"],
    "edited time": ["UPDATE journal SET at = at + 1 WHERE seq = 4"],
    "edited call": ["UPDATE journal SET call = 2 WHERE seq = 4"],
    "edited facts": ["UPDATE journal SET facts = '{}' WHERE seq = 4"],
    "edited hash": ["UPDATE journal SET hash = digest WHERE seq = 4"],
    "dropped digest": ["UPDATE journal SET digest = NULL WHERE seq = 4"],
    "removed first": ["DELETE FROM journal WHERE seq = 1"],
    "removed middle": ["DELETE FROM journal WHERE seq = 4"],
    "removed all": ["DELETE FROM journal"],
    "reordered": [
        "UPDATE journal SET seq = -seq WHERE seq IN (3, 4)",
        "UPDATE journal SET seq = 7 + seq WHERE seq < 0",
    ],
    "appended": [
        f"INSERT INTO journal ({COLUMNS})"
        f" SELECT {COLUMNS.replace('seq', 'seq + 2')} FROM journal WHERE seq = 4"
    ],
    "prepended": [
        f"INSERT INTO journal ({COLUMNS})"
        f" SELECT {COLUMNS.replace('seq', '0')} FROM journal WHERE seq = 4"
    ],
    "cut tail": ["DELETE FROM journal WHERE seq > 2"],
    "cut tail and length": ["DELETE FROM journal WHERE seq > 2", "UPDATE runs SET length = 2"],
    "changed payload": [
        "UPDATE journal SET body = (SELECT body FROM journal WHERE seq = 3) WHERE seq = 4"
    ],
    "changed salt": ["UPDATE journal SET salt = body WHERE seq = 4"],
    "removed payload": ["UPDATE journal SET salt = NULL, body = NULL WHERE seq = 4"],
    "removed salt": ["UPDATE journal SET salt = NULL WHERE seq = 4"],
    "added payload": [
        "UPDATE journal SET (salt, body) = (SELECT salt, body FROM journal WHERE seq = 4)"
        " WHERE seq = 2"
    ],
    "added body": ["UPDATE journal SET body = hash WHERE seq = 2"],
}


@pytest.fixture
async def paid(app):
    """A run that has paid and now waits, in five records, and its effect."""
    pay = scripted(app.effect, "pay", "receipt")

    @app.workflow
    async def settle(ctx):
        receipt = await pay()
        await ctx.wait_for("go")
        return receipt

    run = await app.start(settle)
    async with app.worker():
        await reaches(app, run, "waiting")
    return run, pay


@pytest.mark.parametrize("tampering", TAMPERINGS)
async def test_tampering_is_found_and_the_run_is_not_replayed(app, db, paid, tampering):
    run, pay = paid
    await app.events.send("go")
    for statement in TAMPERINGS[tampering]:
        sql(db, statement)

    with pytest.raises(Corrupt) as damage:
        await app.runs.verify(run.id)
    assert run.id in damage.value.row
    async with app.worker():
        await reaches(app, run, "needs_repair", "cannot be trusted")
    assert len(pay.calls) == 1


async def test_the_journal_only_grows_and_its_head_moves_with_it(app, db, paid):
    run, _ = paid
    read = "SELECT * FROM journal ORDER BY seq"
    before, head = sql(db, read), await app.runs.verify(run.id)
    assert bytes.fromhex(head) == before[-1][-3]
    await app.events.send("go")
    async with app.worker():
        await run.result()
    assert sql(db, read)[: len(before)] == before
    assert await app.runs.verify(run.id) != head


async def test_a_run_goes_on_once_its_journal_is_put_back(app, db, paid):
    run, pay = paid
    await app.events.send("go")
    sql(db, "UPDATE journal SET at = at + 1")
    async with app.worker():
        await reaches(app, run, "needs_repair")
        sql(db, "UPDATE journal SET at = at - 1")
        await app.runs.resume(run.id)
        assert await run.result() == "receipt"
    assert len(pay.calls) == 1


async def test_a_changed_result_is_never_handed_out(app, db, paid):
    run, _ = paid
    await app.events.send("go")
    async with app.worker():
        await run.result()
    sql(db, "UPDATE journal SET body = ? WHERE seq > 6", b'"forged"')
    with pytest.raises(Corrupt):
        await run.result()


async def test_a_journal_copied_from_another_run_is_found(app, db, paid):
    run, _ = paid
    other = await app.start("settle")
    sql(db, "DELETE FROM journal WHERE run_id = ?", other.id)
    sql(db, "UPDATE journal SET run_id = ?", other.id)
    sql(db, "UPDATE runs SET (length, head) = (SELECT length, head FROM runs WHERE id = ?)", run.id)
    with pytest.raises(Corrupt):
        await app.runs.verify(other.id)
