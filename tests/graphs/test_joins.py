import pytest

from support import until
from support.graphs import edge, failure, graph

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("rebuilt")]


def entry(status, value=None, error=None):
    return {"status": status, "value": value, "error": error}


def fork(policy, members, *more, **nodes):
    """Each member is a task and the number to give it. `end` follows the join."""
    return graph(
        {"top": "echo", "all": {"join": policy}, "end": "echo", **nodes}
        | {id: task for id, (task, _) in members.items()},
        *(edge(f"top>{id}", transform=str(number)) for id, (_, number) in members.items()),
        *(f"{id}>all" for id in members),
        "all>end",
        *more,
    )


def each(policy, task="pay", **options):
    return graph({"each": {"fan_out": {"task": task, "policy": policy, **options}}})


@pytest.fixture
async def late_failure(app, bank):
    """A task that fails once the test lets it."""

    @app.step
    async def fail_late(number):
        await bank.open[number].wait()
        raise ValueError("late")


async def has_state(bank, run, id, state):
    async def reached():
        return (await bank.states(run))[id] == state

    await until(reached)


@pytest.mark.parametrize("policy", ["wait_all", "fail_fast"])
async def test_a_join_gives_outputs_by_id_whatever_the_order_of_finishing(bank, policy):
    members = {"a": ("slow", 1), "b": ("pay", 5)}
    document = fork(policy, members, edge("top>c", when="false"), "c>all", c="pay")
    run = await bank.start(document)
    await has_state(bank, run, "b", "succeeded")
    bank.open[1].set()
    assert list((await run.result()).items()) == [("a", 2), ("b", 6)]
    assert sorted(bank.paid[run.id]) == [1, 5]


async def test_wait_all_fails_only_after_every_member_has_ended(app, bank):
    members = {"a": ("slow_step", 1), "b": ("pay", -1)}
    run = await bank.start(fork("wait_all", members, "a>c", "c>all", c="pay"))
    await has_state(bank, run, "b", "failed")
    assert (await app.runs.get(run.id)).status != "failed"
    bank.open[1].set()
    assert await failure(run) == "NodeFailed: node b: Declined: -1 is negative"
    assert bank.paid[run.id] == [2]
    assert (await bank.states(run))["end"] == "pending"


async def test_fail_fast_drops_cancels_and_still_records(app, bank, late_failure):
    members = {"a": ("slow", 1), "b": ("fail_late", 2), "c": ("slow_step", 3)}
    run = await bank.start(fork("fail_fast", members, "a>d", "d>all", d="pay"))
    await bank.reaches(1)
    await bank.reaches(3)
    bank.open[2].set()
    await has_state(bank, run, "c", "cancelled")
    bank.open[1].set()
    assert await failure(run) == "NodeFailed: node b: ValueError: late"
    states = await bank.states(run)
    assert [states[id] for id in "abcd"] == ["succeeded", "failed", "cancelled", "pending"]
    assert bank.paid[run.id] == [1]


async def test_collect_gives_every_members_status_and_value(bank):
    members = {"a": ("pay", 1), "b": ("pay", -1)}
    run = await bank.start(fork("collect", members, edge("top>c", when="false"), "c>all", c="pay"))
    assert await run.result() == {
        "a": entry("succeeded", 2),
        "b": entry("failed", error="Declined: -1 is negative"),
        "c": entry("skipped"),
    }
    assert bank.paid[run.id] == [1]


async def test_a_join_that_fails_fast_can_be_collected_by_another(bank, late_failure):
    nodes = {"a": "slow_step", "b": "fail_late", "c": "slow", "in": {"join": "fail_fast"}}
    document = graph(
        nodes | {"top": "echo", "out": {"join": "collect"}},
        *(edge(f"top>{id}", transform=str(number)) for number, id in enumerate("abc")),
        *("a>in", "b>in", "in>out", "c>out"),
    )
    run = await bank.start(document)
    await bank.reaches(0)
    bank.open[1].set()
    await has_state(bank, run, "a", "cancelled")
    bank.open[2].set()
    result = await run.result()
    assert result["c"] == entry("succeeded", 3)
    assert result["in"] == entry("failed", error="NodeFailed: node b: ValueError: late")
    assert (await bank.states(run))["in"] == "failed"


@pytest.mark.parametrize("last", ["pay", {"join": "wait_all"}])
async def test_nothing_goes_ahead_without_a_gate_that_was_cancelled(bank, late_failure, last):
    nodes = {"top": "echo", "ok": {"approval": {}}, "bad": "fail_late", "last": last}
    document = graph(
        nodes | {"in": {"join": "fail_fast"}, "out": {"join": "collect"}},
        *("top>ok", "top>bad", "ok>in", "bad>in", "in>out", "top>last", "ok>last", "last>out"),
    )
    run = await bank.start(document, 1)
    await bank.question(run)
    bank.open[1].set()
    assert ((await run.result())["last"], bank.paid[run.id]) == (entry("cancelled"), [])


@pytest.mark.slow
async def test_joins_cannot_double_a_value_without_bound(bank):
    nodes, edges = {"j0": {"branch": "true"}}, []
    for n in range(1, 40):
        nodes |= {f"a{n}": {"branch": "true"}, f"j{n}": {"join": None}}
        edges += [f"j{n - 1}>a{n}", f"a{n}>j{n}", f"j{n - 1}>j{n}"]
    run = await bank.start(graph(nodes, *edges), "x" * 3_000_000)
    assert "node j3: Invalid: its output is at least" in await failure(run)


async def test_a_fan_out_keeps_the_order_and_its_limit_on_concurrency(app, bank):
    run = await bank.start(each("wait_all", "slow", concurrency=2), [1, 2, 3, 3])
    await bank.reaches(1)
    await bank.reaches(2)
    assert [call.label for call in await app.runs.history(run.id)] == ["each[0]", "each[1]"]
    bank.open[2].set()
    await bank.reaches(3)
    bank.open[3].set()
    bank.open[1].set()
    assert (await run.result(), sorted(bank.paid[run.id])) == ([2, 3, 4, 4], [1, 2, 3, 3])
    assert await (await app.start("g", [])).result() == []

    too_many = await bank.start(each("collect", max=2), [1, 2, 3])
    assert await failure(too_many) == "NodeFailed: node each: there are 3 elements; its max is 2"
    assert "needs a list" in await failure(await app.start("g", "ab"))
    assert await app.runs.history(too_many.id) == []
    children = graph({"each": {"fan_out": {"call": "double", "over": "value.numbers"}}})
    assert await bank.result(children, {"numbers": [3, 1, 3]}) == [6, 2, 6]


async def test_a_fan_out_follows_the_policies_of_a_join(bank):
    patient = await bank.start(each("wait_all", concurrency=1), [1, -1, 3])
    hasty = await bank.start(each("fail_fast", concurrency=1), [1, -1, 3])
    collecting = await bank.start(each("collect"), [1, -1])
    for run, paid in {patient: [1, 3], hasty: [1]}.items():
        assert await failure(run) == "NodeFailed: node each: member 1: Declined: -1 is negative"
        assert (bank.paid[run.id], await bank.states(run)) == (paid, {"each": "failed"})
    declined = entry("failed", error="Declined: -1 is negative")
    assert await collecting.result() == [entry("succeeded", 2), declined]
    assert bank.paid[collecting.id] == [1]


async def test_a_fan_out_that_fails_fast_records_the_effect_in_flight(app, bank):
    run = await bank.start(each("fail_fast", "slow", concurrency=2), [1, 2, "x", 4])
    await bank.reaches(1)
    bank.open[2].set()

    async def second_has_ended():
        return (await app.runs.history(run.id))[1].status == "succeeded"

    await until(second_has_ended)
    bank.open[1].set()
    assert "member 2: Invalid" in await failure(run)
    assert [call.result for call in await app.runs.history(run.id)] == [2, 3]
