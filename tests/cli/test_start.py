from decimal import Decimal

import pytest


async def test_start_prints_the_id_of_a_run_with_what_was_given(cli, shop):
    done = await cli("start", "shop:app", "listen", "--key", "K", "--label", "L", "--by", "bob")
    run = await shop.runs.get(done.text.removesuffix("\n"))
    assert (run.workflow, run.key, run.label, run.started_by) == ("listen", "K", "L", "bob")


async def test_a_key_gives_the_same_run_and_refuses_another_input(cli):
    start = ("start", "shop:app", "echo", "--key", "K", "--json", "--input")
    first, second = (await cli(*start, "1")).json, (await cli(*start, "1")).json
    assert (first["created"], second["created"], second["id"]) == (True, False, first["id"])
    assert first["id"] in (await cli(*start, "2")).error


async def test_wait_prints_the_result_alone(cli, worker):
    given = '{"text": "123", "items": [1, 1.5, null, true]}'
    done = await cli("start", "shop:app", "echo", "--input", given, "--wait")
    assert (done.text, done.err) == (given + "\n", "")


@pytest.mark.parametrize("amount", ["19.90", "12345678901234567.891"])
async def test_an_amount_keeps_its_digits_from_input_to_result(cli, shop, worker, amount):
    given = f'{{"number": "7", "amount": {amount}, "rate": 0.50}}'
    run = (await cli("start", "shop:app", "bill", "--input", given, "--wait", "--json")).json
    assert run["status"] == "completed"
    assert run["result"] == {"number": "7", "amount": amount, "rate": 0.5}
    assert (await shop.runs.result(run["id"])).amount.as_tuple() == Decimal(amount).as_tuple()


@pytest.mark.parametrize(
    ("workflow", "cause"), [("fail", "ValueError: no"), ("settle", "needs repair")]
)
async def test_wait_fails_when_the_run_gives_no_result(cli, worker, workflow, cause):
    assert cause in (await cli("start", "shop:app", workflow, "--input", '"no"', "--wait")).error


async def test_a_timeout_says_why_the_run_is_not_moving_and_leaves_it(cli, shop):
    done = await cli("start", "shop:app", "listen", "--wait", "--timeout", "0")
    (run,) = await shop.runs.list(status="queued")
    assert run.id in done.error
    assert "no worker has this workflow" in done.error


async def test_a_refused_start_stores_nothing(cli, shop):
    for arguments, cause in [
        (["nope"], "no workflow 'nope'"),
        (["bill", "--input", '{"number": "7"}'], "amount: Field required"),
        (["echo", "--input", "{'a': 1}"], "double quotes"),
        (["echo", "--timeout", "5"], "--timeout needs --wait"),
        (["echo", "--wait", "--timeout", "-5"], "not a duration"),
        (["echo", "--wait", "--timeout", "999999999d"], "1,000 years"),
        (["echo", "--key", " "], "blank"),
    ]:
        assert cause in (await cli("start", "shop:app", *arguments)).error
    assert not await shop.runs.list()
