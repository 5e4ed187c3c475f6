from datetime import timedelta

from casework import Actor

from support import reaches, until


async def test_a_case_tells_its_story_in_order_and_is_found_by_key(app, alice, clock):
    assert "No cases yet" in (await alice.open("/cases")).text

    @app.workflow(case=lambda number: ("claim", {"claim": number}))
    async def assess(ctx, number: str):
        await ctx.deadlines.add(ctx.case_id, "answer", timedelta(days=5))
        await ctx.wait_for("photos", {"claim": number})
        await ctx.ask("Accept?")

    async with app.worker():
        run = await reaches(app, await app.start(assess, "C=1"), "waiting", "photos")
        clock.advance(days=1)
        await app.events.send("photos", {"claim": "C=1"})
        [task] = await until(app.tasks.list)
        clock.advance(days=1)
        await app.tasks.decide(task.id, Actor("bob"), approved=False, reason="Too blurred")
        await reaches(app, run, "completed")
    assert f"/console/cases/{run.case_id}" in (await alice.open("/cases", key=" claim = C=1")).links
    assert "No case has that key" in (await alice.open("/cases", key="claim=C")).text
    story = (await alice.open(f"/cases/{run.case_id}")).text.partition("Timeline")[2]
    told = ["opened", "assess started", "photos arrived", "Asked", "Too blurred", "“answer” is due"]
    assert sorted(told, key=story.index) == told


async def test_a_breach_is_acknowledged_once_whatever_its_name(app, alice, person, clock):
    case, name = (await app.cases.open("claim")).case, "answer\n&name=x/.."
    await app.deadlines.add(case.id, name, timedelta(hours=2), warn_at=timedelta(hours=1))
    address = f"/console/cases/{case.id}"
    clock.advance(hours=1)
    assert address in (await alice.open("/deadlines", view="due")).links
    clock.advance(hours=2)
    await app.deadlines.sweep()
    assert address in (await alice.open("/deadlines")).links
    bob = await person("bob")
    bobs = await bob.open(address)
    [note] = [name for name in bobs.form("acknowledge").fields if name.startswith("note")]
    page = await alice.press(await alice.open(address), "acknowledge", **{note: "Rang them"})
    assert ("Acknowledged by alice: Rang them" in page.text, page.actions) == (True, ["hold"])
    assert "alice had acknowledged" in (await bob.press(bobs, "acknowledge")).text
    assert "No breach to acknowledge" in (await alice.open("/deadlines")).text


async def test_a_dead_letter_is_sent_again_and_reaches_its_run(app, alice, clock):
    @app.workflow
    async def receive(ctx):
        return (await ctx.wait_for("goods", {"order": "1"})).payload

    await app.events.send(
        "goods", {"order": "1"}, {"pallets": 3}, id="a/1", source="b&c", keep_for=1
    )
    clock.advance(seconds=2)
    async with app.worker():
        run = await app.start(receive)
        await reaches(app, run, "waiting")
        page = await alice.open("/dead-letters")
        assert "pallets 3" in page.text
        page = await alice.press(page, "resend")
        assert ("a run has taken it" in page.text, "No dead letters" in page.text) == (True, True)
        assert await run.result() == {"pallets": 3}
