"""From `runs show` to a repaired run, by the commands that it prints."""

import shlex

import pytest

from casework import RunFailed

from support import reaches, until
from support.scenes import scripted


def printed(done, verdict):
    lines = [line.strip() for line in done.text.splitlines() if "casework runs repair" in line]
    return [line for line in lines if line.split()[4] == verdict]


@pytest.mark.parametrize("terminal", [False, True])
async def test_a_doubt_shows_its_effect_arguments_and_key(cli, shop, doubted, terminal):
    done = await cli("runs", "show", doubted.id, terminal=terminal)
    key = (await shop.runs.history(doubted.id))[-1].key
    expected = f'Call 3 is in doubt effect pay arguments {{"text": "INV-7"}} key {key}'
    assert expected in " ".join(done.text.split())
    assert printed(done, "succeeded")[0].endswith("--result null")  # not wrapped


@pytest.mark.slow
async def test_the_printed_command_repairs_the_run_in_a_shell(cli, shell, shop, worker):
    tenant = "it's $HOME; `x`\n\x1b[31m"
    theirs = shop.for_tenant(tenant)
    run = await reaches(theirs, await theirs.start("settle", "x"), "needs_repair")
    (line,) = printed(await cli("runs", "show", run.id, "--tenant", tenant), "retry")
    assert (await shell(line)).text
    assert (await theirs.runs.result(run.id)).number == "second try"


@pytest.mark.slow
async def test_the_printed_command_names_a_database_that_came_from_the_variable(
    casework, db, doubted, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("CASEWORK_DB", db)
        (line,) = printed(await casework("runs", "show", doubted.id), "cancel")
    assert (await casework(*shlex.split(line)[1:])).rows[0][:2] == [doubted.id, "cancelled"]


async def test_the_json_holds_the_same_commands(cli, casework, shop, doubted):
    (repair,) = (await cli("runs", "show", doubted.id, "--json")).json["repairs"]
    line = repair["commands"]["failed"]
    assert [line] == printed(await cli("runs", "show", doubted.id), "failed")
    assert (await casework(*shlex.split(line)[1:])).text
    with pytest.raises(RunFailed, match="CallFailed"):
        await shop.runs.result(doubted.id)


async def test_each_of_several_doubts_has_its_own_command(cli, casework, shop, worker):
    run = await shop.start("notify_both")

    async def both_in_doubt():
        return ((await shop.runs.get(run.id)).reason or "").count("is in doubt:") == 2

    await until(both_in_doubt)
    assert "name one" in (await cli("runs", "repair", run.id, "retry", "--reason", "r")).error
    first, second = printed(await cli("runs", "show", run.id), "succeeded")
    assert (await casework(*shlex.split(first)[1:])).rows[0][1] == "needs_repair"
    assert (await casework(*shlex.split(second)[1:])).text
    assert await run.result() is None


async def test_a_result_is_checked_without_the_app(cli, shop, doubted):
    repair = ("runs", "repair", doubted.id, "succeeded", "--reason", "seen", "--result")
    assert "does not fit" in (await cli(*repair, "null")).error
    assert "does not fit" in (await cli(*repair, '{"number": 7}')).error
    assert (await cli(*repair, '{"number": "R-7"}')).text
    assert (await shop.runs.result(doubted.id)).number == "R-7"
    assert "already repaired" in (await cli(*repair, '{"number": "R-8"}')).error


async def test_a_fraction_with_a_trailing_zero_fits_a_float(cli, shop):
    @shop.effect
    async def weigh() -> float:
        raise ConnectionError

    @shop.workflow
    async def ship(ctx):
        return await weigh()

    async with shop.worker():
        run = await reaches(shop, await shop.start(ship), "needs_repair")
        done = await cli("runs", "repair", run.id, "succeeded", "--reason", "r", "--result", "2.50")
        assert done.text
        assert repr(await shop.runs.result(run.id)) == "2.5"


async def test_a_printed_command_is_refused_once_the_next_attempt_is_in_doubt(cli, casework, shop):
    pay = scripted(shop.effect, "wire", ConnectionError("no answer"))

    @shop.workflow
    async def transfer(ctx):
        await pay()

    async with shop.worker():
        run = await reaches(shop, await shop.start(transfer), "needs_repair")
        (old,) = printed(await cli("runs", "show", run.id), "retry")
        assert "--call 1 --attempt 1 --doubt " in old
        assert (await casework(*shlex.split(old)[1:])).text
        await reaches(shop, run, "needs_repair")
    assert "now in doubt about attempt 2" in (await casework(*shlex.split(old)[1:])).error
    (new,) = printed(await cli("runs", "show", run.id), "failed")
    assert (await casework(*shlex.split(new)[1:])).text
    assert len(pay.calls) == 2
