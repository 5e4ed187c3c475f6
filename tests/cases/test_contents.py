from dataclasses import replace
from decimal import Decimal
from hashlib import sha256

import pytest

from casework import Calendar, Conflict, Corrupt, Invalid, NotFound

from support import sql
from support.matters import DAY, HOUR, new_case
from support.scenes import register_echo


async def test_a_state_write_advances_the_version_and_a_stale_one_names_both(app):
    case, state = await new_case(app), {"amount": Decimal("1.50"), "lines": [1, None]}
    assert await app.cases.put_state(case, state, version=0) == 1
    with pytest.raises(Conflict) as stale:
        await app.cases.put_state(case, "late", version=0)
    assert (stale.value.expected, stale.value.actual) == (0, 1)
    stored = await app.cases.get(case)
    assert (stored.state, stored.version) == (state, 1)


async def test_a_state_write_to_a_missing_case_is_not_a_conflict(app):
    with pytest.raises(NotFound):
        await app.cases.put_state("none", 1, version=3)


async def test_runs_keep_their_first_place_and_can_be_detached_and_attached_again(app):
    register_echo(app)
    case = await new_case(app)
    a, b = [(await app.start("echo")).id for _ in "ab"]
    assert [await app.cases.attach_run(case, run) for run in (b, a, b)] == [True, True, False]
    assert (await app.cases.get(case)).runs == (b, a)
    assert [await app.cases.detach_run(case, b) for _ in "12"] == [True, False]
    assert [run.id for run in await app.runs.list(case=case)] == [a]
    assert await app.cases.attach_run(case, b)
    assert (await app.cases.get(case)).runs == (a, b)
    with pytest.raises(NotFound):
        await app.cases.attach_run(case, "none")


async def test_attachments_list_once_each_oldest_first(app):
    case = await new_case(app)
    for data in (b"z", b"", b"a", b"z"):
        assert await app.cases.attach(case, data) == sha256(data).hexdigest()
    digests = await app.cases.attachments(case)
    assert [await app.cases.attachment(case, each) for each in digests] == [b"z", b"", b"a"]
    with pytest.raises(Invalid, match="bytes"):
        await app.cases.attach(case, "text")
    with pytest.raises(Invalid, match="limit"):
        await app.cases.attach(case, bytes(2**24 + 1))


async def test_erasing_an_attachment_leaves_another_case_whole(app):
    one, other = await new_case(app), await new_case(app)
    digest = await app.cases.attach(one, b"scan")
    await app.cases.attach(other, b"scan")
    assert [await app.cases.erase_attachment(one, digest) for _ in "12"] == [True, False]
    with pytest.raises(NotFound):
        await app.cases.attachment(one, digest)
    assert await app.cases.attachment(other, digest) == b"scan"


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [
        ("cases", "status", "what"),
        ("cases", "state", b"{"),
        ("cases", "opened_at", 2**62),
        ("case_attachments", "digest", "abc"),
        ("case_attachments", "data", b"other"),
    ],
)
async def test_a_damaged_row_is_corrupt_and_named(app, db, table, column, value):
    case = await new_case(app)
    await app.cases.attach(case, b"scan")
    sql(db, f"UPDATE {table} SET {column} = ?", value)
    with pytest.raises(Corrupt, match=case):
        await app.cases.export(case)


@pytest.fixture
async def file(app, clock):
    """A case with one of everything, and a key that it has lost to a case since closed."""
    register_echo(app)
    case = await new_case(app, invoice="7", order="8")
    await app.cases.close(case)
    rival = await new_case(app, order="8")
    await app.cases.set_status(case, "open")
    await app.cases.close(rival)
    await app.cases.put_state(case, {"paid": Decimal("1.0")}, version=0)
    await app.start("echo", case=case)
    for data in (b"z", b"a"):
        await app.cases.attach(case, data)
    for name, due in {"met": DAY, "missed": 1, "excused": 2, "unswept": 2 * HOUR}.items():
        await app.deadlines.add(case, name, due, calendar=Calendar("UTC"))
    await app.deadlines.add(case, "warned", DAY, warn_at=1)
    await app.deadlines.meet(case, "met")
    clock.advance(hours=1)
    await app.deadlines.sweep()
    await app.deadlines.acknowledge(case, "excused", by="alice", note="a strike")
    clock.advance(hours=2)
    return await app.cases.export(case)


async def test_a_restored_case_answers_as_it_did_at_the_source(app, file):
    async def answers(app):
        return [
            await app.cases.export(file.case.id),
            await app.cases.list(status="escalated"),
            await app.cases.find({"invoice": "7"}),
            await app.cases.find({"order": "8"}),
            await app.cases.census(),
            await app.deadlines.due(),
            await app.deadlines.breached(),
            await app.deadlines.sweep(),
        ]

    copy = app.for_tenant("copy")
    assert await copy.cases.restore(file) == file.case
    assert await answers(copy) == await answers(app)


async def test_a_restore_never_overwrites_a_case_or_merges_two(app, file):
    with pytest.raises(Conflict, match="already exists"):
        await app.cases.restore(file)
    copy = app.for_tenant("copy")
    holder = await new_case(copy, invoice="7")
    with pytest.raises(Conflict, match=holder):
        await copy.cases.restore(file)
    assert len(await copy.cases.list()) == 1
    assert not await copy.deadlines.due()


async def test_a_file_that_breaks_a_rule_is_refused(app, file):
    copy = app.for_tenant("copy")
    for broken in [
        replace(file, case=replace(file.case, status="closed")),
        replace(file, case=replace(file.case, status="what")),
        replace(file, held_keys=(("never", "had"),)),
        replace(file, deadlines=file.deadlines * 2),
        replace(file, deadlines=(replace(file.deadlines[0], case_id="other"),)),
        replace(file, deadlines=(replace(file.deadlines[0], state="what"),)),
        "a file",
    ]:
        with pytest.raises(Invalid):
            await copy.cases.restore(broken)
    assert not await copy.cases.list()


async def test_a_restored_case_is_still_erased_with_its_subject(app):
    case = (await app.cases.open("claim", {"claim": "C-1"}, subject="ada")).case
    elsewhere = app.for_tenant("elsewhere")
    await elsewhere.cases.restore(await app.cases.export(case.id))
    assert (await elsewhere.erase_subject("ada")).cases == (case.id,)
    assert (await elsewhere.cases.get(case.id)).keys == ()
