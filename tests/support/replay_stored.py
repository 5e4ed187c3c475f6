"""The workflows behind the stored journals, and the text form of a database.

The stored runs stand for users' runs in flight, so no edit here may change the calls they made.
"""

import asyncio
import json
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

from casework import App, RunFailed, current_call

from support import ROOT, connect, is_postgres, sql
from support.replay_values import ANNOTATED, PLAIN, Invoice, Money, exactly

JOURNALS = ROOT / "tests" / "replay" / "journals"


class Declined(Exception):
    def __init__(self, *, owed: Money):
        self.owed = owed


class Office:
    """An app with a workflow for each feature that a journal can hold."""

    def __init__(self, db, clock):
        self.app = app = App(db, clock=clock)
        #: The calls that really ran, by run.
        self.made = defaultdict(list)

        def note(text):
            self.made[current_call().run_id].append(text)

        @app.step(retries=1, backoff=3600)
        async def look(what: str) -> str:
            note(f"look {what}")
            if what == "flaky" and current_call().attempt == 1:
                raise ConnectionError("reset")
            return what

        @app.effect(fails_on=Declined)
        async def pay(to: str, amount: Money = Money(Decimal(1))) -> str:  # noqa: B008
            note(f"pay {to}")
            if to == "declined":
                raise Declined(owed=amount)
            if to == "silent" and current_call().attempt == 1:
                raise ConnectionError("no answer")
            return f"{to} {current_call().key[:8]}"

        @app.effect
        async def archive(invoice: Invoice, rest: dict) -> tuple[Invoice, dict]:
            note("archive")
            return invoice, rest

        async def pause(ctx):
            return (await ctx.wait_for("go", {"run": ctx.run_id})).payload

        async def after(seconds, name):
            await asyncio.sleep(seconds)
            return await pay(await look(name))

        @app.workflow
        async def values(ctx, invoice: Invoice):
            # A huge integer would only make the file long.
            rest = {name: value for name, value in PLAIN.items() if name != "huge integers"}
            rest["huge"] = -(10**30)
            stored = await archive(invoice, rest)
            await pause(ctx)
            return exactly(stored) == exactly((ANNOTATED["model"][1], rest))

        @app.workflow
        async def failures(ctx):
            try:
                await pay("declined", Money(Decimal("10.50")))
            except Declined as error:
                owed = str(error.owed.amount)
            return [owed, await look("flaky"), await pay("second try")]

        @app.workflow
        async def siblings(ctx):
            async def branch(seconds):
                await asyncio.sleep(seconds)
                return [await pay("same"), await pay(str(ctx.uuid())), ctx.random()]

            receipts = await asyncio.gather(*map(branch, (2, 1, 1)))
            await pause(ctx)
            return [receipts, await pay("same"), ctx.now().isoformat()]

        @app.workflow
        async def sets_of_tasks(ctx):
            """Only the tasks' hashes decide the order here, and `wait_for` must not move them."""
            await asyncio.wait_for(look("first"), 60)
            tasks = [asyncio.create_task(look(name)) for name in "abcdefgh"]
            order = "".join(task.result() for task in (await asyncio.wait(tasks))[0])
            undone = []

            async def hold(name):
                try:
                    await asyncio.Event().wait()
                finally:
                    undone.append(f"{name}{ctx.uuid().hex[:2]}")

            with suppress(TimeoutError):
                async with asyncio.timeout(1), asyncio.TaskGroup() as group:
                    for name in "abcdefgh":
                        group.create_task(hold(name))
            receipt = await pay(f"{order} {''.join(undone)} {ctx.uuid()}")
            return [receipt, await pause(ctx)]

        @app.workflow
        async def race(ctx):
            tasks = [
                asyncio.create_task(after(*each)) for each in [(2, "b"), (1, "a"), (7200, "c")]
            ]
            winner, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            tasks.remove(first := winner.pop())
            return [first.result(), *[await each for each in asyncio.as_completed(tasks)]]

        @app.workflow
        async def fallback(ctx):
            try:
                return await asyncio.wait_for(after(60, "slow"), 2)
            except TimeoutError:
                receipt = await pay("fallback")
            async with asyncio.timeout(timedelta(days=9).total_seconds()):
                return [receipt, await pause(ctx)]

        @app.workflow
        async def queue(ctx):
            items, lock, receipts = asyncio.Queue(), asyncio.Lock(), []

            async def consume(name):
                while item := await items.get():
                    async with lock:
                        receipts.append(await pay(f"{name} takes {item}"))

            async with asyncio.TaskGroup() as group:
                for name in "xy":
                    group.create_task(consume(name))
                for item in "abc":
                    await items.put(item)
                for item in (await pause(ctx), None, None):
                    await items.put(item)
            return receipts

        @app.workflow
        async def member(ctx, seconds: int):
            if not seconds:
                raise LookupError("no such member")
            return await after(seconds, f"member {seconds}")

        @app.workflow
        async def family(ctx):
            try:
                await ctx.child(member, 0)
            except RunFailed as failed:
                sent = await ctx.events.send("note", {"run": ctx.run_id}, failed.message)
            receipts = await asyncio.gather(ctx.child(member, 1), ctx.child(member, 7200))
            note = await ctx.wait_for("note", {"run": ctx.run_id})
            return [str(sent), note.payload, *receipts]

        @app.workflow
        async def patched(ctx):
            receipt = await pay("with fee" if ctx.patched("fee") else "without fee")
            return [receipt, await pause(ctx)]

        @app.workflow
        async def doubt(ctx):
            return [await pay("first"), await pay("silent")]

        @app.workflow
        async def compensation(ctx):
            try:
                await pay("hotel")
                await ctx.sleep(timedelta(days=365))
            finally:
                await after(7200, "refund")


def _text(value):
    """Payloads stay readable; hashes and salts become digits."""
    if not isinstance(value, bytes):
        return value
    with suppress(ValueError):
        json.loads(text := value.decode())
        return {"json": text}
    return {"hex": value.hex()}


def _value(text):
    if not isinstance(text, dict):
        return text
    return text["json"].encode() if "json" in text else bytes.fromhex(text["hex"])


def dump(sqlite_db):
    """Every row of every table, as a line of JSON."""
    tables = sql(sqlite_db, "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY rowid")
    with connect(sqlite_db) as connection:
        for (table,) in tables:
            if not table.startswith(("casework_", "sqlite_", "memory_words")):
                cursor = connection.execute(f"SELECT * FROM {table}")
                columns = [column[0] for column in cursor.description]
                for row in cursor:
                    pairs = zip(columns, row, strict=True)
                    yield json.dumps([table, {k: _text(v) for k, v in pairs if v is not None}])


def load(db, lines):
    """Into a database that is set up and empty."""
    mark = "%s" if is_postgres(db) else "?"
    with connect(db) as connection:
        connection.execute("BEGIN")
        for table, row in map(json.loads, lines):
            connection.execute(
                f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join([mark] * len(row))})",
                [_value(text) for text in row.values()],
            )
        connection.execute("COMMIT")
    if is_postgres(db):
        counted = "table_schema = 'casework' AND is_identity = 'YES'"
        for table, column in sql(
            db, f"SELECT table_name, column_name FROM information_schema.columns WHERE {counted}"
        ):
            sequence = f"pg_get_serial_sequence('{table}', '{column}')"
            sql(db, f"SELECT setval({sequence}, max({column})) FROM {table}")


async def carry_on(office, clock):
    """Gives every stored run what it waits for. Returns how each ended, and the calls made."""
    app = office.app
    clock.advance(days=1)
    runs = await app.runs.list()
    for run in runs:
        await app.events.send("go", {"run": run.id}, "late")
        if run.status == "paused":
            await app.runs.resume(run.id, by="ann")
        elif run.status == "needs_repair":
            await app.runs.repair(run.id, "retry", by="ann", reason="not in the statement")
    ends = {}
    async with app.worker():
        for run in runs:
            try:
                result = await app.runs.result(run.id, timeout=30)
            except Exception as error:
                result = f"{type(error).__name__}: {error}"
            ends[run.id] = {"workflow": run.workflow, "was": run.status, "result": result}
    return {key: end | {"calls": sorted(office.made[key])} for key, end in sorted(ends.items())}
