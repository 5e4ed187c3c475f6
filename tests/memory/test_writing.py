from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from casework import Conflict, Corrupt, Forgotten, Invalid, NotFound

from support import sql
from support.memories import WHY, note, recalled


async def test_a_memory_keeps_all_that_it_was_given(app, clock):
    source = await note(app, trust="trusted", sensitivity="public")
    end = clock.now + timedelta(days=9, microseconds=1)
    content = {"drinks": ["tea", None, 1.5], "$type": "x\0"}
    written = await note(
        app,
        content,
        id="m",
        trust="trusted",
        sensitivity="secret",
        derived_from=[source, (source.id, 1, source.digest)],
        provenance={"chat": 7},
        expires_at=end,
        keep_for=60,
        by="agent",
    )
    assert written == await app.memory.get("m")
    assert vars(replace(written, digest=None)) == {
        "id": "m",
        "version": 1,
        "subject": "ada",
        "purpose": "care",
        "content": content,
        "digest": None,
        "provenance": {"chat": 7},
        "by": "agent",
        "trust": "trusted",
        "sensitivity": "secret",
        "created_at": clock.now,
        "superseded_at": None,
        "expires_at": end,
        "keep_for": timedelta(seconds=60),
        "derived_from": ((source.id, 1),),
    }


async def test_a_memory_is_untrusted_and_internal_unless_told_otherwise(app):
    written = await note(app)
    assert (written.trust, written.sensitivity) == ("untrusted", "internal")


async def test_writing_again_adds_a_version_and_keeps_the_old_one(app, clock):
    first = await note(app, "tea", id="m")
    clock.advance(hours=1)
    second = await note(app, "coffee", id="m")
    assert (second.version, second.created_at) == (2, clock.now)
    assert await app.memory.recall("ada") == [second] == [await app.memory.get("m")]
    assert await app.memory.get("m", version=1) == replace(first, superseded_at=clock.now)
    with pytest.raises(NotFound, match="no version 3"):
        await app.memory.get("m", version=3)


async def test_an_id_keeps_its_subject_and_purpose(app):
    first = await note(app, id="m")
    for other in ({"subject": "Ada"}, {"purpose": "ads"}):
        with pytest.raises(Conflict):
            await note(app, id="m", **other)
    assert await app.memory.get("m") == first


async def test_a_forgotten_id_is_never_used_again(app):
    await note(app, id="m")
    await app.memory.forget("m")
    for subject in ("ada", "bob"):
        with pytest.raises(Forgotten):
            await note(app, id="m", subject=subject)


async def test_a_source_must_exist_match_and_share_the_subject(app):
    ours, theirs, gone = await note(app), await note(app, subject="bob"), await note(app)
    await app.memory.forget(gone.id)
    for source, refusal in [
        (("nothing", 1, ours.digest), NotFound),
        ((ours.id, 2, ours.digest), NotFound),
        ((ours.id, 1, "0" * 64), Conflict),
        (theirs, Invalid),
        (gone, Forgotten),
    ]:
        with pytest.raises(refusal):
            await note(app, id="derived", derived_from=[ours, source])
    assert await app.memory.ids("ada") == [ours.id]
    assert await app.memory.lineage(ours.id) == []


async def test_deriving_launders_nothing(app):
    rumour = await note(app, id="r", sensitivity="public")
    await note(app, id="r", trust="trusted")
    secret = await note(app, trust="trusted", sensitivity="confidential")
    for sources, asked, stored in [
        ([rumour, secret], ("trusted", "public"), ("untrusted", "confidential")),
        ([secret], ("trusted", "secret"), ("trusted", "secret")),
        ([secret], ("untrusted", "internal"), ("untrusted", "confidential")),
    ]:
        made = await note(app, derived_from=sources, trust=asked[0], sensitivity=asked[1])
        assert (made.trust, made.sensitivity) == stored
        assert made.id not in await recalled(app, max_sensitivity="internal")


async def test_bad_input_is_refused_by_name_and_leaves_nothing(app):
    for options, cause in [
        ({"subject": " "}, "subject"),
        ({"purpose": 7}, "purpose"),
        ({"id": "a\0"}, "id"),
        ({"trust": "high"}, "trust"),
        ({"sensitivity": None}, "sensitivity"),
        ({"derived_from": "abc"}, "derived_from"),
        ({"derived_from": [("m", 0, "d")]}, "version"),
        ({"expires_at": datetime(2031, 1, 1)}, "time zone"),
        ({"at": datetime(2031, 1, 1)}, "time zone"),
        ({"keep_for": -1}, "keep_for"),
        ({"content": object()}, "content"),
    ]:
        with pytest.raises(Invalid, match=cause):
            await note(app, **options)
    assert await app.memory.ids("ada") == []


async def test_tenants_share_nothing(app, clock):
    ours, other = await note(app, id="m", keep_for=60), app.for_tenant("other")
    await note(app, id="d", derived_from=[ours])
    for look in (other.memory.get("m"), other.memory.lineage("m"), other.memory.hold("m", **WHY)):
        with pytest.raises(NotFound):
            await look
    with pytest.raises(NotFound):
        await note(other, derived_from=[ours])
    assert await recalled(other) == await recalled(other, query="tea") == []
    assert await other.memory.derivatives("m") == await other.memory.ids("ada") == []
    assert await other.memory.touch(["m"], at=clock.now + timedelta(seconds=1)) == 0
    assert (await other.memory.sweep(at=clock.now + timedelta(days=1))).forgotten == 0
    await app.memory.hold("m", **WHY)
    assert (await note(other, id="m")).version == 1
    assert (await other.memory.forget("m", cascade=True)).memories == {"m": (1,)}
    receipt = await other.erase_subject("ada")
    assert await recalled(app, query="tea") == ["d", "m"]
    assert list(await app.erasures.list()) == list(await other.erasures.holds()) == []
    with pytest.raises(NotFound):
        await app.erasures.get(receipt.id)


async def test_an_unreadable_memory_is_named_and_never_becomes_a_default(app, db):
    damages = [
        "UPDATE memory_versions SET content = provenance",
        "UPDATE memory_versions SET digest = 'short'",
        "UPDATE memory_versions SET sensitivity = -1",
        "UPDATE memory_versions SET untrusted = 2",
        f"UPDATE memory_versions SET created_at = {2**62}",
        f"UPDATE memories SET ends_at = {2**62}",
        "DELETE FROM memory_versions",
    ]
    for number, damage in enumerate(damages):
        name = f"m{number}"
        await note(app, id=name, subject=name)
        sql(db, f"{damage} WHERE id = ?", name)
        for look in (app.memory.get, app.memory.recall):
            with pytest.raises(Corrupt, match=name):
                await look(name)
        assert (await app.memory.forget(name)).count == 1
        with pytest.raises(Forgotten):
            await app.memory.get(name)
