import asyncio
from datetime import timedelta
from decimal import Decimal

from casework import Limits, current_call
from casework.testing import harness

from support import reaches, sql, until
from support.browsing import add_payments, console_of, logged_in


def listed(page):
    return [link.removeprefix("/console/runs/") for link in page.links if "/runs/" in link]


async def test_the_overview_finds_each_kind_of_trouble_behind_many_waiting_runs(app, alice, clock):
    assert "No run has been started yet" in (await alice.open("/")).text
    _, settle = add_payments(app)

    @app.workflow
    async def ask(ctx):
        await ctx.ask("Pay?")

    async with app.worker():
        await reaches(app, await app.start(settle, "INV-7", label="Doubted"), "needs_repair")
        clock.advance(seconds=1)
        for run in await asyncio.gather(*(app.start(ask) for _ in range(51))):
            await reaches(app, run, "waiting")
    clock.advance(seconds=-2)
    await app.start(settle, "INV-8", label="Stranded")
    case = (await app.cases.open("claim", {"claim": "C-1"})).case
    await app.deadlines.add(case.id, "answer", timedelta(hours=1))
    await app.events.send("goods.received", {"order": "1"}, keep_for=1)
    clock.advance(days=1)
    await app.deadlines.sweep()
    text = (await alice.open("/")).text
    assert (
        "1 Runs to repair 0 Failed runs 1 Breaches 51 Tasks for you 2 Stalled runs 1 Dead" in text
    )
    for shown in ["Doubted", "Claim C-1", "51 tasks waiting", "Stranded", "no worker", "goods."]:
        assert shown in text


async def test_runs_are_searched_filtered_and_paged(app, alice):
    _, settle = add_payments(app)
    runs = await asyncio.gather(*(app.start(settle, "x", key=f"INV-{n}") for n in range(52)))
    first = await alice.open("/runs", status="queued")
    [following] = [each["href"] for each in first.all("a") if each.get("rel") == "next"]
    assert "status=queued" in following
    assert sorted(listed(first) + listed(await alice.open(following))) == sorted(r.id for r in runs)
    for name in (" INV-5 ", runs[5].id):
        assert listed(await alice.open("/runs", search=name)) == [runs[5].id]
    for query in ({"search": "inv-5"}, {"search": "INV-5", "partly": 1}):
        assert {*listed(await alice.open("/runs", **query))} == {runs[n].id for n in (5, 50, 51)}
    assert "No run matches" in (await alice.open("/runs", search="%")).text


async def test_calls_are_drawn_to_scale(app, db):
    @app.workflow
    async def nap(ctx):
        await ctx.sleep(timedelta(hours=1))
        await ctx.sleep(timedelta(hours=3))

    async with harness(app, db=db) as test:
        run = await app.start(nap)
        await test.advance(timedelta(hours=2))
        alice = await logged_in(console_of(app), app)

        async def bars():
            page = await alice.open(f"/runs/{run.id}")
            return [
                (float(bar["x"][:-1]), float(bar["width"][:-1])) for bar in page.all("rect", "bar")
            ]

        assert await bars() == [(0, 50), (50, 50)]
        await test.advance(timedelta(days=9))
        assert await bars() == [(0, 25), (25, 75)]


async def test_hiding_the_waiting_gives_the_scale_to_the_attempts(app, alice, clock):
    @app.step
    async def work(seconds: int):
        clock.advance(seconds=seconds)

    @app.workflow
    async def shift(ctx):
        await work(1)
        await ctx.wait_for("morning", {"day": "2"})
        await work(3)

    async with app.worker():
        run = await reaches(app, await app.start(shift), "waiting")
        clock.advance(days=1)
        await app.events.send("morning", {"day": "2"})
        await reaches(app, run, "completed")
    [hiding] = [link for link in (await alice.open(f"/runs/{run.id}")).links if "time=" in link]
    bars = (await alice.open(hiding)).all("rect", "bar")
    attempts = [(bar["x"], bar["width"]) for bar in bars if "behind" not in bar["class"]]
    assert attempts == [("0.0%", "25.0%"), ("25.0%", "75.0%")]


async def test_a_long_history_comes_in_pages_with_its_doubt_on_the_first(app, alice):
    pay, _ = add_payments(app)

    @app.step
    async def count(number: int) -> int:
        return number

    @app.workflow
    async def long(ctx):
        await asyncio.gather(*map(count, range(104)))
        await pay("INV-7", 900)

    async with app.worker():
        run = await reaches(app, await app.start(long), "needs_repair")
    page = await alice.open(f"/runs/{run.id}")
    assert (len(page.all("details", "call")), "repair" in page.actions) == (100, True)
    assert "Calls 101 to 105 of 105" in (await alice.open(f"/runs/{run.id}", after=100)).text
    assert "No calls here" in (await alice.open(f"/runs/{run.id}", after=900)).text


async def test_a_repair_shows_the_arguments_and_keeps_what_was_typed_until_it_fits(app, alice):
    _, settle = add_payments(app)
    async with app.worker():
        run = await app.start(settle, "INV-7")
        await reaches(app, run, "needs_repair")
        stale = page = await alice.open(f"/runs/{run.id}")
        for shown in ["invoice INV-7", "amount 900", "no answer about INV-7"]:
            assert shown in page.text
        for typed, told in [
            ({"reason": "Seen in the ledger"}, "choose what happened"),
            ({"verdict": "succeeded", "result": "R-9"}, "text needs double quotes"),
            ({"result": "9"}, "the result for pay"),
        ]:
            page = await alice.press(page, "repair", **typed)
            assert (page.status, told in page.text, "shell" in page.text) == (422, True, False)
        assert "Repaired." in (await alice.press(page, "repair", result='"R-9"')).text
        await reaches(app, run, "completed")
    assert await run.result() == "R-9"
    [repair] = await app.runs.interventions(run.id)
    assert (repair.by, repair.reason) == ("alice", "Seen in the ledger")
    page = await alice.press(stale, "repair", verdict="retry", reason="Not seen")
    assert (page.status, "already repaired as succeeded by alice" in page.text) == (409, True)


async def test_each_call_in_doubt_has_a_form_that_repairs_only_it(app, alice):
    pay, _ = add_payments(app)

    @app.workflow
    async def both(ctx):
        await asyncio.gather(pay("A", 1), pay("B", 2))

    async def both_in_doubt():
        return [call.status for call in await app.runs.history(run.id)] == ["in_doubt"] * 2

    async with app.worker():
        run = await app.start(both)
        await until(both_in_doubt)
    page = await alice.open(f"/runs/{run.id}")
    await alice.press(page, "repair", 1, verdict="failed", reason="Bounced")
    assert [call.status for call in await app.runs.history(run.id)] == ["in_doubt", "failed"]


async def test_pausing_resuming_retrying_and_cancelling_are_recorded_under_the_login(app, alice):
    broken = [True]

    @app.step
    async def fetch():
        if broken:
            raise LookupError("the register is down")

    @app.workflow
    async def check(ctx):
        await fetch()
        await ctx.wait_for("never")

    run = await app.start(check)
    page = await alice.press(await alice.open(f"/runs/{run.id}"), "pause", reason="Hold on")
    assert page.actions == ["resume", "raise_limit", "cancel", "hold"]
    await alice.press(page, "resume")
    async with app.worker():
        await reaches(app, run, "failed")
        page = await alice.open(f"/runs/{run.id}")
        assert ("the register is down" in page.text, page.actions) == (True, ["retry", "hold"])
        broken.clear()
        await alice.press(page, "retry")
        await reaches(app, run, "waiting")
        await alice.press(await alice.open(f"/runs/{run.id}"), "cancel", force="on")
        await reaches(app, run, "cancelled")
    acts = await app.runs.interventions(run.id)
    assert [(act.action, act.by) for act in acts] == [
        (action, "alice") for action in ("pause", "resume", "retry", "cancel")
    ]
    assert (acts[0].reason, acts[-1].force) == ("Hold on", True)


async def test_a_run_that_is_erased_restarted_or_damaged_still_has_a_page(app, alice, db):
    _, settle = add_payments(app)

    @app.workflow
    async def again(ctx, first: bool):
        await (ctx.restart(False) if first else ctx.wait_for("never"))

    async with app.worker():
        erased = await reaches(app, await app.start(settle, "fine"), "completed")
        restarted = await reaches(app, await app.start(again, True), "completed")
        damaged = await reaches(app, await app.start(settle, "INV-7"), "needs_repair")
    assert "R-1" in (await alice.open(f"/runs/{erased.id}")).text
    await app.runs.erase(erased.id)
    text = (await alice.open(f"/runs/{erased.id}")).text
    assert ("has been erased" in text, "R-1" in text) == (True, False)
    assert restarted.successor_id in listed(await alice.open(f"/runs/{restarted.id}"))
    sql(db, "UPDATE journal SET facts = '{' WHERE run_id = ? AND seq = 2", damaged.id)
    page = await alice.open(f"/runs/{damaged.id}")
    assert (page.status, "Its journal is damaged" in page.text) == (200, True)


async def test_a_run_that_has_spent_its_limit_is_stalled_until_that_is_raised(app, alice):
    @app.step
    async def think(number: int):
        current_call().spend(10)

    @app.workflow
    async def ponder(ctx):
        for number in range(3):
            await think(number)

    async with app.worker():
        limits = Limits(spend=Decimal("1E+1"))
        run = await reaches(app, await app.start(ponder, limits=limits), "paused")
        assert "1 Stalled runs" in (await alice.open("/")).text
        page = await alice.press(await alice.open(f"/runs/{run.id}"), "raise_limit", new="0.5")
        assert (page.status, "can only be raised" in page.text) == (422, True)
        await alice.press(page, "raise_limit", new="35.50")
        await reaches(app, run, "completed")


async def test_an_old_tab_does_not_repair_a_later_attempt(app, alice):
    _, settle = add_payments(app)
    async with app.worker():
        run = await reaches(app, await app.start(settle, "INV-7"), "needs_repair")
        old = await alice.open(f"/runs/{run.id}")
        await alice.press(old, "repair", verdict="retry", reason="Not on Monday's statement")
        await reaches(app, run, "needs_repair")
    page = await alice.press(old, "repair", verdict="retry", reason="Not on Monday's statement")
    assert (page.status, "now in doubt about attempt 2" in page.text) == (409, True)
    assert (await alice.press(page, "repair")).status == 422  # the old answer is not filled in
    assert len(await app.runs.interventions(run.id)) == 1
    assert "Repaired." in (await alice.press(page, "repair", verdict="failed", reason="Nor")).text


async def test_a_run_s_page_shows_its_progress_as_text(app, alice):
    @app.workflow
    async def report(ctx):
        ctx.progress({"stage": "<b>approval</b>"})
        await ctx.wait_for("never")

    async with app.worker():
        run = await reaches(app, await app.start(report), "waiting")
    assert "<b>approval</b>" in (await alice.open(f"/runs/{run.id}")).text
