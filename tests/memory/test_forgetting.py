import asyncio

import pytest

from casework import Derivation, Forgotten, Invalid, NotFound, OnHold

from support import sql
from support.memories import WHY, note, recalled


async def cascade(app, memory_id):
    """What a cascade erases, having checked that its preview showed the same."""
    shown = await app.memory.preview(memory_id, cascade=True)
    receipt = await app.memory.forget(memory_id, cascade=True)
    assert (shown.memories, shown.count) == (receipt.memories, len(receipt.memories))
    return receipt.memories


async def test_forgetting_leaves_a_bare_tombstone_and_its_lineage(app, db):
    source = await note(app, id="a")
    await note(app, id="b", keep_for=60)
    await note(app, id="c", derived_from=[await note(app, id="b", derived_from=[source])])
    assert (await app.memory.forget("b")).memories == {"b": (1, 2)}
    for version in (None, 1, 2):
        with pytest.raises(Forgotten):
            await app.memory.get("b", version=version)
    assert await recalled(app, query="tea") == await app.memory.ids("ada") == ["a", "c"]
    (tombstone,) = sql(db, "SELECT * FROM memories WHERE id = 'b'")
    assert [value for value in tombstone[1:] if value is not None] == ["default", "b", 2]
    assert await app.memory.lineage("b") == [
        Derivation("a", 1, "b", 2, source_erased=False, erased=True),
        Derivation("b", 2, "c", 1, source_erased=True, erased=False),
    ]
    assert (await app.memory.forget("b")).count == 0


async def test_forgetting_an_unknown_id_does_not_reserve_it(app):
    assert await cascade(app, "m") == {}
    assert (await note(app, id="m")).version == 1


async def test_a_memory_whose_current_version_absorbed_it_goes_whole(app):
    root, innocent = await note(app, id="root"), await note(app, id="summary")
    await note(app, id="of the innocent version", derived_from=[innocent])
    await note(app, id="summary", derived_from=[root, await note(app, id="other source")])
    lost = await cascade(app, "root")
    assert lost == {"root": (1,), "summary": (1, 2), "of the innocent version": (1,)}
    assert await recalled(app) == ["other source"]


async def test_a_memory_that_has_moved_on_loses_only_its_old_versions(app):
    old = await note(app, id="summary", derived_from=[await note(app, id="root")])
    await note(app, id="of the old", derived_from=[old])
    await note(app, id="of the new", derived_from=[await note(app, id="summary")])
    assert await cascade(app, "root") == {"root": (1,), "summary": (1,), "of the old": (1,)}
    assert await recalled(app, query="tea") == ["of the new", "summary"]
    with pytest.raises(Forgotten):
        await app.memory.get("summary", version=1)
    assert (await note(app, id="summary")).version == 3


async def test_a_cascade_passes_through_tombstones_version_by_version(app):
    root = await note(app, id="root")
    await note(app, id="spared", derived_from=[await note(app, id="between")])
    await note(app, id="end", derived_from=[await note(app, id="between", derived_from=[root])])
    await app.memory.forget("between")
    await app.memory.forget("root")
    assert await cascade(app, "root") == {"end": (1,)}


async def test_a_cascade_ends_on_a_cycle(app):
    second = await note(app, id="b", derived_from=[await note(app, id="a")])
    await note(app, id="a", derived_from=[second])
    assert await cascade(app, "b") == {"a": (1, 2), "b": (1,)}


@pytest.mark.slow
async def test_nothing_stops_after_a_page_or_at_a_depth(app):
    last = await note(app, id="root")
    for _ in range(1200):
        last = await note(app, derived_from=[last])
    await asyncio.gather(*(note(app, purpose=f"p{number}") for number in range(1100)))
    assert len(await app.memory.ids("ada")) == 2301
    assert len(await cascade(app, "root")) == 1201
    assert (await app.memory.forget_subject("ada")).count == 1100
    assert await app.memory.ids("ada") == []


async def test_forgetting_a_subject_takes_every_purpose_and_nobody_else(app):
    await note(app, id="a")
    await note(app, id="b", purpose="ads", keep_for=0)
    await note(app, id="c", subject="ada ")
    assert (await app.memory.forget_subject("ada")).memories == {"a": (1,), "b": (1,)}
    assert await recalled(app, "ada ") == ["c"]


async def test_a_hold_blocks_every_way_of_erasing_even_one_old_version(app):
    await note(app, id="held", derived_from=[await note(app, id="root")])
    await note(app, id="held")
    assert [await app.memory.hold("held", **WHY) for _ in range(2)] == [True, False]
    for erasure in (
        app.memory.forget("held"),
        app.memory.forget("root", cascade=True),
        app.memory.preview("root", cascade=True),
        app.memory.forget_subject("ada"),
        app.erase_subject("ada"),
        app.erase_subject("ada", cancel_live=True),
        app.erasures.preview("ada"),
    ):
        with pytest.raises(OnHold, match="'held'") as refusal:
            await erasure
        assert refusal.value.id == "held"
    assert await recalled(app) == ["held", "root"]
    assert not await app.erasures.list()
    assert [await app.memory.release_hold("held") for _ in range(2)] == [True, False]
    assert await cascade(app, "root") == {"root": (1,), "held": (1,)}


async def test_only_a_memory_that_exists_can_be_held_and_only_with_a_reason(app):
    with pytest.raises(NotFound):
        await app.memory.hold("m", **WHY)
    await note(app, id="m")
    with pytest.raises(Invalid, match="reason"):
        await app.memory.hold("m", by="dana")
    await app.memory.forget("m")
    with pytest.raises(Forgotten):
        await app.memory.hold("m", **WHY)


async def test_an_unclear_order_erases_nothing(app):
    await note(app, id="m")
    for erasure in (
        app.memory.forget("m", cascade="no"),
        app.memory.forget_subject("ada", runs="no"),
        app.erase_subject("ada", cancel_live="no"),
        app.memory.forget_subject(""),
        app.erase_subject(None),
    ):
        with pytest.raises(Invalid):
            await erasure
    assert await recalled(app) == ["m"]


async def test_derivatives_leave_out_what_was_forgotten_or_swept(app, clock):
    root = await note(app, id="root")
    kept, forgotten = [await note(app, derived_from=[root]) for _ in range(2)]
    await note(app, derived_from=[root], keep_for=1)
    await app.memory.forget(forgotten.id)
    clock.advance(seconds=1)
    await app.memory.sweep()
    assert await app.memory.derivatives("root") == [kept]
    await app.memory.forget("root", cascade=True)
    assert await app.memory.derivatives("root") == []
