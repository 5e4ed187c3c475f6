import pytest

from casework import App, Invalid, NotFound, RunFailed

from support import reaches
from support.scenes import (
    Busy,
    only_call,
    register_echo,
    register_waiter,
    scripted,
    start_calling,
    start_in_doubt,
    start_waiting,
)


async def ids(app, **filters):
    return [run.id for run in await app.runs.list(**filters)]


async def start_some(app, clock, count):
    """Their ids, newest first."""
    started = []
    for _ in range(count):
        clock.advance(seconds=1)
        started.insert(0, (await app.start("echo")).id)
    return started


async def pages(app, between, **options):
    seen, after = [], None
    while True:
        page = await app.runs.list(limit=2, after=after, **options)
        seen += [run.id for run in page]
        if (after := page.next) is None:
            return seen
        await between()


async def test_runs_list_by_status_workflow_activity_and_need_of_attention(app):
    register_echo(app)
    register_waiter(app)
    async with app.worker():
        completed = await app.start("echo")
        await completed.result()
        waiting, paused = await start_waiting(app), await start_waiting(app)
        stuck, _ = await start_in_doubt(app)
    await app.runs.pause(paused.id)
    unserved = await app.start("echo")

    for filters, runs in [
        ({"status": "completed"}, [completed]),
        ({"status": "waiting"}, [waiting]),
        ({"status": "failed"}, []),
        ({"status": "active"}, [waiting, paused, stuck, unserved]),
        ({"status": "needs_attention"}, [stuck, unserved]),
        ({"workflow": "echo"}, [completed, unserved]),
        ({"workflow": "Echo"}, []),
        ({"workflow": "echo", "status": "active"}, [unserved]),
    ]:
        assert sorted(await ids(app, **filters)) == sorted(run.id for run in runs), filters
    assert all(run.reason for run in await app.runs.list(status="active"))


async def test_search_ignores_letter_case_and_takes_its_text_literally(app):
    register_echo(app)
    run = await app.start("echo", "needle", key="INV_7", label="Überweisung Straße 100%!")
    other = await app.start("echo", key="INVX7", label="1000 \\ o'clock")
    for text in [run.id.upper(), "inv_7", "üBERWEISUNG", "STRASSE", "100%", "%!", " inv_7 "]:
        assert await ids(app, search=text) == [run.id], text
    assert await ids(app, search="\\ o'c") == [other.id]
    assert len(await ids(app, search="ECH")) == len(await ids(app, search="")) == 2
    assert await ids(app, search="needle") == []


async def test_runs_list_newest_or_last_updated_first(app, clock):
    register_echo(app)
    third, second, first = await start_some(app, clock, 3)
    clock.advance(seconds=1)
    await app.runs.pause(first)
    assert await ids(app) == [third, second, first]
    assert await ids(app, order="updated") == [first, third, second]


@pytest.mark.parametrize("order", ["newest", "updated"])
async def test_runs_of_one_instant_page_in_a_total_order(app, order):
    register_echo(app)
    started = [(await app.start("echo")).id for _ in range(6)]
    assert await pages(app, lambda: app.runs.list(), order=order) == sorted(started, reverse=True)


@pytest.mark.parametrize("status", [None, "active"])
@pytest.mark.parametrize("order", ["newest", "updated"])
async def test_paging_while_others_write_neither_repeats_nor_skips(app, clock, order, status):
    register_echo(app)
    started = await start_some(app, clock, 7)

    async def write():
        await start_some(app, clock, 1)
        for run_id in started[::2]:
            await app.runs.resume(run_id)
            await app.runs.pause(run_id)

    assert await pages(app, write, order=order, status=status) == started


async def test_a_malformed_listing_is_refused(app):
    for options in [
        {"limit": 0},
        {"limit": 1001},
        {"limit": "5"},
        {"status": "done"},
        {"order": "oldest"},
        {"after": "page 2"},
        {"after": 2},
        {"search": 7},
    ]:
        with pytest.raises(Invalid):
            await app.runs.list(**options)
    assert not await app.runs.list(limit=1000)


async def test_listings_carry_no_payloads(app, worker):
    @app.workflow
    async def leaky(ctx, secret):
        raise ValueError(secret)

    with pytest.raises(RunFailed):
        await (await app.start(leaky, "hunter2")).result()
    await (await app.start(register_echo(app), "hunter2")).result()
    assert "hunter2" not in repr(await app.runs.list())


async def test_an_unknown_run_is_not_found(app):
    runs = app.runs
    for look in [runs.get, runs.result, runs.history, runs.verify, runs.pause, runs.cancel]:
        with pytest.raises(NotFound) as missing:
            await look("nope")
        assert (missing.value.what, missing.value.id) == ("run", "nope")


async def test_reading_needs_none_of_the_code_and_changes_nothing(app, db):
    async with app.worker():
        run, pay = await start_in_doubt(app)
    head = await app.runs.verify(run.id)
    async with App(db) as reader:
        call = await only_call(reader, run)
        assert await reader.runs.get(run.id) == (await reader.runs.list())[0]
    assert (call.name, call.status, call.arguments) == ("pay", "in_doubt", {"invoice": "INV-7"})
    assert (call.key, call.error) == (pay.calls[0].key, "ConnectionResetError: reset")
    assert await app.runs.verify(run.id) == head


async def test_history_shows_each_attempt_with_its_times_worker_and_error(app, clock):
    read = scripted(app.step, "read", Busy("later"), "invoice", retries=1)
    run, began = await start_calling(app, read), clock.now
    async with app.worker():
        await reaches(app, run, "waiting")
    clock.advance(seconds=5)
    async with app.worker():
        await run.result()

    call = await only_call(app, run)
    assert (call.kind, call.status, call.result, call.error) == (
        "step",
        "succeeded",
        "invoice",
        None,
    )
    assert (call.started_at, call.ended_at) == (began, clock.now)
    first, second = call.attempts
    assert (first.number, first.status, first.ended_at) == (1, "failed", began)
    assert (second.number, second.status, second.started_at) == (2, "succeeded", clock.now)
    assert first.error.endswith("Busy: later")
    assert first.worker != second.worker


async def test_history_shows_every_kind_of_call_and_the_digest_of_its_input(app, worker):
    read, echo = scripted(app.step, "read", "invoice"), register_echo(app)

    @app.workflow
    async def everything(ctx):
        for invoice in "ABA":
            await read(invoice)
        await ctx.events.send("paid", payload=5)
        await ctx.wait_for("paid")
        await ctx.child(echo, 6)
        await ctx.sleep(60)

    run = await app.start(everything)
    await reaches(app, run, "waiting", "sleeping")
    calls = await app.runs.history(run.id)
    assert calls[0].digest == calls[2].digest != calls[1].digest
    assert [(call.kind, call.status, call.result) for call in calls[3:]] == [
        ("data", "succeeded", "buffered"),
        ("wait", "succeeded", 5),
        ("child", "succeeded", 6),
        ("timer", "waiting", None),
    ]
