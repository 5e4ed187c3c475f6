"""Tokens as users see them."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from casework.tasks.records import Actor


class TokenScope(StrEnum):
    """What a token may do. None implies another.

    Attributes:
        READ: Read the tenant's content, except memories whose sensitivity is `secret`.
        START: Start runs, and send events and updates.
        DECIDE: Claim and decide tasks.
        OPERATE: Steer and repair runs.
        AUTHOR: Write and publish graphs.
        ERASE: Erase data.
        SECRET: With `READ`, read `secret` memories too.
    """

    READ = "read"
    START = "start"
    DECIDE = "decide"
    OPERATE = "operate"
    AUTHOR = "author"
    ERASE = "erase"
    SECRET = "secret"


@dataclass(frozen=True)
class Token:
    """What lets a person use the HTTP API and the console.

    Attributes:
        id: Its id, for `tokens.revoke`.
        tenant: The tenant that it acts for.
        actor: The person whom it stands for.
        scopes: What it may do.
        created_at: When it was made.
        expires_at: When it ends, if ever.
        revoked_at: When it was revoked, if it was.
        secret: What the holder sends. Only `create` gives it: the store has just its hash.
    """

    id: str
    tenant: str
    actor: Actor
    scopes: tuple[TokenScope, ...]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    secret: str | None = field(default=None, repr=False, compare=False)
