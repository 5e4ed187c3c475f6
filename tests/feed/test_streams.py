import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from casework import Forgotten, Invalid, NotFound, RunFailed, current_call

from support import PATIENCE, is_postgres, reaches, sql, until
from support.governed import outcome
from support.memories import traces
from support.replay import force_rebuilds
from support.scenes import Busy, Gate

pytestmark = pytest.mark.usefixtures("worker")


async def start_with(app, step):
    @app.workflow
    async def talk(ctx):
        return await step()

    return await app.start(talk)


async def heard(app, run, **options):
    return [chunk async for chunk in app.runs.stream(run.id, **options)]


async def test_a_reader_hears_a_call_while_it_runs_and_until_the_run_ends(app):
    gate = Gate()

    @app.step
    async def write():
        words = ["first"]
        current_call().emit(words)
        words.clear()
        await gate.passed()
        current_call().emit(Decimal("1.50"))

    run = await start_with(app, write)
    stream = app.runs.stream(run.id)
    assert (await anext(stream)).value == ["first"]
    gate.open()
    assert [chunk.value async for chunk in stream] == [Decimal("1.50")]
    assert [chunk.position for chunk in await heard(app, run, after=1)] == [2]
    assert [chunk.position for chunk in await app.runs.chunks(run.id, limit=1)] == [1]
    with pytest.raises(NotFound):
        await heard(app.for_tenant("other"), run)
    with pytest.raises(Invalid):
        await heard(app, run, after=-1)


async def test_each_thread_keeps_its_order_and_nothing_is_lost(app):
    @app.step
    def write():
        emit = current_call().emit
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda thread: [emit([thread, n]) for n in range(120)], range(4)))

    chunks = await heard(app, await start_with(app, write))
    assert [chunk.position for chunk in chunks] == list(range(1, 481))
    for thread in range(4):
        assert [each.value[1] for each in chunks if each.value[0] == thread] == list(range(120))


async def test_chunks_name_their_attempt_and_a_replay_adds_none(app, monkeypatch):
    force_rebuilds(monkeypatch)

    @app.step(retries=1, backoff=0)
    async def write():
        current_call().emit("draft")
        if current_call().attempt == 1:
            raise Busy
        current_call().emit("end")

    chunks = await heard(app, await start_with(app, write))
    assert [(each.call, each.attempt, each.value) for each in chunks] == [
        (1, 1, "draft"),
        (1, 2, "draft"),
        (1, 2, "end"),
    ]


async def test_a_value_that_cannot_be_stored_is_refused_where_it_is_emitted(app):
    @app.step
    async def write():
        current_call().emit(object())

    run = await start_with(app, write)
    with pytest.raises(RunFailed, match="emitted value"):
        await outcome(run)
    assert await heard(app, run) == []


async def test_erasure_leaves_no_byte_of_a_chunk_even_from_a_thread_that_runs_on(app, db):
    erased, done = threading.Event(), threading.Event()

    @app.step
    def write():
        call = current_call()
        call.link("zq-link")
        for text in ("zq-short", "zq-long" * 3000):
            call.emit(text)
        erased.wait(PATIENCE)
        call.emit("zq-late")
        done.set()

    run = await start_with(app, write)
    await until(lambda: app.runs.chunks(run.id, after=1))
    await app.runs.cancel(run.id)
    await reaches(app, run, "cancelled")
    if is_postgres(db):
        sql(db, "ANALYZE")
    marks = ["zq-link", "zq-short", "zq-long"]
    assert traces(db, marks) == set(marks)
    await app.runs.erase(run.id, by="dana", reason="asked")
    erased.set()
    await asyncio.to_thread(done.wait, PATIENCE)
    await app.cases.open("claim", {"a write": "that commits later"})
    await until(lambda: not traces(db, [*marks, "zq-late"]))  # a reader can put clearing off
    with pytest.raises(Forgotten):
        await heard(app, run)
