import pytest

from casework import Census, Invalid, NotFound

from support import sql
from support.matters import ALICE, DAY, HOUR, new_case, pages
from support.scenes import register_echo


async def test_cases_list_newest_first_by_status_and_in_id_order(app, clock):
    opened = [await app.cases.open("claim", at=clock.now - age * DAY) for age in (2, 0, 3, 1, 4)]
    ids = [opening.case.id for opening in opened]
    await app.cases.close(ids[3])

    async def listed(**options):
        return [case.id for case in await pages(app.cases.list, **options)]

    assert await listed() == [ids[n] for n in (1, 3, 0, 2, 4)]
    assert await listed(status="open") == [ids[n] for n in (1, 0, 2, 4)]
    assert await listed(status="closed", order="id") == [ids[3]]
    assert await listed(order="id") == sorted(ids)


@pytest.mark.parametrize("order", ["newest", "id"])
async def test_paging_while_others_write_neither_repeats_nor_skips(app, order):
    ids = [await new_case(app) for _ in range(7)]
    cases = await pages(app.cases.list, order=order, between=lambda: new_case(app))
    assert sorted(case.id for case in cases if case.id in ids) == sorted(ids)


@pytest.mark.parametrize("options", [{"limit": 0}, {"limit": 1001}, {"after": "x"}, {"order": "x"}])
async def test_a_listing_refuses_bad_options(app, options):
    with pytest.raises(Invalid):
        await app.cases.list(**options)


async def test_the_census_counts_what_is_open_overdue_and_unexplained(app, clock):
    assert await app.cases.census() == Census(0, None, 0, 0)
    await app.cases.close((await app.cases.open("claim", at=clock.now - 9 * DAY)).case.id)
    case = (await app.cases.open("claim", at=clock.now - DAY)).case.id
    await app.cases.set_status(await new_case(app), "awaiting_human")
    for name, due in {"missed": 1, "excused": 1, "unswept": 2 * HOUR, "now": 3 * HOUR}.items():
        await app.deadlines.add(case, name, due)
    await app.deadlines.add(case, "warned", DAY, warn_at=1)
    clock.advance(hours=1)
    await app.deadlines.sweep()
    await app.deadlines.acknowledge(case, "excused", by="alice")
    assert await app.cases.census(at=clock.now + 2 * HOUR) == Census(2, DAY + 3 * HOUR, 1, 1)


async def test_a_case_of_unreadable_status_does_not_count_as_closed(app, db):
    await new_case(app)
    sql(db, "UPDATE cases SET status = 'what'")
    assert (await app.cases.census()).open == 1


async def test_another_tenant_sees_and_changes_nothing(app, clock):
    register_echo(app)
    other, case = app.for_tenant("other"), await new_case(app, invoice="7")
    digest, run = await app.cases.attach(case, b"scan"), await other.start("echo")
    await app.deadlines.add(case, "missed", 1)
    await app.deadlines.add(case, "unswept", 1)
    task = (await app.tasks.open("Pay?", case=case, due=DAY)).id
    clock.advance(hours=1)
    await app.deadlines.meet(case, "missed")
    before = await app.cases.export(case), await app.tasks.get(task)
    for attempt in [
        other.cases.get(case),
        other.cases.export(case),
        other.cases.history(case),
        other.cases.put_state(case, 1, version=0),
        other.cases.close(case),
        other.cases.attach(case, b""),
        other.cases.attachments(case),
        other.cases.attachment(case, digest),
        other.cases.erase_attachment(case, digest),
        other.cases.attach_run(case, run.id),
        app.cases.attach_run(case, run.id),
        other.cases.detach_run(case, run.id),
        other.start("echo", case=case),
        other.deadlines.add(case, "new", 1),
        other.deadlines.list(case),
        other.deadlines.meet(case, "unswept"),
        other.deadlines.acknowledge(case, "missed", by="alice"),
        other.tasks.open("Pay?", case=case),
        other.tasks.get(task),
        other.tasks.history(task),
        other.tasks.claim(task, ALICE),
        other.tasks.decide(task, ALICE, approved=True),
        other.tasks.cancel(task),
    ]:
        with pytest.raises(NotFound):
            await attempt
    assert await other.cases.census() == Census(0, None, 0, 0)
    assert await other.tasks.backlog() == 0
    for listing in (other.cases.list, other.deadlines.due, other.deadlines.breached):
        assert not await listing()
    assert not await other.tasks.list(case=case)
    await other.deadlines.sweep()
    await other.tasks.sweep(at=clock.now + DAY)
    assert (await other.cases.open("invoice", {"invoice": "7"})).opened
    assert (await app.cases.export(case), await app.tasks.get(task)) == before
