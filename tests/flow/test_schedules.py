"""A schedule starts one run for each slot."""

import asyncio
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from casework import App, Invalid, NotFound
from casework.testing import harness

from support import PATIENCE, Clock, until
from support.races import RACERS, as_a_race

BERLIN = ZoneInfo("Europe/Berlin")


def scheduled(app, cron, *, tz="UTC", lasts=0, **options):
    @app.workflow
    async def report(ctx, slot: datetime) -> str:
        if lasts:
            await ctx.sleep(lasts)
        return slot.isoformat()

    app.schedule(report, cron, tz=tz, **options)
    return app


async def slots(app):
    runs = await app.runs.list(limit=1000)
    return sorted([(await app.runs.input(run.id)).isoformat() for run in runs])


async def visit(app):
    """A worker comes and goes, having started what is due."""
    async with app.worker():
        pass


@pytest.mark.parametrize(
    ("day", "expected"),
    [
        ("2030-03-30", ["03-30T02:30:00+01:00", "03-31T03:00:00+02:00", "04-01T02:30:00+02:00"]),
        ("2030-10-26", ["10-26T02:30:00+02:00", "10-27T02:30:00+02:00", "10-28T02:30:00+01:00"]),
    ],
    ids=["skipped hour", "repeated hour"],
)
async def test_two_workers_fire_once_a_day_across_a_clock_change(app, db, clock, day, expected):
    async def settled():
        return not await app.runs.list(status="active")

    clock.now = midnight = datetime.fromisoformat(day).replace(tzinfo=UTC)
    async with App(db, clock=clock) as other, App(db, clock=clock) as visitor:
        for each in (app, other, visitor):
            scheduled(each, "30 2 * * *", tz=BERLIN, overlap="allow")
        async with app.worker(), other.worker():
            # The visitor is new at each of these instants, also inside the hour that changes.
            for minutes in [30, 90, *range(1440, 1600, 15), 2910, 2970, 4000]:
                clock.now = midnight + timedelta(minutes=minutes)
                await visit(visitor)
            await until(settled)
    assert await slots(app) == [f"2030-{slot}" for slot in expected]
    assert {run.status for run in await app.runs.list()} == {"completed"}


@pytest.mark.slow
@pytest.mark.parametrize(("start", "hours"), [("2030-03-30T23:00", 23), ("2030-10-26T22:00", 25)])
async def test_an_hourly_schedule_fires_in_every_real_hour(sqlite_db, start, hours):
    app = scheduled(App(sqlite_db), "30 * * * *", tz="Europe/Berlin")
    async with harness(app, at=datetime.fromisoformat(start).replace(tzinfo=UTC)) as t:
        await t.advance(timedelta(hours=hours))
        assert len(await slots(app)) == hours


@pytest.mark.parametrize(
    ("missed", "hours"), [("latest", [12, 13]), ("all", [10, 11, 12, 13]), ("none", [13])]
)
async def test_after_downtime_it_starts_the_missed_slots_as_set(app, clock, missed, hours):
    scheduled(app, "0 * * * *", missed=missed, overlap="allow")
    for minutes in (0, 200, 0, 40):
        clock.advance(minutes=minutes)
        await visit(app)
    assert await slots(app) == [f"2030-01-07T{hour}:00:00+00:00" for hour in hours]


@pytest.mark.parametrize(("missed", "days", "count"), [("all", 5, 120), ("latest", 3650, 1)])
async def test_a_long_downtime_is_caught_up_with(app, clock, missed, days, count):
    await visit(scheduled(app, "0 * * * *", missed=missed))
    clock.advance(days=days)
    await visit(app)
    assert len(await app.runs.list(limit=1000)) == count


@pytest.mark.parametrize(("overlap", "hours"), [("skip", [10, 12]), ("allow", [10, 11, 12, 13])])
async def test_a_slot_is_skipped_while_the_last_run_lives_unless_allowed(app, t, overlap, hours):
    scheduled(app, "0 * * * *", lasts=timedelta(minutes=90), overlap=overlap)
    await t.advance(timedelta(hours=4))
    assert await slots(app) == [f"2030-01-07T{hour}:00:00+00:00" for hour in hours]


async def test_a_schedule_is_its_tenants_and_two_share_a_slot_that_both_have(app, t):
    @app.workflow
    async def tidy(ctx): ...

    acme = app.for_tenant("acme")
    acme.schedule(tidy, "0 10 * * *", tz="UTC")
    acme.schedule("tidy", "0 11,12 * * *", tz="Europe/Berlin")
    await t.advance(timedelta(hours=3))
    assert [run.started_by for run in await acme.runs.list(status="completed")] == ["schedule"] * 2
    assert not await app.runs.list()


def test_a_mistaken_schedule_is_refused_when_it_is_declared():
    app = App()

    @app.workflow
    async def report(ctx, slot: datetime): ...

    @app.workflow
    async def bill(ctx, customer: int): ...

    for workflow, cron, options, said in [
        (report, "61 * * * *", {}, "not a cron expression"),
        (report, "every day", {}, "not a cron expression"),
        (report, "0 0 30 2 *", {}, "cron expression|never"),
        (report, "0 0 * * *", {"tz": "Berlin"}, "not a time zone"),
        (report, "0 0 * * *", {"tz": "Europe"}, "not a time zone"),
        (report, "0 0 * * *", {"missed": "some"}, "missed"),
        (report, "0 0 * * *", {"overlap": True}, "overlap"),
        (bill, "0 0 * * *", {}, "does not fit"),
    ]:
        with pytest.raises(Invalid, match=said):
            app.schedule(workflow, cron, **{"tz": "UTC", **options})
    with pytest.raises(NotFound):
        app.schedule("reprot", "0 0 * * *", tz="UTC")


@pytest.mark.slow
@as_a_race
async def test_racing_workers_start_one_run_a_slot(app, db, race):
    await visit(scheduled(app, "0 * * * *", overlap="allow"))

    async def come(_, racer, round_):
        (clock := Clock()).advance(hours=round_ + 1, seconds=racer - RACERS // 2)
        async with App(db, clock=clock) as racing:
            await asyncio.wait_for(visit(scheduled(racing, "0 * * * *", overlap="allow")), PATIENCE)

    assert await race(db, come, rounds=3) == [[None] * RACERS] * 3
    assert await slots(app) == [f"2030-01-07T{hour}:00:00+00:00" for hour in (10, 11, 12)]
