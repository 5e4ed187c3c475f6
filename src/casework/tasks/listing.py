"""The queue, the backlog and the records of tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge
from itertools import islice
from operator import itemgetter
from typing import Any

from casework.clock import to_datetime
from casework.db import Transaction
from casework.db.transaction import Row, marks
from casework.paging import HIGHEST, LOWEST, Page, make_page, read_cursor, start_after
from casework.session import Scope
from casework.tasks import rows
from casework.tasks.records import Actor, Task, TaskChange, TaskState
from casework.tasks.rows import TaskRow

_LEAST_READ = 50

#: A task, and where it stands in a listing's order.
Placed = tuple[Row, TaskRow]


@dataclass(frozen=True)
class Filter:
    actor: Actor | None
    run: str | None
    case: str | None
    #: A task's state, "pending", or `None` for all of a run's or a case's.
    state: str | None
    #: From when, and until before when.
    opened: tuple[int, int] = (LOWEST, HIGHEST)

    def admits(self, row: TaskRow) -> bool:
        actor = self.actor
        if not self.opened[0] <= row.opened_at < self.opened[1]:
            return False
        if actor and (row.excludes(actor) or not row.suits(actor)):
            return False
        if actor and actor.name in row.approvers:
            return False
        if actor and (not row.is_pending or row.holder not in (None, actor.name)):
            return False
        return row.is_pending if self.state == "pending" else self.state in (None, row.state)


def page(
    tx: Transaction, scope: Scope, wanted: Filter, limit: int, after: str | None
) -> Page[Task]:
    queued = wanted.state in ("pending", *rows.PENDING)
    reader = Reader(tx, scope, wanted, max(limit + 1, _LEAST_READ))
    found = (queue if queued else _records)(reader, after)
    current = ((place, row.as_of(scope.now)) for place, row in found)
    shown = list(islice((item for item in current if wanted.admits(item[1])), limit + 1))
    return make_page(shown, limit, lambda item: rows.describe(item[1]), lambda item: item[0])


@dataclass(frozen=True)
class Reader:
    """Reads rows in order and filters them here, since no index covers roles or expiry."""

    tx: Transaction
    scope: Scope
    wanted: Filter
    chunk: int

    def _select(self, columns: str, where: str, *values: Any) -> list[Row]:
        wanted = self.wanted
        owners = {"tenant": self.scope.tenant, "run_id": wanted.run, "case_id": wanted.case}
        given = {column: value for column, value in owners.items() if value is not None}
        conditions = "".join(f"{column} = ? AND " for column in given)
        sql = f"SELECT {columns} FROM tasks WHERE {conditions}{where}"
        return self.tx.all(sql, *given.values(), *values)

    def every(self, where: str, *values: Any) -> list[TaskRow]:
        return [rows.from_columns(found) for found in self._select(rows.COLUMNS, where, *values)]

    def in_order(
        self, where: Row, order: str, start: Row, strays: list[Placed]
    ) -> Iterator[Placed]:
        """The rows after `start`, with `strays`, whose place is not the one in the index."""
        ids = {row.id for _, row in strays}
        indexed = (item for item in self._scan(where, order, start) if item[1].id not in ids)
        later = sorted((item for item in strays if item[0] > start), key=itemgetter(0))
        return merge(indexed, later, key=itemgetter(0))

    def _scan(self, where: Row, order: str, start: Row) -> Iterator[Placed]:
        sql = f"{where[0]} AND ({order}) > ({marks(start)}) ORDER BY {order} LIMIT ?"
        while True:
            found = self._select(f"{order}, {rows.COLUMNS}", sql, *where[1:], *start, self.chunk)
            for columns in found:
                start = columns[: len(start)]
                yield start, rows.from_columns(columns[len(start) :])
            if len(found) < self.chunk:
                return


def queue(reader: Reader, after: str | None) -> Iterator[Placed]:
    """Escalating moves a task back, so every page keeps the order that the first one had."""
    if after is None:
        sql = "SELECT max(escalation) FROM tasks WHERE tenant = ? AND escalation IS NOT NULL"
        start, began = [-1, 0, 0, 0], reader.scope.now
        last_escalation = reader.tx.all(sql, reader.scope.tenant)[0][0] or 0
    else:
        *start, began, last_escalation = read_cursor(after, *[int] * 6)
    unswept = reader.every("sweep_at <= ? AND on_expiry = 'escalate'", began)
    since = reader.every("escalation > ? AND queue_due + 0 IS NOT NULL", last_escalation)
    strays: list[Placed] = []
    for row in {row.id: row for row in unswept + since}.values():
        due = rows.UNDATED if row.due is None or row.due <= began else row.due
        strays.append(((row.rank, due, row.opened_at, row.position), row))
    where, order = ("queue_due IS NOT NULL",), "rank, queue_due, opened_at, position"
    for place, row in reader.in_order(where, order, tuple(start), strays):
        yield (*place, began, last_escalation), row


def _records(reader: Reader, after: str | None) -> Iterator[Placed]:
    state = reader.wanted.state
    unswept = reader.every("sweep_at <= ?", reader.scope.now) if state == TaskState.EXPIRED else []
    where = ("state = ?", state) if state else ("1 = 1",)
    start = start_after(after, 0)
    return reader.in_order(where, "position", start, [((row.position,), row) for row in unswept])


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
