import asyncio
from itertools import groupby

import pytest

from casework import App, Conflict, Forgotten, OnHold, Outstanding

from support import PATIENCE, reaches, sql
from support.memories import WHY, embed, finished, note, recalled, register_reader, waiting_reader
from support.replay import Witness, finish, force_rebuilds, keep_nothing_cached
from support.scenes import Gate, scripted


async def test_every_operation_happens_once_and_replays_the_same(app, monkeypatch):
    force_rebuilds(monkeypatch)
    witness = Witness()
    saw = witness.saw
    await note(app, id="$old", subject="bob")
    await note(app, id="stale", subject="cy", keep_for=0)
    await app.memory.hold("stale", **WHY)

    @app.workflow
    async def curate(ctx):
        memory = ctx.memory
        first = saw(await note(ctx, {"drink": "tea"}, id="m", keep_for=60))
        saw(await asyncio.gather(*(note(ctx, text, derived_from=[first]) for text in "ab")))
        saw(await memory.recall("ada", query="tea"))
        saw(await note(ctx, "coffee", id="m"))
        with pytest.raises(Conflict):
            await note(ctx, id="m", purpose="ads")
        saw([await memory.get("m", version=1), await memory.derivatives("m")])
        saw([await memory.ids("ada"), await memory.lineage("m"), await memory.readers("m")])
        saw([await memory.touch(["m"]), await memory.hold("m", **WHY)])
        with pytest.raises(OnHold):
            await memory.forget("m")
        saw([await memory.release_hold("stale"), await memory.sweep()])
        shown, receipt = saw([await memory.preview("$old"), await memory.forget_subject("bob")])
        return [first.superseded_at, shown.memories == receipt.memories == {"$old": (1,)}]

    async with app.worker():
        run = await app.start(curate)
        assert await run.result(timeout=PATIENCE) == [None, True]
    assert len(witness.lives(run)) > 10
    assert witness.story(run)[2][0].content == {"drink": "tea"}
    assert (await app.memory.get("m")).version == 2
    assert len(await recalled(app)) == 3
    assert await app.memory.ids("cy") == []


async def test_the_journal_holds_references_and_a_replay_gets_the_same_versions(
    app, db, monkeypatch
):
    keep_nothing_cached(monkeypatch)

    @app.workflow
    async def write_and_read(ctx):
        await note(ctx, "zanzibar", id="m", provenance="zanzibar")
        (found,) = await ctx.memory.recall("ada", query="zanzibar")
        await ctx.wait_for("go")
        return found.content

    async with app.worker():
        run = await app.start(write_and_read)
        await reaches(app, run, "waiting", "go")
        stored = repr(sql(db, "SELECT facts, body FROM journal"))
        assert "zanzibar" not in stored
        assert (await app.memory.get("m")).digest not in stored
        await note(app, "revised", id="m")
        await app.events.send("go")
        assert await run.result(timeout=PATIENCE) == "zanzibar"


async def test_a_replay_that_would_remember_something_else_stops(app, monkeypatch):
    keep_nothing_cached(monkeypatch)
    code = {"content": "tea"}

    @app.workflow
    async def changing(ctx):
        await note(ctx, code["content"])
        await ctx.wait_for("go")

    async with app.worker():
        run = await app.start(changing)
        await reaches(app, run, "waiting", "go")
        code["content"] = "coffee"
        await app.events.send("go")
        await reaches(app, run, "needs_repair", "other content")


@pytest.mark.parametrize("cached", [True, False])
async def test_a_run_whose_memory_is_erased_can_only_be_cancelled(app, worker, monkeypatch, cached):
    if not cached:
        keep_nothing_cached(monkeypatch)
    register_reader(app)
    await note(app, id="m")
    run = await waiting_reader(app)
    await app.memory.forget("m")
    await app.events.send("go")
    await reaches(app, run, "needs_repair", "erased")
    with pytest.raises(Forgotten):
        await app.runs.resume(run.id)
    await app.runs.cancel(run.id)
    await reaches(app, run, "cancelled")
    await app.runs.verify(run.id)


async def test_an_effect_in_flight_is_recorded_and_nothing_follows_it(app, worker):
    pay, ship = scripted(app.effect, "pay", gate := Gate("paid")), scripted(app.effect, "ship", "")

    @app.workflow
    async def settle(ctx):
        await note(ctx, id="m")
        await pay()
        await ship()

    run = await app.start(settle)
    await gate.entered()
    await app.memory.forget("m")
    gate.open()
    await reaches(app, run, "needs_repair", "erased")
    await app.runs.cancel(run.id)
    await reaches(app, run, "cancelled")
    calls = await app.runs.history(run.id)
    assert [(call.name, call.status) for call in calls[1:]] == [("pay", "succeeded")]
    assert ship.calls == []


async def test_a_run_that_forgets_what_it_read_stops_too(app, worker):
    after = scripted(app.effect, "after", "")

    @app.workflow
    async def tidy(ctx):
        await note(ctx, id="m")
        await ctx.memory.forget("m")
        await after()

    await reaches(app, await app.start(tidy), "needs_repair", "erased")
    assert (await app.memory.ids("ada"), after.calls) == ([], [])


async def test_readers_are_known_and_can_be_erased_with_the_memory(app, worker):
    register_reader(app)

    @app.step
    async def peek():
        return (await app.memory.get("m")).content

    @app.workflow
    async def peeker(ctx):
        return await peek()

    bystander = await finished(app, "reader")
    await note(app, id="m")
    done, live = await finished(app, peeker), await waiting_reader(app)
    readers = sorted([done.id, live.id])
    assert await app.memory.readers("m") == readers
    assert (await app.memory.preview("m", runs=True)).pending == (live.id,)
    with pytest.raises(Outstanding):
        await app.memory.forget("m", runs=True)
    await app.events.send("go")
    assert await live.result(timeout=PATIENCE) == ["likes tea"]
    assert list((await app.memory.forget("m", runs=True)).runs) == readers
    with pytest.raises(Forgotten):
        await done.result()
    assert await bystander.result() == []


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_replay_embeds_nothing_and_sees_the_same_failure(db, monkeypatch, asynchronous):
    force_rebuilds(monkeypatch)
    texts = []

    def counting(text):
        texts.append(text)
        if text == "poison":
            raise ValueError("no model")
        return embed(text)

    async def counting_later(text):
        return counting(text)

    async with App(db, embed=counting_later if asynchronous else counting) as app:

        @app.workflow
        async def ponder(ctx):
            await note(ctx, "tea", id="drink")
            with pytest.raises(ValueError, match="no model"):
                await note(ctx, "poison")
            await note(ctx, "cat", id="pet")
            return await recalled(ctx, query="thirsty", by_meaning=True)

        assert await finish(app, ponder) == ["drink", "pet"]
    # Like a step, an embedding is made again if a rebuild comes before its record.
    assert [text for text, _ in groupby(texts)] == ["tea", "poison", "cat", "thirsty"]
