"""A store with a row in every table, and a live run in every state.

The stored format fixture holds these runs, so no edit here may change the calls that they made.
"""

import asyncio
import tempfile
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from casework import Actor, App, Approval, Limits, Observation, Rate, Rejected, current_call

from support import PATIENCE, reaches

ALICE = Actor("alice", roles=["finance"])
LOG = (
    "case:concept:name,concept:name,time:timestamp,due,end\n"
    "P-1,received,2024-01-04T09:00Z,2024-02-01T00:00Z,2024-01-20T00:00Z\n"
)
GRAPH = """
name: refund
nodes:
  sign_off: {approval: {roles: [finance]}}
  pay: {task: pay}
edges:
  - {from: sign_off, to: pay, transform: "'refund'"}
"""
#: Each live run by its key: where `fill` leaves it, and the result that `finish` gives it.
LIVE = {
    "sleeping": ("waiting", "sleeping", "paid after a day"),
    "family": ("waiting", "child", ["paid first", "paid late"]),
    "asking": ("waiting", "a person", ["likes green tea", "paid claim"]),
    "deadline": ("waiting", "deadline", "met"),
    "doubt": ("needs_repair", "in doubt", "on the statement"),
    "locked out": ("waiting", "lock", "paid second"),
    "approval": ("waiting", "approve", "paid large"),
    "graph": ("waiting", "a person", "paid refund"),
    "job": ("waiting", "Render", "rendered"),
    "listening": ("waiting", "go", ["to all", "late"]),
    "paused": ("paused", "audit", "paid unread"),
    "queued": ("queued", "", "paid queued"),
}


class Firm:
    """Its `paid` counts the payments that really went out, by payee."""

    def __init__(self, db, clock, tenant="default"):
        self.app = app = App(db, clock=clock, tenant=tenant)
        self.clock, self.paid, self.rendered = clock, Counter(), False
        firm = self

        def transfer(to):
            self.paid[to] += 1
            if to == "silent":
                raise ConnectionError("no answer")
            return f"paid {to}"

        @app.step
        async def look(what: str) -> str:
            current_call().emit(f"looking at {what}")
            current_call().link(f"request {what}")
            await (await app.inbox.claim(what, {"look": what}, keep_for=660)).complete("done")
            return what

        @app.effect
        async def pay(to: str) -> str:
            return transfer(to)

        @app.effect(once=lambda number: number, rate=Rate(10))
        async def book(number: str) -> None: ...

        @app.effect(locks=["account"])
        async def pay_from_account(to: str) -> str:
            return transfer(to)

        @app.effect(approval=Approval(roles=["finance"]))
        async def pay_approved(to: str) -> str:
            return transfer(to)

        @app.operation(every=3600)
        class Render:
            async def submit(self) -> str:
                return transfer("the render farm")

            async def observe(self, receipt: str) -> Observation[str]:
                return Observation.succeeded("rendered") if firm.rendered else Observation.running()

            async def cancel(self, receipt: str) -> None: ...

        async def go(ctx, name):
            return (await ctx.wait_for("go", {"for": name})).payload

        @app.workflow
        async def payment(ctx, to: str):
            return await pay(to)

        @app.workflow
        async def prompted(ctx, name: str):
            return await pay(await go(ctx, name))

        @app.workflow(case=lambda number: ("claim", {"claim": number}))
        async def settled(ctx, number: str):
            await ctx.record("route", {"fast": True})
            await ctx.memory.recall("ann")
            await ctx.tasks.cancel((await ctx.tasks.open("Never mind")).id)
            receipt = await ctx.child(payment, await look(number))
            await book(number)
            return receipt

        @app.workflow
        async def failing(ctx):
            raise LookupError("no such invoice")

        @app.workflow
        async def countdown(ctx, left: int):
            return await ctx.restart(left - 1) if left else "lift-off"

        @app.workflow
        async def sleeping(ctx):
            await ctx.sleep(timedelta(days=1))
            return await pay("after a day")

        @app.workflow
        async def family(ctx):
            return [await ctx.child(payment, "first"), await ctx.child(prompted, "child")]

        @app.workflow(case=lambda number: ("claim", {"claim": number}))
        async def asking(ctx, number: str):
            [memory] = await ctx.memory.recall("ann", query="tea")
            decision = await ctx.ask("Pay the claim?", proposal="claim", roles=["finance"])
            return [memory.content, await pay(decision.proposal)]

        @app.workflow
        async def deadline(ctx):
            await ctx.deadlines.add(ctx.case_id, "answer", ctx.now() + timedelta(days=30))
            return str((await ctx.wait_for_deadline(ctx.case_id, "answer")).state)

        @app.workflow
        async def withdrawal(ctx, to: str):
            return await pay_from_account(to)

        @app.workflow
        async def approval(ctx):
            return await pay_approved("large")

        @app.workflow
        async def job(ctx):
            return await Render()

        @app.workflow
        async def listening(ctx):
            return [(await ctx.wait_for("news")).payload, await go(ctx, "listener")]

        @app.workflow
        async def yearly(ctx): ...

        app.schedule(yearly, "0 0 1 1 *", tz="UTC")

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.app.close()

    async def run(self, key):
        return await self.app.runs.find(key=key)

    async def fill(self):
        app = self.app
        await self._fill_without_runs()
        async with app.worker():
            await self._fill_finished()
            await self._fill_live()
        await app.events.send("go", {"for": "paused"}, "unread")
        await app.start("payment", "queued", key="queued", limits=Limits(tree_attempts=10))
        await app.feed.save("reader", (await app.feed.read(limit=3)).cursor, version=0)

    async def _fill_without_runs(self):
        app = self.app
        about = {"subject": "ann", "purpose": "support"}
        source = await app.memory.remember("said something", id="said", **about)
        await app.memory.remember("likes black tea", id="drink", derived_from=[source], **about)
        await app.memory.remember("likes green tea", id="drink", **about)
        await app.memory.hold("said", by="legal", reason="a dispute")
        await app.memory.forget((await app.memory.remember("a mistake", **about)).id, by="ann")
        await app.events.send("news", None, "to all", broadcast=True, subject="ann")
        await app.events.send("go", {"for": "nobody"}, "buffered", id="early", subject="bob")
        await app.tasks.open(
            "Overdue", due=1, on_expiry="escalate", escalate_to=["finance"], subject="bob"
        )
        self.clock.advance(seconds=2)
        await app.tasks.sweep()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "log.csv").write_text(LOG)
            await app.cases.import_log(Path(folder, "log.csv"), deadline="due", closed="end")
        await app.tokens.create(ALICE)
        package = await app.graphs.apply_package("payments", [GRAPH], by="ann")
        await app.graphs.publish_package(
            "payments", generation=package.generation, activate=True, by="ann"
        )
        await app.graphs.put_preset("refund", "usual", config={"limit": 100})
        await app.graphs.fork("refund", by="ann")

    async def _fill_finished(self):
        app = self.app
        run = await app.start("settled", "C-1", key="settled", subject="ann", tags={"for": "ann"})
        await run.result(PATIENCE)
        case = (await app.runs.get(run.id)).case_id
        await app.cases.attach(case, b"\x00a scan")
        await app.cases.close(case)
        await reaches(app, await app.start("failing", key="failed"), "failed")
        await (await app.start("countdown", 3, key="restarted")).result(PATIENCE)
        await app.batches.run("payment", ["batched", 7], id="month end", key=str)

    async def _fill_live(self):
        app = self.app

        async def start(key, workflow=None, input=None, **options):
            run = await app.start(workflow or key, input, key=key, by="bob", **options)
            return await reaches(app, run, *LIVE[key][:2])

        await start("doubt", "withdrawal", "silent")
        asking = await start("asking", input="C-2")
        family, *_ = await asyncio.gather(
            *map(start, ["family", "sleeping", "approval", "job", "listening"]),
            start("graph", "refund", {"order": "A-1"}),
            start("deadline", case=asking.case_id),
            start("locked out", "withdrawal", "second"),
        )
        await reaches(app, family, "waiting", "child prompted")
        with suppress(Rejected):
            await app.runs.update((listening := await self.run("listening")).id, "hurry")
        await reaches(app, listening, "waiting", "go")
        [child] = await app.runs.list(parent=family.id, workflow="prompted")
        await reaches(app, child, "waiting", "go")
        paused = await app.start("prompted", "paused", key="paused")
        await reaches(app, paused, "waiting", "go")
        await app.runs.pause(paused.id, by="ann", reason="audit")

    async def finish(self):
        """Gives every live run what it waits for, and checks how each ends."""
        app, self.rendered = self.app, True
        self.clock.advance(days=1)
        runs = {key: await self.run(key) for key in LIVE}
        await app.runs.resume(runs["paused"].id, by="ann")
        await app.runs.repair(
            runs["doubt"].id, "succeeded", result="on the statement", by="ann", reason="seen"
        )
        for name in ("child", "listener"):
            await app.events.send("go", {"for": name}, "late")
        for task in await app.tasks.list():
            await app.tasks.decide(task.id, ALICE, approved=True)
        await app.deadlines.meet(runs["deadline"].case_id, "answer")
        before = self.paid.copy()
        async with app.worker():
            results = {
                key: await app.runs.result(run.id, timeout=PATIENCE) for key, run in runs.items()
            }
        assert results == {key: result for key, (_, _, result) in LIVE.items()}
        due = ["after a day", "late", "claim", "second", "large", "refund", "unread", "queued"]
        assert self.paid - before == Counter(due)
        await app.cases.close(runs["asking"].case_id)
