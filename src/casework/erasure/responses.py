"""Removing the inbox's saved responses that quote what is erased, and their requests' digests."""

from typing import Literal

from casework.db import Table, Transaction
from casework.db.keys.columns import name_of

Kind = Literal["run", "case", "task", "event", "memory"]
#: Something whose content a request or its response may hold.
Quote = tuple[Kind, str]

_CONTENT = Table.of("inbox", "tenant scope id state digest response", key=3)


def event_name(source: str, event_id: str) -> str:
    return name_of(source, event_id)


def erase(tx: Transaction, tenant: str, kind: Kind, things: list[str]) -> None:
    """Keeps the inbox entries, so that a repeated request is still recognised as one."""
    sql = "SELECT scope, id FROM inbox_quotes WHERE tenant = ? AND kind = ? AND thing IN ({})"
    for scope, entry_id in tx.among(sql, (tenant, kind), things):
        tx.update(_CONTENT, (tenant, scope, entry_id, "erased", None, None))
