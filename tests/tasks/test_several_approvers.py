import asyncio
from dataclasses import dataclass

import pytest

from casework import Actor, Approval, Conflict, Context, Excluded, Invalid, NotPending
from casework.http import asgi
from casework.tasks import store

from support import until
from support.api import bearer, client

ANN, BOB, CAT, SAM = (Actor(name, ["finance"]) for name in ("ann", "bob", "cat", "sam"))


@dataclass
class Payment:
    account: str
    amount: int


async def asked(app):
    return (await until(lambda: app.tasks.list())).items[0]


async def test_an_amendment_voids_earlier_approvals_and_the_run_gets_what_all_have_seen(app):
    @app.workflow
    async def pay(ctx: Context):
        decision = await ctx.ask("Pay?", proposal=Payment("DE89", 100), count=2)
        return decision.proposal.account, decision.proposal.amount, decision.approvers

    decide = app.tasks.decide
    async with app.worker():
        run = await app.start(pay, by="sam")
        task = await asked(app)
        with pytest.raises(Excluded):
            await decide(task.id, SAM, approved=True)
        await app.tasks.claim(task.id, ANN)
        for _ in range(2):  # one person counts once
            now = await decide(task.id, ANN, approved=True)
            assert (now.state, now.holder, now.approvers) == ("open", None, ("ann",))
        assert not (await app.tasks.list(actor=ANN)).items
        with pytest.raises(Conflict, match="has approved"):
            await app.tasks.claim(task.id, ANN)
        for _ in range(2):
            now = await decide(task.id, BOB, approved=True, amendment={"amount": 80}, revision=0)
            assert (now.approvers, now.proposal["amount"], now.revision) == (("bob",), 80, 1)
        assert (await app.tasks.list(actor=ANN)).items
        for stale in ({"revision": 0}, {}):
            with pytest.raises(Conflict, match="read it again"):
                await decide(task.id, CAT, approved=True, **stale)
        await decide(task.id, CAT, approved=True, amendment={"account": "FR14"}, revision=1)
        done = await decide(task.id, ANN, approved=True, amendment={"amount": 80}, revision=2)
        assert await run.result() == ("FR14", 80, ("cat", "ann"))
    assert await decide(task.id, ANN, approved=True) == done
    with pytest.raises(NotPending):
        await decide(task.id, BOB, approved=True)
    with pytest.raises(NotPending):
        await decide(task.id, ANN, approved=True, amendment={"amount": 1})
    actions = [each.action for each in await app.tasks.history(task.id)]
    assert actions == ["opened", "claimed", "endorsed", "amended", "amended", "approved"]


async def test_one_denial_ends_it_and_an_amended_task_never_proceeds_unattended(app, clock):
    task = await app.tasks.open("Pay?", count=3)
    await app.tasks.decide(task.id, ANN, approved=True)
    decision = (await app.tasks.decide(task.id, ANN, approved=False)).decision
    assert (decision.approved, decision.approvers) == (False, ())
    with pytest.raises(NotPending):
        await app.tasks.decide(task.id, ANN, approved=True)

    expiry = {"due": 60, "on_expiry": "proceed", "unattended": True}
    task = await app.tasks.open("Pay?", proposal=100, count=2, **expiry)
    await app.tasks.decide(task.id, ANN, approved=True, amendment=1)
    clock.advance(seconds=60)
    assert not (await app.tasks.get(task.id)).decision.approved


async def test_of_many_who_race_exactly_as_many_count_as_are_needed(app):
    task = await app.tasks.open("Pay?", count=3)
    racing = (app.tasks.decide(task.id, Actor(f"p{n}"), approved=True) for n in range(8))
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    counted = {f"p{n}" for n, each in enumerate(outcomes) if not isinstance(each, NotPending)}
    assert len(counted) == 3
    assert set((await app.tasks.get(task.id)).decision.approvers) == counted


async def test_an_effect_waits_for_all_its_approvers_whatever_was_granted(app):
    approval = Approval(roles=["finance"], count=2, evidence=lambda amount: {"large": amount > 50})

    @app.effect(approval=approval)
    def refund(order: str, amount: int) -> str:
        return "refunded"

    @app.workflow
    async def support(ctx: Context) -> str:
        return await refund("A-1", 100)

    run = await app.start(support, by="sam")
    await app.runs.grant(run.id, refund, ANN)
    async with app.worker():
        task = await asked(app)
        assert (task.count, task.evidence) == (2, {"large": True})
        await app.tasks.decide(task.id, ANN, approved=True)
        assert not (await app.runs.history(run.id))[0].attempts
        await app.tasks.decide(task.id, BOB, approved=True)
        assert await run.result() == "refunded"
    assert (await app.runs.history(run.id))[0].approved_by == "ann, bob"


async def test_a_task_that_is_not_amendable_refuses_a_change_and_bad_options_are_refused(app):
    task = await app.tasks.open("Pay?", proposal=100, amendable=False)
    with pytest.raises(Invalid, match="not amendable"):
        await app.tasks.decide(task.id, ANN, approved=True, amendment=1)
    assert (await app.tasks.decide(task.id, ANN, approved=True)).decision.approvers == ("ann",)
    for options in ({"count": 0}, {"count": "2"}, {"amendable": "no"}):
        with pytest.raises(Invalid):
            await app.tasks.open("Pay?", **options)
    for options in ({"count": 0}, {"evidence": object()}):
        with pytest.raises(Invalid):
            Approval(**options)


async def test_a_refused_amendment_voids_all_approvals(app):
    task = await app.tasks.open("Pay?", proposal=100, count=2)
    await app.tasks.decide(task.id, ANN, approved=True, amendment=80)
    await app.tasks.decide(task.id, BOB, approved=True, revision=1)
    await app._session.change(lambda tx, scope: store.reopen(tx, scope, task.id, "too little"))
    now = await app.tasks.decide(task.id, BOB, approved=True, revision=2)
    assert (now.state, now.proposal, now.approvers) == ("open", 100, ("bob",))


async def test_several_approve_over_http(app):
    async with client(asgi(app)) as api:

        async def post(name, path, **body):
            token = await app.tokens.create(Actor(name), scopes=["start", "decide"])
            return await api.post(f"/v1/tasks{path}", json=body, headers=bearer(token))

        task = (await post("sam", "", summary="Pay?", proposal=100, count=2)).json()
        path = f"/{task['id']}/decision"
        first = (await post("ann", path, approved=True, amendment=80)).json()
        assert (first["approvers"], first["revision"]) == (["ann"], 1)
        assert (await post("bob", path, approved=True, revision=0)).status_code == 409
        last = (await post("cat", path, approved=True, revision=1)).json()
    assert last["decision"]["approvers"] == ["ann", "cat"]
