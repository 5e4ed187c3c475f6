"""Slow work before a call's record, such as an embedding. It can be dropped and begun again."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from casework.db import Database
from casework.engine.attempts import Bench, start_task
from casework.engine.patience import persistently
from casework.engine.requests import Request
from casework.runs.ownership import Claim
from casework.session import AppSession


class Preparations:
    def __init__(self, database: Database, bench: Bench, claim: Claim) -> None:
        self._bench, self._name = bench, f"run {claim.run_id}"
        self._app_session = AppSession(database, lambda: claim.tenant, bench.clock)
        self._tasks: dict[Request, asyncio.Task[None]] = {}

    def keep(self, wanted: Sequence[Request], done: Callable[[Request], None]) -> None:
        """Begins those that are new, and drops all others."""
        for request in self._tasks.keys() - set(wanted):
            self._tasks.pop(request).cancel()
        for request in wanted:
            if request not in self._tasks:
                context, loop = self._bench.context.copy(), self._bench.loop
                self._tasks[request] = start_task(self._prepare(request, done), context, loop)

    async def _prepare(self, request: Request, done: Callable[[Request], None]) -> None:
        if request.prepare:
            await persistently(partial(request.prepare, self._app_session), self._name)
        del self._tasks[request]
        done(request)
