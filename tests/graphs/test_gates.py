from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr, field_validator

from casework import Actor, Excluded, Invalid
from casework.codec import values
from casework.db.schema import MIGRATIONS

from support import PATIENCE, is_postgres, sql, until
from support.graphs import BOB, graph

SAM = Actor("sam", roles=["finance"])
AMENDABLE = {"approval": {"amendable": True}}
AT_MOST_100 = {"type": "object", "properties": {"amount": {"maximum": 100}}}


async def test_whoever_started_a_graph_or_its_caller_cannot_approve_but_can_answer(app, bank):
    await app.graphs.deploy(graph({"a": {"approval": {"exclude": ["eve"]}}}, name="inner"))
    run = await bank.start(graph({"q": {"input": {}}, "c": {"call": "inner"}}, "q>c"), by="sam")
    await app.tasks.decide((await bank.question(run)).id, SAM, approved=True, amendment=7)
    [task] = await until(app.tasks.list)
    assert task.exclude == ("eve", "sam")
    with pytest.raises(Excluded):
        await app.tasks.decide(task.id, SAM, approved=True)
    await app.tasks.decide(task.id, BOB, approved=True)
    assert await run.result(PATIENCE) == 7


async def test_an_approval_cannot_be_amended_unless_it_says_so(bank, rebuilt):
    run = await bank.start(graph({"a": {"approval": {}}, "b": AMENDABLE}, "a>b"), 140)
    with pytest.raises(Invalid, match="not amendable"):
        await bank.decide(run, amendment=90_000)
    assert not (await bank.decide(run)).amendable
    assert (await bank.decide(run, amendment=120)).amendable
    assert await run.result(PATIENCE) == 120


async def test_a_gate_checks_its_output_before_it_accepts(bank):
    run = await bank.start(graph({"a": AMENDABLE | {"output": AT_MOST_100}}), {"amount": 500})
    for amendment in ({"amount": 101}, None):
        with pytest.raises(Invalid, match="maximum of 100"):
            await bank.decide(run, amendment=amendment)
    await bank.decide(run, amendment={"amount": 50})
    assert await run.result(PATIENCE) == {"amount": 50}


async def test_a_model_is_amended_as_a_model_and_keeps_its_secret(app, bank, rebuilt):
    class Refund(BaseModel):
        cents: int
        fee: Decimal
        card: SecretStr

        @field_validator("cents")
        @classmethod
        def from_euros(cls, euros):
            if euros < 0:
                raise ValueError("it is negative")
            return euros * 100

    @app.step
    async def draft() -> Refund:
        return Refund(cents=12, fee="0.10", card="4242-x")

    @app.effect
    async def refund(refund: Refund):
        return [refund.cents, refund.fee, refund.card.get_secret_value() == "4242-x"]

    nodes = {"d": "draft", "a": AMENDABLE, "r": "refund", "q": {"input": {}}}
    run = await bank.start(graph(nodes, "d>a", "a>r", "d>q"))
    await until(lambda: two_tasks(app))
    tasks = {task.kind: task for task in await app.tasks.list()}
    approval, question = tasks["approval"].id, tasks["input"].id
    with pytest.raises(Invalid, match="it is negative"):
        await app.tasks.decide(approval, BOB, approved=True, amendment={"cents": -1})
    amendment = {"cents": 800, "card": "**********"}
    await app.tasks.decide(approval, BOB, approved=True, amendment=amendment)
    await app.tasks.decide(question, BOB, approved=True, amendment=1)
    assert await run.result(PATIENCE) == {"r": [800, Decimal("0.10"), True], "q": 1}
    shown = [tasks, await app.runs.history(run.id), await app.graphs.of_run(run.id)]
    assert "4242-x" not in repr(shown) + values.to_json(shown)


async def two_tasks(app):
    return await app.tasks.backlog() == 2


async def test_migrating_protects_an_approval_that_was_already_waiting(app, db, bank):
    run = await bank.start(graph({"a": {"approval": {"exclude": ["eve"]}}}), 140, by="sam")
    task = await bank.question(run)
    other = await app.tasks.open("Pay?", proposal=1)
    as_it_was = '{"roles": [], "exclude": ["eve"], "escalate_to": []}'
    sql(db, "UPDATE tasks SET amendable = 1, audience = ?", as_it_was)
    await app.tasks.claim(task.id, SAM)
    for name in ("amendable", "starters.postgres" if is_postgres(db) else "starters.sqlite"):
        for statement in (MIGRATIONS / "0002" / f"{name}.sql").read_text("utf-8").split(";"):
            if "UPDATE tasks" in statement:
                sql(db, statement)
    task, other = await app.tasks.get(task.id), await app.tasks.get(other.id)
    assert (task.exclude, task.amendable, task.holder) == (("eve", "sam"), False, None)
    assert (other.exclude, other.amendable) == (("eve",), True)
    await bank.decide(run)
    assert await run.result(PATIENCE) == 140


async def test_an_approval_with_a_count_waits_for_that_many_people(app, bank):
    run = await bank.start(graph({"a": {"approval": {"count": 2, "amendable": True}}}), 140)
    task = await bank.question(run)
    assert (await app.tasks.decide(task.id, BOB, approved=True, amendment=120)).state == "open"
    await app.tasks.decide(task.id, SAM, approved=True, revision=1)
    assert await run.result(PATIENCE) == 120
