"""The demo with something on every page of the console, and the addresses of all those pages."""

from datetime import date
from decimal import Decimal

from casework import current_call
from casework.demo import history

from support import reaches


async def furnished_app(folder, db=None):
    """Adds what the demo lacks. It is not open yet."""
    app = await history.populated_app(folder, db)

    @app.effect(locks=lambda number: ["the till"])
    async def charge(number: int) -> None:
        current_call().link(f"ch_{number}")
        if number == 2:
            raise ConnectionError

    @app.workflow(case=lambda number: ("sale", {"sale": f"Sale-{number}"}))
    async def sell(ctx, number: int):
        await charge(number)

    @app.workflow
    async def close_the_day(ctx, slot): ...

    app.schedule(close_the_day, "0 3 29 2 *", tz="UTC")
    return app


async def addresses(app):
    """By the name of each page or search. It needs a worker, and starts the work that it shows."""

    async def run(search):
        return f"/runs/{(await app.runs.list(search=search))[0].id}"

    for number, status in [(0, "completed"), (1, "completed"), (2, "needs_repair")]:
        options = {"key": f"Sale-{number}", "tags": {"shop": f"Köln-{number}"}}
        await reaches(app, await app.start("sell", number, **options), status)
    for summary in ("Pay the rent?", "Pay the gas?"):
        held = await app.tasks.open(summary, proposal={"amount": Decimal(900)}, count=2)
    await app.tasks.claim(held.id, history.APPROVER)
    await app.tasks.decide(
        *((await app.tasks.list(state="open"))[-1].id, history.CLERK),
        approved=True,
        amendment={"amount": Decimal(850)},
        reason="As agreed",
    )
    await app.tasks.cancel((await app.tasks.open("Pay twice?")).id)
    sold, paid, waiting = [await app.runs.find(key=k) for k in ("Sale-1", "INV-2032", "INV-2036")]
    [task], [decided] = [await app.tasks.list(run=each.id) for each in (waiting, paid)]
    [charged], [receipt] = await app.runs.history(sold.id), await app.erasures.list()
    [shared] = [each for each in await app.tasks.list() if each.approvers]
    days = f"from=2020-01-01&to={date.today()}"
    return {
        "overview": "/",
        "find a key": "/search?q=inv-2038",
        "find a tag": "/search?q=KÖLN-1",
        "find an external id": "/search?q=CH_1",
        "find an effect's key": f"/search?q={charged.key}",
        "find an id": f"/search?q={sold.id}",
        "find a task's words": "/search?q=fenwick",
        "find nothing": f"/search?q={'f' * 32}",
        "runs": "/runs",
        "runs that need attention": "/runs?status=needs_attention",
        "failed runs": "/runs?status=failed",
        "runs of a workflow": "/runs?workflow=sell",
        "runs by day": f"/runs?{days}",
        "runs by tag": "/runs?tag=shop=Köln-1",
        "runs by id or key": "/runs?search=INV-2038",
        "runs by common text": "/runs?search=sale",
        "runs by rare text": "/runs?search=meridian",
        "a run in doubt": await run("INV-2038"),
        "a failed run": await run("INV-2037"),
        "a paused run": await run("INV-2033"),
        "an agent's run": await run("lamp"),
        "a graph's run": await run("A-5502"),
        **{f"activity by {span}": f"/activity?view={span}" for span in ("hour", "day", "month")},
        **{
            f"tasks, {view}": f"/tasks?view={view}"
            for view in ("mine", "held", "pending", "decided", "expired", "cancelled")
        },
        "waiting tasks by words": "/tasks?search=fenwick",
        "decisions by words": "/tasks?view=decided&search=nowhere",
        "decisions by person": f"/tasks?view=decided&by=alice&{days}",
        "a task": f"/tasks/{task.id}",
        "a task for two": f"/tasks/{shared.id}",
        "a decided task": f"/tasks/{decided.id}",
        "cases": "/cases",
        "cases by status and day": f"/cases?status=open&{days}",
        "cases by key": "/cases?key=sale-1",
        "a case": f"/cases/{waiting.case_id}",
        "a case with a breach": f"/cases/{(await app.deadlines.breached())[0].case_id}",
        "breaches": "/deadlines",
        "deadlines due soon": "/deadlines?view=due",
        **{name: f"/{name}" for name in ("workers", "schedules", "locks", "holds")},
        "dead letters": "/dead-letters",
        "erasures": "/memory",
        "a receipt": f"/memory/receipts/{receipt.id}",
        "a subject": f"/memory?subject={history.SUBJECT}",
        "a memory": "/memory/item?id=contact",
        "a held memory": "/memory/item?id=dispute",
        "preview of an erasure": f"/memory/erase?subject={history.SUBJECT}",
        "a refused erasure": "/memory/erase?id=dispute",
        "graphs": "/graphs",
        "a graph": "/graphs?name=refund",
    }
