import random

import pytest

from casework import NotPending, TaskSweep, WrongRole
from casework.tasks import listing, store

from support import sql
from support.matters import ALICE, BOB, BOSS, DAY, HOUR, TICK, new_case, pages

ESCALATES = {"roles": ["finance"], "on_expiry": "escalate", "escalate_to": ["director"]}
swept_or_not = pytest.mark.parametrize("swept", [False, True])


def summaries(tasks):
    return [task.summary for task in tasks]


async def test_the_backlog_falls_by_a_decision_and_not_by_a_claim(app, clock):
    task = await app.tasks.open("Pay?")
    await app.tasks.open("escalates", due=HOUR, **ESCALATES)
    await app.tasks.open("expires", due=HOUR)
    await app.tasks.cancel((await app.tasks.open("withdrawn")).id)
    await app.tasks.claim(task.id, ALICE)
    assert await app.tasks.backlog() == 3
    await app.tasks.decide(task.id, ALICE, approved=False)
    assert await app.tasks.backlog() == 2
    clock.advance(hours=1)
    assert await app.tasks.backlog() == 1
    await app.tasks.sweep()
    assert await app.tasks.backlog() == 1


async def test_the_queue_goes_by_priority_then_due_instant_then_age(app, clock):
    await app.tasks.open("low", priority="low", due=1)
    await app.tasks.open("undated")
    await app.tasks.open("later", due=DAY)
    await app.tasks.open("undated and younger")
    await app.tasks.open("undated and backdated", at=clock.now - DAY)
    await app.tasks.open("sooner", due=HOUR)
    await app.tasks.open("high", priority="high")
    await app.tasks.open("urgent", priority="urgent")
    assert summaries(await pages(app.tasks.list, actor=ALICE)) == [
        *("urgent", "high", "sooner", "later"),
        *("undated and backdated", "undated", "undated and younger", "low"),
    ]


async def test_the_queue_shows_a_person_only_what_they_may_decide_now(app, clock, monkeypatch):
    monkeypatch.setattr(listing, "_LEAST_READ", 2)
    await app.tasks.open("excluded", exclude=["alice"])
    await app.tasks.open("other role", roles=["director"])
    await app.tasks.open("expired", due=1)
    await app.tasks.claim((await app.tasks.open("held by bob")).id, BOB)
    await app.tasks.decide((await app.tasks.open("decided")).id, ALICE, approved=True)
    await app.tasks.claim((await app.tasks.open("her own")).id, ALICE)
    await app.tasks.open("one of the roles", roles=["director", "finance"])
    clock.advance(hours=1)
    assert summaries(await pages(app.tasks.list, actor=ALICE)) == ["her own", "one of the roles"]
    assert len(await app.tasks.list()) == 5
    assert summaries(await app.tasks.list(state="claimed")) == ["held by bob", "her own"]


@swept_or_not
async def test_finished_tasks_list_oldest_first_by_case_and_by_state(app, clock, swept):
    case = await new_case(app)
    for summary, due in {"a": 3, "b": None, "c": 2, "d": 1}.items():
        await app.tasks.open(summary, case=case, due=due)
    await app.tasks.open("e", due=4)
    await app.tasks.sweep(at=clock.now + (DAY if swept else 2_000_000 * TICK))
    clock.advance(hours=1)
    assert summaries(await pages(app.tasks.list, case=case)) == [*"abcd"]
    assert summaries(await pages(app.tasks.list, state="expired")) == [*"acde"]
    assert summaries(await pages(app.tasks.list, case=case, state="expired")) == [*"acd"]


@swept_or_not
async def test_an_escalated_task_queues_with_the_undated(app, clock, swept):
    await app.tasks.open("escalated", due=1, **ESCALATES)
    await app.tasks.open("dated", due=DAY)
    clock.advance(hours=1)
    if swept:
        await app.tasks.sweep()
    assert summaries(await app.tasks.list()) == ["dated", "escalated"]


@pytest.mark.parametrize("seed", range(3))
async def test_paging_while_tasks_escalate_neither_repeats_nor_skips(app, clock, seed):
    chance = random.Random(seed)
    for n in range(12):
        priority = chance.choice(["high", "low"])
        await app.tasks.open(str(n), due=chance.randrange(8) * HOUR, priority=priority, **ESCALATES)
    first = summaries(await app.tasks.list())

    async def time_passes():
        clock.advance(hours=chance.randrange(4))
        if chance.random() < 0.7:
            await app.tasks.sweep()

    assert summaries(await pages(app.tasks.list, between=time_passes)) == first


@swept_or_not
@pytest.mark.parametrize("on_expiry", ["deny", "proceed"])
async def test_a_decision_from_the_due_instant_on_loses(app, clock, swept, on_expiry):
    options = {"due": DAY, "on_expiry": on_expiry, "unattended": True}
    early, late = [await app.tasks.open("Pay?", **options) for _ in "12"]
    await app.tasks.claim(late.id, ALICE)
    clock.now += DAY - TICK
    await app.tasks.decide(early.id, ALICE, approved=True)
    clock.now += TICK
    if swept:
        assert await app.tasks.sweep() == TaskSweep(expired=1)
    with pytest.raises(NotPending, match="expired"):
        await app.tasks.decide(late.id, ALICE, approved=True)
    expiry = (await app.tasks.get(late.id)).decision
    assert (expiry.expired, expiry.by, expiry.at) == (True, None, late.due)
    assert expiry.approved is (on_expiry == "proceed")
    assert (await app.tasks.get(early.id)).state == "decided"


@swept_or_not
async def test_escalating_frees_the_claim_adds_the_roles_and_happens_once(app, clock, swept):
    id = (await app.tasks.open("Pay?", due=DAY, **ESCALATES)).id
    await app.tasks.claim(id, ALICE)
    with pytest.raises(WrongRole):
        await app.tasks.claim(id, BOSS)
    clock.advance(days=1)
    if swept:
        assert await app.tasks.sweep() == TaskSweep(escalated=1)
    [task] = await app.tasks.list(actor=BOSS)
    assert (task.state, task.holder, task.due) == ("escalated", None, None)
    assert task.roles == ("finance", "director")
    await app.tasks.claim(id, BOSS)
    clock.advance(days=99)
    assert await app.tasks.sweep() == TaskSweep()
    assert await app.tasks.release(id, BOSS) == task
    actions = [change.action for change in await app.tasks.history(id)]
    assert actions == ["opened", "claimed", "escalated", "claimed", "released"]


async def test_escalating_a_task_that_was_anyones_takes_it_from_nobody(app, clock):
    await app.tasks.open("Pay?", due=1, **ESCALATES | {"roles": []})
    assert await app.tasks.list(actor=ALICE, at=clock.now + DAY)


async def test_the_sweep_reports_unreadable_tasks_and_carries_on(app, db, clock, monkeypatch):
    monkeypatch.setattr(store, "_SWEEP_BATCH", 2)
    broken = [await app.tasks.open("Pay?", kind="broken", due=1) for _ in range(3)]
    for _ in range(3):
        await app.tasks.open("Pay?", due=2)
    sql(db, "UPDATE tasks SET state = 'what' WHERE kind = 'broken'")
    swept = await app.tasks.sweep(at=clock.now + DAY)
    assert (swept.expired, set(swept.unreadable)) == (3, {f"task {task.id}" for task in broken})
