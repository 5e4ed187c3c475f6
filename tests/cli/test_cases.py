from decimal import Decimal

from casework import Actor, App, Context, current_call

from support import reaches


async def test_a_case_is_opened_found_changed_and_closed(cli):
    case = (await cli("cases", "open", "claim", "claim=007")).text.strip()
    assert (await cli("cases", "open", "claim", "claim=007", "--json")).json["opened"] is False
    assert (await cli("cases", "find", "claim=007")).rows == [[case]]
    write = ("cases", "put-state", case, "--state", "[1]", "--version", "0")
    assert (await cli(*write)).text == "1\n"
    assert "is at version 1" in (await cli(*write)).error
    assert (await cli("cases", "set-status", case, "escalated")).rows == [[case, "escalated"]]
    assert (await cli("cases", "list", "--status", "escalated")).rows[0][-1] == "claim=007"
    assert (await cli("cases", "census")).rows[0] == ["open", "1"]
    assert (await cli("cases", "close", case)).rows == [[case, "closed"]]
    assert "claim=007" in (await cli("cases", "find", "claim=007")).error


async def test_an_exported_case_is_restored_whole(cli, app, folder):
    case = (await app.cases.open("claim", {"claim": "1"})).case.id
    await app.cases.put_state(case, {"sum": Decimal("19.90"), "by": "Zoë"}, version=0)
    await app.deadlines.add(case, "answer", 60)
    (folder / "scan").write_bytes(bytes(range(256)))
    digest = (await cli("cases", "attach", case, "scan")).text.strip()
    (folder / "case.json").write_text((await cli("cases", "export", case)).text, "utf-16")
    assert (await cli("cases", "restore", "case.json", "--tenant", "b")).rows == [[case]]
    assert await app.for_tenant("b").cases.export(case) == await app.cases.export(case)
    saved = await cli("cases", "attachments", case, "--save", "out", "--tenant", "b")
    assert saved.rows == [[digest]]
    assert (folder / "out" / digest).read_bytes() == bytes(range(256))
    assert "already exists" in (await cli("cases", "restore", "case.json")).error
    assert "is not what" in (await cli("cases", "restore", "scan")).error


async def test_a_run_is_started_in_a_case(cli, shop):
    case = (await shop.cases.open("claim")).case.id
    run = (await cli("start", "shop:app", "listen", "--case", case)).text.strip()
    assert (await shop.cases.get(case)).runs == (run,)


async def test_timelines_show_runs_events_tasks_deadlines_and_spend(cli, db):
    app = App(db)

    @app.step
    async def read():
        current_call().spend(Decimal("0.25"))

    @app.workflow
    async def handle(ctx: Context):
        await read()
        await ctx.deadlines.add(ctx.case_id, "answer", 3600)
        await ctx.wait_for("goods")
        await ctx.ask("Pay [bold]\x1b[2J?", proposal=10)
        await ctx.deadlines.meet(ctx.case_id, "answer")
        await ctx.wait_for_deadline(ctx.case_id, "answer")
        await ctx.events.send("paid", payload=8)

    async with app, app.worker():
        case = (await app.cases.open("claim")).case.id
        await app.events.send("goods", payload=3)
        run = await app.start(handle, case=case, by="bob")
        await reaches(app, run, "waiting", "task")
        [task] = await app.tasks.list()
        await app.tasks.decide(task.id, Actor("ann"), approved=True, reason="fine", amendment=8)
        await run.result()
    moments = (await cli("cases", "show", case, "--json")).json["timeline"]
    assert [(each["kind"], each["what"].partition(":")[0]) for each in moments] == [
        ("case", "opened"),
        ("run", "handle started by bob"),
        ("event", "goods received by handle"),
        ("task", "asked"),
        ("task", "approved by ann"),
        ("deadline", "answer met"),
        ("event", "paid sent by handle"),
        ("run", "handle completed"),
    ]
    for terminal in (True, False):
        assert (
            "asked: Pay [bold]\\x1b[2J?"
            in (await cli("cases", "show", case, terminal=terminal)).text
        )
        shown = (await cli("runs", "show", run.id, terminal=terminal)).text
        for part in (
            "0.25",
            f"task {task.id}",
            "approved by ann: fine",
            "amended to 8",
            "met, due",
        ):
            assert part in shown
