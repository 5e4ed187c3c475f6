"""Memories as users see them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any


class Trust(StrEnum):
    TRUSTED = "trusted"
    UNTRUSTED = "untrusted"


class Sensitivity(StrEnum):
    """From the least to the most."""

    PUBLIC = "public"
    INTERNAL = "internal"
    CONFIDENTIAL = "confidential"
    SECRET = "secret"


@dataclass(frozen=True)
class Memory:
    """One version of a memory. `derived_from` names its sources by id and version."""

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
    #: The hard expiry, which touching cannot move.
    expires_at: datetime | None
    keep_for: timedelta | None
    derived_from: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Derivation:
    """One link of a lineage. `erased` says whether each end has lost its content."""

    source_id: str
    source_version: int
    id: str
    version: int
    source_erased: bool
    erased: bool


@dataclass(frozen=True)
class MemorySweep:
    """What this sweep did itself. `kept` are expired memories that a live run still needs."""

    forgotten: int = 0
    kept: int = 0
    unreadable: tuple[str, ...] = ()
