"""The people and systems that use the shop. They note down whatever it has acknowledged."""

import asyncio
import itertools
import json
import time

from casework import Actor, Conflict, NotPending, Unavailable

from torture import bank, shop

# By then a request that an operator cannot find at the bank will never land.
_OPERATOR_WAITS_SECONDS = 2.5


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

    def _note(self, what, **facts):
        self._notes.write(json.dumps({"what": what, **facts}) + "\n")

    async def open(self):
        await self._app.graphs.deploy(shop.GRAPH)

    async def order(self):
        if self._is_swamped:
            await asyncio.sleep(0.05)
            return
        app, order = self._app, next(self._orders)
        workflow = self._chance.choice(list(shop.OWED))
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

    async def do_the_rounds(self):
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
            if run.workflow == "by_wire" and int(run.key) % 5 == 0:
                self._left_in_doubt.add(run.id)
                continue
            for call in await self._app.runs.history(run.id):
                if call.status == "in_doubt":
                    doubt = (run.id, call.id, len(call.attempts))
                    since = self._first_doubted.setdefault(doubt, time.monotonic())
                    if time.monotonic() > since + _OPERATOR_WAITS_SECONDS:
                        await self._rule(run, call)

    async def _rule(self, run, call):
        landed = await bank.ask(self._port, do="look_up", key=call.key)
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
        self._note("repair", run=run.id, call=call.id)

    async def _erase(self):
        for run_id, subject in list(self._to_erase.items())[:5]:
            if (await self._app.runs.get(run_id)).status == "completed":
                await self._app.erase_subject(subject)
                self._note("erasure", run=run_id, subject=subject)
                del self._to_erase[run_id]
