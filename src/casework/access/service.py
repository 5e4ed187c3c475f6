"""`app.tokens`."""

import re
import secrets
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from casework.access import store
from casework.access.records import Token, TokenScope
from casework.clock import Duration, check_when
from casework.db import Transaction
from casework.errors import Invalid
from casework.names import check_choice, check_name, check_names
from casework.paging import Page, check_limit
from casework.session import AppSession, Scope
from casework.tasks.records import Actor
from casework.tasks.service import check_actor

# The prefix lets secret scanners know one, and keeps a shell from taking it for an option.
SECRET = re.compile(r"cw_[0-9a-f]{64}")


class Tokens:
    """A token names a tenant, a person with roles, and what that person may do over HTTP."""

    def __init__(self, session: AppSession) -> None:
        self._session = session

    async def create(
        self,
        actor: Actor,
        *,
        scopes: Iterable[str] | None = None,
        expires_at: datetime | Duration | None = None,
    ) -> Token:
        """Makes a token for the app's tenant.

        Args:
            actor: The person whom it stands for, with their roles.
            scopes: The `TokenScope`s that it has. By default `read`, `start` and `decide`.
            expires_at: When it ends, as an instant or a duration from now. By default never.

        Returns:
            The token. Its `secret` cannot be had again.

        Raises:
            Invalid: A scope is not known, or there is none.
        """
        check_actor(actor)
        chosen = _check_scopes(scopes)
        end = None if expires_at is None else check_when(expires_at, "expires_at")
        secret = f"cw_{secrets.token_hex(32)}"

        def work(tx: Transaction, scope: Scope) -> Token:
            return store.create(tx, scope, secret, actor, chosen, end(scope.now) if end else None)

        return replace(await self._session.change(work), secret=secret)

    async def list(self, *, limit: int = 100, after: str | None = None) -> Page[Token]:
        """Lists the tenant's tokens, with those that have expired or were revoked.

        Args:
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them, oldest first, without their secrets.
        """
        check_limit(limit)
        return await self._session.query(
            lambda tx, scope: store.page(tx, scope.tenant, limit, after)
        )

    async def revoke(self, id: str) -> Token:
        """Refuses the token from the next request on, on every server. Repeating it is harmless.

        Args:
            id: The token's id, which is not its secret.

        Returns:
            The token as it is now.

        Raises:
            NotFound: There is no such token.
        """
        check_name(id, "the token id")
        return await self._session.change(lambda tx, scope: store.revoke(tx, scope, id))

    async def authenticate(self, secret: str) -> Token | None:
        """Finds out who is asking, whatever their tenant.

        Args:
            secret: What they sent.

        Returns:
            The token, or `None` if it is not known, has expired or was revoked.
        """
        if not isinstance(secret, str) or not SECRET.fullmatch(secret := secret.strip()):
            return None
        return await self._session.query(
            lambda tx, scope: store.authenticate(tx, secret, scope.now)
        )


def _check_scopes(scopes: Iterable[str] | None) -> list[TokenScope]:
    if scopes is None:
        return [TokenScope.READ, TokenScope.START, TokenScope.DECIDE]
    chosen = {check_choice(name, TokenScope, "a scope") for name in check_names(scopes, "scopes")}
    if not chosen:
        raise Invalid("a token needs at least one scope")
    return [scope for scope in TokenScope if scope in chosen]
