import asyncio
import operator
from typing import Annotated, TypedDict

import pytest

from casework import App

from support import sql

pytestmark = pytest.mark.slow


@pytest.fixture
def saver(app):
    from casework.integrations.langgraph import Checkpointer

    return Checkpointer(app, subject=lambda thread_id: thread_id.partition("/")[0])


def thread(name, **more):
    return {"configurable": {"thread_id": name, "checkpoint_ns": "", **more}}


def counting(saver, channel=operator.add):
    from langgraph.graph import START, StateGraph

    builder = StateGraph(TypedDict("State", {"log": Annotated[list, channel]}))
    builder.add_node("count", lambda state: {"log": [len(state["log"])]})
    return builder.add_edge(START, "count").compile(checkpointer=saver)


async def test_it_passes_langgraphs_conformance_suite_with_every_capability(saver):
    from langgraph.checkpoint.conformance import checkpointer_test, validate

    @checkpointer_test(name="casework")
    async def registered():
        yield saver

    results = (await validate(registered)).results
    assert {name: each.failures for name, each in results.items() if not each.passed} == {}
    assert {"copy_thread", "delete_for_runs", "prune"} <= results.keys()


async def test_a_thread_of_5000_checkpoints_reads_back(saver):
    from langgraph.checkpoint.base import empty_checkpoint

    def put(number):
        checkpoint = empty_checkpoint() | {"id": f"{number:05}", "channel_values": {"n": number}}
        checkpoint["channel_versions"] = versions = {"n": number + 1}
        config = thread("ada", checkpoint_id=f"{number - 1:05}" if number else None)
        return saver.aput(config, checkpoint, {"step": number}, versions)

    for first in range(0, 5000, 100):
        await asyncio.gather(*map(put, range(first, first + 100)))
    read = [each.checkpoint["channel_values"]["n"] async for each in saver.alist(thread("ada"))]
    assert read == list(reversed(range(5000)))
    [oldest] = [each async for each in saver.alist(None, filter={"step": 0}, limit=1)]
    assert (oldest.checkpoint["id"], oldest.parent_config) == ("00000", None)
    assert (await saver.aget_tuple(thread("ada"))).checkpoint["id"] == "04999"


async def test_threads_and_their_copies_are_erased_with_their_subject_and_no_others(app, saver):
    graph = counting(saver)
    for name in ("ada/1", "bob/1"):
        assert await asyncio.to_thread(graph.invoke, {"log": []}, thread(name)) == {"log": [0]}
    await saver.acopy_thread("ada/1", "support/9")
    assert len((await app.erase_subject("ada")).threads) == 2
    assert {each.config["configurable"]["thread_id"] for each in saver.list(None)} == {"bob/1"}


async def test_two_branches_from_one_checkpoint_keep_their_own_values(saver):
    graph = counting(saver)
    await graph.ainvoke({"log": []}, thread("ada"))
    fork = (await graph.aget_state(thread("ada"))).config
    branches = [await graph.aupdate_state(fork, {"log": [name]}) for name in "ab"]
    states = [(await graph.aget_state(each)).values["log"] for each in branches]
    assert states == [[0, "a"], [0, "b"]]


@pytest.mark.parametrize("stored", ["whole", "as changes"])
async def test_pruning_keeps_the_latest_state(db, saver, stored):
    from langgraph.channels import DeltaChannel

    changes = DeltaChannel(lambda log, writes: [*log, *(x for each in writes for x in each)])
    graph = counting(saver, operator.add if stored == "whole" else changes)
    for _ in range(3):
        await graph.ainvoke({"log": []}, thread("ada"))
    await saver.aprune(["ada"])
    assert (await graph.aget_state(thread("ada"))).values == {"log": [0, 1, 2]}
    if stored == "whole":
        assert sql(db, "SELECT count(*) FROM checkpoint_values WHERE channel = 'log'") == [(1,)]


async def test_threads_go_with_an_export_and_the_doctor_finds_them_whole(app, saver, tmp_path):
    from casework.integrations.langgraph import Checkpointer

    await counting(saver).ainvoke({"log": []}, thread("ada"))
    await app.db.export(tmp_path / "export.db")
    async with App(tmp_path / "other.db") as other:
        await other.db.import_(tmp_path / "export.db")
        imported = counting(Checkpointer(other))
        assert await imported.ainvoke({"log": []}, thread("ada")) == {"log": [0, 1]}
        assert list((await other.db.doctor()).counts) == ["copy"]


async def test_a_tenant_sees_no_other_tenants_thread(app, saver):
    from casework.integrations.langgraph import Checkpointer

    await counting(saver).ainvoke({"log": []}, thread("ada"))
    assert await Checkpointer(app.for_tenant("other")).aget_tuple(thread("ada")) is None
