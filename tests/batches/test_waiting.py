import asyncio

from casework import App, current_call

from support import reaches, until


async def test_a_run_that_waits_for_others_holds_no_slot_and_stops_the_cursor(db):
    async with App(db) as app:

        @app.workflow
        async def patient(ctx, how):
            if how == "event":
                await ctx.wait_for("go", timeout=25)
            elif how == "person":
                await ctx.ask("Pay?")
            elif how == "timer":
                await ctx.sleep(3600)
            elif how == "child":
                await ctx.child(patient, "timer")

        items = ["first", "event", "person", "timer", "child", "last"]
        async with app.worker():
            report = await app.batches.run(patient, items, id="b", key=str, concurrency=1)
            assert (report.counts, report.cursor) == ({"waiting": 4, "completed": 2}, "first")
            assert report.attention == ()
            await app.events.send("go")
            await reaches(app, await app.runs.find(key="event"), "completed")
    assert (await app.batches.report("b")).cursor == "event"
    await app.close()


async def test_a_run_whose_descendant_is_moving_keeps_its_slot(app):
    begun, go = [], asyncio.Event()

    @app.step
    async def hold():
        begun.append(True)
        await go.wait()

    @app.workflow
    async def nested(ctx, depth):
        await (ctx.child(nested, depth - 1) if depth else hold())

    async with app.worker():
        batch = asyncio.create_task(app.batches.run(nested, [2, 1], id="b", key=str, concurrency=1))
        await until(lambda: begun)
        await reaches(app, await app.runs.find(key="2"), "waiting")
        assert (await app.batches.report("b")).counts == {"waiting": 1}
        go.set()
        assert (await batch).counts == {"completed": 2}


async def test_a_batch_stays_for_a_short_backoff_or_sleep(db):
    async with App(db) as app:

        @app.step(retries=1, backoff=0.3)
        async def flaky():
            if current_call().attempt == 1:
                raise ConnectionError

        @app.workflow
        async def stubborn(ctx, item):
            await flaky()
            await ctx.sleep(0.3)

        async with app.worker():
            report = await app.batches.run(stubborn, range(3), id="b", key=str)
    assert report.counts == {"completed": 3}


async def test_a_clock_that_stands_still_is_not_waited_for(app):
    @app.workflow
    async def nap(ctx, item):
        await ctx.sleep(1)

    async with app.worker():
        assert (await app.batches.run(nap, [1], id="b", key=str)).counts == {"waiting": 1}


async def test_an_item_that_a_later_one_wakes_is_seen_to_its_end(app):
    @app.workflow
    async def meet(ctx, role):
        if role == "sender":
            await ctx.events.send("go")
            return
        await ctx.wait_for("go")
        for _ in range(5):
            await ctx.child(meet, "sender")

    async with app.worker():
        report = await app.batches.run(meet, ["waiter", "sender"], id="b", key=str, concurrency=1)
    assert report.counts == {"completed": 2}


async def test_without_a_worker_every_item_is_left_queued_with_a_warning(app, caplog):
    @app.workflow
    async def idle(ctx, item): ...

    report = await app.batches.run(idle, range(7), id="b", key=str, concurrency=2)
    assert report.counts == {"queued": 7}
    assert caplog.text.count("no worker has") == 1
    async with app.worker():
        for item in range(7):
            await reaches(app, await app.runs.find(key=str(item)), "completed")
    assert (await app.batches.report("b")).cursor == "6"
