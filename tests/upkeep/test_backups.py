import asyncio
import hashlib
import shutil
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from casework import App, Conflict, Corrupt, Invalid, Landed, NotLanded, current_call

from support import PATIENCE, connect, is_postgres, reaches, sql, until
from support.firm import LIVE, Firm
from support.processes import Processes
from support.scenes import Busy, Gate, register_echo, scripted, start_calling
from support.upkeep import slow_on_postgres, tenant_rows


class Bank:
    """An app whose runs wait for a word, and then pay."""

    def __init__(self, db, clock, ledger):
        self.app = app = App(db, clock=clock)

        async def look_up(invoice: str) -> Landed[str] | NotLanded:
            return Landed("found") if current_call().key in ledger else NotLanded()

        async def transfer(invoice: str) -> str:
            ledger.append(current_call().key)
            return "paid"

        effects = {
            "plain": app.effect(name="plain")(transfer),
            "checked": app.effect(name="checked", check=look_up, settle=0)(transfer),
        }

        @app.workflow
        async def settle(ctx, kind: str):
            await ctx.wait_for("go")
            return await effects[kind]("INV-7")


@pytest.fixture(params=["opened in place", "imported"])
def restore(request, db, clock, tmp_path, postgres_cleaner):
    """Brings a backup back, and gives the address."""

    async def restore(backup):
        if request.param == "opened in place":
            return shutil.move(backup, tmp_path / "restored.db")
        if is_postgres(db):
            postgres_cleaner.empty()
        address = db if is_postgres(db) else tmp_path / "new.db"
        async with App(address, clock=clock) as app:
            await app.db.import_(backup)
        return address

    return restore


async def test_a_backup_from_before_a_payment_does_not_pay_again(db, clock, tmp_path, restore):
    ledger = []
    async with Bank(db, clock, ledger).app as app, app.worker():
        plain, checked, unpaid = runs = [
            await app.start("settle", kind) for kind in ("plain", "checked", "checked")
        ]
        for run in runs:
            await reaches(app, run, "waiting", "go")
        backup = await app.db.backup(tmp_path / "backup")
        for run in (plain, checked):
            await app.events.send("go", to=run.id)
            assert await run.result(PATIENCE) == "paid"
    clock.advance(hours=1)

    async with Bank(await restore(backup.path), clock, ledger).app as app, app.worker():
        for run in runs:
            await reaches(app, run, "paused", "backup")
        await app.events.send("go", broadcast=True)
        assert await app.db.resume_copies(by="ann") == 3
        await reaches(app, plain, "needs_repair", "in doubt")
        assert await app.runs.result(checked.id, timeout=PATIENCE) == "found"

        async def completed():
            clock.advance(minutes=1)  # the original might still be sending it
            return (await app.runs.get(unpaid.id)).status == "completed"

        await until(completed)
    assert len(ledger) == len(set(ledger)) == 3


async def test_an_effect_in_flight_or_in_backoff_is_in_doubt_in_the_backup(app, clock, tmp_path):
    gate = Gate("paid")
    retried = scripted(app.effect, "retried", Busy(), "paid", retry_on=Busy, retries=1, backoff=60)

    @app.workflow
    async def patient(ctx):
        return await retried()

    async with app.worker():
        flying = await start_calling(app, scripted(app.effect, "pay", gate))
        backing_off = await app.start(patient)
        await gate.entered()
        await reaches(app, backing_off, "waiting", "again")
        backup = await app.db.backup(tmp_path / "backup")
        gate.open()
        assert await flying.result(PATIENCE) == "paid"
    await app.close()

    clock.advance(hours=1)
    app._use(backup.path)
    async with app.worker():
        await app.db.resume_copies()
        for run in (flying, backing_off):
            await reaches(app, run, "needs_repair", "in doubt")
    assert len(retried.calls) == 1


@pytest.mark.parametrize("cleared", [False, pytest.param(True, marks=pytest.mark.slow)])
@slow_on_postgres
async def test_a_failed_run_is_retried_in_doubt_until_its_copy_is_cleared(
    app, clock, tmp_path, cleared
):
    pay = scripted(app.effect, "pay", Busy(), "paid", retry_on=Busy, retries=0)
    async with app.worker():
        run = await start_calling(app, pay)
        failed = await reaches(app, run, "failed")
    clock.advance(hours=1)
    backup = await app.db.backup(tmp_path / "backup")
    await app.close()

    app._use(backup.path)
    assert await (app.db.clear_copies if cleared else app.db.resume_copies)(reason="idle") == 0
    assert (await app.runs.get(run.id)).updated_at == failed.updated_at
    assert (await app.db.doctor()).healthy
    async with app.worker():
        await app.runs.retry(run.id)
        await reaches(app, run, "completed" if cleared else "needs_repair")
    assert len(pay.calls) == 1 + cleared


@pytest.mark.slow
async def test_resuming_copies_leaves_a_flag_and_the_pause_of_a_user_named_casework(app, db):
    echo = register_echo(app)
    flagged, paused, _ = [await app.start(echo) for _ in range(3)]
    await app.runs.pause(paused.id, by="casework")
    sql(db, f"UPDATE runs SET flag = 'paid twice' WHERE id = '{flagged.id}'")
    await app.db.mark_copies()
    assert await app.db.resume_copies() == 1
    assert {run.id for run in await app.runs.list(status="paused")} == {flagged.id, paused.id}
    assert sql(db, "SELECT id FROM runs WHERE flag IS NOT NULL") == [(flagged.id,)]


@slow_on_postgres
async def test_a_backup_holds_everything_and_cleared_it_goes_on(firm, db, clock, tmp_path):
    await firm.app.for_tenant("acme").cases.open("claim")
    before = tenant_rows(db)
    backup = await firm.app.db.backup(tmp_path / "backup")
    assert tenant_rows(db) == before
    data = Path(backup.path).read_bytes()
    assert (backup.sha256, backup.size) == (hashlib.sha256(data).hexdigest(), len(data))
    assert Path(backup.path).stat().st_mode & 0o077 == 0
    assert not [*tmp_path.glob("backup?*"), *tmp_path.glob(".*")]

    copied = tenant_rows(backup.path)
    differing = {name for name in before if before[name] != copied.get(name)}
    assert differing == {"runs", "mailbox", "changes"}
    async with Firm(backup.path, clock) as copy:
        assert await copy.app.db.clear_copies(by="ann", reason="nothing ran") == len(LIVE) + 1
        assert await copy.app.db.clear_copies(by="ann", reason="nothing ran") == 0
        await reaches(copy.app, await copy.run("paused"), "paused", "by ann: audit")
        await copy.finish()


@slow_on_postgres
async def test_a_backup_is_of_one_instant_while_workers_write(app, worker, tmp_path):
    echo = register_echo(app)
    for number in range(3):  # enough pages for several steps
        await (await app.start(echo, str(number) * 2**21)).result(PATIENCE)
    loop, later = asyncio.get_running_loop(), []

    async def write():
        run = await app.start(echo)
        later.append(await run.result(PATIENCE))

    def meanwhile(done, total):
        asyncio.run_coroutine_threadsafe(write(), loop).result(PATIENCE)

    backup = await app.db.backup(tmp_path / "backup", progress=meanwhile)
    assert len(later) > 1
    async with App(backup.path) as copy:
        checkup = await copy.db.doctor()
    assert (checkup.healthy, checkup.runs) == (True, 3)


async def test_a_copy_starts_no_slot_that_the_original_may_have_run(app, clock, tmp_path):
    app.schedule(register_echo(app), "0 * * * *", tz="UTC", missed="all")

    async def looked(db):
        async with app.worker():
            now = int(clock.now.timestamp()) * 1_000_000
            await until(lambda: sql(db, "SELECT 1 FROM schedules WHERE done_until = ?", now))

    await app.runs.list()
    await looked(app._database.url)
    backup = await app.db.backup(tmp_path / "backup")
    await app.close()
    clock.advance(hours=5, minutes=30)
    app._use(backup.path)
    await looked(backup.path)
    assert not await app.runs.list()


@slow_on_postgres
async def test_a_store_restored_by_other_means_can_be_marked(firm, clock):
    assert await firm.app.db.mark_copies() == len(LIVE) + 1
    assert {run.status for run in await firm.app.runs.list(status="active")} == {
        "paused",
        "needs_repair",
    }
    await firm.app.db.resume_copies()
    async with firm.app.worker():
        await reaches(firm.app, await firm.run("queued"), "needs_repair", "in doubt")
        with pytest.raises(Conflict, match="in use by the worker"):
            await firm.app.db.mark_copies()
    assert not firm.paid
    with pytest.raises(Invalid, match="needs a reason"):
        await firm.app.db.clear_copies()


async def test_a_backup_overwrites_nothing_and_a_failed_one_leaves_nothing(app, tmp_path):
    await app.cases.open("claim")
    (folder := tmp_path / "backups").mkdir()
    for name in ("taken", "logged-wal"):
        (folder / name).write_text("mine")
    for path, error, message in [
        (folder / "taken", Conflict, "never overwritten"),
        (folder / "logged", Conflict, "logged-wal exists"),
        (folder, Invalid, "is a folder"),
        (folder / "missing" / "backup", Invalid, "folder does not exist"),
        ("postgresql://elsewhere", Invalid, "not a URL"),
        ("postgresql:/me:secret@host/db", Invalid, "not a URL"),
    ]:
        with pytest.raises(error, match=message):
            await app.db.backup(path)

    began, go_on = threading.Event(), threading.Event()
    backing_up = asyncio.create_task(
        app.db.export(folder / "cut", progress=lambda *_: (began.set(), go_on.wait(PATIENCE)))
    )
    await until(began.is_set)
    backing_up.cancel()
    asyncio.get_running_loop().call_soon(go_on.set)
    with pytest.raises(asyncio.CancelledError):
        await backing_up
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "taken": "mine",
        "logged-wal": "mine",
    }


async def test_the_backup_of_a_damaged_file_is_not_kept(sqlite_db, tmp_path, clock):
    async with App(sqlite_db, clock=clock) as app:
        await app.cases.open("claim", at=clock() - timedelta(days=1))
    redefine = "UPDATE sqlite_master SET sql = replace(sql, 'opened_at', 'recorded_at')"
    with connect(sqlite_db) as connection:
        connection.execute("PRAGMA writable_schema = ON")
        connection.execute(f"{redefine} WHERE name = 'cases_newest'")
    async with App(sqlite_db) as app:
        with pytest.raises(Corrupt, match="fails its check"):
            await app.db.backup(tmp_path / "backup")
    assert not (tmp_path / "backup").exists()


@pytest.mark.slow
async def test_a_full_disk_fails_the_backup_and_so_the_reset(app, db, tmp_path):
    await app.cases.open("claim")
    await app.close()
    (folder := tmp_path / "small").mkdir()
    limited = (
        "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (2**17, 2**17)); import casework.cli"
    )
    arguments = ["db", "reset", "--confirm", await app.db.name(), "--backup", folder / "backup"]
    with Processes(tmp_path, db) as processes:
        process = processes.python("-c", f"{limited}; exit(casework.cli.main())", *arguments)
        assert await process.exit_code() == 1
    [said] = process.output.splitlines()
    assert said.startswith(f"error: cannot write {folder / 'backup'}")
    assert not list(folder.iterdir())
    assert await app.cases.list()
