"""Finding tasks by their words, their holder, or who decided them and when."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from casework import codec
from casework.db import Transaction
from casework.paging import HIGHEST, LOWEST, Page, cursor_at, start_after
from casework.session import Scope
from casework.tasks import listing, rows
from casework.tasks.records import Actor, Task, TaskState
from casework.tasks.rows import TaskRow

#: A search for words reads this many tasks, and then gives a cursor to go on from.
MOST_READ = 1000

# Those that stand. As a count, or PostgreSQL would read the whole log to find the reopened ones.
_DECISIONS = (
    "FROM task_log l WHERE tenant = ? AND action IN ({})"
    " AND 0 = (SELECT count(*) FROM task_log later WHERE later.tenant = l.tenant"
    " AND later.task_id = l.task_id AND later.position > l.position"
    " AND later.action = 'reopened')"
)


@dataclass(frozen=True)
class Ended:
    """Which tasks in a final state. `by` is for decided ones."""

    state: str
    by: str | None = None
    since: int = LOWEST
    until: int = HIGHEST

    def source(self, tenant: str) -> tuple[str, str, list[Any]]:
        """The columns of a task's time and its id, and the rows that have them."""
        if self.state != TaskState.DECIDED:
            where = "FROM tasks WHERE tenant = ? AND state = ? AND opened_at >= ? AND opened_at < ?"
            return "opened_at, id", where, [tenant, self.state, self.since, self.until]
        where = _DECISIONS.format("'denied', 'approved'" if self.by else "'approved', 'denied'")
        where += f" AND at >= ? AND at < ?{' AND actor = ?' if self.by else ''}"
        return "at, task_id", where, [tenant, self.since, self.until, *filter(None, [self.by])]


def _having(text: str) -> Callable[[TaskRow], bool]:
    words = text.casefold().split()

    def has(row: TaskRow) -> bool:
        content = codec.parse(row.content, row.name)
        said = f"{row.id} {content['summary']} {content['proposal']}".casefold()
        return all(word in said for word in words)

    return has if words else lambda _: True


def pending(
    tx: Transaction,
    scope: Scope,
    text: str,
    limit: int,
    after: str | None = None,
    *,
    actor: Actor | None = None,
) -> Page[Task]:
    """In the queue's order. A search may give a short page, or an empty one, that has a `next`."""
    wanted = listing.Filter(actor, None, None, "pending")
    if not text:
        return listing.page(tx, scope, wanted, limit, after)
    queue = listing.queue(listing.Reader(tx, scope, wanted, MOST_READ + 1), after)
    read = [(place, row.as_of(scope.now)) for place, row in islice(queue, MOST_READ + 1)]
    has_words = _having(text)
    return _page(read, MOST_READ, limit, lambda row: wanted.admits(row) and has_words(row))


def held(tx: Transaction, scope: Scope, holder: str, text: str) -> Page[Task]:
    """All of them, the most urgent first."""
    found = tx.all(
        f"SELECT {rows.COLUMNS} FROM tasks WHERE tenant = ? AND state = 'claimed' AND holder = ?"
        " ORDER BY rank + 0, queue_due, position",
        *(scope.tenant, holder),
    )
    current = filter(_having(text), (rows.from_columns(each).as_of(scope.now) for each in found))
    return Page(tuple(rows.describe(row) for row in current if row.holder == holder))


def _page(
    read: list[listing.Placed], most: int, limit: int, admits: Callable[[TaskRow], bool]
) -> Page[Task]:
    """`read` has one more than `most` if there are more to read."""
    found = [each for each in read[:most] if admits(each[1])]
    last = found[limit - 1] if found[limit:] else read[most - 1] if read[most:] else None
    tasks = tuple(rows.describe(row) for _, row in found[:limit])
    return Page(tasks, cursor_at(last[0]) if last else None)


def count_pending(tx: Transaction, scope: Scope, *, actor: Actor | None = None) -> int:
    """Tasks that are alike in all that decides who may see them are counted together."""
    groups = tx.all(
        "SELECT count(*), min(id) FROM tasks WHERE tenant = ? AND queue_due IS NOT NULL GROUP BY"
        " audience, holder, on_expiry, escalation IS NULL, queue_due <= ?",
        *(scope.tenant, scope.now),
    )
    sizes = {task_id: size for size, task_id in groups}
    wanted = listing.Filter(actor, None, None, "pending")
    samples = _rows(tx, scope, list(sizes)).values()
    return sum(sizes[row.id] for row in samples if wanted.admits(row))


def _rows(tx: Transaction, scope: Scope, ids: list[str]) -> dict[str, TaskRow]:
    sql = f"SELECT {rows.COLUMNS} FROM tasks WHERE tenant = ? AND id IN ({{}})"
    found = map(rows.from_columns, tx.among(sql, (scope.tenant,), ids))
    return {row.id: row.as_of(scope.now) for row in found}


def ended(
    tx: Transaction, scope: Scope, wanted: Ended, text: str, limit: int, after: str | None = None
) -> Page[Task]:
    """The newest first. A search may give a short page, or an empty one, that has a `next`."""
    columns, source, values = wanted.source(scope.tenant)
    most = MOST_READ if text else limit
    start = start_after(after, HIGHEST, "")
    places = tx.all(
        f"SELECT {columns} {source} AND ({columns}) < (?, ?) ORDER BY 1 DESC, 2 DESC LIMIT ?",
        *(*values, *start, most + 1),
    )
    overdue = (place for place in _unswept(tx, scope, wanted) if place < start)
    places = sorted([*places, *overdue], reverse=True)
    by_id = _rows(tx, scope, [task_id for _, task_id in places])
    read = [(place, by_id[place[1]]) for place in places if place[1] in by_id]
    return _page(read, most, limit, _having(text))


def _unswept(tx: Transaction, scope: Scope, wanted: Ended) -> list[tuple[Any, ...]]:
    if wanted.state != TaskState.EXPIRED:
        return []
    return tx.all(
        "SELECT opened_at, id FROM tasks WHERE tenant = ? AND sweep_at <= ?"
        " AND on_expiry <> 'escalate' AND opened_at + 0 >= ? AND opened_at + 0 < ?",
        *(scope.tenant, scope.now, wanted.since, wanted.until),
    )


def count_ended(tx: Transaction, scope: Scope, wanted: Ended, most: int) -> int:
    _, source, values = wanted.source(scope.tenant)
    [(count,)] = tx.all(f"SELECT count(*) FROM (SELECT 1 {source} LIMIT ?) few", *values, most)
    return int(count) + len(_unswept(tx, scope, wanted))
