import json

import pytest

from casework import Conflict, Invalid, NotFound
from casework.graphs import revisions

from support import sql
from support.graphs import graph

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("idle_bank")]

INNER = graph({"a": "pay"}, name="inner")
OUTER = graph({"ok": {"approval": {}}, "a": {"call": "inner"}}, "ok>a", name="outer")
TABLES = "graphs graph_drafts graph_contents graph_revisions graph_log graph_packages changes"


def everything(db):
    return {table: sorted(sql(db, f"SELECT * FROM {table}")) for table in TABLES.split()}


async def test_a_packages_runs_stay_on_the_digests_published_together(app, bank, tmp_path):
    (folder := tmp_path / "billing").mkdir()
    (folder / "outer.JSON").write_text(json.dumps(OUTER))
    (folder / "z.yml").write_text(json.dumps(INNER))
    (folder / "._z.yml").write_bytes(b"\0\5")
    (folder / "README.md").write_text("Not a graph.")
    applied = await app.graphs.apply_package("billing", folder)
    assert [draft.name for draft in applied.drafts] == ["inner", "outer"]
    with pytest.raises(Conflict, match="part of the package"):
        await app.graphs.publish(applied.drafts[0].id, generation=1)
    with pytest.raises(Conflict, match="name its generation, 1"):
        await app.graphs.apply_package("billing", folder)
    await app.graphs.apply_package("billing", folder, generation=1)
    with pytest.raises(Conflict, match="at generation 2, not 1"):
        await app.graphs.publish_package("billing", generation=1)

    published = await app.graphs.publish_package("billing", generation=2, activate=True)
    assert list(await app.graphs.drafts()) == []
    run = await app.start("outer", 1)
    newer = await app.graphs.apply_package(
        "billing", [OUTER, graph({"a": "decline"}, name="inner")]
    )
    later = await app.graphs.publish_package("billing", generation=newer.generation, activate=True)
    assert not set(later.digests.values()) & set(published.digests.values())
    await bank.decide(run)
    assert await run.result() == 2
    [child] = await app.runs.list(parent=run.id)
    views = [await app.graphs.of_run(each.id) for each in (run, child)]
    assert {view.name: view.digest for view in views} == published.digests

    again = await app.graphs.apply_package("billing", [INNER])
    await app.graphs.discard_package("billing", generation=again.generation)
    kept = await app.graphs.package("billing")
    assert (kept.drafts, kept.digests) == ((), later.digests)


async def test_a_faulty_package_writes_no_draft(db, app):
    pytest.importorskip("cel_expr_python")  # its absence would be an `Invalid` too
    circular = graph({"a": {"call": "outer"}}, name="inner")
    typed = INNER | {"input": {"type": "integer"}}
    for codes, documents in {
        ("call_cycle",): [OUTER, circular],
        ("name_taken",): [INNER, INNER],
        ("syntax", "unknown_handler"): [OUTER, "{", graph({"a": "nope"}, name="inner")],
        ("schema_mismatch",): [OUTER | {"input": {"type": "string"}}, typed],
    }.items():
        with pytest.raises(Invalid) as refused:
            await app.graphs.apply_package("billing", documents)
        assert tuple(problem.code for problem in refused.value.problems) == codes
    with pytest.raises(NotFound):
        await app.graphs.package("billing")
    assert not any(everything(db).values())


async def test_a_fault_halfway_through_publishing_leaves_nothing_behind(db, app, monkeypatch):
    await app.graphs.deploy(OUTER | {"nodes": {"ok": {"task": "echo"}}, "edges": []})
    await app.graphs.apply_package("billing", [INNER, OUTER])
    before, add, added = everything(db), revisions.add, []

    def fail_at_the_second(tx, scope, new, action):
        add(tx, scope, new, action)
        added.append(new.record.name)
        if len(added) == 2:
            raise OSError("the disk is gone")

    with monkeypatch.context() as patch:
        patch.setattr(revisions, "add", fail_at_the_second)
        with pytest.raises(OSError, match="the disk is gone"):
            await app.graphs.publish_package("billing", generation=1, activate=True)
    assert (added, everything(db)) == (["inner", "outer"], before)

    await app.graphs.archive("outer")
    before = everything(db)
    with pytest.raises(Conflict, match="outer is archived"):
        await app.graphs.publish_package("billing", generation=1, activate=True)
    assert everything(db) == before
    await app.graphs.restore("outer")
    assert len((await app.graphs.publish_package("billing", generation=1)).digests) == 2
