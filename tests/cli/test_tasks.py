from pydantic import SecretStr

from support import PATIENCE, until

ANN, BOB, EVE = (("--actor", name, "--role", "finance") for name in ("ann", "bob", "eve"))


async def test_a_task_passes_between_people_and_is_decided(cli):
    opening = ("tasks", "open", "Pay?", "--proposal", "10", "--role", "finance", "--exclude", "eve")
    task = (await cli(*opening)).text.strip()
    assert (await cli("tasks", "list", *EVE)).rows == []
    assert (await cli("tasks", "list", *ANN)).rows == [[task, "open", "normal", "", "", "Pay?"]]
    assert "second person" in (await cli("tasks", "decide", task, "approve", *EVE)).error
    assert "roles finance" in (await cli("tasks", "claim", task, "--actor", "ann")).error
    assert (await cli("tasks", "claim", task, *ANN)).rows == [[task, "claimed", "ann"]]
    assert (await cli("tasks", "take-over", task, *BOB, "--holder", "ann")).rows[0][2] == "bob"
    assert (await cli("tasks", "release", task, *BOB)).rows[0][1] == "open"
    assert (await cli("tasks", "backlog")).text == "1\n"
    denial = await cli("tasks", "decide", task, "deny", *ANN, "--reason", "no", "--amendment", "8")
    assert denial.rows == [[task, "decided", "denied by ann"]]
    shown = (await cli("tasks", "show", task)).rows
    assert all(row in shown for row in (["reason", "no"], ["amendment", "8"]))
    assert shown[-3][1:] == ["taken_over", "bob", "ann"]


async def test_an_overdue_task_escalates_and_can_be_cancelled(cli):
    opening = ("tasks", "open", "Pay?", "--role", "finance", "--escalate-to", "head")
    assert "needs --due" in (await cli(*opening)).error
    task = (await cli(*opening, "--due", "2020-01-01T00:00Z")).text.strip()
    assert (await cli("tasks", "list", "--actor", "x", "--role", "head")).rows[0][1] == "escalated"
    assert (await cli("tasks", "cancel", task, "--by", "ann", "--json")).json[
        "state"
    ] == "cancelled"
    assert (await cli("tasks", "backlog", "--json")).json == {"count": 0}


async def test_a_secret_is_masked_and_its_mask_does_not_replace_it(app, cli):
    @app.workflow
    async def ask(ctx, pin: SecretStr) -> bool:
        decision = await ctx.ask("Pay?", proposal={"pin": pin, "amount": 9})
        return decision.proposal == {"pin": pin, "amount": 8}

    async with app.worker():
        run = await app.start(ask, SecretStr("tulip4417"))
        [task] = await until(app.tasks.list)
        amendment = '{"pin": "**********", "amount": 8}'
        await cli("tasks", "decide", task.id, "approve", *ANN, "--amendment", amendment)
        assert await run.result(PATIENCE) is True
    for noun, id in (("runs", run.id), ("tasks", task.id)):
        for options in ((), ("--json",)):
            shown = (await cli(noun, "show", id, *options)).text
            assert ("**********" in shown, "tulip4417" in shown) == (True, False)


async def test_a_task_for_two_shows_who_has_approved(cli):
    opening = ("tasks", "open", "Pay?", "--proposal", "10", "--count", "2", "--no-amendable")
    task = (await cli(*opening)).text.strip()
    approve = ("tasks", "decide", task, "approve")
    assert "not amendable" in (await cli(*approve, *ANN, "--amendment", "8")).error
    assert (await cli(*approve, *ANN)).rows == [[task, "open", "1 of 2: ann"]]
    assert "read it again" in (await cli(*approve, *BOB, "--revision", "1")).error
    assert (await cli(*approve, *BOB)).rows == [[task, "decided", "approved by ann, bob"]]
