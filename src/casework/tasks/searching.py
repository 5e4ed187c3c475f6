"""Finding tasks by their words, their holder, or who decided them and when."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from casework import codec
from casework.db import Transaction
from casework.names import fold_ascii
from casework.paging import HIGHEST, LOWEST, Page, cursor_at, start_after
from casework.session import Scope
from casework.tasks import listing, rows
from casework.tasks.records import Actor, Task, TaskState
from casework.tasks.rows import TaskRow

#: A search for words reads this many tasks, and then gives a cursor to go on from.
MOST_READ = 1000
_EVER = LOWEST, HIGHEST

_LATER = (
    "FROM task_log n WHERE n.tenant = l.tenant AND n.task_id = l.task_id"
    " AND n.position > l.position"
)
_NOT_REOPENED = f"NOT EXISTS (SELECT 1 {_LATER} AND n.action = 'reopened')"
_DECISIONS = (
    f"FROM task_log l WHERE tenant = ? AND action IN ('approved', 'denied') AND {_NOT_REOPENED}"
)
# One of several approvals stands if the task was then approved as it was.
_VERDICTS = (
    "FROM task_log l WHERE tenant = ? AND action IN ('approved', 'denied', 'endorsed', 'amended')"
    f" AND {_NOT_REOPENED} AND CASE WHEN action IN ('endorsed', 'amended') THEN 'approved' ="
    f" (SELECT n.action {_LATER} AND n.action || '' IN ('approved', 'amended')"
    " ORDER BY n.position LIMIT 1) ELSE TRUE END AND lower(actor) = ?"
)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")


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
        source, by = (_VERDICTS, [fold_ascii(self.by)]) if self.by else (_DECISIONS, [])
        where = f"{source} AND at >= ? AND at < ?"
        return "at, task_id", where, [tenant, *by, self.since, self.until]


def proposed(tx: Transaction, scope: Scope, task_id: str) -> Any:
    """The proposal as it was before any amendment."""
    row = rows.get(tx, scope.tenant, task_id)
    return codec.plain(codec.parse(row.content, row.name)["proposal"], row.name)


def _having(text: str) -> Callable[[TaskRow], bool]:
    """An amount is found with or without its separators, and also as it was amended."""
    words = _THOUSANDS.sub("", text).casefold().split()

    def has(row: TaskRow) -> bool:
        content = codec.parse(row.content, row.name)
        ending = codec.parse(row.decision, row.name) if row.decision else content
        said = f"{row.id} {content['summary']} {content['proposal']} {ending.get('amendment', '')}"
        said = _THOUSANDS.sub("", said).casefold()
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
    opened: tuple[int, int] = _EVER,
) -> Page[Task]:
    """In the queue's order. A search may give a short page, or an empty one, that has a `next`."""
    wanted = listing.Filter(actor, None, None, "pending", opened)
    if not text:
        return listing.page(tx, scope, wanted, limit, after)
    queue = listing.queue(listing.Reader(tx, scope, wanted, MOST_READ + 1), after)
    read = [(place, row.as_of(scope.now)) for place, row in islice(queue, MOST_READ + 1)]
    has_words = _having(text)
    return _page(read, MOST_READ, limit, lambda row: wanted.admits(row) and has_words(row))


def held(
    tx: Transaction, scope: Scope, holder: str, text: str, opened: tuple[int, int]
) -> Page[Task]:
    """All of them, the most urgent first."""
    found = tx.all(
        f"SELECT {rows.COLUMNS} FROM tasks WHERE tenant = ? AND state = 'claimed' AND holder = ?"
        " AND opened_at + 0 >= ? AND opened_at + 0 < ? ORDER BY rank + 0, queue_due, position",
        *(scope.tenant, holder, *opened),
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


def count_pending(
    tx: Transaction, scope: Scope, *, actor: Actor | None = None, opened: tuple[int, int] = _EVER
) -> int:
    """Tasks that are alike in all that decides who may see them are counted together."""
    groups = tx.all(
        "SELECT count(*), min(id) FROM tasks WHERE tenant = ? AND queue_due IS NOT NULL"
        " AND opened_at + 0 >= ? AND opened_at + 0 < ?"
        " GROUP BY audience, holder, on_expiry, escalation IS NULL, queue_due <= ?",
        *(scope.tenant, *opened, scope.now),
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


def count_ended(tx: Transaction, scope: Scope, wanted: Ended) -> int:
    _, source, values = wanted.source(scope.tenant)
    [(count,)] = tx.all(f"SELECT count(*) {source}", *values)
    return int(count) + len(_unswept(tx, scope, wanted))
