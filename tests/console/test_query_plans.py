import re
from datetime import timedelta

from casework import Actor
from casework.console.pages import runs, tasks
from casework.tasks import searching

from support import is_postgres, reaches, sql
from support.browsing import add_payments
from support.plans import multiply, scans

#: A list's total, or the chart's.
TOTAL = re.compile(
    r"SELECT (\(SELECT )?count\(\*\) FROM (runs|cases|task_log l|\(SELECT id FROM runs)\b"
)


async def test_no_page_reads_through_finished_history_but_to_count_it(
    app, alice, db, clock, costs, monkeypatch
):
    # These bound what a page reads, and are set here well below the history's size.
    monkeypatch.setattr(searching, "MOST_READ", 20)
    for module in (runs, tasks):
        monkeypatch.setattr(module, "PAGE_SIZE", 20)
    _, settle = add_payments(app)
    case = (await app.cases.open("claim", {"claim": "C-1"})).case
    await app.deadlines.add(case.id, "answer", timedelta(hours=1))
    await app.graphs.deploy({"name": "gate", "nodes": {"a": {"approval": {}}}})
    async with app.worker():
        done = await reaches(
            app, await app.start(settle, "fine", key="old", tags={"a": "b"}), "completed"
        )
        doubted = await app.start(settle, "INV-7", key="INV-7", case=case.id, subject="amara")
        await reaches(app, doubted, "needs_repair")
    decided, task = await app.tasks.open("Old?"), await app.tasks.open("Pay?", case=case.id)
    await app.tasks.decide(decided.id, Actor("bob"), approved=True)
    closed = await app.cases.close((await app.cases.open("claim", {"claim": "old"})).case.id)
    tea = await app.memory.remember("Likes tea", subject="amara", purpose="support", id="tea")
    await app.memory.remember("Offer tea", subject="amara", purpose="support", derived_from=[tea])
    clock.advance(days=1)
    await app.deadlines.sweep()
    older = "created_at - i"
    multiply(db, "runs", f"id = '{done.id}'", id="id || i", created_at=older, rested_at=older)
    multiply(db, "journal", f"run_id = '{done.id}'", run_id="run_id || i")
    multiply(db, "run_keys", "key = 'old'", key="key || i", run_id="run_id || i")
    multiply(db, "run_tags", "name = 'a'", value="value || i", run_id="run_id || i")
    multiply(db, "case_keys", "value = 'old'", value="value || i", case_id="case_id || i")
    multiply(db, "tasks", f"id = '{decided.id}'", id="id || i")
    multiply(db, "task_log", f"task_id = '{decided.id}'", task_id="task_id || i", at="at - i")
    multiply(db, "cases", f"id = '{closed.id}'", id="id || i", opened_at="opened_at - i")
    for table, changes in [("memories", {"subject": "subject || i"}), ("memory_versions", {})]:
        multiply(db, table, "id = 'tea'", id="id || i", **changes)
    if is_postgres(db):  # which does so by itself, as SQLite does not
        sql(db, "ANALYZE")
    costs.clear()
    for path in [
        *["/", "/runs", "/runs?search=INV-7", "/runs?workflow=gate", f"/runs?case={case.id}"],
        *(
            f"/runs?status={status}"
            for status in ("active", "needs_attention", "completed", "failed")
        ),
        *[f"/runs/{done.id}", f"/runs/{doubted.id}", "/tasks", "/tasks?view=decided"],
        *[f"/tasks/{task.id}", "/cases", "/cases?status=open", "/cases?key=claim=C-1"],
        *[f"/cases/{case.id}", "/deadlines", "/deadlines?view=due", "/dead-letters", "/memory"],
        *["/memory?subject=amara", "/memory/item?id=tea", "/memory/erase?id=tea&cascade=1&runs=1"],
        *["/memory/erase?subject=amara", "/graphs", "/graphs?name=gate"],
        *["/search?q=inv-7", "/search?q=nowhere", f"/search?q={'f' * 32}", "/cases?key=c-1"],
        *["/search?q=Öl-Ärger", "/cases?key=öl", "/tasks?to=2001-01-01"],
        *["/tasks?view=held", "/tasks?search=pay", "/tasks?view=expired", "/runs?tag=a=b7"],
        *(
            f"/tasks?view=decided&{query}"
            for query in ("by=bob", "by=eve", "search=x", "to=2001-01-01")
        ),
        *["/runs?to=2001-01-01", "/cases?to=2001-01-01", "/runs?error=ValueError"],
        *["/activity", "/workers", "/schedules", "/locks", "/holds"],
    ]:
        page = await alice.open(path)
        assert page.status == 200
        counts_it = re.search(r"\b5,00\d\b", page.text)
        assert [each for each in scans(costs) if not (counts_it and TOTAL.match(each))] == [], path
    await alice.open("/runs?search=nowhere")
    assert scans(costs), "the one page that does, as the docs say, shows that this test can see it"
