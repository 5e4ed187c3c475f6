"""Deadlines: registering, meeting, sweeping and acknowledging them."""

from datetime import UTC, datetime
from typing import Any

from casework.cases.deadlines.calendar import Calendar
from casework.engine.context import Context
from casework.errors import (
    AlreadyFinal,
    Conflict,
    NotFound,
    Outstanding,
)
from casework.testing.conformance.checks import Subject, refused, require, same
from casework.testing.conformance.environment import ROUNDS, TICK, Environment, day, race, together

checks = Subject("deadlines")


@checks.add("a retry quietly extends a deadline")
async def the_first_registration_stands(env: Environment) -> None:
    deadlines, case, calendar = env.app.deadlines, await env.case(), Calendar("UTC")
    first = await deadlines.add(case, "answer", day(2), warn_at=day(1), calendar=calendar)
    same(await deadlines.add(case, "answer", day(9)), first, "registering again")
    stored = [(each.due, each.warn_at, each.calendar) for each in await deadlines.list(case)]
    same(stored, [(day(2), day(1), calendar.digest)], "what is stored")


@checks.add("a deadline hangs on a case that nobody looks at")
async def a_closed_case_takes_none(env: Environment) -> None:
    await env.app.cases.close(case := await env.case())
    await refused(Conflict, env.app.deadlines.add(case, "answer", day(1)), "on a closed case")
    await refused(NotFound, env.app.deadlines.add("missing", "answer", day(1)), "on no case")


@checks.add("a closed case has an outstanding deadline that nobody will meet")
async def closing_or_registering_loses_the_race(env: Environment) -> None:
    racers = await env.racers()
    for number in range(2 * ROUNDS):
        case = await env.case()
        attempts: list[Any] = [
            app.cases.close(case) if (at + number) % 2 else app.deadlines.add(case, str(at), day(1))
            for at, app in enumerate(racers)
        ]
        await race(attempts, Conflict, Outstanding)
        closed = (await env.app.cases.get(case)).status == "closed"
        has_deadlines = bool(await env.app.deadlines.list(case))
        require(
            closed != has_deadlines, f"closing and registering both {'won' if closed else 'lost'}"
        )


@checks.add("the record of an obligation is rewritten after the fact")
async def an_ending_is_final(env: Environment) -> None:
    deadlines, case = env.app.deadlines, await env.case()
    for name in ("met", "cancelled"):
        await deadlines.add(case, name, day(1))
    same(await deadlines.meet(case, "met"), await deadlines.meet(case, "met"), "meeting twice")
    await deadlines.cancel(case, "cancelled")
    await refused(AlreadyFinal, deadlines.cancel(case, "met"), "cancelling a met one")
    await refused(AlreadyFinal, deadlines.meet(case, "cancelled"), "meeting a cancelled one")
    same((await deadlines.sweep(at=day(2))).breached, 0, "breaches among ended deadlines")


@checks.add("a late answer hides a miss")
async def a_late_answer_is_a_breach(env: Environment) -> None:
    deadlines, case = env.app.deadlines, await env.case()
    for name in ("on time", "late", "withdrawn", "swept"):
        await deadlines.add(case, name, day(1))
    same((await deadlines.meet(case, "on time", at=day(1))).state, "met", "at the due instant")
    late = day(1) + TICK
    same((await deadlines.meet(case, "late", at=late)).state, "breached", "just after it")
    same((await deadlines.cancel(case, "withdrawn", at=late)).state, "breached", "cancelled late")
    await deadlines.sweep(at=late)
    same((await deadlines.meet(case, "swept", at=late)).state, "breached", "after a sweep")


@checks.add("the most neglected deadlines fall off the list")
async def those_waiting_longest_list_first(env: Environment) -> None:
    deadlines, case = env.app.deadlines, await env.case()
    await deadlines.add(case, "a", day(3))
    await deadlines.add(case, "b", day(9), warn_at=day(1))
    await deadlines.add(case, "c", day(2))
    await deadlines.add(case, "d", day(8))
    same([each.name for each in await deadlines.due(at=day(4))], ["b", "c", "a"], "due")
    same([each.name for each in await deadlines.due(at=day(4), limit=1)], ["b"], "the first")
    same([each.name for each in await deadlines.list(case)], list("cadb"), "the case's own list")


@checks.add("people are warned or escalated twice, or not at all")
async def racing_sweeps_warn_and_breach_once(env: Environment) -> None:
    racers = await env.racers()
    for start in range(0, 2 * ROUNDS, 4):
        cases = [await env.case() for _ in range(3)]
        for case in cases:
            await env.app.deadlines.add(case, "answer", day(start + 2), warn_at=day(start + 1))
        for at, wanted in ((start + 1, (3, 0)), (start + 3, (0, 3))):
            swept = await together(*(app.deadlines.sweep(at=day(at)) for app in racers))
            done = sum(each.warned for each in swept), sum(each.breached for each in swept)
            same(done, wanted, "warnings and breaches by all sweepers")
        for case in cases:
            same((await env.app.cases.get(case)).status, "escalated", "a case after its breach")


@checks.add("a run that should chase a missed deadline sleeps on")
async def a_breach_wakes_its_watcher(env: Environment) -> None:
    @env.workflow
    async def watch(ctx: Context, case: str) -> str:
        return str((await ctx.wait_for_deadline(case, "answer")).state)

    await env.app.deadlines.add(case := await env.case(), "answer", day(1))
    async with env.working():
        run = await env.waiting(watch, case)
        await env.app.deadlines.sweep(at=day(2))
        same(await run.result(), "breached", "what the run heard")


@checks.add("closing a case buries its breach")
async def a_breach_stays_listed_until_acknowledged(env: Environment) -> None:
    deadlines, case = env.app.deadlines, await env.case()
    for name, due in (("a", 2), ("b", 1)):
        await deadlines.add(case, name, day(due))
    await refused(Conflict, deadlines.acknowledge(case, "a", by="ann"), "before any breach")
    await deadlines.sweep(at=day(3))
    await env.app.cases.close(case)
    same([each.name for each in await deadlines.breached()], ["b", "a"], "the breaches")
    accounts = [await deadlines.acknowledge(case, "b", by=name) for name in ("ann", "bob")]
    same(accounts, [True, False], "two accounts")
    account = (await deadlines.get(case, "b")).acknowledgement
    same(account and account.by, "ann", "whose account stands")
    same([each.name for each in await deadlines.breached()], ["a"], "the breaches left")


@checks.add("a legal period ends on the wrong day or at the wrong hour")
async def working_days_skip_holidays_and_keep_the_hour(env: Environment) -> None:
    # Over Good Friday, Easter Monday and the change to summer time.
    due = Calendar("Europe/Berlin", country="DE").add(
        datetime(2024, 3, 28, 9, tzinfo=UTC), working_days=1
    )
    same(due, datetime(2024, 4, 2, 8, tzinfo=UTC), "one working day later")
