"""Threads and their checkpoints in the store. Every write holds its thread's lock."""

import json
from collections.abc import Callable, Iterable
from typing import NamedTuple

from casework import codec, subjects
from casework.db import Table, Transaction
from casework.db.transaction import marks
from casework.names import new_id
from casework.session import Scope

_VALUES = Table.of("checkpoint_values", "tenant thread_id namespace channel version body", key=5)
_COLUMNS = "c.thread_id, t.name, c.namespace, c.id, c.parent_id, c.versions, c.metadata, c.body"
_OF_THREAD = "tenant = ? AND thread_id = ?"
_OF_CHECKPOINT = f"{_OF_THREAD} AND namespace = ? AND checkpoint_id = ?"


class Owner(NamedTuple):
    """Whom a thread is about, and whether the run that makes it has it to itself."""

    name: str
    subject: str | None
    private: bool


class Row(NamedTuple):
    thread_id: str
    name: str
    namespace: str
    id: str
    parent_id: str | None
    versions: str
    metadata: bytes
    body: bytes

    @property
    def channel_versions(self) -> dict[str, str]:
        return codec.typed(self.versions, dict[str, str], f"checkpoint {self.id}")


class Write(NamedTuple):
    task_path: str
    task_id: str
    place: int
    channel: str
    body: bytes


class Query(NamedTuple):
    name: str | None
    namespace: str | None
    id: str | None = None
    before: str | None = None


def find(tx: Transaction, scope: Scope, name: str, *, lock: bool = False) -> str | None:
    if lock:
        tx.lock_names([f"thread\0{scope.tenant}\0{name}"])
    sql = f"SELECT id FROM threads WHERE tenant = ? AND name = ? {'FOR UPDATE' if lock else ''}"
    return found[0] if (found := tx.one(sql, scope.tenant, name)) else None


def _open(tx: Transaction, scope: Scope, owner: Owner) -> str:
    tenant, run_id = scope.tenant, scope.caller
    if (thread_id := find(tx, scope, owner.name, lock=True)) is None:
        sql = "INSERT INTO threads (tenant, id, name, run_id) VALUES (?, ?, ?, ?)"
        thread_id = new_id()
        tx.execute(sql, tenant, thread_id, owner.name, run_id if owner.private else None)
    if owner.subject and not subjects.is_about(tx, tenant, "thread", thread_id, owner.subject):
        subjects.link(tx, tenant, "thread", thread_id, owner.subject)
    sql = "INSERT INTO thread_runs (tenant, thread_id, run_id) VALUES (?, ?, ?)"
    if run_id and tx.all(f"{sql} ON CONFLICT DO NOTHING RETURNING 1", tenant, thread_id, run_id):
        # The thread may outlive the run, and its subject must still find it.
        _copy_subjects(tx, tenant, "run", run_id, thread_id)
    return thread_id


def _copy_subjects(tx: Transaction, tenant: str, kind: str, source: str, thread_id: str) -> None:
    sql = "SELECT digest FROM subjects WHERE tenant = ? AND kind = ? AND id = ?"
    for (digest,) in tx.all(sql, tenant, kind, source):
        subjects.link_digest(tx, tenant, "thread", thread_id, digest)


def put(
    tx: Transaction,
    scope: Scope,
    owner: Owner,
    row: Row,
    graph_run: str | None,
    values: list[tuple[str, str, bytes]],
) -> None:
    place = scope.tenant, _open(tx, scope, owner), row.namespace
    for value in values:
        tx.execute(
            "INSERT INTO checkpoint_values (tenant, thread_id, namespace, channel, version, body)"
            " VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (tenant, thread_id, namespace, channel, version)"
            " DO UPDATE SET body = excluded.body",
            *(*place, *value),
        )
    tx.execute(
        "INSERT INTO checkpoints (tenant, thread_id, namespace, id, parent_id, graph_run, versions,"
        " metadata, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (tenant, thread_id, namespace, id) DO UPDATE SET body = excluded.body,"
        " versions = excluded.versions, metadata = excluded.metadata",
        *(*place, row.id, row.parent_id, graph_run, row.versions, row.metadata, row.body),
    )


def put_writes(
    tx: Transaction, scope: Scope, owner: Owner, namespace: str, id: str, writes: list[Write]
) -> None:
    """A task's first output stands. Its errors, interrupts and their answers are replaced."""
    place = scope.tenant, _open(tx, scope, owner), namespace, id
    for write in writes:
        tx.execute(
            "INSERT INTO checkpoint_writes (tenant, thread_id, namespace, checkpoint_id, task_path,"
            " task, place, channel, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (tenant, thread_id, namespace, checkpoint_id, task, place) DO "
            + ("UPDATE SET body = excluded.body" if write.place < 0 else "NOTHING"),
            *(*place, *write),
        )


def page(tx: Transaction, scope: Scope, query: Query, after: Row | None, limit: int) -> list[Row]:
    """Newest first."""
    thread_id = query.name and find(tx, scope, query.name)
    if query.name and not thread_id:
        return []
    wanted = {
        "c.tenant = ?": scope.tenant,
        "c.thread_id = ?": thread_id,
        "c.namespace = ?": query.namespace,
        "c.id = ?": query.id,
        "c.id < ?": query.before,
        "c.id <= ?": after and after.id,
    }
    given = {test: value for test, value in wanted.items() if value is not None}
    where, values = " AND ".join(given), [*given.values()]
    if after:
        where += " AND (c.id, c.namespace, c.thread_id) < (?, ?, ?)"
        values += [after.id, after.namespace, after.thread_id]
    found = tx.all(
        f"SELECT {_COLUMNS} FROM checkpoints c CROSS JOIN threads t"
        f" WHERE t.tenant = c.tenant AND t.id = c.thread_id AND {where}"
        " ORDER BY c.id DESC, c.namespace DESC, c.thread_id DESC LIMIT ?",
        *(*values, limit),
    )
    return [Row(*columns) for columns in found]


def contents(tx: Transaction, scope: Scope, row: Row) -> tuple[dict[str, bytes], list[Write]]:
    place = scope.tenant, row.thread_id, row.namespace
    values = tx.fetch(_VALUES, [(*place, *each) for each in row.channel_versions.items()])
    sql = "SELECT task_path, task, place, channel, body FROM checkpoint_writes"
    writes = tx.all(f"{sql} WHERE {_OF_CHECKPOINT}", *place, row.id)
    return {each[3]: each[5] for each in values}, sorted(Write(*each) for each in writes)


def copy(tx: Transaction, scope: Scope, source: str, target: Owner) -> None:
    """The copy is about whomever the source is about, too."""
    if (source_id := find(tx, scope, source, lock=True)) is None:
        return
    target_id = _open(tx, scope, target)
    _copy_subjects(tx, scope.tenant, "thread", source_id, target_id)
    for table, columns in {
        "thread_runs": "run_id",
        "checkpoints": "namespace, id, parent_id, graph_run, versions, metadata, body",
        "checkpoint_values": "namespace, channel, version, body",
        "checkpoint_writes": "namespace, checkpoint_id, task, place, task_path, channel, body",
    }.items():
        # Row by row, so that with a key store the copy gets keys of its own.
        for row in tx.all(
            f"SELECT {columns} FROM {table} WHERE {_OF_THREAD}", scope.tenant, source_id
        ):
            tx.execute(
                f"INSERT INTO {table} (tenant, thread_id, {columns}) VALUES (?, ?, {marks(row)})"
                " ON CONFLICT DO NOTHING",
                *(scope.tenant, target_id, *row),
            )


def of_graph_runs(
    tx: Transaction, scope: Scope, ids: list[str]
) -> dict[str, list[tuple[str, str]]]:
    """By thread, the namespaces and ids of their checkpoints. It locks those threads."""
    sql = "SELECT thread_id, namespace, id FROM checkpoints WHERE tenant = ? AND graph_run IN ({})"
    found: dict[str, list[tuple[str, str]]] = {}
    for thread_id, namespace, id in sorted(tx.among(sql, (scope.tenant,), ids)):
        found.setdefault(thread_id, []).append((namespace, id))
    sql = "SELECT id FROM threads WHERE tenant = ? AND id IN ({}) FOR UPDATE"
    tx.among(sql, (scope.tenant,), list(found))
    return found


def superseded(
    tx: Transaction, scope: Scope, thread_id: str, needs_parent: Callable[[bytes], bool]
) -> list[tuple[str, str]]:
    """All but each namespace's latest, and those that it is rebuilt from."""
    sql = f"SELECT namespace, id, parent_id, metadata FROM checkpoints WHERE {_OF_THREAD}"
    found = {(each[0], each[1]): each[2:] for each in tx.all(sql, scope.tenant, thread_id)}
    for namespace, id in dict(sorted(found)).items():
        while (kept := found.pop((namespace, id), None)) and needs_parent(kept[1]):
            id = kept[0]
    return list(found)


def remove(
    tx: Transaction, scope: Scope, thread_id: str, doomed: Iterable[tuple[str, str]]
) -> None:
    """With the values that no other checkpoint has."""
    thread = scope.tenant, thread_id
    for each in doomed:
        tx.execute(f"DELETE FROM checkpoint_writes WHERE {_OF_CHECKPOINT}", *thread, *each)
        sql = f"DELETE FROM checkpoints WHERE {_OF_THREAD} AND namespace = ? AND id = ?"
        tx.execute(sql, *thread, *each)
    kept = tx.all(f"SELECT namespace, versions FROM checkpoints WHERE {_OF_THREAD}", *thread)
    used = {(namespace, *each) for namespace, text in kept for each in json.loads(text).items()}
    sql = f"SELECT namespace, channel, version FROM checkpoint_values WHERE {_OF_THREAD}"
    for value in set(map(tuple, tx.all(sql, *thread))) - used:
        sql = f"DELETE FROM checkpoint_values WHERE {_OF_THREAD}"
        tx.execute(f"{sql} AND namespace = ? AND channel = ? AND version = ?", *thread, *value)
