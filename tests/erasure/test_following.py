"""The subject follows the data: into the runs that take it, up to their ancestors, no further."""

import asyncio
import os

import pytest

from casework import App, Erased, Forgotten, OnHold, Outstanding
from casework.erasure import upgrading
from casework.testing import harness
from casework.upkeep import metrics

from support import is_postgres, reaches, sql, until
from support.memories import WHY, note, register_reader, traces


@pytest.fixture
async def t(app, db):
    async with harness(app, db=db) as running:
        yield running


async def ran(t, app, workflow, given=None, **options):
    run = await app.start(workflow, given, **options)
    await t.idle()
    return run


def register_takers(app):
    """Each workflow takes a word from something that is about a subject, in its own way."""

    @app.step
    async def look(case_id):
        return (await app.cases.get(case_id)).state

    ways = {
        "event": lambda ctx, of: ctx.wait_for(of["kind"]),
        "case": lambda ctx, of: ctx.cases.get(of["case"]),
        "found case": lambda ctx, of: ctx.cases.find({"n": of["kind"]}),
        "attachment": lambda ctx, of: ctx.cases.attachment(of["case"], of["digest"]),
        "task": lambda ctx, of: ctx.tasks.get(of["task"]),
        "task of a case": lambda ctx, of: ctx.tasks.list(case=of["case"]),
        "case in a step": lambda ctx, of: look(of["case"]),
    }

    @app.workflow
    async def take(ctx, of):
        return repr(await ways[of["way"]](ctx, of))

    return list(ways)


async def take_in_every_way(t, app, ways, subject, word):
    kind = subject.upper()
    case = (await app.cases.open("claim", {"n": kind}, subject=subject)).case
    await app.cases.put_state(case.id, word, version=0)
    await app.tasks.open(word, case=case.id)
    await app.events.send(kind, None, word, subject=subject)
    of = {
        "kind": kind,
        "case": case.id,
        "digest": await app.cases.attach(case.id, word.encode()),
        "task": (await app.tasks.open(word, subject=subject)).id,
    }
    runs = {way: await app.start("take", {**of, "way": way}) for way in ways}
    await t.idle()
    assert all([word in await run.result(timeout=0) for run in runs.values()])
    return {way: run.id for way, run in runs.items()}


async def test_a_run_that_takes_anything_of_a_subject_is_reached(app, db, t):
    ways = register_takers(app)
    runs = await take_in_every_way(t, app, ways, "ada", "tulip4417")
    await take_in_every_way(t, app, ways, "bob", "maple3861")
    receipt = await app.erase_subject("ada")
    assert set(receipt.runs) == set(runs.values())
    assert [receipt.reasons[runs[way]] for way in ("event", "case", "task")] == [
        *("event", "case", "task")
    ]
    assert traces(db, ["tulip4417", "maple3861"]) == {"maple3861"}
    assert receipt.reach == ("tables" if is_postgres(db) else "files")
    assert (await app.erasures.get(receipt.id)) == receipt


async def test_what_format_1_stored_is_linked_by_its_journals(app, db, t):
    ways = register_takers(app)
    register_reader(app)
    ways.remove("case in a step")  # of which a journal says nothing
    runs = await take_in_every_way(t, app, ways, "ada", "tulip4417")
    await take_in_every_way(t, app, ways, "bob", "maple3861")
    asked = await ran(t, app, "reader")
    sql(db, "DELETE FROM subjects WHERE kind IN ('copy', 'run')")
    assert (await app.erasures.preview("ada")).runs == ()
    await app._session.change(lambda tx, _: upgrading.migrate(tx, 1))
    assert set((await app.erase_subject("ada")).runs) == {*runs.values(), asked.id}


async def test_an_event_is_about_the_run_that_takes_it_unless_it_is_a_broadcast(app, t):
    @app.workflow
    async def chat(ctx, later=None):
        await ctx.wait_for("message", {"run": ctx.run_id})
        await ctx.wait_for("news")
        if later:
            await ctx.about(later)

    runs = [await ran(t, app, chat, subject="ada"), await ran(t, app, chat, "ada")]
    other = await ran(t, app, chat, subject="bob")
    for run in (*runs, other):
        await app.events.send("message", {"run": run.id}, id=run.id)
    await app.events.send("news", broadcast=True)
    await t.idle()
    await app.runs.erase(runs[0].id)
    receipt = await app.erase_subject("ada")
    assert (set(receipt.events), receipt.runs) == ({("app", r.id) for r in runs}, (runs[1].id,))


async def test_an_event_that_is_taken_back_leaves_no_link(app):
    @app.workflow
    async def listen(ctx):
        await ctx.wait_for("message")

    async with app.worker():
        run = await app.start(listen, subject="bob")
        await reaches(app, run, "waiting")
    await app.events.send("message", id="1", subject="ada")
    assert (await app.erasures.preview("ada")).pending == (run.id,)
    await app.runs.cancel(run.id, force=True)
    assert await app.erasures.preview("ada") == Erased(events=(("app", "1"),))
    assert await app.erasures.preview("bob") == Erased(runs=(run.id,))


def register_digest(app):
    @app.workflow
    async def letter(ctx, word):
        return word

    @app.workflow
    async def digest(ctx, words):
        found = [await ctx.child(letter, word, subject=name) for name, word in words.items()]
        await ctx.child(letter, "nobody's")
        await ctx.wait_for("go")
        return found

    @app.workflow
    async def top(ctx, words):
        return await ctx.child(digest, words)


async def test_the_reach_goes_up_and_never_down_or_sideways(app, t):
    register_digest(app)
    top = await ran(t, app, "top", {"ada": "tulip", "bob": "maple"})
    (digest,) = await app.runs.list(parent=top.id)
    children = await app.runs.list(parent=digest.id)
    words = {"tulip": "ada", "maple": "bob", "nobody's": None}
    of = {words[await app.runs.result(run.id)]: run.id for run in children}
    preview = await app.erasures.preview("ada")
    assert preview.reasons == {of["ada"]: "subject", digest.id: "child", top.id: "child"}
    assert preview.others == {digest.id: ("bob",), top.id: ("bob",)}

    receipt = await app.erase_subject("ada", cancel_live=True)
    assert (receipt.open, receipt.runs, receipt.others) == (True, (of["ada"],), {})
    assert b'casework_erasures_open{tenant="default"} 1.0' in await metrics.render(app._session)
    await app.events.send("go")
    await t.idle()
    await t.advance(1)
    assert (await app.runs.get(top.id)).status == "completed"
    closed = await app.erasures.get(receipt.id)
    assert (closed.open, set(closed.runs)) == (False, set(preview.reasons))
    with pytest.raises(Forgotten):
        await top.result()
    assert [await app.runs.result(of[name]) for name in ("bob", None)] == ["maple", "nobody's"]
    assert (await app.erase_subject("bob")).runs == (of["bob"],)
    assert (await app.db.doctor()).healthy


async def test_a_parent_is_found_after_its_child_was_erased_by_itself(app, t):
    register_digest(app)
    await app.events.send("go")
    digest = await ran(t, app, "digest", {"ada": "tulip"})
    (child,) = (await app.erasures.preview("ada")).reasons.keys() - {digest.id}
    await app.runs.erase(child)
    assert (await app.erase_subject("ada")).runs == (digest.id,)


async def test_about_covers_what_a_run_starts_and_makes_from_then_on(app, t):
    register_digest(app)

    @app.workflow
    async def serve(ctx, again=False):
        if again:
            return
        await ctx.child("letter", "before")
        for name in ("ada", "bob"):
            await ctx.about(name)
            await ctx.cases.open("claim", {"of": name})
        await ctx.child("letter", "after")
        await ctx.child("letter", "another's", subject="cy")
        await ctx.restart(True)

    await ran(t, app, serve)
    receipt = await app.erase_subject("ada")
    kept = [run for run in await app.runs.list() if run.id not in receipt.runs]
    assert {await app.runs.result(run.id) for run in kept} == {"before", "another's"}
    assert [bool(await app.cases.find({"of": name})) for name in ("ada", "bob")] == [False, True]


async def test_a_recall_that_finds_nothing_marks_the_run(app, t):
    register_reader(app)
    run = await ran(t, app, "reader", True)
    with pytest.raises(Outstanding, match=run.id):
        await app.erase_subject("ada")


async def test_an_open_erasure_takes_what_its_run_made_since_but_waits_for_a_hold(app, db, t):
    @app.workflow
    async def triage(ctx):
        word = (await ctx.wait_for("complaint")).payload
        await ctx.wait_for("go")
        await note(ctx, word, id="made")
        await ctx.events.send("answer", None, word, subject="ada")

    run = await ran(t, app, triage)
    await app.events.send("complaint", None, "tulip4417", subject="ada")
    await t.idle()
    receipt = await app.erase_subject("ada")
    await note(app, "maple3861", id="new")
    await app.runs.hold(run.id, **WHY)
    await app.events.send("go")
    await t.idle()
    await t.advance(1)
    assert (await app.erasures.get(receipt.id)).pending == (run.id,)
    with pytest.raises(OnHold):
        await app.erase_subject("ada")
    await app.runs.release_hold(run.id)
    await t.advance(1)
    closed = await app.erasures.get(receipt.id)
    assert (closed.open, closed.runs, closed.memories) == (False, (run.id,), {"made": (1,)})
    await app.memory.forget("none")  # which clears the files, as a worker soon would
    assert traces(db, ["tulip4417", "maple3861"]) == {"maple3861"}
    assert sql(db, "SELECT * FROM subjects") == sql(db, "SELECT * FROM erasure_waits") == []


async def test_a_memory_that_a_waiting_run_keeps_past_its_expiry_is_reported(app, t):
    register_reader(app)
    await note(app, id="m", expires_at=60)
    run = await ran(t, app, "reader", True)
    assert (await app.db.doctor()).healthy
    await t.advance(100)
    (finding,) = (await app.db.doctor()).findings
    assert (finding.kind, run.id in finding.problem) == ("kept_memory", True)
    shown = (await metrics.render(app._session)).decode()
    assert 'casework_memories_kept{tenant="default"} 1.0' in shown
    assert f'casework_memory_kept_seconds{{run="{run.id}",tenant="default"}} 40.0' in shown


async def test_a_new_sqlite_store_is_its_owners_alone(tmp_path):
    before = os.umask(0o022)
    try:
        async with App(tmp_path / "new.db") as app, app.worker():
            await note(app)
            await app.db.backup(tmp_path / "backup.db")
            modes = {each.name: each.stat().st_mode & 0o077 for each in tmp_path.iterdir()}
    finally:
        os.umask(before)
    assert {"new.db", "new.db-wal", "new.db-shm", "new.db-workers", "backup.db"} <= set(modes)
    assert not any(modes.values()), modes


@pytest.mark.slow
async def test_a_run_that_reads_a_case_as_it_is_erased_keeps_nothing(app, db):
    @app.workflow
    async def read(ctx, case_id):
        return (await ctx.cases.get(case_id)).state

    async with app.worker():
        for number in range(8):
            case = (await app.cases.open("claim", subject="ada")).case.id
            await app.cases.put_state(case, "tulip4417", version=0)
            runs = [await app.start(read, case) for _ in range(number)]
            *late, _ = await asyncio.gather(
                *(app.start(read, case) for _ in range(4)), app.erase_subject("ada")
            )
            for run in runs + late:
                await reaches(app, run, "completed")
        await until(lambda: not sql(db, "SELECT 1 FROM erasure_waits"))
    await app.memory.forget("none")
    assert traces(db, ["tulip4417"]) == set()
