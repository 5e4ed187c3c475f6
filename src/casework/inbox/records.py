"""Claims and replies, as the API returns them."""

import logging
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Protocol

logger = logging.getLogger("casework.inbox")


class ClaimState(StrEnum):
    """What the inbox knows of an id. Only a `fresh` claim may do the work.

    Attributes:
        FRESH: The id is yours.
        IN_FLIGHT: The same content is being handled. Have the sender try later.
        DUPLICATE: The same content was handled. Answer with the saved response.
        CONFLICT: Other content has this id. Refuse it.
    """

    FRESH = "fresh"
    IN_FLIGHT = "in_flight"
    DUPLICATE = "duplicate"
    CONFLICT = "conflict"


class ClaimHandle(Protocol):
    """Completes or releases the entry of a fresh claim."""

    async def complete(self, response: Any, at: datetime | None) -> bool | None:
        """`None` if the store could not be used."""

    async def release(self, at: datetime | None) -> bool: ...


@dataclass(frozen=True, eq=False)
class Claim:
    """The inbox's answer for one id.

    Attributes:
        id: The request's id.
        scope: The scope that the id belongs to.
        state: Whether you may do the work.
        response: For a `duplicate`, the saved response, as plain data.
        erased: Whether that has been erased since. `response` is then `None`.
    """

    id: str
    scope: str
    state: ClaimState
    response: Any = field(default=None, repr=False)
    erased: bool = False
    _handle: ClaimHandle | None = field(default=None, repr=False)
    _work_is_done: bool = field(default=False, repr=False)

    async def complete(self, response: Any = None, *, at: datetime | None = None) -> bool:
        """Saves the response for duplicates, once the work is done.

        If the store cannot be used, this logs an error and does not raise, so that you can still
        answer the sender. The id stays `in_flight`, and you may call this again.

        Args:
            response: Any value that a step could return.
            at: The time to go by, in place of the app's clock.

        Returns:
            Whether it was saved. False also if this claim does not hold the id.

        Raises:
            Invalid: The response cannot be stored.
        """
        if self._handle is None:
            return False
        object.__setattr__(self, "_work_is_done", True)
        saved = await self._handle.complete(response, at)
        if saved is not None:
            object.__setattr__(self, "_handle", None)
        return bool(saved)

    async def release(self, *, at: datetime | None = None) -> bool:
        """Frees the id, after work that changed nothing.

        Args:
            at: The time to go by, in place of the app's clock.

        Returns:
            Whether it was freed. False if this claim does not hold the id, and once `complete` has
            been called, even if that could not save the response.

        Raises:
            Unavailable: The store cannot be used.
        """
        if self._work_is_done:
            return False
        acted = self._handle is not None and await self._handle.release(at)
        object.__setattr__(self, "_handle", None)
        return acted

    def __del__(self) -> None:
        if self._handle is not None and not self._work_is_done:
            logger.warning(
                "the claim of %r in scope %r was neither completed nor released:"
                " it blocks that id until it expires, or `app.inbox.release` frees it",
                *(self.id, self.scope),
            )


@dataclass(frozen=True)
class Reply:
    """The answer to a Trust Task document.

    Attributes:
        status: HTTP's status for it.
        document: What to send back. There is none while the run goes on (202), or once it has been
            erased (204).
        run_id: The run that the document started, now or when it was first accepted.
    """

    status: int
    document: dict[str, Any] | None
    run_id: str | None = None
