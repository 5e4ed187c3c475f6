"""No table lists the tenants, so they are found by stepping through the indexes."""

from collections.abc import Iterator

from casework.db import Transaction
from casework.upkeep.tables import BY_AGE

_NEXT = " UNION ALL ".join(f"SELECT min(tenant) FROM {name} WHERE tenant > ?" for name in BY_AGE)


def every(tx: Transaction) -> Iterator[str]:
    """Those that have runs, or anything else to prune."""
    tenant = ""
    while found := [name for (name,) in tx.all(_NEXT, *[tenant] * len(BY_AGE)) if name]:
        yield (tenant := min(found))
