"""Removing what finished long ago.

Candidates are found by reading. Each small transaction then locks them, looks again, and deletes.
"""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from typing import Any, NamedTuple

from casework import codec
from casework.clock import Clock
from casework.db import Database, Transaction
from casework.db.transaction import Row
from casework.erasure import keys, payloads, responses
from casework.errors import Corrupt
from casework.events import matching
from casework.feed import log as feed
from casework.journal.rows import FINISHED
from casework.paging import HIGHEST, LOWEST
from casework.upkeep import retention, tables
from casework.upkeep.records import Progress, Pruned
from casework.upkeep.removing import TreeRemover
from casework.upkeep.retention import Node, PruneScope

logger = logging.getLogger("casework.upkeep")

_PAGE = 200
_CHANGES_A_PAGE = 1000


class _Candidates(NamedTuple):
    table: str
    #: The range of an index, which takes the cutoff.
    where: str
    #: That index's time and key.
    order: str
    #: Asked apart from the range, since it would lead the planner away from the index.
    wanted: str = "1 = 1"
    least_key: str | int = ""


_ROOTS = f"parent_id IS NULL AND {FINISHED} AND successor_id"
_FOLLOWS = "(SELECT 1 FROM runs o WHERE o.tenant = runs.tenant AND o.successor_id = runs.id) = 1"
# In this order: a chain ends only when its middle has gone, and a case only when its runs have.
_CANDIDATES = (
    _Candidates("runs", "rested_at < ?", "rested_at, id", f"{_ROOTS} IS NOT NULL AND {_FOLLOWS}"),
    _Candidates("runs", "rested_at < ?", "rested_at, id", f"{_ROOTS} IS NULL"),
    _Candidates("cases", "closed_at < ?", "closed_at, id"),
    _Candidates(
        "tasks",
        "run_id IS NULL AND case_id IS NULL AND queue_due IS NULL AND opened_at < ?",
        "opened_at, id",
    ),
    _Candidates("events", "erased = 0 AND sent_at < ?", "sent_at, position", least_key=0),
)


async def prune_all_tenants(database: Database, clock: Clock, retain: int) -> None:
    """A worker's periodic job. Any number of workers may run it at once."""
    names = await database.read(lambda tx: [*tables.tenants(tx)])
    pruned = await prune(database, names, clock(), retain)
    if pruned != Pruned():
        logger.info("pruned %s", ", ".join(f"{n} {kind}" for kind, n in vars(pruned).items() if n))


async def prune(
    database: Database,
    names: Sequence[str],
    now: int,
    retain: int,
    *,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Pruned:
    total = await database.read(partial(_count, names, now - retain)) if progress else 0
    seen, counts = 0, Counter[str]()
    for tenant in names:
        pruner = _Pruner(database, PruneScope(tenant, now - retain, now), dry_run=dry_run)
        for candidates in _CANDIDATES:
            async for page in pruner.pages(candidates):
                counts[candidates.table] += await pruner.ways[candidates.table](page)
                if progress:
                    progress(min(seen := seen + len(page), total), total)
        counts["changes"] += await pruner.trim_feed()
    return Pruned(**counts)


def _count(names: Sequence[str], cutoff: int, tx: Transaction) -> int:
    sql = "SELECT count(*) FROM {0.table} WHERE {0.where} AND {0.wanted} AND tenant = ?"
    return sum(
        tx.all(sql.format(candidates), cutoff, tenant)[0][0]
        for tenant in names
        for candidates in _CANDIDATES
    )


class _Pruner:
    def __init__(self, database: Database, scope: PruneScope, *, dry_run: bool) -> None:
        self._database, self._reach, self._tenant = database, scope, scope.tenant
        self._dry_run = dry_run
        self.ways: dict[str, Callable[[list[Any]], Awaitable[int]]] = {
            "runs": TreeRemover(database, scope, dry_run=dry_run).remove,
            "cases": partial(self._sifted, self._old_cases, partial(self._delete, "cases")),
            "tasks": partial(self._sifted, self._old_tasks, partial(self._delete, "tasks")),
            "events": partial(self._sifted, self._old_events, self._empty_events),
        }

    async def pages(self, candidates: _Candidates) -> AsyncIterator[list[Any]]:
        table, where, order, wanted, least_key = candidates
        sql = (
            f"SELECT {order}, {wanted} FROM {table} WHERE {where} AND tenant = ?"
            f" AND ({order}) > (?, ?) ORDER BY {order} LIMIT {_PAGE}"
        )

        def read(after: Row, tx: Transaction) -> list[Row]:
            return tx.all(sql, self._reach.cutoff, self._tenant, *after)

        after: Row = (LOWEST, least_key)
        while found := await self._database.read(partial(read, after)):
            if keys := [key for _, key, is_wanted in found if is_wanted]:
                yield keys
            after = found[-1][:2]

    async def _sifted(
        self,
        sift: Callable[[Transaction, list[Any], bool], list[Any]],
        remove: Callable[[Transaction, list[Any]], None],
        keys: list[Any],
    ) -> int:
        def work(tx: Transaction) -> int:
            remove(tx, sure := sift(tx, keys, True))
            return len(sure)

        likely = await self._database.read(lambda tx: sift(tx, keys, False))
        return await self._database.write(work) if likely and not self._dry_run else len(likely)

    def _delete(self, table: str, tx: Transaction, ids: list[str]) -> None:
        tables.delete(tx, self._tenant, table, ids)

    def _old_cases(self, tx: Transaction, ids: list[str], lock: bool) -> list[str]:
        tenant, scope = self._tenant, self._reach

        @cache  # a case lists every run of a tree
        def would_go(root: Node | None) -> bool:
            return bool(
                root and not retention.kept_trees(tx, scope, retention.tree(tx, tenant, root))
            )

        kept = retention.kept_cases(tx, scope, ids, lock=lock)
        for case_id, run_id in retention.runs_of_cases(tx, tenant, sorted({*ids} - kept)):
            if case_id in kept:
                continue
            if not (self._dry_run and would_go(retention.root_of(tx, tenant, run_id))):
                kept.add(case_id)
        return [each for each in ids if each not in kept]

    def _old_tasks(self, tx: Transaction, ids: list[str], lock: bool) -> list[str]:
        found = tx.among(
            "SELECT id FROM tasks t WHERE tenant = ? AND (SELECT max(recorded_at) FROM task_log l"
            " WHERE l.tenant = t.tenant AND l.task_id = t.id) < ? AND id IN ({})"
            + retention.locking(lock),
            (self._tenant, self._reach.cutoff),
            ids,
        )
        needed = retention.quoted(tx, self._reach, "task", ids)
        return [task_id for (task_id,) in found if task_id not in needed]

    def _old_events(
        self, tx: Transaction, positions: list[int], lock: bool
    ) -> list[matching.EventRow]:
        """Finds events that expired long ago, or that their one recipient has journaled."""
        columns = matching.EVENT_COLUMNS.replace("payload", "NULL")
        found = tx.among(
            f"SELECT {columns} FROM events WHERE erased + 0 = 0"
            " AND (expires_at < ? OR (claimed > 0 AND broadcast = 0)) AND position IN ({})"
            + retention.locking(lock),
            (self._reach.cutoff,),
            positions,
        )
        # One that lies in a mailbox is offered again if its wait is abandoned. The condition is
        # an index's, to the letter.
        sql = "SELECT facts FROM mailbox WHERE tenant = ? AND facts LIKE '%\"event\":%'"
        unread = set()
        for (facts,) in tx.all(sql, self._tenant) if found else ():
            with suppress(Corrupt):
                unread.add(tuple(codec.typed(facts, dict[str, Any], "a message").get("event", ())))
        events = []
        for event in (matching.EventRow(*each) for each in found):
            with suppress(Corrupt):  # its keys are unreadable, which the doctor reports
                if event.routes and (event.source, event.id) not in unread:
                    events.append(event)
        names = {responses.event_name(event.source, event.id): event for event in events}
        needed = retention.quoted(tx, self._reach, "event", list(names))
        return [event for name, event in names.items() if name not in needed]

    def _empty_events(self, tx: Transaction, events: list[matching.EventRow]) -> None:
        for event in events:
            keys.bequeath_event(tx, event)
            payloads.erase_event(tx, event)

    async def trim_feed(self) -> int:
        """Removes changes up to the first that is recent, or is ahead of a checkpoint."""

        def old(numbered: bool, after: Row, tx: Transaction) -> list[Row]:
            sql = "SELECT min(position) FROM feed_checkpoints WHERE tenant = ?"
            [(read_until,)] = tx.all(sql, self._tenant)
            if read_until is not None and not numbered:
                return []
            # Changes have the position 0 until somebody reads the feed.
            where, values = ("position = 0 AND arrival > ?", after[1:2])
            if numbered:
                last = HIGHEST if read_until is None else read_until
                where, values = "position > ? AND position <= ?", (after[0], last)
            found = tx.all(
                f"SELECT position, arrival, at FROM changes WHERE tenant = ? AND {where}"
                f" ORDER BY position, arrival LIMIT {_CHANGES_A_PAGE}",
                *(self._tenant, *values),
            )
            return list(takewhile(lambda change: change[2] < self._reach.cutoff, found))

        def remove(changes: list[Row], tx: Transaction) -> None:
            feed.lock(tx, self._tenant)
            sql = "DELETE FROM changes WHERE tenant || '' = ? AND at < ? AND arrival IN ({})"
            tx.among(sql, (self._tenant, self._reach.cutoff), [change[1] for change in changes])

        count = 0
        for numbered in (True, False):
            after: Row = (0, 0)
            while changes := await self._database.read(partial(old, numbered, after)):
                if not self._dry_run:
                    await self._database.write(partial(remove, changes))
                count, after = count + len(changes), changes[-1]
        return count
