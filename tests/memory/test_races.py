import asyncio
from itertools import pairwise

import pytest

from casework import App, Conflict, Forgotten, Memory, NeedsRepair, OnHold
from casework.db.transaction import Transaction
from casework.memory import references

from support import PATIENCE, sql, until
from support.memories import WHY, note, register_reader
from support.races import RACERS, ROUNDS, as_a_race


@as_a_race
async def test_racing_writers_get_versions_without_gaps(app, db, race):
    rounds = await race(db, lambda app, racer, round_: note(app, racer, id=f"m{round_}"))
    for round_, written in enumerate(rounds):
        kept = [await app.memory.get(f"m{round_}", version=n + 1) for n in range(RACERS)]
        assert {each.version: each.content for each in kept} == {
            each.version: racer for racer, each in enumerate(written)
        }
        assert all(old.superseded_at == new.created_at for old, new in pairwise(kept))


@as_a_race
async def test_one_subject_wins_a_new_id(db, race):
    def act(app, racer, round_):
        return note(app, id=f"m{round_}", subject=f"person {racer}")

    for outcomes in await race(db, act):
        assert sorted(type(each).__name__ for each in outcomes) == [
            *[Conflict.__name__] * (RACERS - 1),
            Memory.__name__,
        ]


@as_a_race
@pytest.mark.parametrize("from_a_tombstone", [False, True])
async def test_a_cascade_leaves_no_survivor(app, db, race, from_a_tombstone):
    children = []
    for round_ in range(ROUNDS):
        children.append(await note(app, derived_from=[await note(app, id=f"root{round_}")]))
        if from_a_tombstone:
            await app.memory.forget(f"root{round_}")

    async def act(app, racer, round_):
        last = children[round_]
        if racer == 0:
            await app.memory.ids("ada")
            return await app.memory.forget(f"root{round_}", cascade=True)
        for _ in range(3):
            last = await note(app, derived_from=[last])
        return last

    for receipt, *others in await race(db, act):
        assert all(isinstance(each, Forgotten) or each.id in receipt.memories for each in others)
    assert await app.memory.ids("ada") == []


async def test_a_cascade_catches_content_that_is_handed_on_under_it(postgres_db, monkeypatch):
    """After each of the cascade's first reads, the one live memory is copied and forgotten."""
    async with App(postgres_db) as app, App(postgres_db) as other:
        last = await note(app, derived_from=[await note(app, id="root")])
        await app.memory.forget("root")
        query, loop = Transaction.all, asyncio.get_running_loop()

        async def hand_on():
            previous, heir = last, await note(other, derived_from=[last])
            await other.memory.forget(previous.id)
            return heir

        def interrupted(tx, statement, *values):
            nonlocal last
            found = query(tx, statement, *values)
            locks = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
            if statement.startswith("WITH") and not query(tx, locks):
                last = asyncio.run_coroutine_threadsafe(hand_on(), loop).result()
            return found

        first = last
        monkeypatch.setattr(Transaction, "all", interrupted)
        await app.memory.forget("root", cascade=True)
        assert last != first
        assert await app.memory.ids("ada") == []


@as_a_race
async def test_a_cascade_erases_nothing_that_was_held(app, db, race):
    for round_ in range(ROUNDS):
        root = await note(app, id=f"root{round_}", subject=str(round_))
        for racer in range(RACERS):
            await note(app, id=f"{round_}.{racer}", subject=str(round_), derived_from=[root])

    async def act(app, racer, round_):
        if racer % 2:
            return await app.memory.hold(f"{round_}.{racer}", **WHY)
        if racer == 0:
            return await app.erase_subject(str(round_))
        return await app.memory.forget(f"root{round_}", cascade=True)

    for round_, outcomes in enumerate(await race(db, act)):
        erasures, holds = outcomes[::2], outcomes[1::2]
        left = await app.memory.ids(str(round_))
        if left:
            assert len(left) == RACERS + 1
            assert all(isinstance(each, OnHold) for each in erasures)
            assert holds == [True] * len(holds)
        else:
            assert sum(each.count for each in erasures) == RACERS + 1
            assert all(isinstance(each, Forgotten) for each in holds)


@as_a_race
async def test_a_run_that_recalls_during_an_erasure_sees_nothing_or_is_stopped(app, db, race):
    for round_ in range(ROUNDS):
        await note(app.for_tenant(str(round_)), id="m")

    async def act(app, racer, round_):
        app = app.for_tenant(str(round_))
        if racer:
            return (await app.start("reader", True)).id
        await until(lambda: app.memory.readers("m"))
        return await app.memory.forget("m")

    rounds = await race(db, act, register=register_reader, workers=True)
    register_reader(app)
    async with app.worker():
        for round_, (_, *runs) in enumerate(rounds):
            tenant = app.for_tenant(str(round_))
            await tenant.events.send("go", broadcast=True)
            results = await asyncio.gather(*map(tenant.runs.result, runs), return_exceptions=True)
            readers = await tenant.memory.readers("m")
            for run, result in zip(runs, results, strict=True):
                assert "erased" in result.reason if run in readers else result == []


async def test_an_erasure_waits_for_a_recall_that_has_not_committed(postgres_db, monkeypatch):
    loop, note_readers, erasures = asyncio.get_running_loop(), references.note_readers, []

    async def erase_meanwhile():
        erasures.append(erasure := asyncio.create_task(app.memory.forget("m")))
        blocked = "SELECT 1 FROM pg_locks WHERE NOT granted"
        await until(lambda: erasure.done() or sql(postgres_db, blocked))

    def late(*arguments):
        asyncio.run_coroutine_threadsafe(erase_meanwhile(), loop).result()
        note_readers(*arguments)

    async with App(postgres_db) as app, app.worker():
        register_reader(app)
        await note(app, id="m")
        monkeypatch.setattr(references, "note_readers", late)
        run = await app.start("reader", True)
        await (await until(lambda: erasures))[0]
        await app.events.send("go")
        with pytest.raises(NeedsRepair, match="erased"):
            await run.result(timeout=PATIENCE)
