"""Trying again until the database is back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from casework.errors import Unavailable

logger = logging.getLogger("casework.worker")

T = TypeVar("T")


async def persistently(attempt: Callable[[], Awaitable[T]], what: str) -> T:
    """Waits out a database that is away, full or locked."""
    delay = 0.05
    while True:
        try:
            return await attempt()
        except Unavailable as error:
            if delay == 0.05:
                logger.warning("%s: %s; trying again", what, error)
            await asyncio.sleep(delay)
            delay = min(delay * 2, 1.0)
