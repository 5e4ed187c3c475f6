"""What a copy does, and says, until an operator answers."""

import json
from datetime import timedelta

import pytest

from casework import Observation
from casework.upkeep import metrics

from support import browsing, is_postgres, reaches, sql, until
from support.scenes import register_echo


def displace(db):
    """Leaves the store's note as it is in a copy. Real copies are in the files beside this one."""
    place = {"database": "1"} if is_postgres(db) else {"inode": "1"}
    sql(db, "UPDATE casework_home SET place = ?", json.dumps(place))


async def test_the_log_the_doctor_the_console_and_the_metrics_say_so(app, db, caplog):
    await app.start(register_echo(app))
    alice = await browsing.logged_in(browsing.console_of(app), app, "alice")

    async def told():
        findings = [each.kind for each in (await app.db.doctor()).findings]
        return {
            "copy" in findings,
            "this store is a copy" in (await alice.open("/")).text,
            await app.db.copy_status() is not None,
            b'casework_is_copy{tenant="default"} 1' in await metrics.render(app._session),
        }

    assert await told() == {False}
    displace(db)
    assert await told() == {True}
    assert (await app.db.copy_status()).marked_at is None
    async with app.worker():
        await until(lambda: "casework db resume-copies" in caplog.text)
        assert await told() == {True}
        await app.db.clear_copies(reason="nothing ran since")
        assert await told() == {False}


async def test_an_answer_is_for_one_tenant_and_new_runs_need_none(app, db):
    echo, other = register_echo(app), app.for_tenant("other")
    own, theirs = await app.start(echo), await other.start(echo)
    await app.close()
    displace(db)
    async with app.worker():
        assert await (await app.start(echo, 7)).result() == 7
        await reaches(app, own, "paused", "is a copy")
        await app.db.resume_copies()
        await reaches(app, own, "completed")
        await reaches(other, theirs, "paused", "is a copy")
        assert await other.db.copy_status()


@pytest.mark.parametrize("slots_meanwhile", [0, 200])
async def test_a_schedule_starts_nothing_before_the_answer_and_its_next_slot_after(
    app, db, clock, slots_meanwhile
):
    """Two hundred days cross a change of the clocks."""
    echo = register_echo(app)
    app.schedule(echo, "0 12 * * *", tz="Europe/Berlin", missed="all")
    async with app.worker():
        await until(lambda: sql(db, "SELECT 1 FROM schedules"))
        [(before,)] = sql(db, "SELECT done_until FROM schedules")
        displace(db)
        await until(lambda: sql(db, "SELECT 1 FROM copies"))
        if slots_meanwhile:
            clock.advance(days=slots_meanwhile, hours=1, minutes=30)
            await until(lambda: sql(db, "SELECT 1 FROM schedules WHERE done_until > ?", before))
        await app.db.resume_copies()
        assert not await app.runs.list()
        clock.advance(days=1)
        assert len(await until(app.runs.list)) == 1


async def test_a_copy_leaves_the_jobs_of_its_original_alone(app, db, clock):
    looks = []

    @app.operation(every=timedelta(seconds=1))
    class Render:
        async def submit(self, name: str) -> str:
            return name

        async def observe(self, receipt: str) -> Observation[None]:
            looks.append(receipt)
            return Observation.running()

        async def cancel(self, receipt: str) -> None:
            looks.append(f"cancel {receipt}")

    @app.workflow
    async def film(ctx, name):
        await Render(name)

    async with app.worker():
        old = await app.start(film, "old")
        await until(lambda: looks)
    await app.runs.cancel(old.id, force=True)
    await app.close()
    displace(db)
    looks.clear()
    clock.advance(minutes=1)
    async with app.worker():
        await app.start(film, "new")
        await until(lambda: looks)
        assert looks == ["new"]
        await app.db.resume_copies()
        await until(lambda: "cancel old" in looks)
