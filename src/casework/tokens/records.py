"""Tokens as users see them."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from casework.tasks.records import Actor


class TokenScope(StrEnum):
    """What a token may do. None implies another."""

    READ = "read"
    START = "start"
    DECIDE = "decide"
    OPERATE = "operate"
    AUTHOR = "author"
    ERASE = "erase"


@dataclass(frozen=True)
class Token:
    """`secret` is what the holder sends. Only `create` gives it: the store has just its hash."""

    id: str
    tenant: str
    actor: Actor
    scopes: tuple[TokenScope, ...]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    secret: str | None = field(default=None, repr=False, compare=False)
