"""The sweeps that every worker runs, for all tenants."""

import logging

from casework.clock import Clock
from casework.db import Database, Transaction
from casework.deadlines.part import Deadlines
from casework.session import Direct
from casework.tasks.part import Tasks

logger = logging.getLogger("casework.worker")

# Each table has a `sweep_at` column, and each part a `sweep` whose report has `unreadable`.
_PARTS: dict[str, type[Deadlines | Tasks]] = {"deadlines": Deadlines, "tasks": Tasks}


def next_due(tx: Transaction, after: int) -> int | None:
    sql = "SELECT min(sweep_at) FROM {} WHERE sweep_at > ?"
    firsts = [tx.all(sql.format(table), after)[0][0] for table in _PARTS]
    return min((first for first in firsts if first is not None), default=None)


def _due(tx: Transaction, now: int) -> list[tuple[str, str]]:
    due = " UNION ".join(
        f"SELECT '{table}', tenant FROM (SELECT tenant FROM {table} WHERE sweep_at <= ?"
        " ORDER BY sweep_at LIMIT 10000) due"
        for table in _PARTS
    )
    return [(table, tenant) for table, tenant in tx.all(due, *[now] * len(_PARTS))]


class Sweeper:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._reported: set[tuple[str, str]] = set()

    async def sweep(self) -> None:
        now = self._clock()
        for table, tenant in await self._database.read(lambda tx: _due(tx, now)):
            report = await _PARTS[table](
                Direct(self._database, tenant.__str__, self._clock)
            ).sweep()
            for row in report.unreadable:
                if (tenant, row) not in self._reported:
                    self._reported.add((tenant, row))
                    logger.error("the sweep cannot read %s, of tenant %r", row, tenant)
