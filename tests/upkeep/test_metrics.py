import asyncio

from prometheus_client.parser import text_string_to_metric_families

from casework.upkeep import metrics

from support import reaches, until
from support.scenes import scripted
from support.upkeep import slow_on_postgres


async def figures(app):
    families = text_string_to_metric_families((await metrics.render(app._session)).decode())
    samples = [sample for family in families for sample in family.samples]
    assert {sample.labels["tenant"] for sample in samples} == {app.tenant}
    return {
        sample.labels.get("status") or sample.name.removeprefix("casework_"): sample.value
        for sample in samples
    }


@slow_on_postgres
async def test_the_figures_are_those_of_one_tenant(firm, clock):
    app = firm.app
    case = (await firm.run("asking")).case_id
    for name in ("overdue", "breached"):
        await app.deadlines.add(case, name, clock())
    await app.events.send("note", keep_for=1)
    clock.advance(seconds=90)
    await app.deadlines.meet(case, "breached")
    assert await figures(app) == {
        "is_copy": 0,
        "erasures_open": 0,
        "memories_kept": 0,
        "queued": 1,
        "running": 0,
        "waiting": len(await app.runs.list(status="waiting")),
        "paused": 1,
        "needs_repair": 1,
        "calls_in_doubt": 1,
        "runs_flagged": 0,
        "queue_age_seconds": 90,
        "workers": 0,
        "cases_open": 1,
        "oldest_open_case_age_seconds": 90,
        "deadlines_overdue": 1,
        "breaches_unacknowledged": 1,
        "task_backlog": await app.tasks.backlog(),
        "dead_letters": 1,
    }
    assert not any((await figures(app.for_tenant('a "quoted"\nname\\'))).values())


async def test_every_call_in_doubt_is_counted(app, worker):
    pay = scripted(app.effect, "pay", ConnectionError())

    @app.workflow
    async def settle(ctx, count: int):
        await asyncio.gather(*(pay(str(number)) for number in range(count)))

    for count in (2, 5):
        await reaches(app, await app.start(settle, count), "needs_repair")

    async def counted():
        found = await figures(app)
        return (found["calls_in_doubt"], found["needs_repair"], found["workers"]) == (7, 2, 1)

    await until(counted)
