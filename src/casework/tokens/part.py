"""`app.tokens`."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from casework.clock import Duration, check_when, to_datetime
from casework.db import Transaction
from casework.db.transaction import Row
from casework.errors import Corrupt, Invalid, NotFound
from casework.names import check_choice, check_name, check_names, new_id
from casework.paging import Page, check_limit, make_page, read_cursor
from casework.session import Direct, Scope
from casework.tasks.part import check_actor
from casework.tasks.records import Actor
from casework.tokens.records import Token, TokenScope

# The prefix lets secret scanners know one, and keeps a shell from taking it for an option.
SECRET = re.compile(r"cw_[0-9a-f]{64}")
_COLUMNS = "position, tenant, id, actor, grants, created_at, expires_at, revoked_at"
_VALID = "revoked_at IS NULL AND (expires_at IS NULL OR expires_at > ?)"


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
        grants = json.dumps({"roles": actor.roles, "scopes": _check_scopes(scopes)})
        end = None if expires_at is None else check_when(expires_at, "expires_at")
        secret = f"cw_{secrets.token_hex(32)}"

        def work(tx: Transaction, scope: Scope) -> Token:
            ends = end(scope.now) if end else None
            if ends is not None and ends <= scope.now:
                raise Invalid("the token would have expired already: give a later time")
            token_id = new_id()
            tx.execute(
                "INSERT INTO tokens (tenant, id, digest, actor, grants, created_at, expires_at)"
                " VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(scope.tenant, token_id, _digest(secret), actor.name, grants),
                *(scope.now, ends),
            )
            return _get(tx, scope.tenant, token_id)

        return replace(await self._session.change(work), secret=secret)

    async def list(self, *, limit: int = 100, after: str | None = None) -> Page[Token]:
        """Oldest first, with those that have expired or were revoked."""
        check_limit(limit)
        (position,) = (0,) if after is None else read_cursor(after, int)

        def work(tx: Transaction, scope: Scope) -> Page[Token]:
            rows = tx.all(
                f"SELECT {_COLUMNS} FROM tokens WHERE tenant = ? AND position > ?"
                " ORDER BY position LIMIT ?",
                *(scope.tenant, position, limit + 1),
            )
            return make_page(rows, limit, _read, lambda row: row[:1])

        return await self._session.query(work)

    async def revoke(self, id: str) -> Token:
        """Refuses the token from the next request on, on every server. Repeating it is harmless."""
        check_name(id, "the token id")

        def work(tx: Transaction, scope: Scope) -> Token:
            tx.execute(
                "UPDATE tokens SET revoked_at = ?"
                " WHERE tenant = ? AND id = ? AND revoked_at IS NULL",
                *(scope.now, scope.tenant, id),
            )
            return _get(tx, scope.tenant, id)

        return await self._session.change(work)

    async def authenticate(self, secret: str) -> Token | None:
        """The token with this secret, whatever its tenant, unless it has expired or was revoked."""
        if not isinstance(secret, str) or not SECRET.fullmatch(secret := secret.strip()):
            return None

        def work(tx: Transaction, scope: Scope) -> Token | None:
            sql = f"SELECT {_COLUMNS} FROM tokens WHERE digest = ? AND {_VALID}"
            row = tx.one(sql, _digest(secret), scope.now)
            return None if row is None else _read(row)

        return await self._session.query(work)


def is_permitted(tx: Transaction, scope: Scope, actor: str, wanted: TokenScope) -> bool:
    """Whether somebody who was identified in another way has a valid token with this scope."""
    sql = f"SELECT {_COLUMNS} FROM tokens WHERE tenant = ? AND actor = ? AND {_VALID}"
    return any(wanted in _read(row).scopes for row in tx.all(sql, scope.tenant, actor, scope.now))


def _check_scopes(scopes: Iterable[str] | None) -> list[TokenScope]:
    if scopes is None:
        return list(TokenScope)
    chosen = {check_choice(name, TokenScope, "a scope") for name in check_names(scopes, "scopes")}
    if not chosen:
        raise Invalid("a token needs at least one scope")
    return [scope for scope in TokenScope if scope in chosen]


def _digest(secret: str) -> str:
    """A fast hash is enough for 256 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _get(tx: Transaction, tenant: str, token_id: str) -> Token:
    row = tx.one(f"SELECT {_COLUMNS} FROM tokens WHERE tenant = ? AND id = ?", tenant, token_id)
    if row is None:
        raise NotFound(f"there is no token {token_id!r}", what="token", id=token_id)
    return _read(row)


def _read(row: Row) -> Token:
    _, tenant, token_id, actor, stored, created_at, expires_at, revoked_at = row
    try:
        grants = json.loads(stored)
        return Token(
            token_id,
            tenant,
            Actor(actor, grants["roles"]),
            tuple(map(TokenScope, grants["scopes"])),
            to_datetime(created_at),
            None if expires_at is None else to_datetime(expires_at),
            None if revoked_at is None else to_datetime(revoked_at),
        )
    except (ValueError, TypeError, KeyError, OverflowError, Invalid) as error:
        raise Corrupt(f"token {token_id} cannot be read", row=f"tokens/{token_id}") from error
