import asyncio
from datetime import timedelta

import pytest

from casework import App, Invalid, TimedOut
from casework.memory import embedding

from support.memories import embed, note, recalled


async def test_recall_keeps_to_the_subject_the_purpose_and_the_cap(app):
    await note(app, id="care", sensitivity="public")
    await note(app, id="ads", purpose="ads")
    await note(app, id="secret", sensitivity="secret")
    await note(app, id="other", subject="Ada")
    for query in (None, "tea"):
        assert await recalled(app, query=query) == ["ads", "care", "secret"]
        assert await recalled(app, query=query, purpose="care") == ["care", "secret"]
        assert await recalled(app, query=query, purpose="%") == []
        assert await recalled(app, query=query, max_sensitivity="internal") == ["ads", "care"]


async def test_the_order_is_trusted_then_newest_then_id_and_the_limit_comes_last(app, clock):
    await note(app, id="trusted", trust="trusted", purpose="other")
    await note(app, id="oldest")
    clock.advance(seconds=1)
    flood = ["B", "Z", "a", "a b", "ab", "é", "\uffee", "😀"]
    for name in reversed(flood):
        await note(app, id=name)
    clock.advance(seconds=1)
    await note(app, id="newest")
    await note(app, id="expired", trust="trusted", keep_for=1)
    clock.advance(seconds=1)
    for query in (None, "tea"):
        assert await recalled(app, query=query) == ["trusted", "newest", *flood]
        assert await recalled(app, query=query, limit=1) == ["trusted"]


async def test_a_query_ranks_by_relevance_after_trust(app, clock):
    await note(app, "green tea", id="both")
    await note(app, "tea with a great many other words", id="trusted", trust="trusted")
    await note(app, "green tea", id="revised")
    clock.advance(seconds=1)
    await note(app, "black tea", id="one")
    await note(app, "coffee", id="revised")
    await note(app, {"green": "teapot"}, id="field name")
    assert await recalled(app, query="Green tea?") == ["trusted", "both", "one"]


SCRIPTS = {
    "Straße in Köln": ["STRASSE", "ko\u0308ln"],
    "İstanbul": ["istanbul", "İSTANBUL"],
    "Любит чай": ["ЧАЙ"],
    "ο δρόμος": ["ΔΡΌΜΟΣ"],  # noqa: RUF001
    "يحب الشاي": ["الشاي"],
    "אוהב תה": ["תה"],
    "किताब पढ़ना": ["किताब"],
    "我喜欢喝绿茶": ["绿茶", "喝"],
    "東京でコーヒー": ["東京", "ｺｰﾋｰ"],
    "녹차 좋아요": ["녹차"],
    "ชอบดื่มกาแฟ": ["กาแฟ"],
    "the invoice INV-7, a@b.example": ["the", "7", "example"],
    "Kaffee\u00admaschine": ["kaffeemaschine"],
    "❤\ufe0fcats": ["cats"],
    "x" * 5000: ["X" * 5000],
}


async def test_words_of_any_script_find_the_same_memories_on_both_databases(app):
    await asyncio.gather(*(note(app, text) for text in SCRIPTS))
    for text, queries in SCRIPTS.items():
        for query in queries:
            assert [each.content for each in await app.memory.recall("ada", query=query)] == [text]
    for query in ("invoker", "क", "红茶", "☀\ufe0f"):
        assert await recalled(app, query=query) == []


async def test_a_query_is_never_search_syntax(app):
    await note(app, "tea", id="tea")
    await note(app, "this or that", id="or")
    for query in ['"tea', "-tea", "!tea", "tea & x", "tea NOT tea", "NEAR(tea x)", "words:tea\0"]:
        assert await recalled(app, query=query) == ["tea"]
    for query in ["te*", "te:*", "%", "", " ", "'; --", "\\", "{}", "?"]:
        assert await recalled(app, query=query) == []
    assert await recalled(app, query="OR") == ["or"]


async def test_long_texts_and_queries_are_searched_whole(app):
    await note(app, [f"w{number}" for number in range(45_000)], id="long")
    widest = "".join(map(chr, range(0x4E00, 0x4E00 + 16_377))) + " w44999"
    assert await recalled(app, query=widest) == ["long"]
    with pytest.raises(Invalid, match="limit"):
        await recalled(app, query=widest + "!")


async def embed_later(text):
    await asyncio.sleep(0)
    return embed(text)


@pytest.mark.parametrize("function", [embed, embed_later])
async def test_recall_by_meaning_needs_no_shared_word(app, db, clock, function):
    await note(app, "likes coffee", id="written without embedding")
    async with App(db, clock=clock, embed=function) as wise:
        clock.advance(seconds=1)
        await note(wise, "likes tea", id="revised")
        await note(wise, "owns a cat", id="revised")
        await note(wise, "owns a dog", id="trusted", trust="trusted")
        await note(wise, "tea", subject="bob")
        await note(wise, "tea", purpose="ads")
        await note(wise, "tea", sensitivity="secret")
        await note(wise, "tea", keep_for=0)
        found = await recalled(
            wise, query="thirsty", by_meaning=True, purpose="care", max_sensitivity="internal"
        )
    assert found == ["trusted", "written without embedding", "revised"]


async def test_recall_by_meaning_says_what_it_lacks(app):
    with pytest.raises(Invalid, match="embed"):
        await recalled(app, query="tea", by_meaning=True)


async def test_a_failing_embedding_stores_nothing(db, monkeypatch):
    async def flawed(text):
        if text == "slow":
            monkeypatch.undo()
            await asyncio.Event().wait()
        return {"none": None, "empty": [], "nan": [float("nan")], "nested": [[1.0]]}[text]

    async with App(db, embed=flawed) as app:
        monkeypatch.setattr(embedding, "_TIMEOUT_SECONDS", 0.2)
        with pytest.raises(TimedOut):
            await note(app, "slow")
        for text in ("none", "empty", "nan", "nested"):
            with pytest.raises(Invalid, match="embed"):
                await note(app, text)
        with pytest.raises(KeyError):
            await note(app, "unknown")
        assert await app.memory.ids("ada") == []


async def test_derivatives_are_current_direct_and_listed_once(app, clock):
    old, new = await note(app, "1", id="m"), await note(app, "2", id="m")
    both = await note(app, id="both", derived_from=[old, new])
    await note(app, id="of the old", derived_from=[old])
    await note(app, id="indirect", derived_from=[both])
    await note(app, id="no longer", derived_from=[new])
    await note(app, id="no longer")
    await note(app, id="expired", derived_from=[new], expires_at=timedelta(seconds=1))
    clock.advance(seconds=1)
    assert [each.id for each in await app.memory.derivatives("m")] == ["both", "of the old"]
    await app.memory.forget("m")
    assert [each.id for each in await app.memory.derivatives("m")] == ["both", "of the old"]
