"""Who makes a request, and what a route has to work with."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends
from starlette.exceptions import HTTPException
from starlette.requests import Request

from casework.access.records import Token, TokenScope
from casework.api.app import App
from casework.db import Transaction
from casework.erasure.responses import Quote
from casework.inbox import store
from casework.session import Scope
from casework.tasks.records import Actor

T = TypeVar("T")
Shown = TypeVar("Shown")

SCOPE_KEY = "casework.caller"


@dataclass(frozen=True)
class Answer(Generic[T]):
    """For a route whose status depends on what happened. `None` is an empty body."""

    value: T
    status: int
    about: Quote | None = None
    #: False if the same request may get a better answer later.
    final: bool = True


@dataclass
class Caller:
    """`app` acts for the token's tenant, and under the request's Idempotency-Key if it has one.

    A keyed request's response is saved in the transaction of its write, and is by default what
    that write returned. A route with another response awaits the write through `shaped` or
    `reread`, so that the response can be made inside that transaction.
    """

    app: App
    token: Token
    request: Request
    #: Erasing any of these, or what the path names, also erases the saved response.
    quotes: list[Quote] = field(default_factory=list)
    #: Whether the response is being saved.
    saving: bool = False
    in_commit: Callable[[Transaction, Any], Any] = lambda _, result: result

    @property
    def actor(self) -> Actor:
        return self.token.actor

    @property
    def by(self) -> str:
        return self.token.actor.name

    def require(self, scope: TokenScope) -> None:
        if scope not in self.token.scopes:
            challenge = f'Bearer error="insufficient_scope", scope="{scope}"'
            detail = f"this needs a token with the scope {scope}"
            raise HTTPException(403, detail, {"WWW-Authenticate": challenge})

    async def shaped(self, change: Awaitable[T], shape: Callable[[T], Shown]) -> Shown:
        self.in_commit = lambda _, result: shape(result)
        return shape(await change)

    async def reread(
        self, change: Awaitable[Any], read: Callable[[Transaction, Scope, Any], Shown]
    ) -> Shown:
        """Like `shaped`, for a response that has to read from the store."""
        scope, seen = self.app._session.scope(), list[Shown]()

        def in_commit(tx: Transaction, result: Any) -> Shown:
            seen.append(read(tx, scope, result))
            return seen[-1]

        self.in_commit = in_commit
        result = await change
        return (
            seen[-1] if seen else await self.app._database.read(lambda tx: read(tx, scope, result))
        )


def served_app(request: Request) -> App:
    app: App = request.app.state.casework
    return app


async def authenticate(request: Request) -> Token:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        detail = "send a token: Authorization: Bearer TOKEN"
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    with store.failing_closed():
        token: Token | None = await request.app.state.lookups.token(secret)
    if token is None:
        detail = "the token is unknown, has expired or was revoked"
        raise HTTPException(401, detail, {"WWW-Authenticate": 'Bearer error="invalid_token"'})
    return token


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope[SCOPE_KEY]
    return caller


Authenticated = Annotated[Caller, Depends(_caller)]
