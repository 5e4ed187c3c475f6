import asyncio

import pytest

from casework import Actor, Approval, Denied, Excluded, Invalid, RunCancelled, RunFailed, WrongRole

from support import reaches, until
from support.governed import (
    ANN,
    FINANCE,
    children,
    decide,
    outcome,
    pending,
    register_payments,
)
from support.memories import traces
from support.replay import force_rebuilds
from support.scenes import Busy, Declined, only_call, rests, scripted

pytestmark = pytest.mark.usefixtures("worker")


@pytest.mark.parametrize("replayed", [False, True], ids=["cached", "replayed"])
async def test_of_two_approvals_side_by_side_only_the_approved_call_runs(
    app, monkeypatch, replayed
):
    if replayed:
        force_rebuilds(monkeypatch)
    paid = register_payments(app)
    run = await app.start("at_once", [10, 900], by="sam")
    small, large = sorted(await pending(app, run, 2), key=lambda task: task.proposal["amount"])
    await reaches(app, run, "waiting", small.id)
    assert (small.proposal, small.amendable) == ({"amount": 10, "to": "acme"}, False)
    assert [call.attempts for call in await app.runs.history(run.id)] == [(), ()]

    await app.tasks.decide(large.id, ANN, approved=False, reason="too much")
    await app.tasks.decide(small.id, ANN, approved=True)

    assert await outcome(run) == ["paid 10", "ann denied pay: too much"]
    assert paid == [10]
    approved, denied = await app.runs.history(run.id)
    assert (approved.approved_by, approved.task_id) == ("ann", small.id)
    assert (denied.status, denied.approved_by, denied.attempts) == ("failed", None, ())
    assert "too much" in denied.error


async def test_an_approval_is_used_once_even_for_the_same_arguments(app):
    paid = register_payments(app)
    run = await app.start("in_turn", [10, 10], by="sam")
    first = await decide(app, run)
    [second] = await pending(app, run)
    await app.tasks.decide(first.id, ANN, approved=True)
    await reaches(app, run, "waiting", second.id)
    assert paid == [10]


async def test_only_a_second_person_with_the_role_approves_and_nobody_amends(app):
    paid = register_payments(app)
    parent = await app.start("delegate", [10], by="sam")
    [child] = await children(app, parent)
    [task] = await pending(app, child)
    with pytest.raises(Excluded):
        await app.tasks.decide(task.id, Actor("sam", roles=["finance"]), approved=True)
    with pytest.raises(WrongRole):
        await app.tasks.decide(task.id, Actor("bob"), approved=True)
    with pytest.raises(Invalid, match="exactly these arguments"):
        await decide(app, child, amendment={"amount": 900, "to": "acme"})
    assert not paid


async def test_when_decides_by_the_arguments_and_an_approval_needs_a_named_starter(app):
    large = Approval(when=lambda amount: amount > 100, summary=lambda to, amount: f"{amount} {to}")
    paid = register_payments(app, large)
    with pytest.raises(RunFailed, match=r"Invalid.*by="):
        await outcome(await app.start("in_turn", [10, 900]))
    [task] = await pending(app, await app.start("in_turn", [20, 900], by="sam"))
    assert (task.summary, paid) == ("900 acme", [10, 20])


async def test_a_faulty_condition_never_waives_an_approval(app):
    paid = register_payments(app, Approval(when=lambda amount: 1 / amount and None))
    for amount, error in [(0, "ZeroDivisionError"), (1, "True or False")]:
        with pytest.raises(RunFailed, match=error):
            await outcome(await app.start("in_turn", [amount], by="sam"))
    assert not paid


async def test_expiry_and_a_cancelled_task_are_denials(app, clock):
    pay = scripted(app.effect, "pay", "receipt", approval=Approval(due=60))

    @app.workflow
    async def settle(ctx):
        try:
            await pay()
        except Denied as denial:
            return str(denial)

    withdrawn, expiring = await app.start(settle, by="sam"), await app.start(settle, by="sam")
    [task], _ = await pending(app, withdrawn), await pending(app, expiring)
    await app.tasks.cancel(task.id, by="ann")
    assert "was not approved" in await outcome(withdrawn)
    clock.advance(seconds=61)
    await app.tasks.sweep()
    assert await outcome(expiring) == "nobody approved pay in time"
    assert not pay.calls


async def test_a_timeout_withdraws_the_question(app, clock):
    paid = register_payments(app)
    run = await app.start("impatient", 10, by="sam")
    [task] = await pending(app, run)
    clock.advance(seconds=61)
    assert await outcome(run) == "too slow"
    assert ((await app.tasks.get(task.id)).state, paid) == ("cancelled", [])


@pytest.mark.parametrize("force", [False, True])
async def test_a_cancel_stops_a_call_that_waits_or_has_just_been_approved(app, force):
    paid = register_payments(app)
    run = await app.start("at_once", [1, 2], by="sam")
    approved, undecided = await pending(app, run, 2)
    await app.runs.pause(run.id)
    await app.tasks.decide(approved.id, ANN, approved=True)
    await app.runs.cancel(run.id, force=force)
    with pytest.raises(RunCancelled):
        await outcome(run)
    assert ((await app.tasks.get(undecided.id)).state, paid) == ("cancelled", [])


async def test_an_approval_lands_in_a_paused_run_and_is_used_on_resuming(app):
    paid = register_payments(app)
    run = await app.start("in_turn", [10], by="sam")
    await pending(app, run)
    await app.runs.pause(run.id)
    await decide(app, run)
    assert ((await rests(app, run)).status, paid) == ("paused", [])
    await app.runs.resume(run.id)
    assert await outcome(run) == ["paid 10"]


async def test_a_compensation_can_be_approved_after_a_cancel(app):
    refund = scripted(app.effect, "refund", "refunded", approval=FINANCE)

    @app.workflow
    async def trip(ctx):
        try:
            await ctx.wait_for("never")
        except asyncio.CancelledError:
            await refund()
            raise

    run = await app.start(trip, by="sam")
    await reaches(app, run, "waiting")
    await app.runs.cancel(run.id)
    await decide(app, run)
    await reaches(app, run, "cancelled")
    assert len(refund.calls) == 1


async def test_an_approval_covers_the_attempts_of_its_call_and_not_a_retried_run(app):
    options = {"retry_on": Busy, "fails_on": Declined, "retries": 1, "backoff": 0}
    pay = scripted(app.effect, "pay", Busy(), Declined(), "receipt", approval=FINANCE, **options)

    @app.workflow
    async def settle(ctx):
        return await pay()

    run = await app.start(settle, by="sam")
    await decide(app, run)
    await reaches(app, run, "failed")
    await app.runs.retry(run.id)
    await pending(app, run)
    assert len(pay.calls) == 2
    await decide(app, run)
    assert await outcome(run) == "receipt"


async def test_erasure_leaves_who_decided_and_nothing_of_what_or_why(app, db):
    register_payments(app, Approval(summary=lambda amount: f"zq-summary {amount}"))
    run = await app.start("in_turn", ["zq-argument"], by="sam")
    await decide(app, run, approved=False, reason="zq-reason")
    await outcome(run)
    marks = ["zq-summary", "zq-argument", "zq-reason"]
    assert traces(db, marks) == set(marks)
    await app.runs.erase(run.id, by="dana", reason="asked")
    await until(lambda: not traces(db, marks))  # the worker's reads can put clearing the file off
    call = await only_call(app, run)
    assert (call.status, (await app.tasks.get(call.task_id)).decision.by) == ("failed", "ann")
