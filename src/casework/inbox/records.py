"""Claims and replies as users see them."""

import logging
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Protocol

logger = logging.getLogger("casework.inbox")


class ClaimState(StrEnum):
    """Only a `fresh` claim may do the work."""

    FRESH = "fresh"
    IN_FLIGHT = "in_flight"
    DUPLICATE = "duplicate"
    CONFLICT = "conflict"


class Holding(Protocol):
    """The entry that a fresh claim made."""

    async def complete(self, response: Any, at: datetime | None) -> bool: ...
    async def release(self, at: datetime | None) -> bool: ...


@dataclass(frozen=True, eq=False)
class Claim:
    """The inbox's answer for one id. A `duplicate` carries the saved `response`.

    If that has been erased since, `erased` is true and `response` is `None`.
    """

    id: str
    scope: str
    state: ClaimState
    response: Any = field(default=None, repr=False)
    erased: bool = False
    _holding: Holding | None = field(default=None, repr=False)

    async def complete(self, response: Any = None, *, at: datetime | None = None) -> bool:
        """Saves the response for duplicates. False if this claim does not hold the id."""
        acted = self._holding is not None and await self._holding.complete(response, at)
        object.__setattr__(self, "_holding", None)
        return acted

    async def release(self, *, at: datetime | None = None) -> bool:
        """Frees the id, after work that changed nothing. False if this claim does not hold it."""
        acted = self._holding is not None and await self._holding.release(at)
        object.__setattr__(self, "_holding", None)
        return acted

    def __del__(self) -> None:
        if self._holding is not None:
            logger.warning(
                "the claim of %r in scope %r was neither completed nor released:"
                " it blocks that id until it expires",
                *(self.id, self.scope),
            )


@dataclass(frozen=True)
class Reply:
    """The answer to a Trust Task document: HTTP's status for it, and the document to send back.

    There is no document while the run goes on (202), or once it has been erased (204).
    """

    status: int
    document: dict[str, Any] | None
    #: The run that the document started, now or when it was first accepted.
    run_id: str | None = None
