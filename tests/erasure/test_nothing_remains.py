"""Each test first finds its markers in the store, so that their absence later means something."""

import asyncio
import random
import subprocess
import sys
from contextlib import contextmanager
from hashlib import sha256

import pytest

from casework import Actor, App, RunFailed, codec
from casework.memory import words

from support import PATIENCE, is_postgres, reaches, sql, until
from support.memories import embed, finished, note, traces
from support.scenes import scripted

MARK = "zqmarker"


def present(db, needles):
    if is_postgres(db):
        sql(db, "ANALYZE")  # which copies samples of the rows
    assert traces(db, needles) == set(needles)
    return needles


def token(word, subject="ada"):
    """Less its start, which the index shares with the token before it."""
    return words.tokens("default", subject, words.Language().terms(word))[0][6:]


@pytest.mark.parametrize("way", ["forget", "forget_subject", "erase_subject"])
async def test_nothing_of_a_memory_outlives_its_erasure(db, clock, way):
    subject, about = f"{MARK}subject", {"subject": f"{MARK}subject", "purpose": f"{MARK}purpose"}
    async with App(db, clock=clock, embed=embed) as app:

        @app.step
        async def quote(text):
            return f"quoting {text}"

        @app.workflow
        async def answer(ctx):
            found = await ctx.memory.recall(subject, query=f"{MARK}new")
            return await quote(found[0].content)

        kept = await note(app, "a bystander")
        old = await note(app, f"{MARK}old", id="m", provenance=f"{MARK}origin", **about)
        needles = present(db, [token(f"{MARK}old", subject)])
        new = await note(app, f"{MARK}new", id="m", **about)
        summary = await note(app, f"{MARK}summary", derived_from=[old, new], **about)
        async with app.worker():
            run = await finished(app, answer)
        head = await app.runs.verify(run.id)
        sought = "SELECT embedding FROM memory_versions WHERE embedding IS NOT NULL AND id <> ?"
        needles += [vector for (vector,) in sql(db, sought, kept.id)]
        needles += [MARK, f"quoting {MARK}new", old.digest, new.digest, summary.digest]
        needles += [token(f"{MARK}{word}", subject) for word in ("new", "summary")]
        needles += [sha256(subject.encode()).hexdigest()[:32]]
        needles += [salt for (salt,) in sql(db, "SELECT salt FROM journal WHERE salt IS NOT NULL")]
        present(db, needles[1:])

        receipt = await {
            "forget": lambda: app.memory.forget("m", cascade=True, runs=True),
            "forget_subject": lambda: app.memory.forget_subject(subject, runs=True),
            "erase_subject": lambda: app.erase_subject(subject),
        }[way]()

        assert (receipt.count, receipt.runs, receipt.scrubbed) == (2, (run.id,), True)
        assert traces(db, needles) == set()
        assert await app.runs.verify(run.id) == head
        assert await app.memory.recall("ada", query="bystander") == [kept]


async def test_nothing_else_that_a_user_wrote_outlives_its_erasure(app, db, clock):
    used = []

    def mark(what):
        used.append(f"{MARK}-{what}")
        return used[-1]

    subject, alice = mark("subject"), Actor("alice")
    look = scripted(
        app.step, "look", ValueError(mark("retried")), mark("result"), retries=1, backoff=0
    )
    pay = scripted(app.effect, "pay", ConnectionResetError(mark("doubt")))
    key, argument, question, error = mark("key"), mark("argument"), mark("question"), mark("error")

    @app.workflow
    async def doomed(ctx, given):
        await ctx.events.send("sent", {"name": key}, given)
        raise ValueError(error)

    @app.workflow(case=lambda given: ("claim", {"name": key}))
    async def busy(ctx, given):
        await look()
        await pay(argument)
        await ctx.wait_for("paid", {"name": key})
        await ctx.ask(question, proposal=given, evidence=given)
        await ctx.child(doomed, given)

    @app.workflow
    async def abandoned(ctx):
        await ctx.wait_for("never", {"name": key})

    async with app.worker():
        run = await app.start(busy, given := mark("input"), label=mark("label"), subject=subject)
        case = (await reaches(app, run, "needs_repair")).case_id
        await app.runs.pause(run.id, reason=mark("pause"))
        await app.runs.repair(run.id, "succeeded", result=mark("repaired"), reason=mark("repair"))
        await app.runs.resume(run.id, reason=mark("resume"))
        await app.events.send("paid", {"name": key}, mark("payload"), subject=subject)
        (task,) = await until(app.tasks.list)
        await app.tasks.decide(
            task.id, alice, approved=True, reason=mark("decision"), amendment=mark("amendment")
        )
        with pytest.raises(RunFailed):
            await run.result(timeout=PATIENCE)
        other = await app.start(abandoned, subject=subject)
        await reaches(app, other, "waiting")
        await app.runs.cancel(other.id, reason=mark("cancel"), force=True)
        await reaches(app, other, "cancelled")
    await app.cases.put_state(case, mark("state"), version=0)
    digest = await app.cases.attach(case, mark("attachment").encode())
    await app.deadlines.add(case, "reply", 1)
    clock.advance(seconds=2)
    await app.deadlines.sweep()
    await app.deadlines.acknowledge(case, "reply", by="alice", note=mark("note"))
    await app.tasks.open(mark("task"), subject=subject)
    routes = [route for (route,) in sql(db, "SELECT route FROM event_offers")]
    fingerprint = codec.digest(codec.canonical(given, codec.ANY, "the input"))
    needles = present(db, [MARK, *used, digest, fingerprint, *routes])

    receipt = await app.erase_subject(subject)

    assert traces(db, needles) == set()
    for erased in receipt.runs:
        await app.runs.verify(erased)
        await app.runs.history(erased)
        await app.runs.interventions(erased)
    assert len(await app.runs.list()) == len(receipt.runs) == 3
    assert not await app.runs.list(search=MARK)
    assert (await app.tasks.get(task.id)).decision.approved
    await app.cases.export(case)


async def test_nothing_of_an_attachment_or_an_event_erased_alone_remains(app, db):
    case = (await app.cases.open("claim")).case.id
    digest = await app.cases.attach(case, MARK.encode())
    needles = present(db, [MARK, digest])
    await app.cases.erase_attachment(case, digest)
    assert traces(db, needles) == set()
    await app.events.send("paid", {"name": MARK}, MARK, id="E")
    present(db, [MARK])
    await app.events.erase("E")
    assert traces(db, [MARK]) == set()


@pytest.mark.parametrize("by_a_run", [False, True])
async def test_a_worker_clears_the_files_after_a_sweep_or_a_run(sqlite_db, clock, by_a_run):
    async with App(sqlite_db, clock=clock) as app:

        @app.workflow
        async def tidy(ctx):
            await ctx.memory.forget("m")

        await note(app, MARK, id="m", keep_for=60)
        needles = present(sqlite_db, [MARK, token(MARK)])
        if by_a_run:
            await app.start(tidy)
        else:
            clock.advance(seconds=60)
        async with app.worker():
            await until(lambda: is_scrubbed(app))
            assert traces(sqlite_db, needles) == set()


async def is_scrubbed(app):
    return [receipt.scrubbed for receipt in await app.erasures.list()] == [True]


@contextmanager
def reader_elsewhere(db):
    script = (
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('BEGIN');"
        " print(db.execute('SELECT count(*) FROM memories').fetchall(), flush=True);"
        " sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, db], **pipes) as reader:
        assert reader.stdout.readline()
        yield


async def test_a_reader_in_another_process_is_admitted_and_a_worker_finishes(sqlite_db):
    async with App(sqlite_db) as app:
        await note(app, MARK, id="m")
        with reader_elsewhere(sqlite_db):
            receipt = await app.memory.forget("m")
            assert not receipt.scrubbed
            assert await app.erasures.get(receipt.id) == receipt
            present(sqlite_db, [MARK])
    async with App(sqlite_db) as app, app.worker():
        await until(lambda: is_scrubbed(app))
        assert traces(sqlite_db, [MARK, token(MARK)]) == set()


async def test_the_apps_own_readers_and_writers_do_not_prevent_it(sqlite_db):
    async def keep_busy(act):
        while not done:
            await act()

    async with App(sqlite_db) as app, app.worker(), asyncio.TaskGroup() as others:
        done = False
        for act in [lambda: app.memory.recall("ada")] * 4 + [lambda: note(app, subject="bob")]:
            others.create_task(keep_busy(act))
        try:
            for _ in range(5):
                assert (await app.memory.forget((await note(app, MARK)).id)).scrubbed
        finally:
            done = True
    assert traces(sqlite_db, [MARK]) == set()


@pytest.mark.slow
async def test_none_of_thousands_of_rows_of_mixed_sizes_is_left_behind(sqlite_db):
    chance, marks = random.Random(7), {}
    async with App(sqlite_db) as app:
        for _ in range(5):
            writes = []
            for _ in range(1000):
                number = chance.randrange(10)
                word, subject = f"{MARK}{number}", f"person {number}"
                marks[subject] = [word, subject, token(word, subject)]
                text = f"{word} " * chance.choice([1, 3, 10, 40, 150, 500])
                writes.append(note(app, text, id=chance.randbytes(6).hex(), subject=subject))
            await asyncio.gather(*writes)
        for subject in chance.sample(sorted(marks), 6):
            assert (await app.memory.forget_subject(subject)).scrubbed
            assert traces(sqlite_db, marks.pop(subject)) == set()
        present(sqlite_db, marks.popitem()[1])
