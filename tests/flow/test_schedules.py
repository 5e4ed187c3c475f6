"""A schedule starts one run for each slot."""

import asyncio
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from zoneinfo import ZoneInfo

import pytest

from casework import App, Conflict, Invalid, NotFound
from casework.testing import harness

from support import PATIENCE, Clock, sql, until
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


@pytest.mark.parametrize(
    ("cron", "first"),
    [
        ("@hourly", "2030-01-07T11"),
        ("@daily", "2030-01-08T00"),
        (" @Midnight ", "2030-01-08T00"),
        ("@weekly", "2030-01-13T00"),
        ("@monthly", "2030-02-01T00"),
        ("@yearly", "2031-01-01T00"),
        ("@annually", "2031-01-01T00"),
    ],
)
async def test_a_nickname_stands_for_its_usual_expression(app, clock, cron, first):
    await visit(scheduled(app, cron, tz=BERLIN, missed="all"))
    clock.now = datetime.fromisoformat(first).replace(tzinfo=BERLIN)
    await visit(app)
    assert await slots(app) == [f"{first}:00:00+01:00"]


@pytest.mark.parametrize(
    ("day", "minute"), [("2030-03-31", "03:00:{}+02:00"), ("2030-10-27", "02:30:{}+02:00")]
)
async def test_a_fixed_time_with_seconds_fires_once_when_the_clocks_change(app, clock, day, minute):
    scheduled(app, "15,45 30 2 * * *", tz=BERLIN, seconds=True, missed="all", overlap="allow")
    for time in ("00:00:00", "00:30:20", "01:00:20", "01:30:20", "06:00:00"):
        clock.now = datetime.fromisoformat(f"{day}T{time}Z")
        await visit(app)
    assert await slots(app) == [f"{day}T{minute.format(second)}" for second in (15, 45)]


async def visit_with_zone_data(db, cron, visits):
    """Each visitor has the rules of another city under the name of Berlin."""
    for rules, time in visits:
        with (files("tzdata") / "zoneinfo" / "Europe" / rules).open("rb") as data:
            zone = ZoneInfo.from_file(data, key="Europe/Berlin")
        (clock := Clock()).now = datetime.fromisoformat(f"2030-01-{time}Z")
        async with App(db, clock=clock) as machine:
            await visit(scheduled(machine, cron, tz=zone, missed="all", overlap="allow"))


@pytest.mark.parametrize(
    ("cron", "visits", "started"),
    [
        ("0 9 * * *", "Helsinki 15T07:00, Berlin 15T08:00, Berlin 16T08:00", "15T07 16T08"),
        ("0 9 * * *", "Berlin 15T07:30, Helsinki 15T08:30, Berlin 15T09:00", "15T07"),
        ("0 9,10 * * *", "Helsinki 15T08:00, Berlin 15T09:00", "15T07 15T08"),
        ("0 */12 * * *", "Helsinki 15T10:00, Berlin 15T11:00", "15T10"),
        ("0 * * * *", "Helsinki 15T07:00, Berlin 15T08:00, Helsinki 15T09:00", "15T07 15T08 15T09"),
    ],
    ids=["not twice", "not lost", "two slots", "a step", "hourly"],
)
async def test_machines_with_other_zone_data_start_a_slot_once(app, db, cron, visits, started):
    await visit_with_zone_data(db, cron, map(str.split, ["Berlin 15T06:00", *visits.split(",")]))
    assert sorted(run.key for run in await app.runs.list()) == [
        f"schedule report 2030-01-{hour}:00:00Z" for hour in started.split()
    ]


async def test_a_schedule_goes_on_from_where_format_1_left_it(app, db, clock):
    done_until = int(clock.now.timestamp()) * 10**6  # 10:00 in Berlin, whose slot was started
    row = (app.tenant, "report", "0 10 * * * Europe/Berlin", done_until)
    sql(db, "INSERT INTO schedules (tenant, workflow, cron, done_until) VALUES (?, ?, ?, ?)", *row)
    clock.advance(days=1)
    await visit(scheduled(app, "0 10 * * *", tz=BERLIN, missed="all"))
    assert await slots(app) == ["2030-01-08T10:00:00+01:00"]


def test_a_mistaken_schedule_is_refused_when_it_is_declared():
    app = App()

    @app.workflow
    async def report(ctx, slot: datetime): ...

    @app.workflow
    async def bill(ctx, customer: int): ...

    for workflow, cron, options, said in [
        (report, "61 * * * *", {}, "not a cron expression"),
        (report, "every day", {}, "not a cron expression"),
        (report, "@reboot", {}, "nor one of @hourly, @daily"),
        (report, "@every 5m", {}, "nor one of"),
        (report, "0 9 * * * *", {}, "six fields.*seconds=True"),
        (report, "0 9 * * *", {"seconds": True}, "five fields"),
        (report, "61 0 9 * * *", {"seconds": True}, "not a cron expression"),
        (report, "0 0 9 * * * 2030", {"seconds": True}, "not a cron expression"),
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


async def skipped(app):
    return [f"{change.at:%H:%M}" for change in await app.feed.read(kinds=["schedule.skipped"])]


async def test_each_skipped_slot_is_on_record_with_the_last_ones_cause(app, clock):
    await visit(scheduled(app, "0 * * * *", lasts=timedelta(days=1)))
    clock.advance(hours=3)
    await visit(app)
    [status] = await app.schedules.list()
    assert (await skipped(app), status.skipped_why) == (["10:00", "11:00"], "missed")
    clock.advance(hours=1)
    await visit(app)
    [status], [run] = await app.schedules.list(), await app.runs.list()
    assert (status.skipped_at, status.skipped_why, status.last_run) == (clock(), "overlap", run.id)
    assert (status.cron, status.tz, status.next_at.hour) == ("0 * * * *", "UTC", 14)
    assert await skipped(app) == ["10:00", "11:00", "13:00"]


async def test_a_pause_outlasts_a_deploy_and_its_slots_are_never_caught_up(app, db, clock):
    await visit(scheduled(app, "0 * * * *", missed="all", overlap="allow"))
    async with App(db, clock=clock) as operator, App(db, clock=clock) as deployed:
        with pytest.raises(NotFound, match="has a schedule"):
            await operator.for_tenant("other").schedules.pause("report")
        await operator.schedules.pause("report", by="ann", reason="an audit")
        await visit(scheduled(deployed, "30 * * * *", missed="all", overlap="allow"))
        clock.advance(hours=1)
        await visit(app)
        await visit(deployed)
        paused = [(each.paused_by, each.skipped_why) for each in await operator.schedules.list()]
        assert paused == [("ann", "paused")] * 2
        clock.advance(hours=1)  # with no worker to see it
        assert [each.paused_by for each in await operator.schedules.resume("report")] == [None] * 2
    clock.advance(hours=1)
    await visit(app)
    assert await slots(app) == ["2030-01-07T12:00:00+00:00"]
    assert sorted(await skipped(app)) == ["09:30", "10:00", "10:30", "11:00"]


async def test_a_trigger_starts_a_run_now_and_keeps_to_the_rule_on_overlap(app, db, clock):
    scheduled(app, "0 * * * *", tz=BERLIN, lasts=timedelta(days=1))
    run = await app.schedules.trigger("report", by="ann")
    assert await slots(app) == ["2030-01-07T10:00:00+01:00"]
    assert (await app.runs.get(run.id)).started_by == "ann"
    with pytest.raises(Conflict, match="still live"):
        await app.schedules.trigger("report")
    clock.advance(hours=1)
    await visit(app)
    assert await skipped(app) == ["10:00"]
    async with App(db) as bare:
        with pytest.raises(NotFound, match="declares no schedule"):
            await bare.schedules.trigger("report")


@pytest.mark.parametrize("missed", ["latest", "none"])
async def test_a_clock_that_was_ahead_neither_silences_it_nor_repeats_a_slot(app, clock, missed):
    async def started(count):
        return len(await app.runs.list()) == count

    scheduled(app, "0 * * * *", missed=missed, overlap="allow")
    async with app.worker():
        clock.advance(hours=1)
        await until(lambda: started(1))
        true_time = clock.now
        for count, now in enumerate([timedelta(days=30), timedelta(hours=1)], 2):
            clock.now = true_time + now
            await until(lambda count=count: started(count))
    assert await slots(app) == [
        f"2030-{at}:00:00+00:00" for at in ("01-07T10", "01-07T11", "02-06T10")
    ]
    [status] = await app.schedules.list()
    assert (status.next_at.day, status.skipped_at) == (7, None)
