"""Memories as users see them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any


class Trust(StrEnum):
    """Whether a memory may be relied on.

    Attributes:
        TRUSTED: Your own code vouches for it. It is recalled first.
        UNTRUSTED: It is hearsay, as from a chat or a model, or was derived from such.
    """

    TRUSTED = "trusted"
    UNTRUSTED = "untrusted"


class Sensitivity(StrEnum):
    """How closely a memory is to be kept, from the least to the most.

    Attributes:
        PUBLIC: For anyone.
        INTERNAL: The default, and the most that a model's tools recall unless you allow more.
        CONFIDENTIAL: The most that a token reads, over HTTP or in the console, by default.
        SECRET: A token needs the scope `secret` for it.
    """

    PUBLIC = "public"
    INTERNAL = "internal"
    CONFIDENTIAL = "confidential"
    SECRET = "secret"


@dataclass(frozen=True)
class Memory:
    """One version of a memory.

    Attributes:
        id: The same in all of its versions.
        version: Its number, from 1.
        subject: Whom or what it is about.
        purpose: What it is kept for.
        content: What is remembered, as plain data.
        digest: Identifies that content.
        provenance: Where it came from, as its writer said.
        by: Who wrote it.
        trust: Whether it may be relied on.
        sensitivity: How closely it is to be kept.
        created_at: When this version was written.
        superseded_at: When the next one was, if there is one.
        expires_at: The hard expiry, which touching cannot move.
        keep_for: The window that `touch` starts anew.
        derived_from: Its sources, by id and version.
    """

    id: str
    version: int
    subject: str
    purpose: str
    content: Any
    digest: str
    provenance: Any
    by: str | None
    trust: Trust
    sensitivity: Sensitivity
    created_at: datetime
    superseded_at: datetime | None
    expires_at: datetime | None
    keep_for: timedelta | None
    derived_from: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Derivation:
    """One link of a lineage.

    Attributes:
        source_id: The memory that was drawn on.
        source_version: Its version.
        id: The memory that was made from it.
        version: Its version.
        source_erased: Whether the source has lost its content.
        erased: Whether what was made from it has.
    """

    source_id: str
    source_version: int
    id: str
    version: int
    source_erased: bool
    erased: bool


@dataclass(frozen=True)
class MemorySweep:
    """What one sweep did itself.

    Attributes:
        forgotten: How many expired memories it erased.
        kept: How many it left, since a live run still needs them.
        unreadable: The rows that it could not read, and passed over.
    """

    forgotten: int = 0
    kept: int = 0
    unreadable: tuple[str, ...] = ()
