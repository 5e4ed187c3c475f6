import pytest

from casework import Conflict, Forgotten, Invalid

from support import until
from support.graphs import edge, failure, graph, loop

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("rebuilt")]

BACK = edge("r>a", back=True)


def counting(*more, nodes=None, **options):
    """Pays each number up to 5, in three passes at most."""
    looping = {"a": "pay", "r": loop("value < 5", 3, **options), "end": "echo"}
    return graph(looping | (nodes or {}), "a>r", BACK, "r>end", *more)


async def test_a_repeat_goes_round_while_its_condition_holds(app, bank):
    run = await bank.start(counting(), 2)
    assert (await run.result(), bank.paid[run.id]) == (5, [2, 3, 4])
    calls = await app.runs.history(run.id)
    assert [call.label for call in calls if call.name == "pay"] == ["a", "a#2", "a#3"]
    assert [each.value["choice"] for each in await app.runs.decisions(run.id)] == [
        True,
        True,
        False,
    ]
    assert await (await app.start("g", 9)).result() == 10

    reporting = counting(exhausted="continue")
    assert await bank.result(reporting, 0) == {"outcome": "exhausted", "passes": 3, "value": 3}
    assert await bank.result(reporting, 3) == {"outcome": "done", "passes": 2, "value": 5}


async def test_loops_nest_and_can_be_left_early(bank):
    nested = graph(
        {"a": "pay", "r": loop("value % 2 == 1", 2), "outer": loop("value < 15", 9)},
        *("a>r", BACK, "r>outer", edge("outer>a", back=True, transform="value + 8")),
    )
    run = await bank.start(nested, 0)
    assert (await run.result(), bank.paid[run.id]) == (22, [0, 1, 10, 11, 20, 21])

    early = graph(
        {"a": "pay", "stop": {"branch": "value == 2"}, "r": loop("true", 9), "out": "pay"},
        *("a>stop", edge("stop>r", when=False), BACK, edge("stop>out", when=True)),
    )
    run = await bank.start(early, 0)
    assert (await run.result(), bank.paid[run.id]) == (3, [0, 1, 2])
    assert (await bank.states(run))["r"] == "skipped"


async def test_an_exhausted_run_is_continued_once_and_stays_as_it_was(app, bank):
    first = await bank.start(counting(), 0, by="ann", label="count")
    assert await failure(first) == "Exhausted: node r: its condition is still true after 3 passes"
    assert await bank.states(first) == {"a": "succeeded", "r": "failed", "end": "pending"}
    before = await app.runs.get(first.id), await app.runs.verify(first.id)

    second = await app.graphs.continue_run(first.id, passes=1, by="bob")
    assert "after 4 passes" in await failure(second)
    again = await app.graphs.continue_run(first.id, passes=1)
    assert (again.id, again.created) == (second.id, False)
    with pytest.raises(Conflict):
        await app.graphs.continue_run(first.id, passes=2)

    third = await app.graphs.continue_run(second.id, passes=3)
    assert await third.result() == 5
    assert [bank.paid[run.id] for run in (first, second, third)] == [[0, 1, 2], [3], [4]]
    view = await app.graphs.of_run(third.id)
    assert (view.predecessor_id, view.total_passes) == (second.id, 7)
    assert (await app.graphs.of_run(first.id)).continuation_id == second.id
    assert (await app.runs.get(third.id)).started_by == "bob"
    assert (await app.runs.get(first.id), await app.runs.verify(first.id)) == before

    failed = await app.start("g", -1)
    await failure(failed)
    for run in (third, failed):
        with pytest.raises(Conflict, match="only an exhausted run"):
            await app.graphs.continue_run(run.id, passes=1)
    with pytest.raises(Invalid, match="Python workflow"):
        await app.graphs.continue_run((await app.start("double", 1)).id, passes=1)


async def test_a_continuation_repeats_no_work_beside_the_loop(app, bank):
    side = {"top": "echo", "side": {"fan_out": {"task": "slow", "concurrency": 1}}}
    document = counting(
        *("top>a", edge("top>side", transform="[70, 80]"), "side>then", "top>ok"),
        nodes=side | {"then": "echo", "ok": {"approval": {}}},
    )
    first = await bank.start(document, 0)
    await until(lambda: app.tasks.list(run=first.id, state="cancelled"))
    with pytest.raises(Conflict):
        await app.graphs.continue_run(first.id, passes=2)
    bank.open[70].set()
    bank.open[80].set()
    assert (await failure(first)).startswith("Exhausted")

    second = await app.graphs.continue_run(first.id, passes=2)
    await bank.decide(second)
    assert await second.result() == {"end": 5, "ok": 0, "then": [71, 81]}
    assert (sorted(bank.paid[first.id]), bank.paid[second.id]) == ([0, 1, 2, 70, 80], [3, 4])
    assert set((await bank.states(second)).values()) == {"succeeded"}


async def test_erasing_what_a_run_has_read_reaches_its_continuation(app, bank):
    @app.step
    async def look_up(subject):
        return (await app.memory.recall(subject))[0].content

    await app.graphs.deploy(
        graph({"a": "echo", "r": loop("true", 1), "top": "look_up"}, "top>a", "a>r", BACK)
    )
    for subject in ("ann", "bob"):
        memory = await app.memory.remember("lives at 7 Elm Road", subject=subject, purpose="post")
        first = await app.start("g", subject)
        await failure(first)
        second = await app.graphs.continue_run(first.id, passes=1)
        await failure(second)
        if subject == "ann":
            await app.erase_subject(subject)
        else:
            await app.memory.forget(memory.id, runs=True)
        with pytest.raises(Forgotten):
            await app.graphs.of_run(second.id)
