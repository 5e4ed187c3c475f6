"""The queue, the backlog and the records of tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from casework.clock import to_datetime
from casework.db import Transaction
from casework.db.transaction import Row
from casework.paging import Page, make_page, read_cursor
from casework.session import Scope
from casework.tasks import rows
from casework.tasks.records import Actor, Task, TaskChange
from casework.tasks.rows import TaskRow

_SCAN = 200


@dataclass(frozen=True)
class Filter:
    actor: Actor | None
    run: str | None
    case: str | None
    #: A task's state, "pending", or `None` for all of a run's or a case's.
    state: str | None

    def admits(self, row: TaskRow) -> bool:
        actor = self.actor
        if actor and (row.excludes(actor) or not row.suits(actor)):
            return False
        if actor and (not row.is_pending or row.holder not in (None, actor.name)):
            return False
        return row.is_pending if self.state == "pending" else self.state in (None, row.state)


def page(
    tx: Transaction, scope: Scope, wanted: Filter, limit: int, after: str | None
) -> Page[Task]:
    queued = wanted.state in ("pending", *rows.PENDING)
    found = (_queue if queued else _records)(tx, scope, wanted, after)
    current = ((place, row.as_of(scope.now)) for place, row in found)
    shown = list(islice((item for item in current if wanted.admits(item[1])), limit + 1))
    return make_page(shown, limit, lambda item: rows.describe(item[1]), lambda item: item[0])


def _scan(
    tx: Transaction, scope: Scope, wanted: Filter, where: Row, order: str, start: Row
) -> Iterator[tuple[Row, TaskRow]]:
    """Roles are a list and expiry goes by the clock, so rows are read in order and sifted here."""
    conditions, values = ["tenant = ?", where[0]], list[Any]([scope.tenant, *where[1:]])
    for column, value in (("run_id", wanted.run), ("case_id", wanted.case)):
        if value is not None:
            conditions.append(f"{column} = ?")
            values.append(value)
    while True:
        found = tx.all(
            f"SELECT {order}, {rows.COLUMNS} FROM tasks WHERE {' AND '.join(conditions)}"
            f" AND ({order}) > ({', '.join('?' * len(start))}) ORDER BY {order} LIMIT {_SCAN}",
            *values,
            *start,
        )
        for columns in found:
            start = columns[: len(start)]
            yield start, rows.from_columns(columns[len(start) :])
        if len(found) < _SCAN:
            return


def _queue(
    tx: Transaction, scope: Scope, wanted: Filter, after: str | None
) -> Iterator[tuple[Row, TaskRow]]:
    if after is None:
        start, [(since,)] = (-1, 0, 0), tx.all("SELECT coalesce(max(position), 0) FROM task_log")
    else:
        rank, due, position, since = read_cursor(after, int, int, int, int)
        start = (rank, due, position)
    where, order = ("queue_due IS NOT NULL",), "rank, queue_due, position"
    for place, row in _scan(tx, scope, wanted, where, order, start):
        # Escalating moves a task back in the queue, perhaps from a page that was already read.
        escalated_since = (row.escalation or 0) > since
        if not (escalated_since and (row.rank, row.due, row.position) <= start):
            yield (*place, since), row


def _records(
    tx: Transaction, scope: Scope, wanted: Filter, after: str | None
) -> Iterator[tuple[Row, TaskRow]]:
    where = ("state = ?", wanted.state) if wanted.state else ("1 = 1",)
    start = tuple(read_cursor(after, int)) if after is not None else (0,)
    return _scan(tx, scope, wanted, where, "position", start)


def backlog(tx: Transaction, scope: Scope) -> int:
    [(count,)] = tx.all(
        "SELECT count(*) FROM tasks WHERE tenant = ? AND queue_due IS NOT NULL"
        " AND (queue_due > ? OR on_expiry = 'escalate')",
        scope.tenant,
        scope.now,
    )
    return int(count)


def history(tx: Transaction, scope: Scope, task_id: str) -> list[TaskChange]:
    rows.get(tx, scope.tenant, task_id)
    found = tx.all(
        "SELECT action, at, recorded_at, actor, displaced FROM task_log"
        " WHERE tenant = ? AND task_id = ? ORDER BY position",
        scope.tenant,
        task_id,
    )
    return [
        TaskChange(action, to_datetime(at), to_datetime(recorded_at), by, displaced)
        for action, at, recorded_at, by, displaced in found
    ]
