"""A worker's watch on whether its store is a copy."""

import logging

from casework.db import Database
from casework.runs import copies

logger = logging.getLogger("casework.worker")


class Lookout:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._told: dict[str, tuple[str, int]] = {}
        self._is_waiting = False

    async def look(self) -> None:
        """An idle worker writes too seldom to vouch for a new timeline in time, so it looks."""
        was_waiting = self._is_waiting
        self._is_waiting = bool(
            await self._database.examine() and not await self._database.verify_home()
        )
        if self._is_waiting and not was_waiting:
            logger.warning("the server has a new timeline; waiting for other workers to vouch")
        held = await self._database.read(copies.held)
        news = [tenant for tenant in held if held[tenant] != self._told.get(tenant)]
        self._told = held
        if news:
            logger.warning(
                "%s. No stored run moves and no schedule starts for %d tenant(s), such as %r: %s",
                *(held[news[0]][0], len(news), news[0], copies.ADVICE),
            )
