import asyncio
from pathlib import Path

import pytest
from conftest import unavailable

from casework import App, Conflict, Corrupt, Invalid, NotFound

from support import pgbouncer, sql
from support.firm import LIVE, Firm
from support.races import RACERS, as_a_race
from support.upkeep import slow_on_postgres, tenant_rows


@pytest.fixture
async def exported(template, tmp_path, clock):
    """An export of the firm."""
    path, clock.now = template
    async with App(path, clock=clock) as app:
        return (await app.db.export(tmp_path / "export")).path


@slow_on_postgres
async def test_an_export_carries_every_row_of_one_tenant_to_the_other_database(
    firm, db, other_db, clock, tmp_path
):
    await firm.finish()
    before, runs = tenant_rows(db), await firm.app.runs.list()
    heads = [await firm.app.runs.verify(run.id) for run in runs]
    await firm.app.for_tenant("acme").memory.remember("of acme", subject="ann", purpose="support")
    export = await firm.app.db.export(tmp_path / "export")
    assert b"of acme" not in Path(export.path).read_bytes()

    async with App(other_db, clock=clock) as app:
        heard = []
        done = await app.db.import_(export.path, progress=lambda *counts: heard.append(counts))
        assert [await app.runs.verify(run.id) for run in runs] == heads
    rows = sum(map(len, before.values()))
    assert (done.tenants, done.rows, done.paused, heard[-1]) == (("default",), rows, 0, (rows,) * 2)
    after = tenant_rows(other_db)
    [marked] = set(after.pop("runs")) - set(before.pop("runs"))
    [letter] = after.pop("mailbox")
    assert "failed" in marked
    assert "copied" in letter
    del after["copies"]
    assert after == before


@slow_on_postgres
async def test_a_tenant_imported_beside_another_keeps_its_references_and_goes_on(
    db, clock, exported
):
    async with Firm(db, clock, tenant="acme") as neighbour:
        await neighbour.fill()
        before = await neighbour.app.db.doctor()
        done = await neighbour.app.db.import_(exported)
        assert await neighbour.app.db.doctor() == before
        await neighbour.finish()
    assert done.paused == len(LIVE) + 1

    async with Firm(db, clock) as firm:
        app = firm.app
        assert set((await app.db.doctor()).counts) == {"copy", "in_doubt"}
        logged = "SELECT l.tenant, action FROM tasks JOIN task_log l ON l.position = escalation"
        assert sorted(sql(db, logged)) == [("acme", "escalated"), ("default", "escalated")]
        [memory] = await app.memory.recall("ann", query="green")
        assert memory.content == "likes green tea"
        assert (await app.erasures.preview("bob")).events == (("app", "early"),)
        await app.db.clear_copies(reason="nothing ran")
        await firm.finish()
        # Positions are handed out past the imported ones, and what is on offer is still its own.
        await app.events.send("go", {"for": "listener"}, "again")
        async with app.worker():
            assert await (await app.start("listening")).result(30) == ["to all", "again"]
            assert await (await app.start("prompted", "nobody")).result(30) == "paid buffered"
        assert (await app.db.doctor(all_tenants=True)).healthy


async def test_an_import_never_merges_and_never_renames(app, db, exported):
    with pytest.raises(NotFound, match=r"no tenant 'acme'.*It has 'default'"):
        await app.db.import_(exported, tenant="acme")
    await app.cases.open("claim")
    before = tenant_rows(db)
    with pytest.raises(Conflict, match="already holds data of tenant 'default'"):
        await app.db.import_(exported)
    assert tenant_rows(db) == before


async def test_one_tenant_can_be_taken_out_of_a_backup(app, other_db, tmp_path):
    for tenant in ("acme", "bolt"):
        await app.for_tenant(tenant).cases.open(tenant)
    await app.db.backup(tmp_path / "backup")
    async with App(other_db) as target:
        await target.db.import_(tmp_path / "backup", tenant="bolt")
    assert sql(other_db, "SELECT tenant, kind FROM cases") == [("bolt", "bolt")]


@slow_on_postgres
async def test_an_import_that_fails_halfway_leaves_nothing_and_can_be_repeated(app, db, exported):
    def fail(done, total):
        if done > total / 2:
            raise OSError("the disk is gone")

    with pytest.raises(OSError, match="the disk is gone"):
        await app.db.import_(exported, progress=fail)
    assert tenant_rows(db) == {}
    await app.db.import_(exported)
    assert set((await app.db.doctor()).counts) == {"copy", "in_doubt"}


@as_a_race
@slow_on_postgres
async def test_of_racing_imports_one_succeeds(db, exported, race):
    [outcomes] = await race(db, lambda app, *_: app.db.import_(exported), rounds=1)
    assert sum(isinstance(outcome, Conflict) for outcome in outcomes) == RACERS - 1
    async with App(db) as app:
        assert set((await app.db.doctor()).counts) == {"copy", "in_doubt"}


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda data: data[: len(data) // 2], Corrupt, "damaged"),
        (lambda data: data[:-1], Corrupt, "damaged: its end is missing"),
        (lambda data: data.replace(b"green tea", b"white tea"), Corrupt, "has changed"),
        (lambda data: b"", Invalid, "is empty"),
        (lambda data: b"invoice,cents\n" * 99, Invalid, "not a SQLite database"),
    ],
    ids=["half", "last byte", "edited", "empty", "other"],
)
async def test_a_spoiled_export_is_refused(sqlite_db, exported, spoil, error, message):
    Path(exported).write_bytes(spoil(Path(exported).read_bytes()))
    async with App(sqlite_db) as app:
        with pytest.raises(error, match=message):
            await app.db.import_(exported)
    assert not Path(sqlite_db).exists()


async def test_an_export_cannot_be_worked_in(exported):
    before = Path(exported).read_bytes()
    async with App(exported) as app:
        for use in (app.runs.list, app.db.mark_copies, app.db.migrate, app.db.doctor):
            with pytest.raises(Invalid, match="is an export: load it with"):
                await use()
    assert Path(exported).read_bytes() == before


async def test_an_unknown_tenant_or_file_is_an_error(app, tmp_path):
    await app.cases.open("claim")
    with pytest.raises(NotFound, match="'acne' has nothing to export"):
        await app.for_tenant("acne").db.export(tmp_path / "export")
    with pytest.raises(Invalid, match="there is no file"):
        await app.db.import_(tmp_path / "export")


async def test_any_bytes_and_any_text_arrive_as_they_were(app, other_db, tmp_path):
    odd = "\\N\t\r\n\\x00 %s ? ' \U0001f600"
    case = (await app.for_tenant(odd).cases.open(odd, {odd: odd})).case
    data = [bytes(range(256)), b"", b"\\." * 2**21]
    digests = await asyncio.gather(*(app.for_tenant(odd).cases.attach(case.id, d) for d in data))
    await app.for_tenant(odd).db.export(tmp_path / "a ?#%20 name")
    async with App(other_db, tenant=odd) as target:
        await target.db.import_(tmp_path / "a ?#%20 name")
        assert await target.cases.get(case.id) == case
        assert [await target.cases.attachment(case.id, digest) for digest in digests] == data


@pytest.mark.slow
async def test_upkeep_works_through_a_pooler(postgres_db, postgres_server, exported, tmp_path):
    if pgbouncer.program() is None:
        unavailable("pgbouncer is not installed")
    with pgbouncer.pooling(postgres_server) as url:
        async with App(url) as app:
            imported = await app.db.import_(exported)
            assert set((await app.db.doctor()).counts) == {"copy", "in_doubt"}
            assert (await app.db.move(tmp_path / "moved.db")).rows >= imported.rows
            await app.db.reset(confirm="postgres", backup=tmp_path / "backup")
            assert not await app.runs.list()
