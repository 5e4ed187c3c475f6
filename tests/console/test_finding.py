from datetime import timedelta
from decimal import Decimal

from casework import Actor, current_call
from casework.console.pages import cases, holds
from casework.runs import bulk
from casework.tasks import searching

from support import reaches, sql, until
from support.browsing import add_payments
from support.memories import traces

BOB = Actor("bob")


def listed(page, kind):
    start = f"/console/{kind}/"
    return [link.removeprefix(start) for link in page.links if link.startswith(start)]


async def test_one_search_finds_by_key_tag_external_id_and_effect_key_in_any_case(app, alice):
    @app.effect
    async def pay() -> None:
        current_call().link("ch_Abc")

    @app.workflow
    async def settle(ctx):
        await pay()

    case = (await app.cases.open("invoice", {"supplier": "Müller-7"})).case
    async with app.worker():
        run = await app.start(settle, key="Pay-7", tags={"customer": "Acme"}, case=case.id)
        await run.result()
    task = await app.tasks.open("Fine?", case=case.id)
    await app.tasks.decide(task.id, BOB, approved=True)
    await app.cases.close(case.id)
    [call] = await app.runs.history(run.id)
    for text in ["pay-7", " ACME", "customer=acme", "CH_ABC", "MÜLLER-7", run.id.upper()]:
        page = await alice.open("/search", q=text)
        assert (listed(page, "runs"), listed(page, "cases")) == ([run.id], [case.id]), text
    for text in ["müller-7", "FINE", task.id]:
        assert listed(await alice.open("/search", q=text), "tasks") == [task.id]
    assert listed(await alice.open("/search", q=call.key.upper()), "runs") == [run.id]
    assert listed(await alice.open("/search", q=call.key[:12] + "0" * 20), "runs") == []
    assert "/console/runs?tag=customer%3DAcme" in (await alice.open("/search", q="acme")).links
    assert "Nothing has that name" in (await alice.open("/search", q="%")).text


async def test_decisions_come_newest_first_by_person_day_and_words(app, alice, clock, monkeypatch):
    monkeypatch.setattr(searching, "MOST_READ", 2)
    ids = [(await app.tasks.open(summary)).id for summary in ("Gas", "Rent", "Tea")]
    for number, who in [(1, BOB), (2, Actor("carol")), (0, BOB)]:
        clock.advance(days=1)
        decided = await app.tasks.decide(ids[number], who, approved=True)
    today = decided.decision.at.date()
    for query, numbers, total in [
        ({}, [0, 2, 1], "3 tasks"),
        ({"by": "Bob"}, [0, 1], "2 tasks"),
        ({"from": today}, [0], "1 task"),
        ({"to": today - timedelta(1)}, [2, 1], "2 tasks"),
        ({"search": "rent"}, [], "No match so far"),
    ]:
        page = await alice.open("/tasks", view="decided", **query)
        assert (listed(page, "tasks"), total in page.text) == ([ids[n] for n in numbers], True)
    [further] = [each["href"] for each in page.all("a") if each.get("rel") == "next"]
    assert listed(await alice.open(further), "tasks") == [ids[1]]
    assert (await alice.open("/tasks", view="decided", to="31.1.")).status == 422
    page = await alice.open("/search", q="rent")
    assert "Nothing found so far" in page.text
    assert "/console/tasks?view=decided&search=rent" in page.links


async def test_each_of_several_approvers_has_the_decision_and_keeps_their_reason(app, alice):
    task = await app.tasks.open("Pay?", proposal={"amount": Decimal("1250.00")}, count=2)
    await app.tasks.decide(task.id, Actor("ann"), approved=True, reason="Fine")
    less = {"amount": Decimal("1100.00")}
    await app.tasks.decide(task.id, BOB, approved=True, amendment=less, reason="Discount")
    assert listed(await alice.open("/tasks", view="decided", by="bob"), "tasks") == []
    task = await app.tasks.decide(
        task.id, Actor("carol"), approved=True, reason="Agreed", revision=1
    )
    assert task.remarks == (("ann", "Fine"), ("bob", "Discount"))
    for by, found in [("ann", []), ("bob", [task.id]), ("carol", [task.id])]:
        assert listed(await alice.open("/tasks", view="decided", by=by), "tasks") == found
    for amount in ("1,250.00", "1100"):
        assert listed(await alice.open("/search", q=amount), "tasks") == [task.id]


async def test_cases_that_share_a_key_in_any_case_are_counted_paged_and_filtered(
    app, alice, clock, monkeypatch
):
    monkeypatch.setattr(cases, "PAGE_SIZE", 1)
    ids = []
    for key in ("ÄRZTE-Köln", "ärzte-KÖLN"):
        clock.advance(seconds=1)
        ids.append((await app.cases.open("claim", {"payee": key})).case.id)
    await app.cases.close(ids[0])
    page = await alice.open("/cases", key="Ärzte-köln")
    [further] = [each["href"] for each in page.all("a") if each.get("rel") == "next"]
    assert "2 cases" in page.text
    assert listed(page, "cases") + listed(await alice.open(further), "cases") == ids[::-1]
    assert listed(await alice.open("/cases", key="ärzte-köln", status="closed"), "cases") == ids[:1]


async def test_no_name_that_is_searched_by_outlives_its_erasure_in_the_statistics(app, db):
    @app.workflow
    async def settle(ctx): ...

    for number in range(2):
        await app.cases.open("claim", {"payee": f"okafor-{number}"}, subject="amara")
        await app.start(settle, tags={"payee": f"okafor-{number}"}, subject="amara")
    sql(db, "ANALYZE")
    await app.erase_subject("amara", cancel_live=True)
    assert traces(db, ["okafor"]) == set()


async def test_acting_on_many_leaves_alone_a_run_that_changes_on_the_way(app, alice, monkeypatch):
    _, settle = add_payments(app)
    first, second = [await app.start(settle, "fine") for _ in range(2)]
    await app.runs.matching(status="queued").pause(by="bob")
    page = await alice.press(await alice.open("/runs", status="paused"), "resume", all="on")
    perform = bulk.perform

    async def pausing_again(session, run_id, **how):
        if run_id == second.id:
            await app.runs.resume(run_id)
            await app.runs.pause(run_id, by="carol", reason="Fraud")
        return await perform(session, run_id, **how)

    monkeypatch.setattr(bulk, "perform", pausing_again)
    page = await alice.press(page, "resume")
    assert "changed since you looked: paused by carol: Fraud" in page.text
    assert [(await app.runs.get(run.id)).status for run in (first, second)] == ["queued", "paused"]


async def test_waiting_tasks_are_counted_as_they_are_listed(app, alice, clock, monkeypatch):
    await app.tasks.open("Anyone's")
    await app.tasks.open("Legal's", roles=["legal"])
    await app.tasks.open("Expired", due=1)
    for due in (1, 900):
        await app.tasks.open(
            "Up", roles=["a"], due=due, on_expiry="escalate", escalate_to="finance"
        )
    await app.tasks.claim((await app.tasks.open("Hers")).id, Actor("alice"))
    await app.tasks.claim((await app.tasks.open("His")).id, BOB)
    clock.advance(seconds=2)
    monkeypatch.setattr(searching, "MOST_READ", 5)
    page = await alice.open("/tasks", view="pending", search="his")
    [further] = [each["href"] for each in page.all("a") if each.get("rel") == "next"]
    assert (len(listed(page, "tasks")), len(listed(await alice.open(further), "tasks"))) == (0, 1)
    for view, count, told in [
        ("mine", 3, "3 waiting"),
        ("held", 1, "1 waiting"),
        ("pending", 6, "6 waiting"),
        ("expired", 1, "1 task"),
    ]:
        page = await alice.open("/tasks", view=view)
        assert (len(listed(page, "tasks")), told in page.text) == (count, True), view
        assert listed(await alice.open("/tasks", view=view, to="2001-01-01"), "tasks") == []


async def test_what_was_typed_into_a_task_is_ones_own_and_is_erased_with_it(app, person, db):
    task = await app.tasks.open("Pay?", subject="amara")
    alice, bob = await person("alice"), await person("bob")
    page = await alice.press(await alice.open(f"/tasks/{task.id}"), "claim", reason="She is ill")
    await alice.press(page, "release")
    assert "She is ill" in (await alice.open(f"/tasks/{task.id}")).text
    assert "She is ill" not in (await bob.open(f"/tasks/{task.id}")).text
    await app.erase_subject("amara")
    await alice.press(page, "release")
    assert b"She is ill" not in bytes(sql(db, "SELECT content FROM tasks")[0][0])


async def test_workers_locks_schedules_and_outcomes_have_pages(app, alice):
    @app.effect(locks=lambda: ["the ledger"])
    async def post():
        raise ConnectionError

    @app.workflow
    async def book(ctx):
        await post()

    @app.workflow
    async def nightly(ctx, slot): ...

    app.schedule(nightly, "0 3 * * *", tz="UTC")
    assert "No worker is running" in (await alice.open("/workers")).text
    async with app.worker():
        run = await reaches(app, await app.start(book, label="March"), "needs_repair")
        assert "Answering" in (await alice.open("/workers")).text
        assert "the ledger 0 calls wait. March" in (await alice.open("/locks")).text
        old = await alice.open("/schedules")
        page = await alice.press(old, "pause", reason="Month end")
        assert "paused by alice: Month end" in (await alice.press(old, "pause")).text
        assert "Started." in (await alice.press(page, "trigger")).text
        assert (await alice.press(page, "trigger")).status == 409
        await until(lambda: app.runs.list(status="completed"))
    chart = await alice.open("/activity")
    assert "Completed 1 Live 0 Cancelled 0 Needs repair 1 Failed 0" in chart.text
    page = await alice.press(await alice.open("/runs"), "repair", **{f"run:{run.id}": "on"})
    page = await alice.press(page, "repair", verdict="failed", reason="")
    assert (page.status, "needs a reason" in page.text) == (422, True)
    assert "done for 1 run" in (await alice.press(page, "repair", reason="Bounced")).text


async def test_holds_are_paged_and_an_old_tab_does_not_release_a_later_one(
    app, alice, clock, monkeypatch
):
    monkeypatch.setattr(holds, "PAGE_SIZE", 1)
    ids = [(await app.cases.open("claim")).case.id for _ in range(2)]
    for case_id in ids:
        await app.cases.hold(case_id, by="bob", reason="Audit")
    page = await alice.open("/holds")
    [further] = [each["href"] for each in page.all("a") if each.get("rel") == "next"]
    assert listed(page, "cases") + listed(await alice.open(further), "cases") == ids
    old = await alice.open(f"/cases/{ids[0]}")
    await app.cases.release_hold(ids[0])
    clock.advance(days=1)
    await app.cases.hold(ids[0], by="carol", reason="Lawsuit")
    assert "carol has placed a hold: Lawsuit" in (await alice.press(old, "release_hold")).text
    assert len(await app.erasures.holds()) == 2
