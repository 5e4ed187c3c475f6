"""Giving what format 1 stored the links that it would get today, as far as journals tell."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from casework import codec, subjects
from casework.db import Transaction
from casework.erasure import receipts
from casework.errors import Corrupt
from casework.journal import records
from casework.journal.records import Called, CallKind, Record, Succeeded
from casework.subjects import Thing

_PAGE = 500
_READS = ("cases.", "tasks.", "deadlines.", "events.dead")
_USERS = ("state", "payload", "proposal", "evidence", "attributes")


def migrate(tx: Transaction, old_format: int) -> None:
    if old_format > 1:
        return
    _reopen(tx)
    after = "", ""
    while found := tx.all(
        "SELECT tenant, id, subject FROM runs WHERE (tenant, id) > (?, ?) AND erased = 0"
        f" ORDER BY tenant, id LIMIT {_PAGE}",
        *after,
    ):
        for tenant, run_id, subject in found:
            with suppress(Corrupt):  # the doctor reports it, and it must not stop the upgrade
                _link_run(tx, tenant, run_id, subject)
        after = found[-1][:2]
    sql = "SELECT tenant, run_id, id, case_id FROM tasks WHERE run_id IS NOT NULL"
    for tenant, run_id, task_id, case_id in tx.all(sql):
        subjects.note_copies(tx, tenant, run_id, [("task", task_id), ("case", case_id or "")])


def _reopen(tx: Transaction) -> None:
    """Format 1 left the live runs of an erasure to whoever thought of repeating it."""
    sql = "SELECT tenant, id FROM erasures WHERE items NOT LIKE ?"
    for tenant, erasure_id in tx.all(sql, '%"pending":[]%'):
        with suppress(Corrupt):
            pending = receipts.get(tx, tenant, erasure_id).pending
            receipts.wait_for(tx, tenant, erasure_id, dict.fromkeys(pending, "subject"), [])


def _link_run(tx: Transaction, tenant: str, run_id: str, subject: str | None) -> None:
    reads: set[int] = set()
    for record in _records(tx, tenant, run_id):
        things: set[Thing] = set()
        if key := records.event_of(record):
            things.add(("event", key))
        elif isinstance(record, Called) and record.call_kind is CallKind.DATA:
            if record.name == "memory.recall":
                # It names no subject, but an erasure can match this digest if there was no query.
                for about in _values(_body(record), "about"):
                    subjects.link_digest(tx, tenant, "run", run_id, about, why="recall")
            elif record.name.startswith(_READS):
                reads.add(record.call)
                things.update(_things(_body(record)))
        elif isinstance(record, Succeeded) and record.call in reads:
            things.update(_things(_body(record)))
        subjects.note_copies(tx, tenant, run_id, things)
        if key and subject:
            sql = "SELECT position FROM events WHERE tenant = ? AND source = ? AND id = ?"
            for (position,) in tx.all(f"{sql} AND broadcast = 0 AND erased = 0", tenant, *key):
                subjects.link(tx, tenant, "event", str(position), subject)


def _records(tx: Transaction, tenant: str, run_id: str) -> Iterator[Record]:
    for table, order in (("journal", "seq"), ("mailbox", "position")):
        for columns in tx.all(
            f"SELECT kind, at, call, facts, body FROM {table} WHERE tenant = ? AND run_id = ?"
            f" AND kind IN ('called', 'succeeded') ORDER BY {order}",
            *(tenant, run_id),
        ):
            yield records.decode(f"a record of run {run_id}", *columns)


def _body(record: Record) -> Any:
    return record.body and codec.parse(record.body, "a record")


def _things(tree: Any) -> Iterator[Thing]:
    """Every id in it. One that names no linked case or task links nothing."""
    for id in (*_values(tree, "id"), *_values(tree, "case_id"), *_values(tree, "case")):
        yield from (("case", id), ("task", id))
    for each in _objects(tree):
        if isinstance(source := each.get("source"), str) and isinstance(each.get("id"), str):
            yield "event", (source, each["id"])


def _values(tree: Any, key: str) -> list[str]:
    found = (each.get(key) for each in _objects(tree))
    return [value for value in found if isinstance(value, str) and value.isprintable()]


def _objects(tree: Any) -> Iterator[dict[str, Any]]:
    """Leaves out users' own values, whose ids are not casework's."""
    if isinstance(tree, dict):
        yield tree
        tree = [value for key, value in tree.items() if key not in _USERS]
    for each in tree if isinstance(tree, list) else ():
        yield from _objects(each)
