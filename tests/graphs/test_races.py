import json

import pytest

from casework import AlreadyFinal, Conflict, NotFound

from support.graphs import BOB, Bank, edge, failure, graph, loop
from support.races import RACERS, as_a_race

pytestmark = [pytest.mark.anyio, pytest.mark.slow, as_a_race]

ROUNDS = 3
ONE = graph({"a": "pay"})


def winners(outcomes, *refusals):
    lost = [each for each in outcomes if isinstance(each, Exception)]
    assert all(isinstance(each, refusals or Conflict) for each in lost), lost
    return [racer for racer, each in enumerate(outcomes) if not isinstance(each, Exception)]


async def test_editors_racing_on_one_draft_lose_nothing_silently(db, app, race):
    draft = await app.graphs.draft(ONE)

    async def add_a_node(app, racer, round_):
        conflicts = 0
        while True:
            read = await app.graphs.get_draft(draft.id)
            document = json.loads(read.source)
            document["nodes"][f"n{racer}_{round_}"] = {"task": "pay"}
            try:
                changed = await app.graphs.change(draft.id, document, generation=read.generation)
                return changed.generation
            except Conflict:
                conflicts += 1
                assert conflicts < RACERS

    generations = [each for round_ in await race(db, add_a_node, rounds=ROUNDS) for each in round_]
    assert sorted(generations) == list(range(2, 2 + RACERS * ROUNDS))
    final = json.loads((await app.graphs.get_draft(draft.id)).source)
    assert len(final["nodes"]) == 1 + RACERS * ROUNDS


async def test_one_racer_has_a_draft_and_revisions_are_numbered_without_gaps(db, app, race):
    drafts = [await app.graphs.draft(ONE) for _ in range(ROUNDS)]

    async def act(app, racer, round_):
        graphs, id = app.graphs, drafts[round_].id
        await graphs.deploy(ONE | {"name": "h"})
        if racer % 3 == 0:
            return await graphs.change(id, ONE, generation=1)
        return await (graphs.publish if racer % 3 == 1 else graphs.discard)(id, generation=1)

    for outcomes in await race(db, act, register=Bank, rounds=ROUNDS):
        assert len(winners(outcomes, Conflict, NotFound)) == 1
    numbers = [each.number for each in await app.graphs.revisions("h")]
    assert numbers == list(range(RACERS * ROUNDS, 0, -1))


async def test_one_activation_wins(db, app, idle_bank, race):
    for _ in range(RACERS):
        for round_ in range(ROUNDS):
            await app.graphs.deploy(ONE | {"name": f"g{round_}"}, activate=False)

    async def activate(app, racer, round_):
        return await app.graphs.activate(f"g{round_}", racer + 1, replacing=None)

    for round_, outcomes in enumerate(await race(db, activate, rounds=ROUNDS)):
        [winner] = winners(outcomes)
        assert (await app.graphs.get(f"g{round_}")).active == winner + 1


async def test_an_exhausted_run_has_one_continuation(db, app, idle_bank, race):
    counting = graph({"a": "pay", "r": loop("true", 1)}, "a>r", edge("r>a", back=True))
    async with app.worker():
        runs = [await idle_bank.start(counting, 0) for _ in range(ROUNDS)]
        for run in runs:
            await failure(run)

    async def go_on(app, racer, round_):
        handle = await app.graphs.continue_run(runs[round_].id, passes=1 + racer % 2)
        return handle.id, handle.created

    for outcomes in await race(db, go_on, rounds=ROUNDS):
        agreed = [outcomes[racer] for racer in winners(outcomes)]
        assert (len(agreed), len({id for id, _ in agreed})) == (RACERS // 2, 1)
        assert sum(created for _, created in agreed) == 1
    assert len(await app.runs.list()) == 2 * ROUNDS


async def test_one_edit_of_a_revision_wins_and_is_never_lost_to_the_runs_end(
    db, app, idle_bank, race
):
    gated = graph({"ok": {"approval": {}}})
    async with app.worker():
        runs = [await idle_bank.start(gated, 0) for _ in range(ROUNDS)]
        tasks = [await idle_bank.question(run) for run in runs]

    async def act(app, racer, round_):
        if racer == 0:
            await app.tasks.decide(tasks[round_].id, BOB, approved=True)
            return None
        more = {"nodes": {"a": {"task": "pay"}}, "edges": [edge("ok>a", transform=str(racer))]}
        return await app.graphs.edit(runs[round_].id, more, revision=1)

    rounds = await race(db, act, register=Bank, workers=True, rounds=ROUNDS)
    async with app.worker():
        for run, outcomes in zip(runs, rounds, strict=True):
            _, *editors = winners(outcomes, Conflict, AlreadyFinal)
            assert [await run.result()] == ([racer + 1 for racer in editors] or [0])
