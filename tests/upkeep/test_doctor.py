import shutil
from pathlib import Path

import pytest

from casework import App, Invalid
from casework.upkeep import doctor

from support import connect, is_postgres, sql
from support.firm import ALICE
from support.plans import multiply
from support.snapshots import every_row
from support.upkeep import duplicate, slow_on_postgres, tenant_rows


def of(key):
    return f"run_id = (SELECT run_id FROM run_keys WHERE key = '{key}')"


def run(key, change):
    return f"UPDATE runs SET {change} WHERE key = '{key}'"


CHILD = "parent_id = (SELECT run_id FROM run_keys WHERE key = 'family') AND workflow = 'prompted'"
# Each round damages different rows, and each damage names the finding that it must cause.
ROUNDS = {
    "chains": [
        (f"UPDATE journal SET at = 1 WHERE seq = 2 AND {of('settled')}", "broken_chain", "changed"),
        (f"DELETE FROM journal WHERE seq > 1 AND {of('failed')}", "broken_chain", "tail is cut"),
        (
            f"UPDATE journal SET body = NULL WHERE seq = 1 AND {of('sleeping')}",
            "broken_chain",
            "payload",
        ),
        (f"DELETE FROM journal WHERE {of('job')}", "broken_chain", "does not end as recorded"),
    ],
    "rows": [
        (run("failed", "status = 'mislaid'"), "unreadable", "unknown status 'mislaid'"),
        ("UPDATE cases SET status = 'lost' WHERE kind = 'case'", "unreadable", "status 'lost'"),
        ("UPDATE deadlines SET state = 'x' WHERE name = 'deadline'", "unreadable", "deadline '"),
        ("UPDATE tasks SET audience = '{' WHERE state = 'cancelled'", "unreadable", "task "),
        ("UPDATE events SET payload = keys || keys WHERE id = 'early'", "unreadable", "'early'"),
        ("UPDATE memory_versions SET digest = '' WHERE id = 'said'", "unreadable", "'said'"),
        ("UPDATE memory_versions SET untrusted = 7 WHERE superseded_at > 0", "unreadable", "drink"),
        ("UPDATE case_attachments SET digest = 'f'", "unreadable", "attachment"),
        ("UPDATE tokens SET grants = ''", "unreadable", "a row of tokens"),
        ("UPDATE graph_contents SET content = content || content", "unreadable", "graph_contents"),
        ("UPDATE erasures SET items = '['", "unreadable", "erasure"),
        (f"UPDATE mailbox SET kind = 'gossip' WHERE {of('paused')}", "unreadable", "message"),
    ],
    "statuses": [
        (run("failed", "status = 'completed'"), "wrong_status", "says that it ended as failed"),
        (run("settled", "status = 'waiting'"), "wrong_status", "says that it ended as completed"),
        (run("sleeping", "status = 'completed'"), "wrong_status", "has no end"),
        (run("paused", "status = 'waiting', paused_by = NULL"), "wrong_status", "it is paused"),
        (run("job", "status = 'running'"), "wrong_status", "make it waiting"),
        (run("approval", "status = 'needs_repair', doubt = 'x'"), "wrong_status", "no call that"),
    ],
    "workers": [
        (run("job", "status = 'running', owner = 'ghost'"), "no_worker", "not a worker of this"),
        (run("asking", "status = 'needs_repair', problem = 'p'"), "no_worker", "cannot go on: p"),
        (run("family", "status = 'queued', ready = 1"), "no_worker", "in no queue"),
        (run("sleeping", "wake_at = 1"), "no_worker", "no worker has sleeping"),
        (run("settled", "flag = 'a late result'"), "in_doubt", "flagged: a late result"),
    ],
    "waits": [
        (run("sleeping", "wake_at = NULL"), "never_wakes", "not set to wake"),
        (f"DELETE FROM event_waits WHERE {of('listening')}", "never_wakes", "no event would"),
        (f"DELETE FROM watches WHERE {of('asking')}", "never_wakes", "not hear from the task"),
        (f"UPDATE tasks SET queue_due = NULL WHERE {of('approval')}", "never_wakes", "is over"),
        ("DELETE FROM deadlines WHERE name = 'answer'", "never_wakes", "deadline does not exist"),
        ("DELETE FROM operations", "never_wakes", "nobody would look at its job"),
        (f"DELETE FROM locks WHERE {of('locked out')}", "never_wakes", "no queue for its locks"),
        (f"DELETE FROM runs WHERE {CHILD}", "never_wakes", "the child does not exist"),
    ],
    "references": [
        ("DELETE FROM runs WHERE key = 'settled'", "dangling", "of journal name"),
        ("DELETE FROM cases WHERE kind = 'case'", "dangling", "of case_history name"),
        ("DELETE FROM events WHERE id = 'early'", "dangling", "of event_offers name"),
        ("DELETE FROM events WHERE kind = 'news'", "dangling", "which is not in events"),
        ("DELETE FROM task_log", "dangling", "which is not in task_log"),
        ("DELETE FROM memories WHERE id = 'said'", "dangling", "of holds name 'said'"),
    ],
}


def contents(db):
    if is_postgres(db):
        return tenant_rows(db)
    return {path.name: path.read_bytes() for path in Path(db).parent.glob("casework.db*")}


@slow_on_postgres
async def test_a_sound_store_shows_only_what_waits_for_people_and_then_nothing(firm):
    doubt, queued = await firm.run("doubt"), await firm.run("queued")
    await firm.app.runs.grant((await firm.run("sleeping")).id, "pay_approved", ALICE)
    checkup = await firm.app.db.doctor()
    assert [(each.kind, each.tenant, each.problem) for each in checkup.findings] == [
        ("in_doubt", "default", f"run {doubt.id} has effect pay_from_account (call 1) in doubt"),
        ("no_worker", "default", f"run {queued.id} is due, and no worker has payment"),
    ]
    assert f"casework runs repair {doubt.id}" in checkup.findings[0].advice
    assert (await firm.app.for_tenant("acme").db.doctor()).runs == 0
    assert await firm.app.for_tenant("acme").db.doctor(all_tenants=True) == checkup

    await firm.finish()
    checkup = await firm.app.db.doctor()
    assert (checkup.healthy, checkup.findings) == (True, ())
    assert checkup.runs == len(await firm.app.runs.list())


@pytest.mark.parametrize("subject", ROUNDS)
@slow_on_postgres
async def test_planted_damage_is_found_and_no_byte_changes(firm, db, subject):
    known = set((await firm.app.db.doctor()).findings)
    await firm.app.close()
    for statement, _, _ in ROUNDS[subject]:
        sql(db, statement)
    before = contents(db)
    found = set((await firm.app.db.doctor()).findings) - known
    assert contents(db) == before
    for statement, kind, words in ROUNDS[subject]:
        assert any(each.kind == kind and words in each.problem for each in found), statement
    assert all(each.advice for each in found)


async def test_values_of_the_wrong_type_and_torn_pages_are_found(sqlite_db, template):
    duplicate(template[0], sqlite_db)
    sql(sqlite_db, "UPDATE batches SET items = 'many'")
    [(page, size)] = sql(
        sqlite_db,
        "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = 'case_keys'",
    )
    with open(sqlite_db, "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    async with App(sqlite_db) as app:
        checkup = await app.db.doctor()
    assert {"damaged_file", "unreadable", "in_doubt"} <= set(checkup.counts)
    assert "row 1 of batches holds a value of the wrong type in items" in str(checkup.findings)


async def test_a_log_left_by_a_crash_is_read_and_left_as_it_is(sqlite_db, template, tmp_path):
    live = duplicate(template[0], str(tmp_path / "live"))
    with connect(live) as connection:
        connection.execute(run("failed", "status = 'completed'"))
        for suffix in ("", "-wal"):
            shutil.copy(live + suffix, sqlite_db + suffix)
    before = contents(sqlite_db)
    async with App(sqlite_db) as app:
        assert "wrong_status" in (await app.db.doctor()).counts
    assert before.items() <= contents(sqlite_db).items()


@pytest.mark.no_tables
async def test_an_empty_database_is_not_set_up(app, db):
    with pytest.raises(Invalid, match="is empty"):
        await app.db.doctor()
    assert not (every_row(db) if is_postgres(db) else Path(db).exists())


async def test_all_is_counted_and_only_so_much_listed(app, db, monkeypatch):
    monkeypatch.setattr(doctor, "MAX_LISTED", 3)
    monkeypatch.setattr("support.plans.NUMBERS", "WITH n (i) AS (VALUES (1), (2), (3), (4), (5))")
    monkeypatch.setattr(doctor, "_PAGE", 2)
    for tenant in ("default", "acme"):
        await app.for_tenant(tenant).cases.open("claim")
    multiply(db, "cases", "1 = 1", id="id || i", status="'lost'")
    assert (await app.db.doctor()).counts == {"unreadable": 5}
    checkup = await app.db.doctor(all_tenants=True)
    assert (checkup.counts, len(checkup.findings)) == ({"unreadable": 10}, 3)
