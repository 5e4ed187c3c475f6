import asyncio
from datetime import timedelta

import pytest

from casework import Forgotten, MemorySweep
from casework.erasure import memories

from support import PATIENCE, sql, until
from support.memories import WHY, finished, note, recalled, register_reader, waiting_reader
from support.replay import keep_nothing_cached


@pytest.mark.parametrize(("hard", "window"), [(60, None), (None, 60), (60, 99), (99, 60)])
async def test_a_memory_is_gone_at_the_very_instant_of_its_earlier_end(app, clock, hard, window):
    memory = await note(app, id="m", expires_at=hard, keep_for=window)
    clock.advance(seconds=60, microseconds=-1)
    assert await recalled(app) == ["m"]
    assert await app.memory.sweep() == MemorySweep()
    clock.advance(microseconds=1)
    assert await recalled(app) == await recalled(app, query="tea") == []
    for use in (
        app.memory.get("m"),
        app.memory.get("m", version=1),
        note(app, derived_from=[memory]),
        note(app, id="m"),
    ):
        with pytest.raises(Forgotten):
            await use
    assert await app.memory.sweep() == MemorySweep(forgotten=1)


async def test_touching_moves_the_end_later_but_not_past_the_hard_expiry(app, clock):
    began = clock.now
    await note(app, id="m", keep_for=60, expires_at=120)
    await note(app, id="endless")
    clock.advance(seconds=50)
    assert await app.memory.touch(["m", "m", "endless", "unknown"]) == 1
    assert await app.memory.touch(["m"], at=began) == 0
    clock.advance(seconds=59)
    assert await app.memory.sweep() == MemorySweep()
    assert await app.memory.touch("m") == 1
    assert await recalled(app, at=began + timedelta(seconds=119)) == ["endless", "m"]
    assert await recalled(app, at=began + timedelta(seconds=120)) == ["endless"]


async def test_touching_revives_nothing(app, clock):
    await note(app, id="m", keep_for=60)
    clock.advance(seconds=60)
    assert await app.memory.touch(["m"]) == 0
    assert await recalled(app) == []


async def test_a_new_version_without_a_window_drops_it(app, clock):
    await note(app, id="m", keep_for=60)
    await note(app, id="m")
    clock.advance(days=1)
    assert await app.memory.sweep() == MemorySweep()
    assert await recalled(app) == ["m"]


async def test_the_sweep_takes_no_derivative_and_leaves_a_receipt(app, clock):
    await note(app, id="d", derived_from=[await note(app, id="m", keep_for=1)])
    clock.advance(seconds=1)
    await app.memory.sweep()
    (receipt,) = await app.erasures.list()
    assert (receipt.memories, receipt.by, receipt.scrubbed) == ({"m": (1,)}, "sweep", True)
    assert await app.memory.ids("ada") == ["d"]


async def test_a_held_memory_expires_from_recall_and_is_swept_only_once_released(app, clock):
    await note(app, id="m", keep_for=60)
    await app.memory.hold("m", **WHY)
    await note(app, id="m", keep_for=60)
    clock.advance(seconds=1)
    await app.memory.touch("m")
    clock.advance(days=1)
    assert await recalled(app) == []
    assert await app.memory.sweep() == MemorySweep()
    await app.memory.release_hold("m")
    assert await app.memory.sweep() == MemorySweep(forgotten=1)


async def test_expiry_never_strands_a_run_and_kept_ones_block_no_batch(app, clock, monkeypatch):
    monkeypatch.setattr(memories, "_BATCH", 2)
    keep_nothing_cached(monkeypatch)
    register_reader(app)
    await asyncio.gather(*(note(app, keep_for=1) for _ in range(3)))
    await asyncio.gather(*(note(app, subject="bob", keep_for=2) for _ in range(5)))
    async with app.worker():
        run = await waiting_reader(app)
    clock.advance(seconds=2)
    assert await app.memory.sweep() == MemorySweep(forgotten=5, kept=3)
    await app.events.send("go")
    async with app.worker():
        assert await run.result(timeout=PATIENCE) == ["likes tea"] * 3
    await app.memory.sweep()
    assert await app.memory.ids("ada") == []


async def test_a_worker_sweeps_every_tenant(app, clock, worker):
    other = app.for_tenant("other")
    await note(other, keep_for=60)
    clock.advance(seconds=60)
    await until(other.erasures.list)
    assert await other.memory.ids("ada") == []


async def test_damage_does_not_stop_the_sweep(app, db, clock):
    register_reader(app)
    await note(app, id="damaged", subject="bob", keep_for=1)
    await note(app, id="read by a damaged run", keep_for=1)
    async with app.worker():
        await finished(app, "reader")
    sql(db, "UPDATE memories SET ends_at = ? WHERE id = 'damaged'", 2**62)
    sql(db, "UPDATE runs SET head = ?", b"short")
    clock.advance(seconds=1)
    assert await app.memory.sweep() == MemorySweep(1, 0, ("memory 'damaged'",))


async def test_a_held_memory_can_be_read_by_id_after_it_has_expired(app, clock):
    first = await note(app, "first", id="m")
    last = await note(app, "evidence", id="m", keep_for=1)
    await app.memory.hold("m", **WHY)
    clock.advance(days=1)
    await app.memory.sweep()
    assert await app.memory.get("m") == last
    assert (await app.memory.get("m", version=1)).content == first.content
    assert await recalled(app) == await recalled(app, query="evidence") == []
    for use in ({"derived_from": [last]}, {"id": "m"}):
        with pytest.raises(Forgotten):
            await note(app, **use)
    await app.memory.release_hold("m")
    with pytest.raises(Forgotten, match="has expired"):
        await app.memory.get("m")
