"""The console's sessions. The store holds only the hash of each cookie."""

import json
import re
import secrets

from casework.access import store
from casework.access.records import Token, TokenScope
from casework.clock import to_datetime
from casework.db import Transaction
from casework.paging import HIGHEST
from casework.session import AppSession, Scope
from casework.tasks.records import Actor

SECRET = re.compile(r"cws_[0-9a-f]{64}")
#: The id of the `Token` that stands for somebody whom an identity provider vouched for.
SIGNED_ON = "single sign-on"

# However busy it is, a login ends after this many times `idle`, so that lost rights are lost.
_LONGEST = 12
_EXTEND_EVERY = 60 * 10**6


class Logins:
    """`idle` is how long a login lasts without being used, in microseconds."""

    def __init__(self, session: AppSession, idle: int) -> None:
        self._session, self._idle = session, idle

    async def begin(self, token: Token) -> str:
        """Returns the secret for the cookie."""
        secret = f"cws_{secrets.token_hex(32)}"
        rights = {"actor": token.actor.name, "roles": token.actor.roles, "scopes": token.scopes}
        identity = {"tenant": token.tenant, "token": token.id}
        stored = json.dumps(identity | rights if token.id == SIGNED_ON else identity)

        def work(tx: Transaction, scope: Scope) -> None:
            ends_at = min(scope.now + _LONGEST * self._idle, HIGHEST)
            tx.execute("DELETE FROM logins WHERE idle_at <= ?", scope.now)
            tx.execute(
                "INSERT INTO logins (digest, identity, ends_at, idle_at) VALUES (?, ?, ?, ?)"
                " ON CONFLICT DO NOTHING",
                *(store.digest(secret), stored, ends_at, scope.now + self._idle),
            )

        await self._session.change(work)
        return secret

    async def find(self, secret: str, *, extend: bool) -> Token | None:
        """Who is logged in. A login that was made with a token ends with that token."""
        if not SECRET.fullmatch(secret):
            return None
        digest = store.digest(secret)
        token, idle_at = await self._session.query(lambda tx, scope: _find(tx, digest, scope.now))
        later = self._session.clock() + self._idle
        if token and extend and later - idle_at >= min(_EXTEND_EVERY, self._idle // 10):
            sql = "UPDATE logins SET idle_at = ? WHERE digest = ?"
            await self._session.change(lambda tx, _: tx.execute(sql, later, digest))
        return token

    async def end(self, secret: str) -> None:
        if SECRET.fullmatch(secret):
            sql = "DELETE FROM logins WHERE digest = ?"
            await self._session.change(lambda tx, _: tx.execute(sql, store.digest(secret)))


def _find(tx: Transaction, digest: str, now: int) -> tuple[Token | None, int]:
    found = tx.one(
        "SELECT identity, idle_at FROM logins WHERE digest = ? AND ends_at > ? AND idle_at > ?",
        *(digest, now, now),
    )
    if found is None:
        return None, 0
    who, idle_at = json.loads(found[0]), found[1]
    if who["token"] != SIGNED_ON:
        return store.valid(tx, who["tenant"], who["token"], now), idle_at
    actor, scopes = Actor(who["actor"], who["roles"]), tuple(map(TokenScope, who["scopes"]))
    return Token(SIGNED_ON, who["tenant"], actor, scopes, to_datetime(now), None, None), idle_at
