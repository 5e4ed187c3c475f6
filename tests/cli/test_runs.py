import pytest

from support import reaches, sql


async def test_a_pipe_gets_one_whole_line_a_run(cli, shop):
    run = await shop.start("listen", key="k" * 500, label="a label")
    ((id, workflow, status, _, key, label, reason),) = (await cli("runs", "list")).rows
    assert (id, workflow, status, key, label) == (run.id, "listen", "queued", "k" * 500, "a label")
    assert reason.startswith("no worker has this workflow")


async def test_a_terminal_gets_a_table_that_fits_and_cuts_nothing(cli, shop):
    run = await shop.start("listen", key="Q" * 500, label="字" * 100)
    text = (await cli("runs", "list", terminal=True)).text
    header, row, *_ = lines = text.splitlines()
    assert header.split() == ["id", "workflow", "status", "updated"]
    assert row.split()[:3] == [run.id, "listen", "queued"]
    assert (text.count("Q"), text.count("字")) == (500, 100)
    assert max(len(line) + line.count("字") for line in lines) <= 80
    assert (await cli("runs", "list", "--status", "failed", terminal=True)).text == "No runs.\n"


async def test_each_filter_narrows_the_list(cli, shop, doubted):
    (child,) = await shop.runs.list(parent=doubted.id)
    for options, expected in [
        ("", [child, doubted]),
        ("--order updated", [doubted, child]),
        ("--status needs_attention", [doubted]),
        ("--workflow echo", [child]),
        (f"--parent {doubted.id}", [child]),
        (f"--ancestor {doubted.id}", [child]),
        ("--search inv-7", [doubted]),
        ("--case 1", []),
        ("--tenant acme", []),
    ]:
        rows = (await cli("runs", "list", *options.split())).rows
        assert [row[0] for row in rows] == [run.id for run in expected], options


async def test_a_full_page_says_how_to_go_on(cli, shop):
    older, newer = await shop.start("listen"), await shop.start("listen")
    first = await cli("runs", "list", "--limit", 1)
    assert [row[0] for row in first.rows] == [newer.id]
    rest = (await cli("runs", "list", "--after", first.err.split()[-1], "--json")).json
    assert ([run["id"] for run in rest["items"]], rest["next"]) == ([older.id], None)


async def test_steering_is_recorded_with_who_and_why(cli, shop):
    run = await shop.start("listen")
    for action, status in [("pause", "paused"), ("resume", "queued")]:
        done = await cli("runs", action, run.id, "--by", "bob", "--reason", f"to {action}")
        assert done.rows[0][:2] == [run.id, status]
    done = await cli("runs", "cancel", run.id, "--force", "--by", "eve", "--json")
    assert done.json["status"] == "cancelled"
    assert [(i.action, i.by, i.reason, i.force) for i in await shop.runs.interventions(run.id)] == [
        ("pause", "bob", "to pause", False),
        ("resume", "bob", "to resume", False),
        ("cancel", "eve", None, True),
    ]
    assert "forced cancel by eve" in (await cli("runs", "show", run.id)).text


async def test_another_tenants_run_is_unknown_to_every_command(cli, shop):
    run = await shop.for_tenant("acme").start("listen")
    for action in ("show", "pause", "resume", "cancel", "verify"):
        assert run.id in (await cli("runs", action, run.id)).error
        assert (await cli("runs", action, run.id, "--tenant", "acme")).text


async def test_verify_prints_the_head_or_fails_on_damage(cli, shop, worker, db):
    run = await shop.start("echo", 1)
    await run.result()
    assert (await cli("runs", "verify", run.id)).text == await shop.runs.verify(run.id) + "\n"
    sql(db, "UPDATE journal SET at = at + 1")
    assert run.id in (await cli("runs", "verify", run.id)).error


async def test_a_damaged_run_still_shows_its_status(cli, shop, db):
    run = await shop.start("listen")
    sql(db, "DELETE FROM journal")
    done = await cli("runs", "show", run.id)
    assert (done.status, len(done.err.splitlines())) == (1, 1)
    assert "status\tqueued" in done.out


@pytest.mark.parametrize("terminal", [False, True])
async def test_the_timeline_tells_what_happened_in_order(cli, shop, doubted, terminal):
    await shop.runs.repair(doubted.id, "retry", by="bob", reason="the bank has nothing")
    await reaches(shop, doubted, "completed")
    (child,) = await shop.runs.list(parent=doubted.id)
    rest = " ".join((await cli("runs", "show", doubted.id, terminal=terminal)).text.split())
    for expected in [
        "status completed",
        "started by alice",
        "1 succeeded step flaky",
        "failed: OSError: INV-7",
        'returned "INV-7"',
        "2 succeeded child echo",
        '3 succeeded effect pay given {"text": "INV-7"}',
        "doubt settled by repair",
        "3 repair as retry by bob the bank has nothing",
        'completed ended returned {"number": "second try"}',
        f"{child.id} echo completed",
    ]:
        assert expected in rest
        rest = rest.partition(expected)[2]
    assert "casework runs repair" not in rest


async def test_a_failed_run_shows_where_it_failed(cli, shop, worker):
    run = await reaches(shop, await shop.start("fail", "no stock"), "failed")
    text = (await cli("runs", "show", run.id)).text
    assert "reason\tValueError: no stock" in text
    assert "raise ValueError(message)" in text


async def test_only_a_terminal_gets_a_long_value_abridged(cli, shop, worker):
    run = await shop.start("echo", "Q" * 5000)
    await run.result()
    assert "Q" * 5000 in (await cli("runs", "show", run.id)).text
    for_people = (await cli("runs", "show", run.id, terminal=True)).text
    assert "(--json has all of it)" in " ".join(for_people.split())
    assert for_people.count("Q") < 300
