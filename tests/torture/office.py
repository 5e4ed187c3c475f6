"""The people and systems that use the shop. They note down whatever it has acknowledged."""

import asyncio
import itertools
import json
import time
from contextlib import suppress

from casework import Actor, AlreadyFinal, Conflict, NotPending, Unavailable

from torture import bank, shop

# By then a request that an operator cannot find at the bank will never land.
_OPERATOR_WAITS_SECONDS = 2.5
# An erasure rewrites all of SQLite's file, so many of them would take most of the time.
_SHARES = dict.fromkeys(shop.OWED, 1.0) | {"personal": 0.2}


async def insistently(request):
    while True:
        try:
            return await request()
        except Unavailable:
            await asyncio.sleep(0.1)


class Office:
    def __init__(self, app, port, chance, notes):
        self._app, self._port, self._chance, self._notes = app, port, chance, notes
        self._orders = map(str, itertools.count(1))
        self._to_erase = {}
        self._is_swamped = False
        self._first_doubted = {}
        self._left_in_doubt = set()
        self._verdicts = {}
        self.poisons = set()
        self.stale_verdicts = 0
        #: Held during the rounds. Whoever holds it knows that they acknowledge nothing.
        self.desk = asyncio.Lock()

    def _note(self, what, **facts):
        self._notes.write(json.dumps({"what": what, **facts}) + "\n")

    async def open(self):
        await self._app.graphs.deploy(shop.GRAPH)

    async def order(self, workflow=None):
        if self._is_swamped and not workflow:
            await asyncio.sleep(0.05)
            return
        app, order = self._app, next(self._orders)
        workflow = workflow or self._chance.choices(*zip(*_SHARES.items(), strict=True))[0]
        subject = f"buyer {order}" if workflow == "personal" else None
        run = await insistently(
            lambda: app.start(workflow, order, key=order, by="clerk", subject=subject)
        )
        self._note("run", id=run.id, workflow=workflow, order=order)
        if workflow == "on_delivery":
            await insistently(
                lambda: app.events.send("delivered", {"order": order}, f"crate {order}", id=order)
            )
        elif subject:
            self._to_erase[run.id] = subject

    async def order_poison(self):
        order = f"poison {next(self._orders)}"
        run = await insistently(lambda: self._app.start("poison", order, key=order))
        self._note("poison", id=run.id, order=order)
        self.poisons.add(run.id)

    async def order_twice_doubted(self):
        """The verdict on its first doubt will be sent again during its second."""
        order = next(n for n in self._orders if int(n) % 5 and not bank.declines(f"wire {n}"))
        await bank.ask(self._port, do="trick", reference=f"wire {order}")
        run = await insistently(lambda: self._app.start("by_wire", order, key=order))
        self._note("run", id=run.id, workflow="by_wire", order=order)

    async def answer_for_the_copy(self):
        """Waits until a worker has noticed the restore by itself."""
        while not ((copy := await insistently(self._app.db.copy_status)) and copy.marked_at):
            await asyncio.sleep(0.05)
        await insistently(lambda: self._app.db.resume_copies(reason="restored"))
        self._first_doubted.clear()
        self._note("restore")

    async def hang_up(self):
        await self._app.close()

    async def do_the_rounds(self):
        async with self.desk:
            for duty in (self._decide, self._repair, self._erase, self._count_backlog):
                await insistently(duty)

    async def _count_backlog(self):
        self._is_swamped = bool((await self._app.runs.list(status="queued", limit=100)).next)

    async def has_work(self):
        active = await insistently(lambda: self._app.runs.list(status="active", limit=1000))
        return self._to_erase or any(run.id not in self._left_in_doubt for run in active)

    async def _decide(self):
        for task in await self._app.tasks.list():
            approved = int(task.proposal["order"]) % 4 > 0
            try:
                await insistently(
                    lambda: self._app.tasks.decide(task.id, Actor("boss"), approved=approved)  # noqa: B023
                )
            except NotPending:
                continue
            self._note("decision", run=task.run_id, task=task.id, approved=approved)

    async def _repair(self):
        for run in await self._app.runs.list(status="needs_repair", limit=1000):
            if run.workflow == "poison":
                self._note("condemned", id=run.id)
                with suppress(AlreadyFinal):
                    await self._app.runs.cancel(run.id, force=True, reason="poison")
                self.poisons.discard(run.id)
                continue
            if run.workflow == "by_wire" and int(run.key) % 5 == 0:
                self._left_in_doubt.add(run.id)
                continue
            for call in await self._app.runs.history(run.id):
                if call.status == "in_doubt":
                    doubt = (run.id, call.id, len(call.attempts))
                    if doubt not in self._first_doubted:
                        await self._repeat_last_verdict(run, call)
                    since = self._first_doubted.setdefault(doubt, time.monotonic())
                    if time.monotonic() > since + _OPERATOR_WAITS_SECONDS:
                        await self._rule(run, call)

    async def _repeat_last_verdict(self, run, call):
        """As from a page that was left open, or a script that is run again."""
        attempt = self._verdicts.get((run.id, call.id))
        if attempt is not None and attempt < len(call.attempts):
            for about in ({"call": call.id, "attempt": attempt}, {}):
                with suppress(Conflict):
                    await self._app.runs.repair(run.id, "retry", reason="asked", **about)
            self.stale_verdicts += 1

    async def _rule(self, run, call):
        landed = await bank.ask(self._port, do="statement", key=call.key)
        verdict, result = ("succeeded", call.arguments["order"]) if landed else ("retry", None)
        try:
            await self._app.runs.repair(
                run.id,
                verdict,
                result=result,
                call=call.id,
                attempt=len(call.attempts),
                reason="asked",
            )
        except Conflict:  # a worker that was frozen has just reported it
            return
        if not landed:
            self._verdicts[run.id, call.id] = len(call.attempts)
        self._note("repair", run=run.id, call=call.id)

    async def _erase(self):
        for run_id, subject in list(self._to_erase.items())[:5]:
            if (await self._app.runs.get(run_id)).status == "completed":
                await self._app.erase_subject(subject)
                self._note("erasure", run=run_id, subject=subject)
                del self._to_erase[run_id]
