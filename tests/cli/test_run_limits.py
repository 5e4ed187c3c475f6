import json
import shlex
from decimal import Decimal

import pytest

from casework import Limits, current_call

from support import reaches, until
from support.governed import outcome, register_payments, register_spender


def words(line):
    return shlex.split(line)[1:]


async def test_start_takes_limits_a_name_and_a_priority(cli, shop):
    start = ("start", "shop:app", "listen", "--exclusive", "desk", "--json")
    limits = ["spend=2.50", "attempts = 7", "ceiling=read_only", "deadline=2h"]
    first = (await cli(*start, "--priority", -3, *(f"--limits={each}" for each in limits))).json
    assert (first["exclusive"], first["priority"]) == ("desk", -3)
    shown = dict((await cli("runs", "limits", first["id"])).rows)
    assert (shown["spend"], shown["attempts"], shown["ceiling"]) == ("2.50", "7", "read_only")
    assert (await cli("runs", "limits", first["id"], "--json")).json["tree_spend"] is None

    later = ("--old", shown["deadline"], "--new", "2200-01-01T00:00Z")
    assert (await cli("runs", "raise-limit", first["id"], "deadline", *later)).text
    assert (await shop.runs.limits(first["id"])).deadline.year == 2200

    assert first["id"] in (await cli(*start)).error
    second = (await cli(*start, "--replace", "--subject", "ada")).json
    assert (await shop.runs.get(first["id"])).status == "cancelled"
    assert (await shop.erase_subject("ada", cancel_live=True)).runs == (second["id"],)


async def test_a_mistaken_limit_is_named_and_starts_nothing(casework, folder):
    for mistake, said in {
        "--limits spend": "spend=2.50",
        "--limits cost=1": "tree_spend",
        "--limits spend=1,5": "such as 2.50",
        "--limits spend=NaN": "at least 0",
        "--limits attempts=1.5": "such as 1000",
        "--limits deadline=soon": "not an instant",
        "--limits depth=1 --limits depth=2": "twice",
        "--replace": "--exclusive",
    }.items():
        assert said in (await casework("start", "shop:app", "listen", *mistake.split())).error
    assert not (folder / "casework.db").exists()


@pytest.mark.usefixtures("worker")
async def test_show_prints_the_command_that_lifts_a_limit_where_it_was_set(cli, casework, shop):
    register_spender(shop)

    @shop.workflow
    async def team(ctx):
        return await ctx.child("thinker", [1, 1, 1], limits=Limits(attempts=2))

    run = await shop.start(team, limits=Limits(tree_spend=Decimal("0.8")))
    [child] = await until(lambda: shop.runs.list(status="paused"))
    line = (await cli("runs", "show", child.id, terminal=True)).text.splitlines()[-1]
    assert words(line)[:4] == ["runs", "raise-limit", run.id, "tree_spend"]
    assert (await casework(*words(line)[:-1], "9")).text
    assert "is 9, not 0.8" in (await casework(*words(line))).error

    await reaches(shop, child, "paused", "attempts")
    [line] = (await cli("runs", "show", child.id, "--json")).json["raises"]
    assert (await casework(*words(line))).text
    assert await outcome(run) == 3
    shown = (await cli("runs", "show", run.id)).rows
    assert ["tree_spend from 0.8 to 9"] in [row[4:] for row in shown]


async def test_grants_are_given_listed_used_and_revoked(cli, app):
    paid = register_payments(app)
    run = await app.start("in_turn", [10, 10], by="sam")
    grant = ("runs", "grant", run.id, "pay", "--role", "finance", "--actor")
    assert "second person" in (await cli(*grant, "sam")).error
    assert "either" in (await cli(*grant, "ann", "--uses", 2, "--unlimited")).error
    assert (await cli(*grant, "ann", "--unlimited", "--expires-at", "1d")).text == "1\n"
    assert (await cli(*grant, "bob", "--arguments", '{"amount": 10}', "--json")).json["uses"] == 1
    assert (await cli("runs", "revoke", run.id, 1)).text
    async with app.worker():
        await reaches(app, run, "waiting", "approve")
    assert paid == [10]
    revoked, used = (await cli("runs", "grants", run.id)).rows
    assert revoked[:5] + revoked[6:] == ["1", "pay", "ann", "0", "any", "revoked", ""]
    assert used == ["2", "pay", "bob", "1", "1", "", "", '{"amount": 10}']
    assert len((await cli("runs", "grants", run.id, "--json")).json["items"]) == 2


@pytest.mark.usefixtures("worker")
async def test_decisions_and_emitted_values_are_printed_as_text(cli, shop):
    nasty = "a\tb\n\x1b[31m[bold]"

    @shop.step
    async def write():
        current_call().emit(nasty)
        current_call().emit({"n": 2})

    @shop.workflow
    async def letter(ctx):
        await write()
        await ctx.record("tone", nasty)

    run = await shop.start(letter)
    assert (await cli("runs", "stream", run.id)).rows == [
        ["1", "1", "1", json.dumps(nasty)],
        ["2", "1", "1", '{"n": 2}'],
    ]
    assert (await cli("runs", "stream", run.id, "--after", 1, "--json")).json["value"] == {"n": 2}
    [row] = (await cli("runs", "decisions", run.id)).rows
    assert row[1:] == ["2", "tone", json.dumps(nasty)]
    assert json.dumps(nasty) in (await cli("runs", "decisions", run.id, terminal=True)).text
