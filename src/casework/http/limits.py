"""The limits on a body's size and on a caller's rate, around the API and the console alike."""

from collections import Counter
from time import monotonic

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from casework.access import logins
from casework.access.service import SECRET
from casework.http.problems import problem


class Limits:
    def __init__(self, app: ASGIApp, max_body: int, rate: int) -> None:
        self._app, self._max_body, self._rate = app, max_body, rate
        self._second = 0
        self._requests: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if self._count(_caller(scope, headers)) > self._rate:
            refusal = problem(429, f"the limit is {self._rate:,} requests a second")
            return await refusal(scope, receive, send)
        message = await self._read(headers, receive)
        if message is None:
            refusal = problem(413, f"the body is over the limit of {self._max_body:,} bytes")
            return await refusal(scope, receive, send)
        unread = [message]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        if message["type"] == "http.request":  # or else the caller has gone
            await self._app(scope, replay, send)
        return None

    def _count(self, caller: str) -> int:
        """Counts start anew each second, so made-up callers cannot fill the memory."""
        if (second := int(monotonic())) != self._second:
            self._second, self._requests = second, Counter()
        self._requests[caller] += 1
        return self._requests[caller]

    async def _read(self, headers: Headers, receive: Receive) -> Message | None:
        """The whole body as one message, or `None` as soon as it is known to be too large."""
        declared = headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > self._max_body:
            return None
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > self._max_body:
                return None
            if not message.get("more_body"):
                return {"type": "http.request", "body": bytes(body)}
        return message


def _caller(scope: Scope, headers: Headers) -> str:
    """A token or a login, or else the address."""
    token = SECRET.search(headers.get("authorization", ""))
    token = token or logins.SECRET.search(headers.get("cookie", ""))
    return token[0] if token else (scope.get("client") or [""])[0]
