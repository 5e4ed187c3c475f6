"""Looks tokens up for requests, and lets those that come together share one read."""

import asyncio
from collections.abc import Awaitable, Callable

from casework.access.records import Token

_Key = tuple[asyncio.AbstractEventLoop, str]


class Lookups:
    """Nothing is cached: a request's read begins after it came, so a revocation holds at once."""

    def __init__(self, read: Callable[[str], Awaitable[Token | None]]) -> None:
        self._read = read
        #: For each secret that is being read, the requests that wait for the next read.
        self._waiting: dict[_Key, list[asyncio.Future[Token | None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def token(self, secret: str) -> Awaitable[Token | None]:
        loop = asyncio.get_running_loop()
        key, answer = (loop, secret), loop.create_future()
        is_first = key not in self._waiting
        self._waiting.setdefault(key, []).append(answer)
        if is_first:
            self._tasks.add(task := loop.create_task(self._answer_all(key)))
            task.add_done_callback(self._tasks.discard)
        return answer

    async def _answer_all(self, key: _Key) -> None:
        answers = []
        try:
            while answers := self._waiting[key]:
                self._waiting[key] = []
                token, error = None, None
                try:
                    token = await self._read(key[1])
                except Exception as raised:
                    error = raised
                for answer in (each for each in answers if not each.done()):
                    if error:
                        answer.set_exception(error)
                    else:
                        answer.set_result(token)
        finally:
            for answer in answers + self._waiting.pop(key):  # only if this task is cancelled
                answer.cancel()
