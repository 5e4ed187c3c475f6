"""Removing the inbox's saved responses that quote what is erased, and their requests' digests."""

from hashlib import sha256
from typing import Literal

from casework.db import Transaction

Kind = Literal["run", "case", "task", "event", "memory"]
#: Something whose content a request or its response may hold.
Quote = tuple[Kind, str]


def event_name(source: str, event_id: str) -> str:
    return sha256(f"{source}\0{event_id}".encode()).hexdigest()


def erase(tx: Transaction, tenant: str, kind: Kind, things: list[str]) -> None:
    """The entries stay, so that a repeat of such a request is still not done again."""
    tx.among(
        "UPDATE inbox SET state = 'erased', digest = NULL, response = NULL"
        " WHERE (tenant, scope, id) IN (SELECT tenant, scope, id FROM inbox_quotes"
        " WHERE tenant = ? AND kind = ? AND thing IN ({}))",
        (tenant, kind),
        things,
    )
