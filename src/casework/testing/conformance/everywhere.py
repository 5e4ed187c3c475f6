"""Checks across all services: tenants, refusals, damage, paging, names and times."""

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
from casework.testing.conformance.environment import TICK, Environment, day

checks = Subject("everywhere")


@checks.add("one customer reads or changes another's data")
async def another_tenants_ids_are_not_found(env: Environment) -> None:
    case, other = await env.case(claim="1"), env.neighbour
    await env.app.deadlines.add(case, "answer", day(1))
    task = await env.app.tasks.open("Pay?")
    await refused(NotFound, other.cases.get(case), "reading the case")
    await refused(NotFound, other.cases.put_state(case, 1, version=0), "writing its state")
    await refused(NotFound, other.deadlines.meet(case, "answer"), "meeting its deadline")
    await refused(NotFound, other.tasks.claim(task.id, Actor("eve")), "claiming the task")
    same((await other.cases.census(at=day(2))).open, 0, "the other tenant's open cases")
    same((await other.deadlines.sweep(at=day(2))).breached, 0, "breaches in its sweep")
    same(await other.tasks.backlog(), 0, "its backlog")


@checks.add("two customers with the same invoice number share a case, a run or an event")
async def tenants_may_use_the_same_keys(env: Environment) -> None:
    @env.workflow
    async def idle(ctx: Context) -> None: ...

    for app in (env.app, env.neighbour):
        same((await app.cases.open("claim", {"claim": "1"})).opened, True, "a new case")
        same((await app.start(idle, key="1")).created, True, "a new run")
        same(await app.events.send("paid", {"claim": "1"}, id="1"), "buffered", "a new event")


@checks.add("a refused request leaves half of its changes behind")
async def a_refusal_leaves_no_trace(env: Environment) -> None:
    @env.workflow
    async def idle(ctx: Context) -> None: ...

    # A start takes its key before it looks for its case.
    await refused(NotFound, env.app.start(idle, key="1", case="missing"), "a start in no case")
    same((await env.app.start(idle, key="1")).created, True, "whether the key was still free")


@checks.add("a damaged row is taken for a default, and work goes on from false facts")
async def damage_is_reported_by_row(env: Environment) -> None:
    for change, value in (("status = ?", "mislaid"), ("state = ?", b"{")):
        case = await env.case()
        await env.damage("cases", change, "id = ?", value, case)
        damage = await refused(Corrupt, env.app.cases.get(case), "reading a damaged case")
        require(case in damage.row, "the error does not name the row")


@checks.add("one damaged row stops every later deadline from being noticed")
async def a_sweep_carries_on_past_damage(env: Environment) -> None:
    case = await env.case()
    await env.app.deadlines.add(case, "damaged", day(1))
    await env.app.deadlines.add(case, "whole", day(2))
    await env.damage("deadlines", "state = 'mislaid'", "name = 'damaged'")
    swept = await env.app.deadlines.sweep(at=day(3))
    same((swept.breached, len(swept.unreadable)), (1, 1), "breached and unreadable")
    await refused(Outstanding, env.app.cases.close(case), "closing over an unreadable deadline")


@checks.add("an export or a work list skips or repeats a case")
async def paging_survives_writers(env: Environment) -> None:
    cases = env.app.cases
    before = [(await cases.open("claim", at=day(0))).case.id for _ in range(7)]
    seen = list(page := await cases.list(limit=2))
    while page.next:
        await cases.open("claim", at=day(1))
        seen += (page := await cases.list(limit=2, after=page.next))
    same(sorted(case.id for case in seen), sorted(before), "the cases on all pages")


@checks.add(
    "keys that differ in case, accents or spaces are merged, or sort by the server's locale"
)
async def names_are_exact_and_sort_by_code_point(env: Environment) -> None:
    names = ["a", "A", "a ", "_b", "Z", "\u00e9", "e\u0301", "\uff5e", "\U0001f600", "%s'\\?"]
    case = await env.case()
    for name in names:
        same((await env.app.cases.open("claim", {"n": name})).opened, True, f"opening {name!r}")
        await env.app.deadlines.add(case, name, day(1))
    same([each.name for each in await env.app.deadlines.list(case)], sorted(names), "the order")


@checks.add("a deadline moves by a rounding or by the server's time zone")
async def times_keep_their_microseconds(env: Environment) -> None:
    case = (await env.app.cases.open("claim", at=day(0) + TICK)).case
    same((await env.app.cases.get(case.id)).opened_at, day(0) + TICK, "the opening time")
    await refused(Invalid, env.app.cases.open("claim", at=datetime(2200, 1, 1)), "a naive time")
