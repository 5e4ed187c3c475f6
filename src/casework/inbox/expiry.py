"""Freeing the space of expired entries. They count as absent whether or not this has run."""

from functools import partial

from casework.clock import Clock
from casework.db import Database
from casework.inbox import store


async def sweep(database: Database, clock: Clock, tenant: str | None = None) -> int:
    """How many entries it removed. Workers call it for all tenants."""
    now, removed, after = clock(), 0, None
    sql = "SELECT 1 FROM inbox WHERE expires_at <= ? ORDER BY expires_at LIMIT 1"
    if await database.read(lambda tx: tx.one(sql, now)) is None:
        return 0
    while True:
        portion = await database.write(partial(store.sweep, tenant=tenant, now=now, after=after))
        removed += portion.swept
        if (after := portion.next) is None:
            return removed
