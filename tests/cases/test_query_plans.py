import pytest

from support import sql, until
from support.matters import ALICE, DAY, HOUR, new_case
from support.plans import multiply, scans


@pytest.fixture(params=["fresh", "analysed"])
async def live(request, app, db, clock):
    """A case with work outstanding, older than many that are closed, decided and explained."""
    old = await new_case(app, invoice="old")
    await app.deadlines.add(old, "met", DAY)
    await app.deadlines.meet(old, "met")
    await app.deadlines.add(old, "excused", clock.now - DAY)
    await app.deadlines.sweep()
    await app.deadlines.acknowledge(old, "excused", by="alice")
    task = await app.tasks.open("Pay?", case=old, due=0, on_expiry="escalate")
    await app.tasks.decide(task.id, ALICE, approved=True)
    await app.cases.close(old)
    multiply(db, "cases", "1 = 1", id="'0' || i", opened_at="opened_at + i")
    multiply(db, "case_keys", "1 = 1", case_id="'0' || i")
    multiply(db, "deadlines", "1 = 1", case_id="'0' || i")
    multiply(db, "tasks", "1 = 1", id="'0' || i", case_id="'0' || i")
    multiply(db, "task_log", "action = 'escalated'", task_id="'0' || i")
    case = await new_case(app, invoice="live")
    await app.deadlines.add(case, "pay", HOUR, warn_at=1)
    await app.tasks.open("Pay?", case=case, due=HOUR)
    await app.tasks.open("Pay?", case=case, due=HOUR, on_expiry="escalate")
    if request.param == "analysed":
        sql(db, "ANALYZE")
    return case


async def test_sweeps_first_pages_and_counts_do_not_read_history(app, clock, live, costs):
    clock.advance(days=1)
    scanning = []

    async def look():
        for operation in [
            app.cases.census(),
            app.cases.find({"invoice": "old"}),
            app.cases.export(live),
            *(
                app.cases.list(status=status, order=order, limit=10)
                for status in (None, "open", "escalated", "closed")
                for order in ("newest", "id")
            ),
            app.deadlines.due(),
            app.deadlines.breached(),
            app.tasks.backlog(),
            app.tasks.list(actor=ALICE),
            app.tasks.list(run="none"),
            app.tasks.history("01"),
            *(
                app.tasks.list(state=state, case=case, limit=10)
                for state in (None, "claimed", "decided", "expired", "cancelled")
                for case in (None, live)
            ),
        ]:
            await operation
            scanning.extend(scans(costs))

    async def swept():
        return await app.deadlines.breached() and len(await app.tasks.history(task.id)) == 2

    await look()
    [task] = await app.tasks.list()
    async with app.worker():
        await until(swept)
    assert any("sweep_at" in query for _, query in costs)
    await look()
    assert not scanning, "\n".join(sorted(set(scanning)))
