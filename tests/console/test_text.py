"""Users' text stays text, on every page that links lead to."""

from datetime import timedelta
from decimal import Decimal

from support import reaches
from support.browsing import add_payments

MARKUP = "\"'></textarea></title><blink onclick=x>{{7*7}}"


async def test_markup_shows_as_text_wherever_a_user_can_put_it(app, person, clock):
    alice = await person(MARKUP, [MARKUP])
    _, settle = add_payments(app)
    value = {MARKUP: [MARKUP, "\ud800\0", b"\xff", float("nan"), 10**5000, {1: {2}}, f"\n{MARKUP}"]}

    @app.workflow(name=MARKUP)
    async def fail(ctx, given):
        raise ValueError(MARKUP)

    case = (await app.cases.open(MARKUP, {MARKUP: MARKUP})).case
    await app.cases.put_state(case.id, value, version=0)
    await app.deadlines.add(case.id, MARKUP, timedelta(seconds=1))
    await app.tasks.open(MARKUP, kind=MARKUP, proposal=value, evidence=value, case=case.id)
    await app.events.send(MARKUP, {MARKUP: MARKUP}, value, id=MARKUP, source=MARKUP, keep_for=1)
    source = await app.memory.remember(value, subject=MARKUP, purpose=MARKUP, id=MARKUP)
    await app.memory.remember(MARKUP, subject=MARKUP, purpose=MARKUP, derived_from=[source])
    await app.memory.hold(MARKUP, by=MARKUP, reason=MARKUP)
    await app.graphs.deploy({"name": "g", "nodes": {"a": {"approval": {}, "title": MARKUP}}})
    async with app.worker():
        doubted = await app.start(settle, MARKUP, key=MARKUP, case=case.id, by=MARKUP)
        await reaches(app, doubted, "needs_repair")
        await reaches(app, await app.start(fail, value, label=MARKUP, case=case.id), "failed")
    clock.advance(days=1)
    await app.deadlines.sweep()

    seen, ahead, paths = set(), {"/console/"}, set()
    while ahead:
        seen.add(address := ahead.pop())
        page = await alice.open(address)
        assert (page.status, page.all("blink")) == (200, []), address
        assert not any("onclick" in given or "style" in given for _, given in page.elements)
        ahead |= set(page.links) - seen - {"#content"}
        if page.text.count(MARKUP) > 2:  # the frame names the person and their role
            paths.add(page.response.url.path.split("/")[2])
    sections = {"runs", "tasks", "cases", "deadlines", "dead-letters", "memory", "holds", "graphs"}
    assert paths == {"", *sections}


async def test_a_tiny_amount_is_not_written_out(app, alice):
    task = await app.tasks.open("Pay?", cost=Decimal("1E-9999999"))
    assert "Cost 1E-9999999" in (await alice.open(f"/tasks/{task.id}")).text
