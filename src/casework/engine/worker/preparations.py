"""Slow work before a call's record, such as an embedding. It can be dropped and begun again."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from casework.engine.core.requests import Request
from casework.engine.worker.services import WorkerServices, retry_until_available, start_task
from casework.journal.rows import Claim
from casework.session import AppSession


class Preparations:
    def __init__(self, services: WorkerServices, claim: Claim) -> None:
        self._services, self._name = services, f"run {claim.run_id}"
        self._app_session = AppSession(services.database, lambda: claim.tenant, services.clock)
        self._tasks: dict[Request, asyncio.Task[None]] = {}

    def keep(self, wanted: Sequence[Request], done: Callable[[Request], None]) -> None:
        """Begins those that are new, and drops all others."""
        for request in self._tasks.keys() - set(wanted):
            self._tasks.pop(request).cancel()
        for request in wanted:
            if request not in self._tasks:
                context, loop = self._services.context.copy(), self._services.loop
                self._tasks[request] = start_task(self._prepare(request, done), context, loop)

    async def _prepare(self, request: Request, done: Callable[[Request], None]) -> None:
        if request.prepare:
            await retry_until_available(partial(request.prepare, self._app_session), self._name)
        del self._tasks[request]
        done(request)
