from datetime import timedelta
from typing import TypedDict

import pytest
from langgraph.graph import END, START, StateGraph
from langgraph.store.base import BaseStore, GetOp, InvalidNamespaceError, PutOp

from casework import App, Forgotten, Invalid, NeedsRepair, OnHold
from casework.integrations.langgraph import MemoryStore
from casework.memory import filing

from support import is_postgres, sql
from support.memories import WHY, embed, finished, traces
from support.plans import HISTORY, multiply, scans
from support.races import RACERS, as_a_race

ADA = ("users", "ada")


@pytest.fixture
def store(app):
    return MemoryStore(app, subject=lambda namespace: namespace[1])


def keys(items):
    return [item.key for item in items]


class Chat(TypedDict):
    said: str
    known: list[str]


def chat_graph(store):
    def listen(state, *, store: BaseStore):
        store.put(ADA, f"fact-{len(store.search(ADA))}", {"said": state["said"]})
        return {}

    async def reply(state, *, store: BaseStore):
        assert store.get(ADA, "fact-0") == await store.aget(ADA, "fact-0")
        return {"known": [item.value["said"] for item in await store.asearch(("users",))]}

    graph = StateGraph(Chat).add_sequence([listen, reply])
    return graph.add_edge(START, "listen").add_edge("reply", END).compile(store=store)


async def test_a_graph_remembers_across_its_runs_until_the_subject_is_erased(app, store):
    graph = chat_graph(store)
    await graph.ainvoke({"said": "I like tea"})
    assert (await graph.ainvoke({"said": "No milk"}))["known"] == ["I like tea", "No milk"]
    [memory] = await app.memory.recall("ada", purpose="langgraph", query="tea")
    assert (memory.content, memory.trust) == ({"said": "I like tea"}, "untrusted")
    assert memory.provenance == {"namespace": ["users", "ada"], "key": "fact-0"}

    assert (await app.erase_subject("ada")).count == 2
    assert await store.alist_namespaces() == []
    assert (await graph.ainvoke({"said": "Hello"}))["known"] == ["Hello"]


async def test_a_graph_in_a_step_acts_for_the_runs_tenant_and_the_run_is_a_reader(app, store):
    graph, acme = chat_graph(store), app.for_tenant("acme")
    await MemoryStore(acme).aput(ADA, "fact-0", {"said": "earlier"})

    @app.step
    async def chat(said: str) -> list[str]:
        return (await graph.ainvoke({"said": said}))["known"]

    @app.workflow
    async def session(ctx, directly: bool):
        return store.get(ADA, "fact-0") if directly else await chat("hello")

    async with app.worker():
        run = await finished(acme, session, False)
        with pytest.raises(NeedsRepair, match="move this into a step"):
            await finished(acme, session, True)
    assert await run.result() == ["earlier", "hello"]
    assert await store.asearch(()) == []
    for key in ("fact-0", "fact-1"):
        assert await acme.memory.readers((await MemoryStore(acme).memory(ADA, key)).id) == [run.id]


async def test_each_put_is_a_version_and_a_deleted_key_can_be_put_again(app, store, clock):
    born = clock()
    await store.aput(ADA, "home", {"city": "Porto"})
    clock.advance(days=1)
    await store.aput(ADA, "home", {"city": "Lisbon"})
    item, first = await store.aget(ADA, "home"), await store.memory(ADA, "home")
    assert (item.value, item.created_at, item.updated_at) == ({"city": "Lisbon"}, born, clock())
    assert (await app.memory.get(first.id, version=1)).content == {"city": "Porto"}

    await store.adelete(ADA, "home")
    await store.adelete(ADA, "home")
    assert await store.memory(ADA, "home") is None
    assert [receipt.memories for receipt in await app.erasures.list()] == [{first.id: (1, 2)}]
    await store.aput(ADA, "home", {"city": "Faro"})
    second = await store.memory(ADA, "home")
    assert (second.version, second.content) == (1, {"city": "Faro"})
    with pytest.raises(Forgotten):
        await app.memory.get(first.id)


async def test_a_hold_refuses_a_delete_and_the_rest_of_its_batch(app, store):
    await store.aput(ADA, "home", {"city": "Porto"})
    await app.memory.hold((await store.memory(ADA, "home")).id, **WHY)
    with pytest.raises(OnHold):
        await store.abatch([PutOp(ADA, "pet", {"kind": "cat"}), PutOp(ADA, "home", None)])
    assert keys(await store.asearch(ADA)) == ["home"]


async def test_an_item_expires_unless_it_is_read(app, clock):
    store = MemoryStore(app, ttl={"default_ttl": 10})
    for key in ("got", "searched", "peeked"):
        await store.aput(ADA, key, {"key": key})
    await store.aput(("rules",), "kept", {}, ttl=None)
    clock.advance(minutes=9)
    await store.aget(ADA, "got")
    await store.asearch(ADA, filter={"key": "searched"})
    await store.aget(ADA, "peeked", refresh_ttl=False)
    clock.advance(minutes=1)
    assert keys(await store.asearch((), refresh_ttl=False)) == ["kept", "got", "searched"]
    clock.advance(minutes=9)
    assert await store.alist_namespaces() == [("rules",)]

    await store.aput(ADA, "got", {"again": True}, ttl=0.5)
    assert (await store.memory(ADA, "got")).keep_for == timedelta(seconds=30)
    await store.adelete(ADA, "got")
    assert (await app.erasures.list())[0].count == 2  # with the expired one that it replaced


@pytest.mark.parametrize("way", ["delete", "erase_subject", "expiry"])
async def test_nothing_of_an_item_outlives_its_erasure(app, db, store, clock, way):
    namespace, needles = ("zqlabel", "zqsubject"), {"zqlabel", "zqsubject", "zqkey", "zqvalue"}
    await store.aput(ADA, "bystander", {})
    await store.aput(namespace, "zqkey", {"said": "zqvalue"}, ttl=1)
    if is_postgres(db):
        sql(db, "ANALYZE memories")
    assert traces(db, needles) == needles
    clock.advance(minutes=1)
    await {
        "delete": lambda: store.adelete(namespace, "zqkey"),
        "erase_subject": lambda: app.erase_subject("zqsubject"),
        "expiry": app.memory.sweep,
    }[way]()
    assert traces(db, needles) == set()


async def test_namespaces_purposes_and_tenants_never_see_each_other(app):
    store = MemoryStore(app, subject=lambda _: "everyone")
    labels = ["a", "a_b", "a%", "ab", "axb", "a\\", "A", "a b", "*", "a\U0010ffff", "a\ud800"]
    namespaces = [(label,) for label in labels] + [("x", "a", "b"), ("x", "ab")]
    await store.abatch([PutOp(each, "k", {"in": each}) for each in namespaces])
    for each in namespaces:
        assert [item.value for item in await store.asearch(each)] == [{"in": each}]
    assert await store.alist_namespaces(prefix=("a%",)) == [("a%",)]
    assert await store.alist_namespaces() == sorted(namespaces)
    assert await MemoryStore(app, purpose="lang").asearch(()) == []
    assert await MemoryStore(app.for_tenant("acme")).asearch(()) == []


async def test_a_query_ranks_by_meaning_when_the_app_can_embed(db):
    async with App(db, embed=embed) as app:
        store = MemoryStore(app)
        await store.aput(ADA, "unindexed", {"text": "tea"}, index=False)
        await store.aput(ADA, "by-title", {"title": "dogs", "text": "tea"}, index=["title"])
        await store.aput(ADA, "drink", {"text": "coffee"})
        found = await store.asearch(ADA, query="thirsty")
        assert keys(found) == ["drink", "by-title", "unindexed"]
        assert [item.score and round(item.score) for item in found] == [1, 0, None]
        assert keys(await store.asearch(ADA, query="thirsty", offset=1, limit=1)) == ["by-title"]


async def test_bad_input_is_refused_and_nothing_of_its_batch_is_written(store):
    good = PutOp(ADA, "good", {"n": 1})
    for bad, error, message in [
        (PutOp(ADA, "k" * 2000, {}), Invalid, "the limit is 2,000"),
        (PutOp(ADA, "k", {"f": print}), Invalid, "the value"),
        (PutOp(ADA, "k", {}, ttl=-1), Invalid, "ttl"),
        (PutOp("users", "k", {}), Invalid, "a tuple of labels"),
        (PutOp(ADA, 7, {}), Invalid, "a key must be text"),
        (PutOp(ADA, "k", "tea"), Invalid, "a value must be a dict"),
        (GetOp(("a\0b",), "k"), InvalidNamespaceError, "NUL"),
    ]:
        with pytest.raises(error, match=message):
            await store.abatch([good, bad])
    assert await store.asearch(()) == []
    await store.abatch([good, PutOp(ADA, "without", {"n": "many"})])
    assert keys(await store.asearch(ADA, filter={"n": {"$gt": 0}})) == ["good"]
    for options, message in [
        ({"filter": {"n": {"$in": [1]}}}, "operator"),
        ({"filter": {"n": {"$lt": "May"}}}, "takes a number"),
        ({"filter": ["n"]}, "a filter must be a dict"),
        ({"limit": -1}, "limit"),
    ]:
        with pytest.raises(Invalid, match=message):
            await store.asearch(ADA, **options)
    with pytest.raises(Invalid, match="takes the App, not str"):
        MemoryStore("casework.db")


@pytest.mark.slow
async def test_a_search_reads_on_past_its_first_query(store):
    await store.abatch([PutOp(("users", f"u{n % 2}"), f"k{n}", {"n": n}) for n in range(210)])
    assert keys(await store.asearch((), offset=199, limit=3)) == ["k189", "k191", "k193"]


@pytest.mark.slow
async def test_no_cost_grows_with_what_else_is_stored(app, db, store, costs):
    await store.aput(("users", "bob"), "home", {})
    await store.aput(ADA, "home", {})
    bob = await store.memory(("users", "bob"), "home")
    name = "CAST(CAST(i AS TEXT) AS BYTEA)" if is_postgres(db) else "CAST(i AS BLOB)"
    multiply(db, "memories", f"id = '{bob.id}'", id="'other' || i", name=name)
    if is_postgres(db):
        sql(db, "ANALYZE memories")
    costs.clear()
    await store.aput(("users", "bob"), "home", {"moved": True})
    assert keys(await store.asearch(ADA)) == ["home"]
    assert await store.alist_namespaces(prefix=ADA) == [ADA]
    await store.adelete(("users", "bob"), "home")
    assert scans(costs) == []

    def pages(tx, scope):
        return list(filing.below(tx, scope, ("langgraph", "users", "bob")))

    assert sum(map(len, await app._session.query(pages))) == HISTORY
    first, *later = (cost for cost, _ in costs)
    assert max(later) <= 1.5 * first  # a late page does not pass over the earlier ones again


@as_a_race
async def test_racing_puts_of_a_new_key_make_one_memory(app, db, race):
    async def put(app, racer, round_):
        await MemoryStore(app, subject=lambda _: f"s{racer}").aput(ADA, f"k{round_}", {"by": racer})

    assert await race(db, put, rounds=2) == [[None] * RACERS] * 2
    store = MemoryStore(app)
    assert keys(await store.asearch(ADA)) == ["k0", "k1"]
    assert [(await store.memory(ADA, key)).version for key in ("k0", "k1")] == [RACERS] * 2
