"""With a key store, content is in no byte of the database, and an erasure reaches its backups."""

import asyncio
import subprocess
from base64 import b64encode

import pytest

from casework import Actor, App, Forgotten, RunFailed, current_call
from casework.db.keys.columns import ENCRYPTED
from casework.db.keys.store import KeyStore
from casework.memory import words

from support import PATIENCE, is_postgres, postgres, reaches, sql, until
from support.firm import Firm
from support.memories import embed, note, traces
from support.upkeep import crashes

pytestmark = pytest.mark.slow


def office(db, clock):
    app = App(db, clock=clock, embed=embed)

    @app.step
    async def look(mark):
        current_call().emit(f"{mark}chunk")
        return f"{mark}result"

    @app.workflow
    async def fail(ctx, mark):
        raise ValueError(f"{mark}error")

    @app.workflow
    async def serve(ctx, given):
        mark = given.removesuffix("input")
        ctx.progress(f"{mark}progress")

        @ctx.on_update
        def change(to):
            return f"{to}reply"

        await look(mark)
        await ctx.wait_for("paid", {"order": f"{mark}key"})
        await ctx.ask("Pay?", proposal=f"{mark}proposal")
        with pytest.raises(RunFailed):
            await ctx.child(fail, mark)
        return f"{mark}result"

    @app.workflow
    async def echo(ctx, given):
        return given

    return app


async def fill(app, clock, name, *, finish=True):
    """Puts a marker into every kind of content, about one subject."""
    mark = f"zq{name}"
    await note(app, f"{mark}memory", subject=name, id=f"m-{name}", provenance=f"{mark}origin")
    case = (await app.cases.open("claim", subject=name)).case.id
    await app.cases.put_state(case, f"{mark}old", version=0)
    await app.cases.put_state(case, f"{mark}state", version=1)
    await app.cases.attach(case, f"{mark}scan".encode())
    await app.deadlines.add(case, "reply", 1)
    clock.advance(seconds=2)
    await app.deadlines.sweep()
    await app.deadlines.acknowledge(case, "reply", by="alice", note=f"{mark}note")
    await app.events.send("unheard", {"order": f"{mark}key"}, f"{mark}event", subject=name)
    async with app.worker():
        run = await app.start("serve", f"{mark}input", subject=name, key=name)
        await reaches(app, run, "waiting", "paid")
        assert await app.runs.update(run.id, "change", mark, timeout=PATIENCE) == f"{mark}reply"
        assert (await app.runs.get(run.id)).progress == f"{mark}progress"
        await app.runs.pause(run.id, reason=f"{mark}pause")
        if finish:
            await app.runs.resume(run.id)
            await app.events.send("paid", {"order": f"{mark}key"}, f"{mark}event")
            (task,) = await until(app.tasks.list)
            await app.tasks.decide(task.id, Actor("al"), approved=True, reason=f"{mark}decision")
            await run.result(PATIENCE)
    return run.id, case


async def check_forgotten(app, name, run_id, case):
    for read in (app.runs.result(run_id), app.memory.get(f"m-{name}")):
        with pytest.raises(Forgotten):
            await read
    assert ((await app.cases.get(case)).state, await app.cases.attachments(case)) == (None, [])
    await app.runs.verify(run_id)
    await app.runs.history(run_id)
    assert set((await app.db.doctor()).counts) <= {"copy"}


async def check_whole(app, name, run_id, case):
    assert await app.runs.result(run_id) == f"zq{name}result"
    assert (await app.cases.get(case)).state == f"zq{name}state"
    for by_meaning in (False, True):
        (found,) = await app.memory.recall(name, query=f"zq{name}memory", by_meaning=by_meaning)
        assert found.provenance == f"zq{name}origin"


def on_disk(folder, needle):
    return subprocess.run(["grep", "-rlaF", needle, folder], capture_output=True).stdout.split()


async def test_no_byte_holds_content_and_an_erasure_reaches_a_backup(
    request, keys, db, clock, tmp_path
):
    backup, export = tmp_path / "backup.db", tmp_path / "export.db"
    mark = f"zq{request.node.callspec.id}"  # since the server's log outlasts the test
    ada, bob = mark[2:] + "ada", mark[2:] + "bob"
    async with office(db, clock) as app:
        made = {name: await fill(app, clock, name) for name in (ada, bob)}
        await (await app.inbox.claim("1", f"{mark}request")).complete(f"{mark}response")
        await app.db.backup(backup)
        await app.db.export(export)
        token = words.tokens("default", ada, words.Language().terms(f"{mark}adamemory"))[0][6:]
        assert traces(db, [mark, token, "unheard"]) == {"unheard"}
        if is_postgres(db):
            dump = subprocess.check_output([postgres.programs() / "pg_dump", db])
            assert (b"unheard" in dump, mark.encode() in dump) == (True, False)
            assert mark.encode().hex().encode() not in dump
            sql(db, "CHECKPOINT")
            data = request.getfixturevalue("postgres_server").folder / "data"
            assert (bool(on_disk(data / "pg_wal", "unheard")), on_disk(data, mark)) == (True, [])
        assert (len(on_disk(tmp_path, "unheard")) >= 2, on_disk(tmp_path, mark)) == (True, [])
        receipt = await app.erase_subject(ada)
        assert (receipt.reach, receipt.scrubbed) == ("backups", True)
        await check_forgotten(app, ada, *made[ada])
        await check_whole(app, bob, *made[bob])
    assert keys.stat().st_mode & 0o077 == 0

    async with office(backup, clock) as restored, office(tmp_path / "new.db", clock) as imported:
        await imported.db.import_(export)
        for app in (restored, imported):
            await check_forgotten(app, ada, *made[ada])
            await check_whole(app, bob, *made[bob])
            assert await app.erasures.preview(ada) == await app.erasures.preview("nobody")


async def test_every_key_of_a_subject_goes_and_no_other(keys, db, clock):
    async with office(db, clock) as app:
        await fill(app, clock, "ada")
        hers = {key for (key,) in sql(db, "SELECT key FROM content_keys")}
        await fill(app, clock, "bob")
        await app.erase_subject("ada")
    assert {key for (key,) in sql(str(keys), "SELECT id FROM destroyed_keys")} == hers


async def test_a_run_that_was_live_in_the_backup_ends_forgotten(keys, db, clock, tmp_path):
    async with office(db, clock) as app:
        made = await fill(app, clock, "ada", finish=False)
        await app.db.backup(tmp_path / "backup.db")
        await app.runs.cancel(made[0], force=True)
        await app.erase_subject("ada")
    async with office(tmp_path / "backup.db", clock) as app:
        assert (await app.runs.get(made[0])).status == "cancelled"
        await check_forgotten(app, "ada", *made)


async def test_what_was_pruned_is_still_found_by_its_subject(keys, db, clock, tmp_path):
    async with office(db, clock) as app:
        made = {name: await fill(app, clock, name) for name in ("ada", "bob")}
        await app.cases.close(made["ada"][1])
        await app.db.backup(tmp_path / "backup.db")
        clock.advance(days=100)
        pruned = await app.db.prune(1)
        assert (pruned.runs, pruned.cases, pruned.events) == (4, 1, 4)
        await app.erase_subject("ada")
    async with office(tmp_path / "backup.db", clock) as app:
        await check_forgotten(app, "ada", *made["ada"])
        await check_whole(app, "bob", *made["bob"])
        (receipt,) = await app.erasures.list()
        assert (len(receipt.runs), len(receipt.events), len(receipt.tasks)) == (2, 2, 1)


async def test_a_copy_destroys_no_key_until_it_is_answered_for(keys, db, clock, tmp_path):
    async with office(db, clock) as app, office(tmp_path / "copy.db", clock) as copy:
        await note(app, id="m")
        await app.db.backup(tmp_path / "copy.db")
        receipt = await copy.erase_subject("ada")
        assert (receipt.reach, receipt.scrubbed) == ("tables", False)
        async with office(db, clock) as fresh:
            assert (await fresh.memory.get("m")).content == "likes tea"
        await copy.db.resume_copies()
        await copy.memory.forget("nothing")
        assert (await copy.erasures.get(receipt.id)).reach == "backups"
        async with office(db, clock) as fresh:
            assert await fresh.memory.ids("ada") == []


async def test_what_is_written_to_an_erased_case_stays_readable(keys, db, clock):
    async with office(db, clock) as app:
        case = (await app.cases.open("claim", subject="ada")).case.id
        digests = [await app.cases.attach(case, data) for data in (b"one", b"two")]
        await app.cases.erase_attachment(case, digests[0])
        assert await app.cases.attachment(case, digests[1]) == b"two"
        await app.cases.erase(case)
        await app.cases.put_state(case, "new", version=1)
    async with office(db, clock) as app:
        assert (await app.cases.get(case)).state == "new"


async def test_a_crash_between_the_stores_loses_nothing_and_the_erasure_finishes(keys, db, clock):
    step = 0
    while True:
        async with office(db, clock) as app:
            await note(app, id=f"gone-{step}")
            await note(app, id=f"kept-{step}", subject="bob")

        async def act(app, step=step):
            await note(app, id=f"new-{step}", subject="bob")
            await app.erase_subject("ada")

        died = await crashes(db, act, step, [(KeyStore, "issue"), (KeyStore, "destroy")])
        async with office(db, clock) as app, app.worker():
            await until(
                lambda: (
                    not sql(
                        db,
                        "SELECT 1 FROM doomed_keys UNION SELECT 1 FROM erasures WHERE traces > 0",
                    )
                )
            )
            assert (await app.db.doctor()).healthy
            assert bool(await app.memory.ids("ada")) == (step < 2)
            assert {each.reach for each in await app.erasures.list()} <= {"backups"}
        if not died:
            break
        step += 1
    assert step == 4


def under_destroyed_keys(db, keys):
    """The tables in which a value is still encrypted with a key that is gone."""
    [(identity,)] = sql(str(keys), "SELECT identity FROM key_store")
    gone = {identity + id for (id,) in sql(str(keys), "SELECT id FROM destroyed_keys")}
    starts = (*gone, *(b64encode(each) for each in gone))
    return {
        table
        for table, content in ENCRYPTED.items()
        for row in sql(db, f"SELECT {', '.join(content.columns)} FROM {table}")
        for value in row
        if value and (value.encode() if isinstance(value, str) else value).startswith(starts)
    }


async def test_erasing_every_kind_of_run_leaves_no_row_unreadable_here_or_in_a_backup(
    keys, sqlite_db, clock, tmp_path
):
    backup = str(tmp_path / "backup.db")
    async with Firm(sqlite_db, clock) as firm:
        app = firm.app
        await firm.fill()
        await app.db.backup(backup)
        await firm.finish()
        await app.memory.release_hold("said")
        for run in await app.runs.list():
            await app.runs.erase(run.id)
        for case in await app.cases.list():
            await app.cases.erase(case.id)
        for subject in ("ann", "bob"):
            await app.erase_subject(subject)
        assert (await app.db.doctor()).healthy
    assert under_destroyed_keys(sqlite_db, keys) == set()
    assert len(under_destroyed_keys(backup, keys)) > 10
    async with Firm(backup, clock) as firm:
        assert all(run.erased for run in await firm.app.runs.list())
        assert (await firm.app.db.doctor()).counts == {"copy": 1}
    assert under_destroyed_keys(backup, keys) == set()


async def test_a_thread_and_its_copy_have_keys_of_their_own(keys, db, tmp_path):
    from langgraph.checkpoint.base import empty_checkpoint

    from casework.integrations.langgraph import Checkpointer

    def thread(name):
        return {"configurable": {"thread_id": name, "checkpoint_ns": ""}}

    said = {"channel_values": {"said": "zqsaid"}, "channel_versions": {"said": "1"}}
    async with App(db) as app:
        saver = Checkpointer(app)
        await saver.aput(thread("a"), empty_checkpoint() | said, {}, {"said": "1"})
        await saver.acopy_thread("a", "b")
        assert traces(db, ["zqsaid", "said"]) == {"said"}
        await app.db.backup(tmp_path / "backup.db")
        await saver.adelete_thread("a")
    async with App(tmp_path / "backup.db") as app:
        first, copy = [await Checkpointer(app).aget(thread(name)) for name in "ab"]
        assert (first, copy["channel_values"]) == (None, {"said": "zqsaid"})


async def test_a_write_that_races_an_erasure_is_erased_or_readable(keys, db, clock):
    async with office(db, clock) as app:
        for _ in range(10):
            case = (await app.cases.open("claim")).case.id
            await asyncio.gather(
                app.cases.attach(case, b"same"),
                app.cases.erase(case),
                app.cases.attach(case, b"same"),
            )
        await app.memory.forget("none")
    assert under_destroyed_keys(db, keys) == set()
