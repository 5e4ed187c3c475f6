"""An attempt of a tool that is an effect: a pass of the graph in which that one call may be made.

The pass can end before the tool does, or before it begins, since a `ToolNode` waits for none of its
calls once one has stopped. So the pass's end says nothing about the tool.
"""

import asyncio
import threading
from concurrent.futures import Future

from casework.integrations.agents import effects, relay

_SECONDS_TO_BEGIN = 5


class Permit:
    """The tool may be on any thread."""

    def __init__(self, key: relay.Key) -> None:
        self._key, self._unused = key, threading.Lock()
        self.part, self.tool, *_ = key
        self.outcome: Future[relay.Outcome] = Future()

    def take(self, key: relay.Key | None = None) -> bool:
        """True once at most, and never after `revoke`."""
        return key == self._key and self._unused.acquire(blocking=False)

    def revoke(self) -> bool:
        """Whether the tool has not begun."""
        return self._unused.acquire(blocking=False)

    def end(self) -> None:
        """A tool that was cancelled may have acted."""
        if not self.outcome.done():
            self.outcome.set_result((None, TimeoutError(f"the tool {self.tool} was cancelled")))

    async def result(self) -> object:
        outcome = asyncio.wrap_future(self.outcome)
        await asyncio.wait([outcome], timeout=_SECONDS_TO_BEGIN)
        if self.revoke():
            raise effects.NotConnected(f"the graph did not get to the tool {self.tool}")
        result, error = await asyncio.shield(outcome)
        if error:
            raise error
        return result
