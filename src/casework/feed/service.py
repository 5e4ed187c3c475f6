"""`app.feed`."""

import asyncio
from collections.abc import AsyncIterator, Iterable

from casework.feed import log
from casework.feed.records import Change, Changes, Checkpoint, check_kind
from casework.names import check_count, check_name, check_names
from casework.paging import check_limit
from casework.session import AppSession

_POLL_SECONDS = 0.1
_LAST = 2**62


class Feed:
    """The tenant's changes in one order, as ids and no content."""

    def __init__(self, session: AppSession) -> None:
        self._session = session

    async def read(self, *, after: int = 0, kinds: Iterable[str] = (), limit: int = 100) -> Changes:
        """Reads the next changes, without waiting for more.

        Args:
            after: The `cursor` of the last read, or 0 for the beginning.
            kinds: Only changes of these kinds, such as `"run.failed"`. By default all.
            limit: The most to give, up to 1,000.

        Returns:
            The changes in order, and a cursor to go on from. It is empty if there are none.

        Raises:
            Invalid: The feed has no such kind.
        """
        check_count(after, "after", 0, _LAST)
        wanted = [check_kind(each) for each in check_names(kinds or (), "kinds")]
        session = self._session
        check_limit(limit)
        while True:
            if behind := await session.query(lambda tx, scope: log.has_news(tx, scope.tenant)):
                behind = await session.change(lambda tx, scope: log.number(tx, scope.tenant))
            found = await session.query(
                lambda tx, scope, after=after: log.read(tx, scope.tenant, after, wanted, limit)  # type: ignore[misc]
            )
            if found or not behind:
                return found
            after = found.cursor

    async def checkpoint(self, name: str) -> Checkpoint:
        """Reads how far a named reader has got.

        Args:
            name: The reader's name, of your own choosing.

        Returns:
            Its checkpoint, which is at 0 if it was never saved.
        """
        check_name(name, "the checkpoint's name")
        return await self._session.query(lambda tx, scope: log.checkpoint(tx, scope.tenant, name))

    async def save(self, name: str, position: int, *, version: int) -> Checkpoint:
        """Moves a checkpoint forward.

        Args:
            name: The reader's name, of your own choosing.
            position: The position of the last change that was handled, or a `cursor`.
            version: The checkpoint's `version`, as you read it.

        Returns:
            The checkpoint, with its next version.

        Raises:
            Conflict: The version is stale, or the position lies further back.
            Invalid: The position lies past the end.
        """
        check_name(name, "the checkpoint's name")
        check_count(position, "the position", 0, _LAST)
        check_count(version, "the version", 0, _LAST)
        return await self._session.change(
            lambda tx, scope: log.save(tx, scope.tenant, name, position, version)
        )

    async def follow(self, name: str, *, kinds: Iterable[str] = ()) -> AsyncIterator[Change]:
        """Follows the changes from a checkpoint on, for ever.

        The checkpoint passes a change when you ask for the next, so after a crash or a `break` the
        last one comes again.

        Args:
            name: The reader's name, of your own choosing.
            kinds: Only changes of these kinds, such as `"run.failed"`. By default all.

        Yields:
            Each change, in order.

        Raises:
            Invalid: The feed has no such kind.
            Conflict: Another follower with this name has moved the checkpoint.
        """
        wanted, saved = check_names(kinds or (), "kinds"), await self.checkpoint(name)
        while True:
            changes = await self.read(after=saved.position, kinds=wanted)
            for change in changes:
                yield change
                saved = await self.save(name, change.position, version=saved.version)
            if changes.cursor > saved.position:
                saved = await self.save(name, changes.cursor, version=saved.version)
            if not changes:
                await asyncio.sleep(_POLL_SECONDS)
