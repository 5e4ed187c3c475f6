"""The table of tokens. It holds only the hash of each secret."""

import hashlib
import json

from casework.access.records import Token, TokenScope
from casework.clock import to_datetime
from casework.db import Transaction
from casework.db.transaction import Row
from casework.errors import Corrupt, Invalid, NotFound
from casework.names import new_id
from casework.paging import Page, make_page, start_after
from casework.session import Scope
from casework.tasks.records import Actor

_COLUMNS = "position, tenant, id, actor, grants, created_at, expires_at, revoked_at"
_VALID = "revoked_at IS NULL AND (expires_at IS NULL OR expires_at > ?)"


def create(
    tx: Transaction,
    scope: Scope,
    secret: str,
    actor: Actor,
    scopes: list[TokenScope],
    expires_at: int | None,
) -> Token:
    if expires_at is not None and expires_at <= scope.now:
        raise Invalid("the token would have expired already: give a later time")
    token_id, grants = new_id(), json.dumps({"roles": actor.roles, "scopes": scopes})
    tx.execute(
        "INSERT INTO tokens (tenant, id, digest, actor, grants, created_at, expires_at)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        *(scope.tenant, token_id, digest(secret), actor.name, grants, scope.now, expires_at),
    )
    return _get(tx, scope.tenant, token_id)


def page(tx: Transaction, tenant: str, limit: int, after: str | None) -> Page[Token]:
    found = tx.all(
        f"SELECT {_COLUMNS} FROM tokens WHERE tenant = ? AND position > ?"
        " ORDER BY position LIMIT ?",
        *(tenant, *start_after(after, 0), limit + 1),
    )
    return make_page(found, limit, _read, lambda row: row[:1])


def revoke(tx: Transaction, scope: Scope, token_id: str) -> Token:
    sql = "UPDATE tokens SET revoked_at = ? WHERE tenant = ? AND id = ? AND revoked_at IS NULL"
    tx.execute(sql, scope.now, scope.tenant, token_id)
    return _get(tx, scope.tenant, token_id)


def authenticate(tx: Transaction, secret: str, now: int) -> Token | None:
    row = tx.one(
        f"SELECT {_COLUMNS} FROM tokens WHERE digest = ? AND {_VALID}", digest(secret), now
    )
    return None if row is None else _read(row)


def valid(tx: Transaction, tenant: str, token_id: str, now: int) -> Token | None:
    sql = f"SELECT {_COLUMNS} FROM tokens WHERE tenant = ? AND id = ? AND {_VALID}"
    row = tx.one(sql, tenant, token_id, now)
    return None if row is None else _read(row)


def is_permitted(tx: Transaction, scope: Scope, actor: str, wanted: TokenScope) -> bool:
    """Whether somebody who was identified in another way has a valid token with this scope."""
    sql = f"SELECT {_COLUMNS} FROM tokens WHERE tenant = ? AND actor = ? AND {_VALID}"
    return any(wanted in _read(row).scopes for row in tx.all(sql, scope.tenant, actor, scope.now))


def digest(secret: str) -> str:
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
        raise Corrupt(f"token {token_id} is unreadable", row=f"token {token_id}") from error
