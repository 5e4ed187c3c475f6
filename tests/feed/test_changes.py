import asyncio
from contextlib import ExitStack, aclosing
from datetime import UTC, datetime
from itertools import count, islice

import pytest

from casework import App, Conflict, Invalid
from casework.feed import log

from support import PATIENCE, connect, reaches, until
from support.governed import decide, outcome, register_payments
from support.races import RACERS, as_a_race
from support.scenes import start_in_doubt


async def open_cases(app, *names):
    return [(await app.cases.open("claim", {"claim": str(name)})).case.id for name in names]


async def kinds_of(app, thing):
    return [change.kind for change in await app.feed.read() if change.id == thing]


async def test_the_feed_tells_the_story_of_runs_and_tasks(app, worker):
    run, _ = await start_in_doubt(app)
    await app.runs.repair(run.id, "failed", reason="looked")
    await reaches(app, run, "failed")
    await app.runs.retry(run.id)
    await reaches(app, run, "needs_repair")
    await app.runs.repair(run.id, "cancel", call=2, reason="enough")
    await reaches(app, run, "cancelled")
    story = "started needs_repair resumed failed retried needs_repair resumed cancelled"
    assert await kinds_of(app, run.id) == [f"run.{word}" for word in story.split()]


async def test_an_approval_shows_in_the_order_in_which_it_happened(app, worker, clock):
    register_payments(app)
    run = await app.start("in_turn", [10], by="sam")
    task = await decide(app, run)
    await outcome(run)
    assert [tuple(vars(change).values()) for change in await app.feed.read()] == [
        (1, "run.started", run.id, clock()),
        (2, "task.opened", task.id, clock()),
        (3, "task.approved", task.id, clock()),
        (4, "run.completed", run.id, clock()),
    ]


async def test_cases_and_deadlines_are_told_once_and_refusals_not_at_all(app, clock):
    case, _ = await open_cases(app, 1, 1)
    await app.deadlines.add(case, "reply", 60, warn_at=30)
    for _ in range(3):
        clock.advance(seconds=31)
        await app.deadlines.sweep()
    await app.cases.close(case)
    with pytest.raises(Invalid):
        await app.cases.set_status(case, "lost")
    told = "case.opened deadline.warned deadline.breached case.escalated case.closed"
    assert await kinds_of(app, case) == told.split()


async def test_paging_passes_other_kinds_and_never_sees_another_tenant(app, monkeypatch):
    monkeypatch.setattr(log, "_NUMBERED_AT_ONCE", 2)
    await open_cases(app.for_tenant("other"), 1)
    ids = await open_cases(app, *range(5))
    task = await app.tasks.open("Look")
    only = await app.feed.read(kinds="task.opened")
    assert ([change.id for change in only], only.cursor) == ([task.id], 6)
    first = await app.feed.read(limit=3)
    rest = await app.feed.read(after=first.cursor, kinds=["case.opened"])
    assert ([change.id for change in (*first, *rest)], rest.cursor) == (ids, 6)
    assert not await app.feed.read(after=6)
    for bad in ({"after": 7}, {"after": -1}, {"limit": 0}, {"kinds": [""]}, {"kinds": "run.fail"}):
        with pytest.raises(Invalid):
            await app.feed.read(**bad)


async def test_a_read_returns_although_changes_of_other_kinds_keep_coming(app, monkeypatch):
    number, rounds = log.number, count()

    def number_and_add_one(tx, tenant):
        assert next(rounds) < 20, "it never returns"
        answer = number(tx, tenant)
        log.note(tx, tenant, "case.opened", "another", 0)
        return answer

    await open_cases(app, 1)
    monkeypatch.setattr(log, "number", number_and_add_one)
    assert not await app.feed.read(kinds=["run.failed"])


async def test_a_checkpoint_goes_neither_back_nor_past_the_end(app):
    await open_cases(app, 1, 2, 3)
    await app.feed.read()
    assert tuple(vars(await app.feed.checkpoint("crm")).values()) == ("crm", 0, 0)
    saved = await app.feed.save("crm", 2, version=0)
    for error, position, version in [(Conflict, 3, 0), (Conflict, 1, 1), (Invalid, 4, 1)]:
        with pytest.raises(error):
            await app.feed.save("crm", position, version=version)
    assert await app.feed.checkpoint("crm") == saved
    assert (await app.for_tenant("other").feed.checkpoint("crm")).position == 0


async def test_following_goes_on_from_the_change_that_was_last_in_hand(app):
    ids = await open_cases(app, 1, 2)
    async with aclosing(app.feed.follow("crm")) as changes:
        assert [(await anext(changes)).id for _ in ids] == ids
    async with aclosing(app.feed.follow("crm", kinds=["case.opened"])) as changes:
        assert (await anext(changes)).id == ids[1]
        coming = asyncio.ensure_future(anext(changes))
        await app.tasks.open("Look")
        assert await open_cases(app, 3) == [(await coming).id]


async def test_a_reader_misses_nothing_when_eight_writers_commit_in_reverse(postgres_db):
    """Each write is held at its commit by a trigger, until the test lets it through."""
    async with App(postgres_db) as reader:
        await reader.feed.read()
        writers, seen, cursor = [App(postgres_db) for _ in range(RACERS)], [], 0
        with connect(postgres_db) as doorman, ExitStack() as undo:
            doorman.execute(
                "CREATE FUNCTION held() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
                " PERFORM pg_advisory_xact_lock(7, (NEW.at / 1000000 % 60)::int); RETURN NULL;"
                " END $$; CREATE CONSTRAINT TRIGGER held AFTER INSERT ON changes"
                " INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION held()"
            )
            undo.callback(doorman.execute, "DROP FUNCTION held CASCADE")
            undo.callback(doorman.execute, "SELECT pg_advisory_unlock_all()")
            writes = [await held_write(doorman, *each) for each in enumerate(writers)]
            for number in reversed(range(RACERS)):
                doorman.execute("SELECT pg_advisory_unlock(7, %s)", [number])
                opened = await writes[number]
                changes = await reader.feed.read(after=cursor)
                assert [change.id for change in changes] == [opened.case.id]
                seen, cursor = [*seen, *changes], changes.cursor
        await asyncio.gather(*(writer.close() for writer in writers))
        assert list(await reader.feed.read()) == seen


async def held_write(doorman, number, writer):
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND classid = 7 AND objid = %s"
    doorman.execute("SELECT pg_advisory_lock(7, %s)", [number])
    at = datetime(2020, 1, 1, second=number, tzinfo=UTC)
    write = asyncio.ensure_future(writer.cases.open("claim", {"claim": str(number)}, at=at))
    await until(lambda: doorman.execute(waiting, [number]).fetchone())
    return write


@pytest.mark.slow
@as_a_race
async def test_racing_readers_among_writers_all_see_one_whole_order(db, race):
    async def act(app, racer, round_):
        seen, cursor, mine = [], 0, ((racer, number) for number in range(3))
        async with asyncio.timeout(PATIENCE):
            while len(seen) < 3 * RACERS:
                await open_cases(app, *islice(mine, 1))
                changes = await app.feed.read(after=cursor, limit=5)
                seen, cursor = seen + [change.id for change in changes], changes.cursor
        return tuple(seen)

    [orders] = await race(db, act, rounds=1)
    [order] = set(orders)
    assert len(set(order)) == 3 * RACERS


@pytest.mark.slow
@as_a_race
async def test_one_racer_moves_a_checkpoint(app, db, race):
    await open_cases(app, *range(3))
    await app.feed.read()
    rounds = await race(db, lambda app, _, n: app.feed.save("crm", n + 1, version=n), rounds=3)
    assert [sum(not isinstance(each, Conflict) for each in got) for got in rounds] == [1, 1, 1]
