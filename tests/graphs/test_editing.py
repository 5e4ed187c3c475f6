import asyncio

import pytest

from casework import AlreadyFinal, App, Conflict, Denied, Invalid, Limits, NotPending, current_call

from support import PATIENCE, reaches, until
from support.graphs import BOB, Bank, edge, failure, graph, loop

pytestmark = pytest.mark.anyio

GATE = {"approval": {}}
GATED = graph({"a": "pay", "ok": GATE, "z": "pay"}, "a>ok", "ok>z")


def changes(nodes=(), *edges, remove=(), cut=(), **rest):
    added = graph(dict(nodes), *edges)
    removed = {"nodes": list(remove), "edges": [edge(each) for each in cut]}
    return {"nodes": added["nodes"], "edges": added["edges"], "remove": removed, **rest}


INSERT = changes({"new": "pay"}, "ok>new", "new>z", cut=["ok>z"])


async def at_the_gate(bank, document=GATED, **options):
    run = await bank.start(document, 1, **options)
    return run, await bank.question(run)


async def test_an_edit_changes_one_run_once_and_names_the_revision_read(rebuilt, app, bank):
    run, task = await at_the_gate(bank)
    other = await app.start("g", 1)
    for _ in range(2):
        assert await app.graphs.edit(run.id, INSERT, revision=1, id="e", by="al", reason="tax") == 2
    with pytest.raises(Conflict, match="another edit with the id"):
        await app.graphs.edit(run.id, changes({"x": "pay"}), revision=2, id="e")
    with pytest.raises(Conflict) as stale:
        await app.graphs.edit(run.id, changes({"x": "pay"}), revision=1)
    assert (stale.value.expected, stale.value.actual) == (1, 2)

    report = await app.check()
    assert (report.checked, report.stranded) == (2, ())
    assert (await bank.decide(run)).id == task.id
    await bank.decide(other)
    assert (await run.result(), await other.result()) == (4, 3)
    assert bank.paid[run.id] == [1, 2, 3]
    [record] = await app.runs.interventions(run.id)
    assert (record.action, record.by, record.reason) == ("edit", "al", "tax")
    view = await app.graphs.of_run(run.id)
    assert (view.revision, [node.id for node in view.nodes]) == (2, ["a", "ok", "new", "z"])
    assert await app.graphs.edit(run.id, INSERT, revision=1, id="e") == 2
    with pytest.raises(AlreadyFinal):
        await app.graphs.edit(run.id, changes({"x": "pay"}), revision=2)


async def test_a_refused_edit_changes_nothing(app, bank):
    document = graph(
        {"a": "slow", "each": {"fan_out": {"task": "slow", "over": "[7]"}}, "top": "echo"},
        *("top>a", "top>each"),
    )
    run = await bank.start(document, 1)
    await bank.reaches(1)
    await bank.reaches(7)
    head = await app.runs.verify(run.id)
    for refusal, words, edit in [
        (Conflict, "started and not finished: a", changes({"a": "pay"})),
        (Conflict, "started and not finished: each", changes(remove=["each"])),
        (
            Conflict,
            "started and not finished: a",
            changes({"b": {"branch": "true"}}, edge("b>a", transform="nodes.top"), "top>b"),
        ),
        (Invalid, "can both be taken", changes({"b": "pay", "c": "pay"}, "a>c", "b>c")),
        (Invalid, "closes a cycle", changes({}, "a>top")),
        (Invalid, "line 2: nodes.b.task: this app has no step", "nodes:\n  b: {task: nope}"),
        (Invalid, "no b to remove", changes(remove=["b"])),
        (Invalid, "unknown field `name`", {"name": "h"}),
        (Invalid, "looks like a secret", changes({"b": {"task": "echo", "layout": {"token": 1}}})),
        (Invalid, "would start at once", changes(remove=["top"])),
    ]:
        with pytest.raises(refusal, match=words):
            await app.graphs.edit(run.id, edit, revision=1)
    assert (await app.runs.verify(run.id), await app.runs.interventions(run.id)) == (head, [])
    await app.runs.cancel(run.id)
    with pytest.raises(Conflict, match="being cancelled"):
        await app.graphs.edit(run.id, changes({"b": "echo"}), revision=1)


async def test_a_removed_or_replaced_gate_is_cancelled_at_once(rebuilt, app, bank):
    run, first = await at_the_gate(bank)
    await app.graphs.edit(run.id, changes({"ok": {"approval": {"summary": "Sure?"}}}), revision=1)
    with pytest.raises(NotPending):
        await app.tasks.decide(first.id, BOB, approved=True)
    second = await bank.question(run)
    assert (second.summary, (await bank.states(run))["ok"]) == ("Sure?", "waiting")
    await app.graphs.edit(run.id, changes({}, "a>z", remove=["ok"]), revision=2)
    assert (await app.tasks.get(second.id)).state == "cancelled"
    assert (await run.result(), bank.paid[run.id]) == (3, [1, 2])


async def test_finished_work_never_runs_again_and_skipped_work_may_run(rebuilt, app, bank):
    nodes = {"a": "pay", "ok": GATE, "no": "pay", "after": "pay"}
    run, _ = await at_the_gate(bank, graph(nodes, "a>ok", edge("a>no", when="false"), "no>after"))
    await app.graphs.edit(run.id, changes({"a": "decline", "early": "echo"}, "early>a"), revision=1)
    opened = changes({}, edge("a>no", transform="10"), cut=["a>no"])
    await app.graphs.edit(run.id, opened, revision=2)
    await bank.decide(run)
    assert await run.result() == {"after": 12, "ok": 2}
    assert bank.paid[run.id] == [1, 10, 11]


async def test_an_edit_lands_before_a_run_begins_and_while_it_is_paused(app, idle_bank):
    bank = idle_bank
    run = await bank.start(graph({"a": "pay", "b": "pay", "z": "pay"}, "a>b", "b>z"), 1)
    await app.graphs.edit(run.id, changes({"a": "slow"}), revision=1)
    async with app.worker():
        await bank.reaches(1)
        await app.runs.pause(run.id)
        bank.open[1].set()

        async def has_landed():
            return (await bank.states(run))["a"] == "succeeded"

        await until(has_landed)
        await app.graphs.edit(run.id, changes({"a": "pay"}, "a>z", remove=["b"]), revision=2)
        await app.runs.resume(run.id)
        assert (await run.result(), bank.paid[run.id]) == (3, [1, 2])


async def test_an_edit_reaches_the_next_round_and_not_an_exhausted_run(rebuilt, app, bank):
    nodes = {"a": "pay", "ok": GATE, "r": loop("true", 1), "side": "slow_step"}
    run, _ = await at_the_gate(bank, graph(nodes, "a>ok", "ok>r", edge("r>a", back=True)))
    longer = changes({"r": loop("true", 2), "b": "pay"}, "ok>b", "b>r", cut=["ok>r"])
    await app.graphs.edit(run.id, longer, revision=1)
    await bank.decide(run)
    await bank.decide(run)

    async def is_exhausted():
        return (await bank.states(run))["r"] == "failed"

    await until(is_exhausted)
    with pytest.raises(AlreadyFinal):
        await app.graphs.edit(run.id, changes(remove=["r"]), revision=2)
    bank.open[1].set()
    assert "after 2 passes" in await failure(run)
    assert bank.paid[run.id] == [1, 2, 3, 4]


async def test_a_call_that_waits_for_a_lock_has_not_started(app, bank):
    holder = await bank.start(graph({"a": {"task": "slow", "locks": ["till"]}}), 1)
    await bank.reaches(1)
    run = await bank.start(graph({"a": {"task": "pay", "locks": ["till"]}}), 5)
    await reaches(app, run, "waiting", "lock")
    await app.graphs.edit(run.id, changes({"a": "echo"}), revision=1)
    assert await run.result() == 5
    bank.open[1].set()
    assert (await holder.result(), bank.paid[run.id]) == (2, [])


async def test_the_last_task_can_extend_its_own_run_and_no_other(app, bank):
    other, _ = await at_the_gate(bank)

    @app.step
    async def plan(number):
        for graphs in (app.graphs, app.for_tenant("default").graphs):
            with pytest.raises(Denied):
                await graphs.edit(other.id, INSERT, revision=1)
        call = current_call()
        await app.graphs.edit(call.run_id, changes({"b": "pay"}, "a>b"), revision=1, id=call.key)
        return number

    await app.graphs.deploy(graph({"a": "plan"}))
    runs = [await app.start("g", number) for number in range(5)]
    assert await asyncio.gather(*(run.result(PATIENCE) for run in runs)) == [1, 2, 3, 4, 5]


async def test_an_edit_stays_under_the_ceiling_and_on_the_pinned_graphs(app, bank):
    await app.graphs.deploy(graph({"a": "echo"}, name="inner"))
    await app.graphs.deploy(graph({"a": "pay"}, name="payer"))
    document = graph({"ok": GATE, "z": {"call": "inner"}}, "ok>z")
    run, _ = await at_the_gate(bank, document, limits=Limits(ceiling="read_only"))
    for node in ("pay", {"fan_out": {"task": "pay"}}, {"call": "payer"}):
        with pytest.raises(Denied, match="pay lies above the run's ceiling"):
            await app.graphs.edit(run.id, changes({"x": node}), revision=1)
    await app.graphs.deploy(graph({"a": "decline"}, name="inner"))
    await app.graphs.edit(run.id, changes({"x": {"call": "inner"}}, "z>x"), revision=1)
    await bank.decide(run)
    assert await run.result() == 1


async def test_a_worker_that_lacks_an_added_handler_stops_for_repair(db, clock, app, bank):
    run = await bank.start(graph({"a": "slow_step"}), 1)
    await bank.reaches(1)
    async with App(db, clock=clock) as newer:
        Bank(newer).open[1].set()
        newer.step(name="negate")(lambda number: -number)
        await newer.graphs.edit(run.id, changes({"b": "negate"}, "a>b"), revision=1)
        bank.open[1].set()
        await reaches(app, run, "needs_repair", "an edit needs negate")
        await app.runs.resume(run.id)
        async with newer.worker():
            assert await run.result(PATIENCE) == -2


async def test_an_edit_frees_a_run_from_a_handler_that_nobody_has(rebuilt, db, clock, app, bank):
    async with App(db, clock=clock) as older:
        Bank(older)
        older.step(name="gone")(lambda number: number)
        await older.graphs.deploy(graph({"a": "pay", "ok": GATE, "z": "gone"}, "a>ok", "ok>z"))
        async with older.worker():
            begun = await app.start("g", 1)
            task = await bank.question(begun)
    queued = await app.start("g", 1)
    await app.tasks.decide(task.id, BOB, approved=True)
    report = await app.check()
    assert {each.reason for each in report.stranded} == {
        "its graph needs gone, which this app no longer has"
    }
    assert (len(report.stranded), report.foreign) == (2, {})
    async with App(db, clock=clock) as stranger:
        assert (await stranger.check()).foreign == {"g": 2}

    for run in (begun, queued):
        await app.graphs.edit(run.id, changes({"z": "pay"}), revision=1)
    await bank.decide(queued)
    assert [await run.result(PATIENCE) for run in (begun, queued)] == [3, 3]


async def test_an_edit_that_would_have_no_effect_is_refused(rebuilt, app, bank):
    nodes = {"a": "pay", "bad": "decline", "misfit": "pay", "ok": GATE, "j": {"join": "collect"}}
    document = graph(nodes, edge("a>misfit", transform="'x'"), "bad>j", "misfit>j", "ok>j")
    run, _ = await at_the_gate(bank, document)

    async def both_have_failed():
        return [*(await bank.states(run)).values()].count("failed") == 2

    await until(both_have_failed)
    for edit in (changes({"bad": "pay"}), changes({"misfit": "echo"}), changes({}, "ok>bad")):
        with pytest.raises(Conflict, match="has failed does not run again"):
            await app.graphs.edit(run.id, edit, revision=1)
    await app.graphs.edit(run.id, changes(remove=["a", "bad", "misfit"]), revision=1)
    with pytest.raises(Conflict, match="has finished and was removed"):
        await app.graphs.edit(run.id, changes({"a": GATE}, "a>j"), revision=2)
    await bank.decide(run)
    assert [*await run.result()] == ["ok"]


async def test_a_retry_does_not_bring_back_a_failed_node_that_was_removed(app, bank):
    tries = []

    @app.step
    async def flaky(number):
        await bank.reaches(number)
        tries.append(number)
        raise ValueError("down")

    run = await bank.start(graph({"a": "slow", "bad": "flaky"}), 1)

    async def has_failed():
        return (await bank.states(run))["bad"] == "failed"

    await until(has_failed)
    await app.graphs.edit(run.id, changes(remove=["bad"]), revision=1)
    bank.open[1].set()
    assert "down" in await failure(run)
    await app.runs.retry(run.id)
    assert (await run.result(PATIENCE), tries, bank.paid[run.id]) == (2, [1], [1])
