"""Tasks: who may decide, who holds one, and what its due instant does."""

from typing import Any

from casework.engine.context import Context
from casework.errors import (
    AlreadyClaimed,
    Conflict,
    Excluded,
    Invalid,
    NotFound,
    NotHolder,
    NotPending,
    WrongRole,
)
from casework.tasks.records import Actor
from casework.testing.conformance.checks import Subject, refused, require, same
from casework.testing.conformance.environment import RACERS, ROUNDS, TICK, Environment, day, race

checks = Subject("tasks")

_ANN, _BOB = Actor("ann", ["finance"]), Actor("bob", ["finance"])
_CLERKS = [Actor(f"clerk {number}") for number in range(RACERS)]


def _winners(answers: list[Any]) -> list[str | None]:
    return [clerk.name for clerk, won in zip(_CLERKS, answers, strict=True) if won is not None]


@checks.add("a restart asks the same question twice, or a decision never reaches its run")
async def a_replayed_run_gets_its_decision(env: Environment) -> None:
    @env.workflow
    async def ask(ctx: Context) -> Any:
        decision = await ctx.ask("Pay?", proposal=10)
        return [decision.approved, decision.by, decision.proposal, decision.expired]

    async with env.working():
        run = await env.waiting(ask)
    [task] = await env.app.tasks.list(run=run.id)
    misfit = env.app.tasks.decide(task.id, _ANN, approved=True, amendment="much")
    await refused(Invalid, misfit, "an amendment of another type")
    await env.app.tasks.decide(task.id, _ANN, approved=True, amendment=8)
    async with env.working():
        same(await run.result(), [True, "ann", 8, False], "what the run heard")
    same(len(await env.app.tasks.list(run=run.id)), 1, "the run's tasks")


@checks.add("two people work on the same task")
async def one_of_racing_claims_wins(env: Environment) -> None:
    racers, tasks = await env.racers(), env.app.tasks
    for _ in range(ROUNDS):
        task = await tasks.open("Pay?")
        claims = (app.tasks.claim(task.id, _CLERKS[at]) for at, app in enumerate(racers))
        winners, held = _winners(await race(claims, AlreadyClaimed)), await tasks.get(task.id)
        same(winners, [held.holder], "those told that they hold it")
        same(await tasks.claim(task.id, Actor(held.holder or "")), held, "claiming again")


@checks.add("somebody approves their own payment")
async def an_excluded_person_cannot_act(env: Environment) -> None:
    tasks = env.app.tasks
    task = await tasks.open("Pay?", roles=["finance"], exclude=["ann"])
    await refused(Excluded, tasks.claim(task.id, _ANN), "claiming")
    await refused(Excluded, tasks.decide(task.id, _ANN, approved=True), "deciding")
    await tasks.claim(task.id, _BOB)
    await refused(Excluded, tasks.take_over(task.id, _ANN, holder="bob"), "taking over")


@checks.add("outsiders learn who handles a task, or wait for one that can never be theirs")
async def refusals_come_in_order(env: Environment) -> None:
    tasks = env.app.tasks
    task = await tasks.open("Pay?", roles=["finance"], exclude=["eve"])
    await refused(NotFound, tasks.claim("missing", Actor("eve")), "no task")
    await tasks.claim(task.id, _BOB)
    await refused(AlreadyClaimed, tasks.claim(task.id, _ANN), "held")
    await tasks.decide(task.id, _BOB, approved=True)
    await refused(Excluded, tasks.claim(task.id, Actor("eve")), "excluded, and without the role")
    await refused(WrongRole, tasks.claim(task.id, Actor("joe")), "without the role, and too late")
    await refused(NotPending, tasks.claim(task.id, _ANN), "too late")


@checks.add("a task is pulled from under the person working on it")
async def only_the_holder_releases(env: Environment) -> None:
    tasks = env.app.tasks
    held = await tasks.claim((await tasks.open("Pay?")).id, _ANN)
    await refused(NotHolder, tasks.release(held.id, _BOB), "another's release")
    same(await tasks.get(held.id), held, "the task")
    await tasks.release(held.id, _ANN)
    same([task.id for task in await tasks.list(actor=_BOB)], [held.id], "the queue")


@checks.add("a take-over displaces somebody whom it never named")
async def one_of_racing_take_overs_wins(env: Environment) -> None:
    racers, tasks = await env.racers(), env.app.tasks
    for _ in range(ROUNDS):
        task = await tasks.claim((await tasks.open("Pay?")).id, _ANN)
        takers = (
            app.tasks.take_over(task.id, _CLERKS[at], holder="ann") for at, app in enumerate(racers)
        )
        winners = _winners(await race(takers, Conflict))
        same(winners, [(await tasks.get(task.id)).holder], "those told that they hold it")
        recorded = [each.by for each in await tasks.history(task.id) if each.displaced == "ann"]
        same(recorded, winners, "take-overs on record")


@checks.add("a denial is overwritten by an approval, and both people believe theirs stands")
async def one_of_racing_decisions_stands(env: Environment) -> None:
    racers, tasks = await env.racers(), env.app.tasks
    for _ in range(ROUNDS):
        task = await tasks.open("Pay?")
        verdicts = (
            app.tasks.decide(task.id, _CLERKS[at], approved=at % 2 == 0)
            for at, app in enumerate(racers)
        )
        winners = _winners(await race(verdicts, NotPending))
        decision = (await tasks.get(task.id)).decision
        same(winners, [None if decision is None else decision.by], "those told that they decided")


@checks.add("a double click fails, or a decision is changed afterwards")
async def a_decision_is_final(env: Environment) -> None:
    tasks = env.app.tasks
    decided = await tasks.decide((await tasks.open("Pay?")).id, _ANN, approved=False)
    same(await tasks.decide(decided.id, _ANN, approved=False), decided, "the same again")
    await refused(NotPending, tasks.decide(decided.id, _ANN, approved=True), "a different one")


@checks.add("claimed work drops out of the count, and the backlog looks smaller than it is")
async def only_deciding_lowers_the_backlog(env: Environment) -> None:
    tasks = env.app.tasks
    task, _ = [await tasks.open("Pay?") for _ in "12"]
    await tasks.claim(task.id, _ANN)
    same(await tasks.backlog(), 2, "after a claim")
    await tasks.decide(task.id, _ANN, approved=True)
    same(await tasks.backlog(), 1, "after a decision")


@checks.add("urgent work waits behind routine work, or people see what they may not decide")
async def the_queue_is_personal_and_ordered(env: Environment) -> None:
    tasks = env.app.tasks
    await tasks.open("old", at=day(0))
    await tasks.open("new", at=day(1))
    await tasks.open("later", due=day(9))
    await tasks.open("sooner", due=day(8))
    await tasks.open("urgent", priority="urgent")
    await tasks.open("excluded", exclude=["ann"])
    await tasks.open("legal", roles=["legal"])
    await tasks.claim((await tasks.open("held")).id, _BOB)
    queue = [task.summary for task in await tasks.list(actor=_ANN)]
    same(queue, ["urgent", "sooner", "later", "old", "new"], "the queue")


@checks.add("silence is taken for approval, or an overdue task reaches nobody")
async def expiry_follows_its_policy(env: Environment) -> None:
    tasks, boss = env.app.tasks, Actor("boss", ["head"])
    denied = await tasks.open("Pay?", due=day(1))
    raised = await tasks.open(
        "Pay?", roles=["finance"], due=day(1), on_expiry="escalate", escalate_to=["head"]
    )
    await tasks.claim(raised.id, _ANN)
    await refused(NotPending, tasks.decide(denied.id, _ANN, approved=True, at=day(2)), "unswept")
    swept = await tasks.sweep(at=day(2))
    same((swept.expired, swept.escalated), (1, 1), "expired and escalated")
    decision = (await tasks.get(denied.id)).decision
    require(decision is not None and decision.expired and not decision.approved, "no denial")
    found = await tasks.get(raised.id)
    same((found.state, found.holder, found.due), ("escalated", None, None), "the escalated task")
    same((await tasks.decide(raised.id, boss, approved=True, at=day(3))).state, "decided", "later")


@checks.add("a task counts as both approved and expired")
async def a_decision_or_the_expiry_wins(env: Environment) -> None:
    racers, tasks = await env.racers(), env.app.tasks
    for number in range(2 * ROUNDS):
        task = await tasks.open("Pay?", due=day(1))
        attempts: list[Any] = [
            app.tasks.decide(task.id, _CLERKS[at], approved=True, at=day(1) - TICK)
            if (at + number) % 2
            else app.tasks.sweep(at=day(1))
            for at, app in enumerate(racers)
        ]
        answers = [each for each in await race(attempts, NotPending) if each is not None]
        endings = ["decided" for each in answers if hasattr(each, "decision")]
        endings += ["expired"] * sum(getattr(each, "expired", 0) for each in answers)
        same(endings, [(await tasks.get(task.id)).state], "the endings that racers were told of")


@checks.add("people decide questions whose run is gone")
async def cancelling_a_run_cancels_its_tasks(env: Environment) -> None:
    @env.workflow
    async def ask(ctx: Context) -> None:
        await ctx.ask("Pay?")

    async with env.working():
        run = await env.waiting(ask)
        await env.app.runs.cancel(run.id, by="conformance")
        await env.reaches(run, "cancelled")
    same([task.state for task in await env.app.tasks.list(run=run.id)], ["cancelled"], "its tasks")
