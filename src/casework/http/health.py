"""Whether the store takes writes."""

import asyncio
import logging
from time import monotonic

from casework.app import App
from casework.errors import CaseworkError
from casework.inbox import store

logger = logging.getLogger("casework.http")

_EVERY_SECONDS = 1.0
_PATIENCE_SECONDS = 5.0


class Health:
    """Anyone may ask, so all who ask within a second share one write."""

    def __init__(self, app: App) -> None:
        self._app = app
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
            await self._app._database.write(store.probe)
        except CaseworkError as error:
            logger.error("the health check cannot write: %s", error)
            return False
        finally:
            self._due = monotonic() + _EVERY_SECONDS
        return True
