from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from casework import (
    Actor,
    App,
    Conflict,
    Excluded,
    Forgotten,
    Invalid,
    Limits,
    NotFound,
    Observation,
    RunCancelled,
    WrongRole,
)

from support import PATIENCE, reaches, sql, until
from support.graphs import BOB, Bank, edge, failure, graph

pytestmark = pytest.mark.anyio

SIGN_OFF = {"approval": {"roles": ["finance"]}}
FORK = graph(
    {"big": {"branch": "value > 9"}, "a": "pay", "a2": "pay", "b": "echo", "end": "pay"},
    *(edge("big>a", when=True), edge("big>b", when=False), "a>a2", "a2>end", "b>end"),
)


@dataclass
class Bill:
    amount: Decimal
    due: date


async def test_a_branch_takes_one_way_skips_the_other_and_records_why(rebuilt, app, bank):
    big, small = await bank.start(FORK, 10), await app.start("g", 1)
    assert (await big.result(), bank.paid[big.id]) == (13, [10, 11, 12])
    assert (await small.result(), bank.paid[small.id]) == (2, [1])
    [decision] = await app.runs.decisions(small.id)
    assert (decision.name, decision.value) == ("big", {"condition": "value > 9", "choice": False})
    done = dict.fromkeys(["big", "b", "end"], "succeeded")
    assert await bank.states(small) == done | {"a": "skipped", "a2": "skipped"}
    assert 'n1["a<br>pay<br>skipped"]:::skipped' in (await app.graphs.of_run(small.id)).mermaid()
    assert await app.runs.input(small.id) == 1


async def test_conditions_and_transforms_see_the_value_input_config_and_nodes(rebuilt, bank):
    seen = '{"v": value, "i": input, "c": config.rate, "n": nodes.a}'
    document = graph(
        {"a": "pay", "b": "pay", "yes": "echo", "no": "pay"},
        *("a>b", edge("b>yes", when="value == 3", transform=seen), edge("b>no", when="value < 3")),
        config={"defaults": {"rate": 0.5}},
    )
    run = await bank.start(document, 1)
    assert await run.result() == {"v": 3, "i": 1, "c": 0.5, "n": 2}
    assert bank.paid[run.id] == [1, 2]
    assert (await bank.states(run))["no"] == "skipped"


async def test_independent_nodes_run_at_once_and_several_exits_give_a_map(bank):
    nodes = {"top": "echo", "a": "slow", "b": "slow_step"}
    run = await bank.start(graph(nodes, "top>a", edge("top>b", transform="5")), 1)
    await bank.reaches(1)
    await bank.reaches(5)
    assert await bank.states(run) == {"top": "succeeded", "a": "running", "b": "running"}
    bank.open[1].set()
    bank.open[5].set()
    assert await run.result() == {"a": 2, "b": 6}
    listed = await bank.start(graph({"a": "pay", "b": "pay"}, "a>b", exits=["a"]), 1)
    assert (await listed.result(), bank.paid[listed.id]) == (2, [1, 2])


async def test_a_fault_fails_the_run_with_its_node_edge_and_reason(app, bank):
    text = {"type": "string"}
    faults = {
        "node b, on the edge a -> b: its input does not fit its schema: 2 is not of type": graph(
            {"a": "pay", "b": {"task": "pay", "input": text}}, "a>b"
        ),
        "node a: its output does not fit": graph({"a": {"task": "pay", "output": text}}),
        "the graph: its output does not fit": graph({"a": "pay"}, output=text),
        "node c, on the edge b -> c: its value differs from that on a -> c": graph(
            {"a": "pay", "b": "echo", "c": "pay"},
            # Conditions that validation cannot show to hold together.
            *(edge(f"{id}>c", when="[value].all(n, n > 0)") for id in "ab"),
        ),
        "node b: Declined: no": graph({"a": "pay", "b": "decline", "c": "pay"}, "a>b", "b>c"),
        "node b: Invalid: the argument number of pay does not fit": graph(
            {"a": "pay", "b": "pay"}, edge("a>b", transform="'x'")
        ),
        "the graph: no way that was taken leads to an exit": graph(
            {"a": "pay", "b": "pay"}, edge("a>b", when="false")
        ),
    }
    for words, document in faults.items():
        run = await bank.start(document, 1)
        assert (await failure(run)).startswith(f"NodeFailed: {words}")
        first = (await app.runs.history(run.id))[0]
        assert (first.label, first.result, bank.paid[run.id]) == ("a", 2, [1])
        if words.startswith("node"):
            assert (await bank.states(run))[words[5]] == "failed"


async def test_handlers_get_their_own_types_and_arguments_by_name(app, bank):
    @app.step
    async def bill() -> Bill:
        return Bill(Decimal("19.90"), date(2030, 1, 31))

    @app.effect
    async def settle(amount: Decimal, due: date, note: str = "none") -> str:
        return f"{amount!r} {due:%d.%m.} {note}"

    @app.operation
    class Render:
        async def submit(self, text: str) -> str:
            return text

        async def observe(self, receipt: str) -> Observation[str]:
            return Observation("succeeded", receipt.upper())

        async def cancel(self, receipt: str) -> None: ...

    output = {"properties": {"amount": {"maximum": 20}, "due": {"type": "string"}}}
    nodes = {"a": {"task": "bill", "output": output}, "b": "settle", "c": "Render"}
    document = graph(nodes, edge("a>b", when="value.amount > 19 && value.due > '2030'"), "b>c")
    assert await bank.result(document) == "DECIMAL('19.90') 31.01. NONE"


async def test_a_task_may_set_retries_a_timeout_and_locks(app, bank):
    tries = []

    @app.step(backoff=0, locks=lambda value: [f"own {value}"])
    async def flaky(value):
        tries.append(value)
        return 1 / (len(tries) > 2)

    assert await bank.result(graph({"a": {"task": "flaky", "retries": 2, "locks": ["x"]}})) == 1
    hasty = await bank.start(graph({"a": {"task": "slow_step", "timeout": 0.01}}), 0)
    assert "node a: TimedOut" in await failure(hasty)

    first = await bank.start(graph({"a": {"task": "slow", "locks": ["till"]}}), 1)
    await bank.reaches(1)
    second = await bank.start(graph({"a": {"task": "pay", "locks": [{"shared": "till"}]}}), 5)
    await reaches(app, second, "waiting", "lock")
    assert bank.paid[second.id] == []
    bank.open[1].set()
    assert (await first.result(), await second.result()) == (2, 6)


async def test_an_approval_passes_its_value_on_and_a_denial_fails_the_run(
    rebuilt, app, bank, clock
):
    gate = {"approval": {"roles": ["finance"], "exclude": "['eve' + string(input)]", "due": 60}}
    run = await bank.start(graph({"a": "pay", "ok": gate, "b": "pay"}, "a>ok", "ok>b"), 1)
    task = await bank.question(run)
    assert (task.summary, task.proposal, task.exclude) == ("g: ok", 2, ("eve1",))
    assert await bank.states(run) == {"a": "succeeded", "ok": "waiting", "b": "pending"}
    for actor, refusal in {Actor("eve1", ["finance"]): Excluded, Actor("al"): WrongRole}.items():
        with pytest.raises(refusal):
            await app.tasks.decide(task.id, actor, approved=True)
    await bank.decide(run)
    assert (await run.result(), bank.paid[run.id]) == (3, [1, 2])

    denied, late = await app.start("g", 1), await app.start("g", 1)
    await bank.decide(denied, approved=False, reason="too much")
    assert await failure(denied) == "NodeFailed: node ok: bob denied it: too much"
    assert (await bank.states(denied))["ok"] == "failed"
    await bank.question(late)
    clock.advance(seconds=61)
    assert await failure(late) == "NodeFailed: node ok: nobody decided in time"
    assert bank.paid[denied.id] == bank.paid[late.id] == [1]


async def test_an_input_gate_stays_open_after_a_bad_answer(rebuilt, app, bank):
    schema = {"type": "integer", "minimum": 0, "title": "Amount"}
    run = await bank.start(graph({"ask": {"input": {"schema": schema}}, "a": "pay"}, "ask>a"), "hi")
    task = await bank.question(run)
    assert (task.kind, task.evidence, task.answer_schema) == ("input", "hi", schema)
    for answer in (None, "7", -1):
        with pytest.raises(Invalid):
            await app.tasks.decide(task.id, BOB, approved=True, amendment=answer)
    assert (await app.tasks.get(task.id)).state == "open"
    await bank.decide(run, amendment=0)
    assert (await run.result(), bank.paid[run.id]) == (1, [0])


async def test_a_call_starts_a_workflow_or_the_graph_that_was_pinned(rebuilt, app, bank):
    await app.graphs.deploy(graph({"a": "pay"}, name="inner"))
    outer = graph({"a": {"call": "inner"}, "b": {"call": "double"}}, "a>b")
    before = await app.graphs.deploy(outer)
    await app.graphs.deploy(graph({"a": "pay", "b": "pay"}, "a>b", name="inner"))
    run = await app.start("g", 1)
    assert await run.result() == 4
    children = {child.workflow: child for child in await app.runs.list(parent=run.id)}
    assert bank.paid[children["inner"].id] == [1]
    assert (await app.graphs.of_run(children["inner"].id)).base_revision == 1
    assert await app.graphs.of_run(children["double"].id) is None

    assert await bank.result(outer, 1) == 6
    assert (await app.graphs.revision("g")).digest != before.digest
    assert await bank.result(graph({"a": {"call": "inner", "revision": 1}}), 1) == 2
    assert "node a: RunFailed" in await failure(await app.start("g", -1))
    unknown = graph({"a": {"call": "nobody"}, "b": {"call": "inner", "revision": 9}})
    assert [each.code for each in await app.graphs.validate(unknown)] == ["unknown_callee"] * 2


async def test_a_start_is_checked_and_a_key_outlives_a_new_revision(app, idle_bank):
    document = graph({"a": "pay"}, input={"type": "integer"})
    first = await idle_bank.start(document, 1, key="k")
    again = await idle_bank.start(document | {"nodes": {"b": {"task": "echo"}}}, 1, key="k")
    assert (again.id, again.created) == (first.id, False)
    with pytest.raises(Conflict):
        await app.start("g", 2, key="k")
    with pytest.raises(Invalid, match="the input of g does not fit its schema"):
        await app.start("g", "one")
    with pytest.raises(NotFound):
        await app.for_tenant("other").start("g", 1)
    with pytest.raises(NotFound):
        await app.for_tenant("other").graphs.of_run(first.id)
    assert len(await app.runs.list()) == 1


async def test_only_a_worker_with_the_handlers_takes_a_run(db, clock, app, idle_bank):
    run = await idle_bank.start(graph({"a": "pay"}), 1)
    async with App(db, clock=clock) as other:

        @other.workflow
        async def probe(ctx): ...

        async with other.worker():
            await (await other.start(probe)).result(PATIENCE)
            await reaches(app, run, "queued", "no worker")
        Bank(other)
        async with other.worker():
            assert await run.result(PATIENCE) == 2


async def test_cancelling_ceilings_and_erasure_come_from_the_engine(db, app, bank):
    document = graph({"a": "slow", "b": "pay", "ok": SIGN_OFF}, "a>b")
    run = await bank.start(document, 31337)
    await bank.reaches(31337)
    task = await bank.question(run)
    await app.runs.cancel(run.id)
    await until(lambda: _is_cancelled(app, run))
    bank.open[31337].set()
    with pytest.raises(RunCancelled):
        await run.result()
    assert await bank.states(run) == {"a": "succeeded", "b": "pending", "ok": "cancelled"}
    assert (await app.tasks.get(task.id)).state == "cancelled"

    await app.runs.erase(run.id)
    assert sql(db, "SELECT count(body) FROM journal") == [(0,)]
    with pytest.raises(Forgotten):
        await app.graphs.of_run(run.id)

    capped = await bank.start(graph({"a": "pay"}), 1, limits=Limits(ceiling="read_only"))
    assert "node a: Denied" in await failure(capped)


async def _is_cancelled(app, run):
    return any(call.status == "cancelled" for call in await app.runs.history(run.id))


async def test_repair_and_retry_go_on_from_the_node_that_stopped(app, bank):
    tries = []

    @app.effect
    async def wire(number):
        raise ConnectionError

    @app.step
    async def flaky(number):
        tries.append(number)
        return number // (len(tries) - 1)

    nodes = {"a": "pay", "b": "wire", "c": {"fan_out": {"task": "flaky"}}, "d": "echo"}
    run = await bank.start(graph(nodes, "a>b", "b>c", "c>d"), 1)
    await reaches(app, run, "needs_repair")
    assert (await bank.states(run))["b"] == "in_doubt"
    await app.runs.repair(run.id, "succeeded", result=[7], reason="it is on the statement")
    assert "node c: member 0: ZeroDivisionError" in await failure(run)
    await app.runs.retry(run.id)
    assert (await run.result(), bank.paid[run.id]) == ([7], [1])
    assert set((await bank.states(run)).values()) == {"succeeded"}


async def test_a_set_travels_as_a_list_in_one_order_for_every_process(app, bank):
    @app.step
    async def letters(text: str) -> dict[str, set[str]]:
        return {"found": set(text)}

    @app.step
    async def spell(given: dict[str, list[str]]) -> str:
        return "".join(given["found"])

    assert await bank.result(graph({"a": "letters", "b": "spell"}, "a>b"), "hgfedcba") == "abcdefgh"


async def test_a_map_is_not_taken_for_the_names_to_exclude(bank):
    run = await bank.start(graph({"ok": {"approval": {"exclude": "value"}}}), {"name": "bob"})
    assert "not a map" in await failure(run)
