"""What holds for every part: tenants, refusals, damage, paging, names and times."""

from datetime import datetime

from casework.engine.context import Context
from casework.errors import (
    Corrupt,
    Invalid,
    NotFound,
    Outstanding,
)
from casework.tasks.records import Actor
from casework.testing.conformance.checks import Subject, refused, require, same
from casework.testing.conformance.lab import TICK, Lab, day

checks = Subject("everywhere")


@checks.add("one customer reads or changes another's data")
async def another_tenants_ids_are_not_found(lab: Lab) -> None:
    case, other = await lab.case(claim="1"), lab.neighbour
    await lab.app.deadlines.add(case, "answer", day(1))
    task = await lab.app.tasks.open("Pay?")
    await refused(NotFound, other.cases.get(case), "reading the case")
    await refused(NotFound, other.cases.put_state(case, 1, version=0), "writing its state")
    await refused(NotFound, other.deadlines.meet(case, "answer"), "meeting its deadline")
    await refused(NotFound, other.tasks.claim(task.id, Actor("eve")), "claiming the task")
    same((await other.cases.census(at=day(2))).open, 0, "the other tenant's open cases")
    same((await other.deadlines.sweep(at=day(2))).breached, 0, "breaches in its sweep")
    same(await other.tasks.backlog(), 0, "its backlog")


@checks.add("two customers with the same invoice number share a case, a run or an event")
async def tenants_may_use_the_same_keys(lab: Lab) -> None:
    @lab.workflow
    async def idle(ctx: Context) -> None: ...

    for app in (lab.app, lab.neighbour):
        same((await app.cases.open("claim", {"claim": "1"})).opened, True, "a new case")
        same((await app.start(idle, key="1")).created, True, "a new run")
        same(await app.events.send("paid", {"claim": "1"}, id="1"), "buffered", "a new event")


@checks.add("a refused request leaves half of its changes behind")
async def a_refusal_leaves_no_trace(lab: Lab) -> None:
    @lab.workflow
    async def idle(ctx: Context) -> None: ...

    # A start takes its key before it looks for its case.
    await refused(NotFound, lab.app.start(idle, key="1", case="missing"), "a start in no case")
    same((await lab.app.start(idle, key="1")).created, True, "whether the key was still free")


@checks.add("a damaged row is taken for a default, and work goes on from false facts")
async def damage_is_reported_by_row(lab: Lab) -> None:
    for change, value in (("status = ?", "mislaid"), ("state = ?", b"{")):
        case = await lab.case()
        await lab.damage("cases", change, "id = ?", value, case)
        damage = await refused(Corrupt, lab.app.cases.get(case), "reading a damaged case")
        require(case in damage.row, "the error does not name the row")


@checks.add("one damaged row stops every later deadline from being noticed")
async def a_sweep_carries_on_past_damage(lab: Lab) -> None:
    case = await lab.case()
    await lab.app.deadlines.add(case, "damaged", day(1))
    await lab.app.deadlines.add(case, "whole", day(2))
    await lab.damage("deadlines", "state = 'mislaid'", "name = 'damaged'")
    swept = await lab.app.deadlines.sweep(at=day(3))
    same((swept.breached, len(swept.unreadable)), (1, 1), "breached and unreadable")
    await refused(Outstanding, lab.app.cases.close(case), "closing over an unreadable deadline")


@checks.add("an export or a work list skips or repeats a case")
async def paging_survives_writers(lab: Lab) -> None:
    cases = lab.app.cases
    before = [(await cases.open("claim", at=day(0))).case.id for _ in range(7)]
    seen = list(page := await cases.list(limit=2))
    while page.next:
        await cases.open("claim", at=day(1))
        seen += (page := await cases.list(limit=2, after=page.next))
    same(sorted(case.id for case in seen), sorted(before), "the cases on all pages")


@checks.add(
    "keys that differ in case, accents or spaces are merged, or sort by the server's locale"
)
async def names_are_exact_and_sort_by_code_point(lab: Lab) -> None:
    names = ["a", "A", "a ", "_b", "Z", "\u00e9", "e\u0301", "\uff5e", "\U0001f600", "%s'\\?"]
    case = await lab.case()
    for name in names:
        same((await lab.app.cases.open("claim", {"n": name})).opened, True, f"opening {name!r}")
        await lab.app.deadlines.add(case, name, day(1))
    same([each.name for each in await lab.app.deadlines.list(case)], sorted(names), "the order")


@checks.add("a deadline moves by a rounding or by the server's time zone")
async def times_keep_their_microseconds(lab: Lab) -> None:
    case = (await lab.app.cases.open("claim", at=day(0) + TICK)).case
    same((await lab.app.cases.get(case.id)).opened_at, day(0) + TICK, "the opening time")
    await refused(Invalid, lab.app.cases.open("claim", at=datetime(2200, 1, 1)), "a naive time")
