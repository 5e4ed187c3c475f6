import json
from datetime import timedelta
from decimal import Decimal

import pytest

from casework import Conflict, Corrupt, Difference, Graph, Invalid, Limits, NotFound

from support import sql
from support.graphs import edge, graph

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("idle_bank")]

ONE, TWO = graph({"a": "pay"}), graph({"a": "pay", "b": "pay"}, "a>b")
TABLES = ("graphs", "graph_drafts", "graph_contents", "graph_revisions", "graph_log")


async def test_a_draft_is_changed_and_published_under_its_generation(db, app):
    graphs = app.graphs
    draft = await graphs.draft("name: g\nnodes: {}  # to do", by="al")
    with pytest.raises(Invalid, match="must not be empty"):
        await graphs.publish(draft.id, generation=1)
    assert await graphs.get_draft(draft.id) == draft
    assert (await graphs.change(draft.id, ONE, generation=1)).generation == 2
    for stale in (
        graphs.change(draft.id, TWO, generation=1),
        graphs.discard(draft.id, generation=1),
        graphs.publish(draft.id, generation=1),
    ):
        with pytest.raises(Conflict, match="at generation 2, not 1") as conflict:
            await stale
        assert (conflict.value.expected, conflict.value.actual) == (1, 2)
    for words, document in {
        "make a new draft": ONE | {"name": "h"},
        "looks like a secret": {"name": "g", "junk": [{"API_KEY": "k"}]},
        "with a name": "- g",
    }.items():
        with pytest.raises(Invalid, match=words):
            await graphs.change(draft.id, document, generation=2)

    first = await graphs.publish(draft.id, generation=2, by="bo")
    assert (first.number, json.loads(first.source), list(await graphs.drafts())) == (1, ONE, [])
    with pytest.raises(NotFound):
        await app.start("g", 1)
    second = await graphs.deploy(ONE | {"title": "Again"}, by="cy")
    assert (second.number, second.digest) == (2, first.digest)
    assert sql(db, "SELECT count(*) FROM graph_contents") == [(1,)]
    log = [(each.action, each.revision, each.by) for each in await graphs.history("g")]
    assert log == [("activated", 2, "cy"), ("published", 2, "cy"), ("published", 1, "bo")]
    page = await graphs.revisions("g", limit=1)
    assert [*page, *await graphs.revisions("g", after=page.next)] == [second, first]
    assert [change.id for change in await app.feed.read(kinds=["graph.published"])] == ["g", "g"]


async def test_validating_previewing_and_a_discarded_draft_leave_nothing(db, app):
    await app.graphs.validate(graph({"a": {"call": "double"}}))
    await app.graphs.preview(graph({"a": {"call": "double"}}))
    draft = await app.graphs.draft(ONE)
    assert list(await app.graphs.list()) == [Graph("g", None, None, archived=False)]
    other = app.for_tenant("other").graphs
    assert [*await other.list(), *await other.drafts()] == []
    with pytest.raises(NotFound):
        await other.discard(draft.id, generation=1)
    await app.graphs.discard(draft.id, generation=1)
    assert [sql(db, f"SELECT * FROM {table}") for table in TABLES] == [[]] * 5


async def test_activating_archiving_and_forking_touch_no_run(app, idle_bank):
    graphs = app.graphs
    old = await idle_bank.start(ONE, 1)
    await graphs.deploy(TWO, activate=False)
    with pytest.raises(Conflict, match="is 1, not none"):
        await graphs.activate("g", 2, replacing=None)
    with pytest.raises(NotFound):
        await graphs.activate("g", 3, replacing=1)
    await graphs.activate("g", 2, replacing=1)
    new, numbered = await app.start("g", 1), await graphs.start("g", 1, revision=1)

    fork = await graphs.fork("g", revision=1)
    twice = await graphs.fork_draft(fork.id)
    assert (json.loads(fork.source), fork.base_revision, fork.base_draft) == (ONE, 1, None)
    assert (twice.source, twice.base_revision, twice.base_draft) == (fork.source, 1, fork.id)

    assert await graphs.archive("g") == Graph("g", 2, 2, archived=True)
    for refusal, blocked in [
        (Conflict, graphs.publish(fork.id, generation=1)),
        (Conflict, graphs.activate("g", 1, replacing=2)),
        (NotFound, app.start("g", 1)),
        (NotFound, graphs.start("g", 1, revision=1)),
    ]:
        with pytest.raises(refusal, match="archived"):
            await blocked
    async with app.worker():
        assert [await run.result() for run in (old, new, numbered)] == [2, 3, 2]
    assert [(await graphs.of_run(run.id)).base_revision for run in (old, new)] == [1, 2]
    await graphs.restore("g")
    assert (await graphs.publish(fork.id, generation=1)).number == 3
    assert (await graphs.activate("g", None, replacing=2)).active is None


async def test_a_preset_merges_deeply_and_a_run_records_it(app, bank):
    graphs = app.graphs
    schema = {"required": ["to"], "properties": {"fee": {"properties": {"max": {"maximum": 9}}}}}
    config = {"schema": schema, "defaults": {"fee": {"min": 1, "max": 2}, "tags": ["a"]}}
    await graphs.deploy(
        graph({"a": "echo", "b": "echo"}, edge("a>b", transform="config"), config=config)
    )
    for words, refused in {
        "'to' is a required property": app.start("g"),
        "at fee.max": graphs.put_preset("g", "eu", config={"to": 1, "fee": {"max": 10}}),
        r"config.to.Password: this looks": graphs.put_preset(
            "g", "eu", config={"to": {"Password": "x"}}
        ),
    }.items():
        with pytest.raises(Invalid, match=words):
            await refused

    given = {"to": "EU", "fee": {"max": 5}, "tags": ["b"]}
    limits = Limits(attempts=7, spend=Decimal("0.10"), deadline=timedelta(hours=1))
    preset = await graphs.put_preset("g", "eu", config=given, limits=limits)
    await graphs.deploy(ONE)
    run = await graphs.start("g", preset="eu", limits=Limits(attempts=9, depth=1))
    assert await run.result() == {"to": "EU", "fee": {"min": 1, "max": 5}, "tags": ["b"]}
    view, applied = await graphs.of_run(run.id), await app.runs.limits(run.id)
    assert (view.base_revision, view.preset, view.preset_generation) == (1, "eu", 1)
    assert (applied.attempts, applied.spend, applied.depth) == (7, Decimal("0.10"), 1)

    assert list(await graphs.presets("g")) == [preset]
    for generation in (None, 2):
        with pytest.raises(Conflict):
            await graphs.put_preset("g", "eu", config=given, generation=generation)
    assert (await graphs.put_preset("g", "eu", config=given, generation=1)).revision == 1
    await graphs.delete_preset("g", "eu", generation=2)
    with pytest.raises(NotFound):
        await graphs.start("g", preset="eu")
    assert (await graphs.put_preset("g", "eu")).generation == 3


async def test_revisions_are_compared_by_what_they_do(app):
    await app.graphs.deploy(TWO)
    nodes = {"a": {"task": "echo", "title": "A"}, "c": "pay"}
    await app.graphs.deploy(graph(nodes, edge("a>c", when="true")))
    assert await app.graphs.diff("g", 1, 2) == [
        Difference("removed", "edges.a -> b", edge("a>b"), None),
        Difference("added", 'edges.a -> c when "true"', None, edge("a>c", when="true")),
        Difference("changed", "nodes.a.task", "pay", "echo"),
        Difference("removed", "nodes.b", {"task": "pay"}, None),
        Difference("added", "nodes.c", None, {"task": "pay"}),
    ]
    assert await app.graphs.diff("g", 2, 2) == []
    assert (await app.graphs.diagram("g")).nodes[0].title == "A"


async def test_an_export_carries_what_is_pinned_and_an_import_never_overwrites(app, bank):
    await app.graphs.deploy(TWO | {"name": "inner"})
    await app.graphs.deploy(ONE)
    await (await bank.start(graph({"a": {"call": "inner"}}), 31337)).result()
    text = json.dumps(await app.graphs.export("g"))
    assert ": 31337" not in text

    there = app.for_tenant("there")
    for _ in range(2):
        assert await there.graphs.import_(json.loads(text)) == Graph("g", None, 2, archived=False)
    assert len(await there.graphs.history("g")) == 2
    assert await (await there.graphs.start("g", 1, revision=2)).result() == 3

    taken = app.for_tenant("taken").graphs
    mine = await taken.deploy(TWO)
    with pytest.raises(Conflict, match="another revision 1"):
        await taken.import_(json.loads(text))
    assert list(await taken.revisions("g")) == [mine]
    assert (await taken.import_(await app.graphs.export("g", revision=2))).latest == 2

    cut = json.loads(text)
    del cut["contents"][(await app.graphs.revision("inner")).digest]
    renamed = json.loads(text) | {"name": "h"}
    for damaged in (json.loads(text.replace("pay", "echo")), cut, renamed, {"name": "g"}, []):
        with pytest.raises(Invalid, match="export"):
            await app.for_tenant("new").graphs.import_(damaged)


async def test_content_that_no_longer_has_its_digest_is_not_loaded(db, app):
    await app.graphs.deploy(ONE)
    [(content,)] = sql(db, "SELECT content FROM graph_contents")
    sql(db, "UPDATE graph_contents SET content = ?", bytes(content).replace(b"pay", b"echo"))
    with pytest.raises(Corrupt, match="changed or removed"):
        await app.start("g", 1)
