"""The server's own health and metrics."""

import asyncio
import logging
from dataclasses import dataclass
from time import monotonic

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from casework.api.app import App
from casework.errors import CaseworkError
from casework.http.callers import Authenticated
from casework.http.problems import HEADERS
from casework.http.routing import READ, Routes
from casework.inbox import store
from casework.upkeep.metrics import CONTENT_TYPE, render

logger = logging.getLogger("casework.http")

_EVERY_SECONDS = 1.0
_PATIENCE_SECONDS = 5.0


class Health:
    """Whether the store takes writes. Anyone may ask, so all who ask in a second share a write."""

    def __init__(self, app: App) -> None:
        self.app = app
        self._probe: asyncio.Task[bool] | None = None
        self._due = 0.0

    async def is_good(self) -> bool:
        probe, loop = self._probe, asyncio.get_running_loop()
        if (
            probe is None
            or probe.get_loop() is not loop
            or (probe.done() and monotonic() >= self._due)
        ):
            probe = self._probe = asyncio.create_task(self._write())
        # A write that is stuck behind a lock goes on, and no second one queues behind it.
        await asyncio.wait([probe], timeout=_PATIENCE_SECONDS)
        return probe.done() and probe.result()

    async def _write(self) -> bool:
        try:
            await self.app._database.write(store.probe)
        except CaseworkError as error:
            logger.error("the health check cannot write: %s", error)
            return False
        finally:
            self._due = monotonic() + _EVERY_SECONDS
        return True


routes = Routes("server", prefix="")


@dataclass(frozen=True)
class Healthy:
    status: str = "ok"


@routes.get("/healthz", None)
async def health(request: Request) -> Healthy:
    """503 while the store cannot be written, or a worker in this process makes no progress."""
    if trouble := request.app.state.health.app._worker_trouble():
        raise HTTPException(503, f"the worker is not well: {trouble}")
    if not await request.app.state.health.is_good():
        raise HTTPException(503, "the store cannot be written")
    return Healthy()


@routes.get(
    "/metrics", READ, response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
async def metrics(caller: Authenticated) -> Response:
    """The tenant's figures, for Prometheus."""
    return Response(await render(caller.app._session), headers=HEADERS, media_type=CONTENT_TYPE)
