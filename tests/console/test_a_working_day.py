"""In Chromium: on SQLite at the root, and on PostgreSQL under a prefix."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pytest
from playwright.async_api import expect

from casework import Actor, Limits, TokenScope, current_call
from casework.console.pages import run as run_page
from casework.http import asgi
from casework.tasks import amending

from support import PATIENCE, chromium, is_postgres, reaches, until
from support.browsing import add_payments

pytestmark = pytest.mark.slow
expect.set_options(timeout=PATIENCE * 1000)

BOB = Actor("bob", ["finance"])


@pytest.fixture
async def desk(app, db, browser):
    """`desk.open(path)` is a new window of Alice's, which runs no script unless that is asked."""
    prefix, crashes = "/ops/work" if is_postgres(db) else "", []
    token = await app.tokens.create(Actor("alice", ["finance"]), scopes=TokenScope)
    api = asgi(app, root_path=prefix, idle=timedelta(days=30))
    async with AsyncExitStack() as stack:
        home = f"{await stack.enter_async_context(chromium.serving(api))}{prefix}/console"

        async def log_in(page):
            await page.get_by_label("Token").fill(token.secret)
            await press(page, "Log in")

        async def open_window(path, *, script=False, **options):
            window = await browser.new_context(java_script_enabled=script, **options)
            page = await (await stack.enter_async_context(window)).new_page()
            page.on("pageerror", crashes.append)
            if script:
                await page.clock.install()
            await page.goto(home + path)
            await log_in(page)
            return page

        yield SimpleNamespace(open=open_window, home=home, log_in=log_in)
    assert crashes == []


async def press(page, name, role="button"):
    async with page.expect_navigation():
        await page.get_by_role(role, name=name, exact=True).first.click()


async def shows(page, *texts):
    for text in texts:
        await expect(page.locator("main")).to_contain_text(text, use_inner_text=True)


async def amend(page, amount, reason="Discount"):
    await page.get_by_text("Amend the proposal first").click()
    await page.get_by_label("amount").fill(amount)
    await page.get_by_label("Reason").fill(reason)


async def test_an_amendment_survives_all_that_can_come_before_the_approval(app, desk, clock):
    task = await app.tasks.open("Pay?", proposal={"amount": Decimal("1250.00"), "to": "Mill"})
    page = await desk.open(f"/tasks/{task.id}")
    await amend(page, "1100.00")
    await app.tasks.claim(task.id, BOB)
    await press(page, "Claim for later")
    await expect(page.get_by_role("alert").get_by_role("link")).to_have_text("“Pay?”")
    await press(page, "Take over")
    await press(page, "Release")
    await press(page, "Claim for later")
    await page.goto(f"{desk.home}/tasks?view=held")
    await press(page, "Pay?", "link")
    await expect(page.get_by_label("amount")).to_have_value("1100.00")
    await page.get_by_role("textbox", name="to", exact=True).fill("Mill Ltd")
    await press(page, "edit it as JSON")
    await page.get_by_label("Reason").fill("Discount,\nas agreed")
    clock.advance(days=31)
    await press(page, "Approve")
    await desk.log_in(page)
    assert (await app.tasks.get(task.id)).decision is None
    await press(page, "Approve")
    await shows(page, "1,250.00 → 1,100.00", "Mill → Mill Ltd")
    await press(page, "Approve as amended")
    decision = (await app.tasks.get(task.id)).decision
    assert decision.proposal == {"amount": Decimal("1100.00"), "to": "Mill Ltd"}
    assert decision.reason == "Discount,\nas agreed"


async def test_a_second_approver_sees_the_firsts_amendment_and_reason_and_undoes_neither(app, desk):
    proposal = {"amount": Decimal(27400), "to": "Mill"}
    task = await app.tasks.open("Pay 27,400?", proposal=proposal, count=2)
    page = await desk.open(f"/tasks/{task.id}")
    await page.get_by_text("Amend the proposal first").click()
    await page.get_by_role("textbox", name="to", exact=True).fill("Mill Ltd")
    less = {**proposal, "amount": Decimal(5000)}
    await app.tasks.decide(task.id, BOB, approved=True, amendment=less, reason="Part delivery")
    await press(page, "Approve")
    await shows(page, "has changed since you read it: amount: 27,400 → 5,000", "Part delivery")
    await expect(page.get_by_label("amount")).to_have_value("5000")
    await press(page, "Approve")
    await expect(page.locator(".changes dd")).to_have_text(["Mill → Mill Ltd"])


async def test_a_slip_in_an_amount_is_shown_before_it_is_final_on_a_phone_too(app, desk):
    task = await app.tasks.open("Pay?", proposal={"amount": Decimal("1250.00")})
    page = await desk.open(f"/tasks/{task.id}", viewport={"width": 360, "height": 740})
    approve, deny = [
        await page.get_by_role("button", name=name).bounding_box() for name in ("Approve", "Deny")
    ]
    assert min(approve["height"], deny["height"]) >= 48
    assert deny["y"] - approve["y"] - approve["height"] >= 24
    await page.get_by_text("Amend the proposal first").click()
    for typed, shown in [
        ("125000", "1,250.00 → 125,000 That is about 100 times more"),
        ("-1000", "1,250.00 → -1,000 It is now negative"),
        ("1.250", "1,250.00 → 1.250 That is about 1,000 times less"),
    ]:
        await page.get_by_label("amount").fill(typed)
        await page.get_by_text("Amend the proposal first").click()
        await press(page, "Approve")
        await shows(page, shown)
        await press(page, "Go back")
    assert (await app.tasks.get(task.id)).decision is None


@dataclass
class Payment:
    amount: Decimal
    fee: Decimal
    account: str
    due: date
    sent: datetime
    reference: UUID
    lines: tuple[int, ...]
    note: str | None
    rate: float


@pytest.mark.parametrize("classes", ["at hand", "elsewhere"])
async def test_amending_one_field_leaves_every_other_as_it_was_at_the_effect(
    app, desk, monkeypatch, classes
):
    if classes == "elsewhere":
        monkeypatch.setattr(amending, "_at_hand", lambda proposal: {})
    when, paid = datetime(2030, 1, 2, 3, 4, 5, 6, UTC), []
    payment = Payment(
        Decimal(27400),
        Decimal("1.50"),
        "007\r\n",
        when.date(),
        when,
        UUID(int=7),
        (1, 2),
        None,
        1.0,
    )

    @app.effect
    async def pay(payment: Payment):
        paid.append(payment)

    @app.workflow
    async def settle(ctx):
        await pay((await ctx.ask("Pay?", proposal=payment)).proposal)

    async with app.worker():
        run = await app.start(settle)
        [task] = await until(app.tasks.list)
        page = await desk.open(f"/tasks/{task.id}")
        await amend(page, "5000")
        await press(page, "Approve")
        await expect(page.locator(".changes dd")).to_have_count(1)
        await press(page, "Approve as amended")
        await run.result()
    assert repr(paid) == repr([replace(payment, amount=Decimal(5000))])


async def test_the_timeline_and_the_decided_list_say_what_was_approved_and_when(app, desk, clock):
    _, settle = add_payments(app)
    case = (await app.cases.open("claim")).case
    options = {"case": case.id, "proposal": {"amount": Decimal(27400)}}
    paying = await app.tasks.open("Pay 27,400?", **options)
    await app.tasks.open("Late?", due=60, on_expiry="escalate", escalate_to=["cfo"], **options)
    await app.tasks.cancel((await app.tasks.open("Moot?", **options)).id, by="bob")
    clock.advance(days=3)
    await app.tasks.sweep()
    await app.tasks.decide(paying.id, BOB, approved=True, amendment={"amount": Decimal(5000)})
    async with app.worker():
        await reaches(app, await app.start(settle, "INV-7", case=case.id), "needs_repair")
    page = await desk.open(f"/cases/{case.id}")
    await shows(page, "Approved as amended by bob: amount: 27,400 → 5,000", "Escalated: Late?")
    await shows(page, "Cancelled by bob: Moot?", "pay is in doubt")
    await page.goto(f"{desk.home}/tasks?view=decided&by=bob")
    await shows(page, "1 task", "27,400 → 5,000", "just now")


async def test_a_stale_action_is_refused_with_what_has_changed_and_the_note_is_kept(app, desk):
    _, settle = add_payments(app)
    run = await app.start(settle, "fine", label="Rent")
    page = await desk.open(f"/runs/{run.id}")

    async def refused(button, *told):
        await page.get_by_label("Reason").first.fill("My own note")
        await press(page, button)
        for text in ["Nothing was changed", "“Rent”", "You wrote: My own note", *told]:
            await expect(page.get_by_role("alert")).to_contain_text(text)

    await app.runs.pause(run.id, by="bob", reason="Check the IBAN")
    await refused("Pause", "pause by bob (Check the IBAN)")
    await app.runs.resume(run.id, by="bob")
    await app.runs.pause(run.id, by="carol", reason="Fraud")
    await refused("Resume", "pause by carol (Fraud)")
    assert (await app.runs.get(run.id)).status == "paused"
    await app.runs.cancel(run.id, by="carol")
    await refused("Resume", "cancelled")


async def test_acknowledging_keeps_the_other_notes_and_a_second_account_too(app, desk, clock):
    case = (await app.cases.open("claim")).case
    for name in ("answer", "pay"):
        await app.deadlines.add(case.id, name, 60)
    clock.advance(hours=1)
    await app.deadlines.sweep()
    page = await desk.open(f"/cases/{case.id}")
    await page.get_by_label("Note on answer").fill("Rang them")
    await page.get_by_label("Note on pay").fill("The bank was shut")
    await press(page, "Acknowledge")
    await expect(page.get_by_label("Note on pay")).to_have_value("The bank was shut")
    await app.deadlines.acknowledge(case.id, "pay", by="bob", note="Paid late")
    await press(page, "Acknowledge")
    await shows(page, "bob had acknowledged “pay” already (Paid late)")
    await page.goto(page.url)
    await shows(page, "Also by alice: The bank was shut", "“pay” acknowledged by alice")


async def test_a_letter_for_a_run_that_has_ended_is_not_said_to_be_sent(app, desk, clock):
    @app.workflow
    async def receive(ctx):
        await ctx.wait_for("goods")

    async with app.worker():
        run = await reaches(app, await app.start(receive), "waiting")
    await app.events.send("goods", to=run.id)
    await app.runs.cancel(run.id, force=True)
    async with app.worker():
        await reaches(app, run, "cancelled")
    clock.advance(seconds=1)
    page = await desk.open("/dead-letters")
    await press(page, "Send again")
    await expect(page.get_by_role("alert")).to_contain_text("has ended, so it stays a dead letter")


async def test_failures_are_counted_by_cause_and_retried_together(app, desk):
    broken = [True]

    @app.step
    async def fetch(number: int):
        if broken:
            raise LookupError() if number else ValueError()

    @app.workflow
    async def check(ctx, number: int):
        await fetch(number)

    async with app.worker():
        runs = await asyncio.gather(*(app.start(check, n, key=f"K{n}") for n in range(53)))
        for run in runs:
            await reaches(app, run, "failed")
    page = await desk.open("/")
    await shows(page, "53 Failed runs", "LookupError in check 52 runs")
    await press(page, "LookupError", "link")
    listed = page.url
    await page.get_by_label("Take all that match").check()
    await press(page, "Retry…")
    await page.get_by_label("Reason").fill("It is back")
    await app.runs.retry(runs[1].id)
    await press(page, "Retry 52 runs")
    await shows(page, "have changed since they were counted")
    await press(page, "Retry 51 runs")
    await shows(page, "done for 51 runs, refused for 0")
    await press(page, "Back to the list", "link")
    assert page.url == listed
    assert [each.id for each in await app.runs.list(status="failed")] == [runs[0].id]
    assert (await app.runs.interventions(runs[2].id))[0].reason == "It is back"
    await page.goto(f"{desk.home}/runs?search=k5&partly=1")
    await page.get_by_label("Select K52").check()
    await press(page, "Cancel…")
    await press(page, "Cancel 1 run")
    last = [(await app.runs.interventions(runs[n].id))[-1].action for n in (51, 52)]
    assert last == ["retry", "cancel"]


async def test_a_hold_is_placed_named_in_a_refusal_and_released(app, desk):
    await app.memory.remember("Likes tea", subject="amara", purpose="support", id="tea")
    page = await desk.open("/memory/item?id=tea")
    await page.get_by_text("Place a legal hold").click()
    await page.get_by_label("Why must it be kept?").fill("Lawsuit 17")
    await press(page, "Place the hold")
    await shows(page, "Under a legal hold", "Lawsuit 17")
    await page.goto(f"{desk.home}/memory/erase?subject=amara")
    await shows(page, "Nothing can be erased", "alice", "Lawsuit 17")
    await press(page, "Holds", "link")
    await press(page, "Memory: tea", "link")
    await page.get_by_text("Release the hold").click()
    await press(page, "Release")
    assert list(await app.erasures.holds()) == []


async def test_a_search_leads_to_a_task_and_deciding_it_leads_back_to_the_list(app, desk):
    case = (await app.cases.open("invoice", {"invoice": "INV-7"})).case
    await app.tasks.open("Pay the mill?", case=case.id)
    page = await desk.open("/")
    await page.get_by_label("Find anything").fill("inv-7")
    await page.keyboard.press("Enter")
    await shows(page, "Pay the mill?", "Invoice INV-7")
    await page.goto(listed := f"{desk.home}/tasks?view=pending&search=MILL")
    await press(page, "Pay the mill?", "link")
    await press(page, "Claim for later")
    await press(page, "Deny")
    assert page.url == listed


async def test_a_child_stopped_by_its_trees_spend_leads_to_a_form_that_works(app, desk):
    @app.step
    async def think(number: int):
        current_call().spend(10)

    @app.workflow
    async def ponder(ctx):
        for number in range(2):
            await think(number)

    @app.workflow
    async def lead(ctx):
        await ctx.child(ponder)

    async with app.worker():
        run = await app.start(lead, limits=Limits(tree_spend=10))
        [child] = await until(lambda: app.runs.list(status="paused"))
        page = await desk.open(f"/runs/{child.id}")
        await page.get_by_label("Tree spend").fill("50")
        form = page.locator("form", has=page.get_by_label("Tree spend"))
        await form.get_by_label("Why raise it?").fill("Worth it")
        await press(page, "Raise tree spend")
        await reaches(app, run, "completed")
    assert [each.reason for each in await app.runs.interventions(run.id)] == ["Worth it"]


@dataclass
class Receipt:
    number: str
    charged: Decimal
    fee: Decimal | None = None


async def test_a_repair_asks_for_the_results_fields_and_a_live_page_keeps_them(app, desk):
    @app.effect
    async def pay() -> Receipt:
        raise ConnectionError

    @app.workflow
    async def settle(ctx) -> Receipt:
        return await pay()

    async with app.worker():
        run = await app.start(settle)
        await reaches(app, run, "needs_repair")
        page = await desk.open(f"/runs/{run.id}", script=True, timezone_id="Asia/Tokyo")
        await shows(page, "JST")
        await page.get_by_role("radio", name="It happened").check()
        await page.get_by_label("Number").fill("007")
        await page.get_by_label("Charged").fill("1,012.50")
        await page.get_by_label("Fee").fill("0.10")
        await app.runs.hold(run.id, by="bob", reason="Audit")
        await page.clock.run_for(5000)
        await shows(page, "Under a legal hold")
        await press(page, "Pause")
        await page.get_by_label("How do you know?").fill("It is on the statement")
        await press(page, "Repair")
        await app.runs.resume(run.id)
        assert await run.result() == Receipt("007", Decimal("1012.50"), Decimal("0.10"))


async def test_a_long_conversation_opens_at_its_latest_turn(app, desk, monkeypatch):
    from support.agents import script, serve

    async def look_up(order: str) -> str:
        return f"{order} was paid"

    monkeypatch.setattr(run_page, "_CALLS_A_PAGE", 10)
    serve(app, script(*([("look_up", {"order": f"A-{n}"})] for n in range(9))), look_up)
    async with app.worker():
        run = await reaches(app, await app.start("chat", "My lamp broke"), "completed")
    page = await desk.open(f"/runs/{run.id}", script=True)
    await shows(page, "A-8 was paid")
    await expect(page.locator(".conversation > li").last).to_be_in_viewport()
    while await page.get_by_role("link", name="Earlier turns").count():
        await press(page, "Earlier turns", "link")
    await shows(page, "My lamp broke")
