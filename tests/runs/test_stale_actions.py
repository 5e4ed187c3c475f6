import asyncio

import pytest

from casework import Conflict


@pytest.fixture
async def run(app):
    @app.workflow
    async def idle(ctx): ...

    return await app.start(idle)


async def test_an_action_on_a_state_that_has_changed_is_refused_with_the_change(app, run):
    await app.runs.pause(run.id, by="bob", seen=0)
    await app.runs.resume(run.id, by="bob", seen=1)
    await app.runs.pause(run.id, by="carol", reason="Fraud")
    for action in (app.runs.pause, app.runs.resume, app.runs.cancel, app.runs.retry):
        with pytest.raises(Conflict, match=r"pause by carol \(Fraud\)") as refusal:
            await action(run.id, by="alice", seen=1)
        assert (refusal.value.expected, refusal.value.actual) == (1, 3)
    assert len(await app.runs.interventions(run.id)) == 3


async def test_of_people_who_saw_the_same_state_one_acts(app, run):
    pauses = (app.runs.pause(run.id, by=name, seen=0) for name in "abcd")
    outcomes = await asyncio.gather(*pauses, return_exceptions=True)
    assert sum(isinstance(each, Conflict) for each in outcomes) == 3


async def test_a_second_persons_pause_is_recorded_and_a_repeat_is_not(app, run):
    for by, reason in [("bob", None), ("carol", "Fraud")] * 2:
        await app.runs.pause(run.id, by=by, reason=reason)
    acts = await app.runs.interventions(run.id)
    assert [(act.by, act.reason) for act in acts] == [("bob", None), ("carol", "Fraud")]
