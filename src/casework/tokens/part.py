"""`app.tokens`."""

import re
import secrets
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from casework.clock import Duration, check_when
from casework.db import Transaction
from casework.errors import Invalid
from casework.names import check_choice, check_name, check_names
from casework.paging import Page, check_limit
from casework.session import Direct, Scope
from casework.tasks.part import check_actor
from casework.tasks.records import Actor
from casework.tokens import store
from casework.tokens.records import Token, TokenScope

# The prefix lets secret scanners know one, and keeps a shell from taking it for an option.
SECRET = re.compile(r"cw_[0-9a-f]{64}")


class Tokens:
    """A token names a tenant, a person with roles, and what that person may do over HTTP."""

    def __init__(self, session: Direct) -> None:
        self._session = session

    async def create(
        self,
        actor: Actor,
        *,
        scopes: Iterable[str] | None = None,
        expires_at: datetime | Duration | None = None,
    ) -> Token:
        """A token with all scopes unless narrowed. Its `secret` cannot be had again."""
        check_actor(actor)
        chosen = _check_scopes(scopes)
        end = None if expires_at is None else check_when(expires_at, "expires_at")
        secret = f"cw_{secrets.token_hex(32)}"

        def work(tx: Transaction, scope: Scope) -> Token:
            return store.create(tx, scope, secret, actor, chosen, end(scope.now) if end else None)

        return replace(await self._session.change(work), secret=secret)

    async def list(self, *, limit: int = 100, after: str | None = None) -> Page[Token]:
        """Oldest first, with those that have expired or were revoked."""
        check_limit(limit)
        return await self._session.query(
            lambda tx, scope: store.page(tx, scope.tenant, limit, after)
        )

    async def revoke(self, id: str) -> Token:
        """Refuses the token from the next request on, on every server. Repeating it is harmless."""
        check_name(id, "the token id")
        return await self._session.change(lambda tx, scope: store.revoke(tx, scope, id))

    async def authenticate(self, secret: str) -> Token | None:
        """The token with this secret, whatever its tenant, unless it has expired or was revoked."""
        if not isinstance(secret, str) or not SECRET.fullmatch(secret := secret.strip()):
            return None
        return await self._session.query(
            lambda tx, scope: store.authenticate(tx, secret, scope.now)
        )


def _check_scopes(scopes: Iterable[str] | None) -> list[TokenScope]:
    if scopes is None:
        return list(TokenScope)
    chosen = {check_choice(name, TokenScope, "a scope") for name in check_names(scopes, "scopes")}
    if not chosen:
        raise Invalid("a token needs at least one scope")
    return [scope for scope in TokenScope if scope in chosen]
