import asyncio
import gc
import logging
import os
import signal
import socket
import sqlite3
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from casework import App, Invalid, NeedsRepair
from casework.cli.service import stop_on_signal

from support import PATIENCE, reaches, until
from support.replay import as_format_1, finish, keep_nothing_cached, outcome


@pytest.fixture
def wire():
    """A connection that is open already, and a function that gives all that has come through."""
    near, far = socket.socketpair()
    far.setblocking(False)
    arrived = bytearray()

    def received():
        with suppress(BlockingIOError):
            arrived.extend(far.recv(65536))
        return bytes(arrived)

    with near, far:
        yield near, received


async def refusals(app, ways):
    """Runs each way in a workflow of its own, and returns those that were not properly refused."""

    @app.workflow
    async def direct(ctx, way):
        if asyncio.iscoroutine(begun := ways[way]()):
            await begun

    async with app.worker():
        ends = {way: await outcome(await app.start(direct, way)) for way in ways}
    return {
        way: end
        for way, end in ends.items()
        if not (isinstance(end, NeedsRepair) and "move it into a step" in str(end))
    }


async def test_nothing_is_sent_on_what_is_open_already(app, wire, tmp_path):
    near, received = wire
    _, writer = await asyncio.open_connection(sock=near.dup())
    loop, kept, sent = asyncio.get_running_loop(), tmp_path / "kept", []
    kept.write_text("as it was")
    with closing(sqlite3.connect(tmp_path / "books.db")) as books, ThreadPoolExecutor() as pool:
        books.execute("CREATE TABLE ledger (amount)")
        pool.submit(int).result()
        cursor, insert = books.cursor(), "INSERT INTO ledger VALUES (1)"
        ways = {
            "send": lambda: near.send(b"x"),
            "sendall": lambda: near.sendall(b"x"),
            "sendmsg": lambda: near.sendmsg([b"x"]),
            "makefile": lambda: near.makefile("wb", buffering=0).write(b"x"),
            "stream": lambda: writer.write(b"x"),
            "sqlite3": lambda: books.execute(insert),
            "its cursor": lambda: cursor.executemany(insert, [()]),
            "its script": lambda: books.executescript(insert),
            "its connect": lambda: sqlite3.connect(tmp_path / "new.db"),
            "a warm pool": lambda: pool.submit(sent.append, 1),
            "another loop": lambda: loop.call_soon_threadsafe(sent.append, 1),
            "append": lambda: kept.open("a"),
            "overwrite": lambda: kept.write_text("changed"),
            "os.open": lambda: os.open(kept, os.O_WRONLY | os.O_TRUNC),
            "delete": kept.unlink,
            "make a folder": lambda: (tmp_path / "a" / "b").mkdir(parents=True),
            "rename": lambda: kept.rename(tmp_path / "moved"),
        }
        assert await refusals(app, ways) == {}
        assert books.execute("SELECT * FROM ledger").fetchall() == []
    writer.close()
    assert (received(), sent, kept.read_text()) == (b"", [], "as it was")
    assert not (tmp_path / "new.db").exists()


@pytest.mark.slow
async def test_nothing_goes_through_a_database_driver(sqlite_db, postgres_db, tmp_path):
    aiosqlite, asyncpg, psycopg, psycopg2, sqlalchemy = map(
        pytest.importorskip, ["aiosqlite", "asyncpg", "psycopg", "psycopg2", "sqlalchemy"]
    )
    from django.db.utils import ConnectionHandler
    from sqlalchemy.ext.asyncio import create_async_engine

    insert = "INSERT INTO public.ledger VALUES (1)"
    three = psycopg.connect(postgres_db, autocommit=True)
    three.execute("CREATE TABLE public.ledger (amount int)")
    three_async = await psycopg.AsyncConnection.connect(postgres_db, autocommit=True)
    two, fast = psycopg2.connect(postgres_db), await asyncpg.connect(postgres_db)
    two.autocommit = True
    url = postgres_db.replace("postgresql:", "postgresql+psycopg:")
    engine = sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT")
    async_engine = create_async_engine(url, isolation_level="AUTOCOMMIT")
    held, async_held = engine.connect(), await async_engine.connect()
    lite = await aiosqlite.connect(tmp_path / "books.db")
    settings = {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "books.db"}
    django = ConnectionHandler({"default": settings})["default"]
    ways = {
        "psycopg": lambda: three.execute(insert),
        "psycopg's connect": lambda: psycopg.connect(postgres_db),
        "async psycopg": lambda: three_async.execute(insert),
        "psycopg2": lambda: two.cursor().execute(insert),
        "psycopg2's connect": lambda: psycopg2.connect(postgres_db),
        "asyncpg": lambda: fast.execute(insert),
        "aiosqlite": lambda: lite.commit(),
        "SQLAlchemy's pool": lambda: engine.connect().exec_driver_sql(insert),
        "SQLAlchemy": lambda: held.execute(sqlalchemy.text(insert)),
        "async SQLAlchemy": lambda: async_held.execute(sqlalchemy.text(insert)),
        "Django": lambda: django.cursor(),
    }
    try:
        async with App(sqlite_db) as app:
            assert await refusals(app, ways) == {}
            reasons = [run.reason for run in await app.runs.list()]
        assert all(f"{__file__}:" in reason for reason in reasons)
        assert three.execute("SELECT * FROM public.ledger").fetchall() == []
        assert await fast.fetchval("SELECT 1") == 1  # a refusal spoils no shared connection
    finally:
        three.execute("DROP TABLE public.ledger")
        for each in (three_async, fast, async_held, lite):
            await each.close()
        for each in (three, two, held):
            each.close()
        engine.dispose()
        await async_engine.dispose()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_nothing_goes_through_a_warm_http_client(sqlite_db, tmp_path, scheme, loop):
    from support.provider import keeping_alive

    aiohttp, httpx, requests, stripe = map(
        pytest.importorskip, ["aiohttp", "httpx", "requests", "stripe"]
    )

    async def test(url, trust, posts):
        session = requests.Session()
        session.trust_env, session.verify = False, trust.path
        sender = stripe.RequestsClient(session=session, verify_ssl_certs=False)
        sdk = stripe.StripeClient("sk_test_1", base_addresses={"api": url}, http_client=sender)
        async with (
            App(sqlite_db) as app,
            httpx.AsyncClient(
                verify=trust.context, trust_env=False, timeout=PATIENCE
            ) as async_client,
            aiohttp.ClientSession() as other,
        ):
            client = httpx.Client(verify=trust.context, trust_env=False, timeout=PATIENCE)

            async def by_aiohttp():
                async with other.post(url, ssl=trust.context) as response:
                    await response.read()

            ways = {
                "requests": lambda: session.post(url),
                "httpx": lambda: client.post(url),
                "async httpx": lambda: async_client.post(url),
                "aiohttp": by_aiohttp,
                "Stripe": lambda: sdk.v1.payouts.create({"amount": 1, "currency": "eur"}),
            }
            for way in ways.values():
                if asyncio.iscoroutine(begun := way()):
                    await begun
            assert await refusals(app, ways) == {}
            assert not await app.check()
        assert len(posts) == len(ways)

    with keeping_alive(scheme, tmp_path) as served:
        pytest.importorskip(loop).run(test(*served))


async def test_a_refusal_names_the_line_and_sets_off_no_compensation(app, wire, either_way):
    (near, received), hotel, is_mended = wire, [], False

    @app.effect
    async def tell(order):
        hotel.append(order)

    @app.effect
    def confirm():
        near.send(b"confirmed")

    @app.workflow
    async def book(ctx):
        reminder = asyncio.create_task(ctx.wait_for("never"))
        await tell("reserve")
        try:
            await confirm() if is_mended else near.send(b"confirmed")
        except BaseException:
            reminder.cancel()
            await tell("release")
            return "released"
        return "booked"

    line = book.__code__.co_firstlineno + 5
    async with app.worker():
        run = await app.start(book)
        for _ in range(2):  # resuming it unchanged changes nothing
            await reaches(app, run, "needs_repair", f"{__file__}:{line}: workflow code uses the")
            calls = await app.runs.history(run.id)
            assert [(call.name, call.status) for call in calls] == [
                ("tell", "succeeded"),
                ("never", "waiting"),
            ]
            is_mended = _ == 1
            await app.runs.resume(run.id)
        assert await run.result(PATIENCE) == "booked"
    assert (hotel, received()) == (["reserve"], b"confirmed")


async def test_a_refused_run_takes_the_patch_that_mends_it(app, wire):
    (near, received), is_mended = wire, False

    @app.effect
    def pay():
        near.send(b"paid")

    @app.workflow
    async def settle(ctx):
        await ctx.sleep(0)
        if not is_mended:
            near.send(b"paid")
        elif ctx.patched("pay in an effect"):
            await pay()

    async with app.worker():
        await reaches(app, run := await app.start(settle), "needs_repair")
        is_mended = True
        await app.runs.resume(run.id)
        await run.result(PATIENCE)
    assert received() == b"paid"


async def test_cleanup_is_blocked_and_logged_when_a_waiting_run_is_dropped(
    app, wire, monkeypatch, caplog
):
    near, received = wire
    keep_nothing_cached(monkeypatch)

    @app.workflow
    async def payout(ctx):
        try:
            return (await ctx.wait_for("go")).kind
        except BaseException:
            near.send(b"failed")
            raise

    async with app.worker():
        run = await app.start(payout)
        await until(lambda: "dropped from memory" in caplog.text and __file__ in caplog.text)
        await app.events.send("go")
        assert await run.result(PATIENCE) == "go"
    assert received() == b""


async def test_what_only_happens_beside_the_code_is_allowed(app, wire, tmp_path, monkeypatch):
    near, received = wire

    class Sender(logging.Handler):
        def emit(self, record):
            near.send(b"log ")

        def write(self, text):
            near.send(b"print " if text.strip() else b"")

    class Connection:
        def __del__(self):
            near.send(b"del ")

    class Pooled:
        pass

    def rows():
        try:
            yield
        finally:
            near.send(b"collected ")

    log = logging.Logger("sender")
    log.addHandler(Sender())
    (tmp_path / "writes_on_import.py").write_text(f"open({str(tmp_path / 'out')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)

    @app.workflow
    async def busy(ctx):
        log.warning("hello")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "stdout", Sender())
            print("hello")
        import writes_on_import  # noqa: F401

        signal.raise_signal(signal.SIGUSR1)
        Connection()
        pooled = Pooled()
        reference = weakref.ref(pooled, lambda dead: near.send(b"returned "))
        del pooled
        cycle = [rows()]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        gc.collect()
        with open(__file__) as source, open(os.devnull, "w"):
            source.read()
        with ctx.unchecked():
            near.send(b"metric")
            threading.Thread(target=int).start()
        return reference()

    before = signal.signal(signal.SIGUSR1, lambda *_: near.send(b"signal "))
    try:
        assert await finish(app, busy) is None
    finally:
        signal.signal(signal.SIGUSR1, before)
        del sys.modules["writes_on_import"]
    assert received() == b"log print signal del returned collected metric"


async def test_a_signal_that_cuts_into_workflow_code_stops_a_worker_and_harms_no_run(app):
    @app.workflow
    async def busy(ctx):
        signal.raise_signal(signal.SIGTERM)

    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        stop = stop_on_signal()
        assert await finish(app, busy) is None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    assert stop.is_set()


async def test_a_tracing_exporter_may_send(app, wire):
    trace = pytest.importorskip("opentelemetry.sdk.trace")
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter

    near, received = wire

    class Exporter(SpanExporter):
        def export(self, spans):
            near.send(b"span")

    provider = trace.TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(Exporter()))

    @app.workflow
    async def traced(ctx, sends):
        with provider.get_tracer("test").start_as_current_span("work"):
            return sends and near.send(b"payment")

    assert await finish(app, traced, False) is False
    with pytest.raises(NeedsRepair):
        await finish(app, traced, True)
    assert received() == b"spanspan"


async def test_unchecked_ends_with_its_block_and_covers_no_other_task(app, wire):
    near, received = wire

    @app.workflow
    async def mixed(ctx):
        async def metrics():
            with ctx.unchecked():
                near.send(b"metric")
                await ctx.wait_for("never")

        task = asyncio.create_task(metrics())
        await asyncio.sleep(0)
        with ctx.unchecked():
            pass
        near.send(b"payment")
        await task

    with pytest.raises(NeedsRepair):
        await finish(app, mixed)
    assert received() == b"metric"


async def test_a_run_of_format_1_replays_as_it_did_and_is_checked_from_its_end(app, wire):
    near, received = wire

    @app.workflow
    async def old(ctx):
        near.send(b"early ")
        try:
            socket.getaddrinfo("127.0.0.1", 1)
        except Invalid:
            await ctx.wait_for("first")
        await ctx.wait_for("second")
        near.send(b"late")

    with as_format_1():
        async with app.worker():
            await reaches(app, run := await app.start(old), "waiting", "first")
    assert not await app.check()
    assert received() == b"early "
    async with app.worker():
        await app.events.send("first")
        await reaches(app, run, "waiting", "second")
        await app.events.send("second")
        await reaches(app, run, "needs_repair", "uses the network")
        await app.runs.resume(run.id)
        await until(lambda: received().count(b"early") >= 3)
        await reaches(app, run, "needs_repair", "uses the network")
    assert b"late" not in received()
