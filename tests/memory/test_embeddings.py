import random

import pytest

from casework import App

from support import sql
from support.memories import finished, note, recalled

TOPICS = ("dog", "tea", "rain")


class Model:
    """Has an axis for each topic. Another order of them is another model of the same length."""

    def __init__(self, topics=TOPICS, *, refuses=(), noise=0.0):
        self.topics, self.refuses, self.noise = topics, refuses, noise
        self.asked, self.random = [], random.Random(7)

    async def embed(self, text):
        self.asked.append(text)
        if any(word in text for word in self.refuses):
            raise ValueError(f"cannot take {text}")
        return [(each in text) + 0.01 + self.noise * self.random.random() for each in self.topics]


@pytest.fixture
def using(db, clock):
    return lambda model: App(db, clock=clock, embed=model.embed)


async def nearest(on, query, subject="ada"):
    return await recalled(on, subject, query=query, by_meaning=True, limit=1)


async def write(app, *ids, **options):
    for each in ids:
        await note(app, f"likes {each}", id=each, **options)


@pytest.mark.parametrize("labelled", [True, False])
async def test_another_model_of_the_same_length_embeds_anew_once(using, db, labelled):
    async with using(Model()) as app:
        await write(app, *TOPICS)
    if not labelled:  # as in format 1
        sql(db, "UPDATE memory_versions SET embedder = NULL")
    async with using(model := Model(("tea", "dog", "rain"))) as app:
        assert [await nearest(app, each) for each in TOPICS] == [[each] for each in TOPICS]
    assert sorted(model.asked) == sorted([*TOPICS, *(f"likes {each}" for each in TOPICS)])


async def test_two_models_at_work_together_each_give_right_answers(using):
    async with using(Model()) as old, using(Model(("rain", "dog", "tea"))) as new:

        @new.workflow
        async def look(ctx, query):
            assert await nearest(ctx, query) == [query]

        for app, topic in zip((old, new, old), TOPICS, strict=True):
            await write(app, topic)
        async with new.worker():
            for topic in TOPICS:
                assert await nearest(old, topic) == [topic]
                await finished(new, look, topic)


async def test_the_same_model_is_tested_on_a_few_texts_however_often_it_restarts(using):
    for start in range(3):
        async with using(Model(noise=0.001)) as app:
            await write(app, *(f"tea {start} {number}" for number in range(7)))
    for most in (15, 5):
        async with using(model := Model(noise=0.001)) as app:
            for _ in range(2):
                assert len(await recalled(app, query="tea", by_meaning=True, limit=99)) == 21
        assert len(model.asked) == most + 2


async def test_a_refused_memory_is_found_by_its_words_and_blocks_no_other(app, using, caplog):
    await write(app, "dog", "tea")
    await note(app, "an endless secret about dogs", id="long")
    async with using(model := Model(refuses=["endless"])) as wise:
        assert await recalled(wise, query="dog", by_meaning=True) == ["dog", "tea", "long"]
        model.asked.clear()
        assert await recalled(wise, query="tea", by_meaning=True) == ["tea", "dog"]
    assert model.asked == ["tea"]
    assert "'long'" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("failures", [1, 2])
async def test_an_outage_is_not_taken_for_a_refusal(app, db, clock, failures):
    await write(app, "dog", "tea")
    model, outcomes = Model(), [True, *[False] * failures]

    async def embed(text):
        if outcomes and not outcomes.pop(0):
            raise ConnectionError
        return await model.embed(text)

    async with App(db, clock=clock, embed=embed) as wise:
        if failures > 1:
            with pytest.raises(ConnectionError):
                await nearest(wise, "dog")
        assert await nearest(wise, "dog") == ["dog"]


@pytest.mark.slow
async def test_a_store_s_items_are_embedded_anew_by_the_fields_that_were_chosen(using):
    from casework.integrations.langgraph import MemoryStore

    async with using(Model()) as app:
        store = MemoryStore(app)
        await store.aput(("ada",), "pet", {"is": "dog", "not": "tea"}, index=["is"])
        await store.aput(("ada",), "drink", {"is": "tea"})
        await store.aput(("ada",), "hidden", {"is": "dog"}, index=False)
    async with using(Model(("tea", "dog", "rain"))) as app:
        found = await MemoryStore(app).asearch(("ada",), query="dog")
    assert [each.key for each in found] == ["pet", "drink", "hidden"]
    assert (found[0].score, found[2].score) == (pytest.approx(1), None)
