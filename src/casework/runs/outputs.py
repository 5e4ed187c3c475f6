"""What an attempt emits while it runs: stream chunks, and an external id."""

from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from casework import codec
from casework.clock import to_datetime
from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.journal import mailbox, rows
from casework.journal.records import Flagged
from casework.journal.rows import RunRow
from casework.paging import HIGHEST
from casework.runs.records import Chunk, Link
from casework.session import Scope

_CHUNKS = Table.of("chunks", "tenant run_id position call attempt at delivery body")


class Origin(Struct, frozen=True, gc=False):
    tenant: str
    run_id: str
    call: int
    attempt: int


class Delivery(NamedTuple):
    id: str
    #: Each with its time.
    chunks: list[tuple[int, bytes]]
    external_id: str | None
    at: int


def topic(tenant: str, run_id: str) -> tuple[str, str, str]:
    return "chunks", tenant, run_id


def deliver(tx: Transaction, origin: Origin, delivery: Delivery, *, again: bool) -> None:
    run = origin.tenant, origin.run_id
    if delivery.external_id is not None:
        tx.lock_names([f"link\0{origin.tenant}\0{delivery.external_id}"])
    if (row := rows.lock(tx, *run)).erased:
        return
    if delivery.external_id is not None:
        _link(tx, row, origin, delivery.external_id, delivery.at)
    of_run = "FROM chunks WHERE tenant = ? AND run_id = ?"
    if again and tx.one(f"SELECT 1 {of_run} AND delivery = ? LIMIT 1", *run, delivery.id):
        return
    [(last,)] = tx.all(f"SELECT coalesce(max(position), 0) {of_run}", *run)
    for position, (at, body) in enumerate(delivery.chunks, last + 1):
        tx.insert(_CHUNKS, (*run, position, origin.call, origin.attempt, at, delivery.id, body))
    tx.signal(topic(*run))


def announce(tx: Transaction, scope: Scope, value: Any) -> None:
    """A chunk of the run itself, which belongs to no call."""
    chunk = scope.now, codec.store(value, None, "the chunk")
    origin = Origin(scope.tenant, scope.run_id or "", 0, 0)
    deliver(tx, origin, Delivery("", [chunk], None, scope.now), again=False)


def _link(tx: Transaction, row: RunRow, origin: Origin, external_id: str, now: int) -> None:
    """Two calls with one id may be one payment that was booked for two, so the later is flagged."""
    earlier = _links(tx, row.tenant, external_id)
    tx.execute(
        "INSERT INTO external_ids (tenant, run_id, call, attempt, external_id, place)"
        " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        *(*astuple(origin), external_id, earlier[-1][0] + 1 if earlier else 1),
    )
    if earlier and (row.id, origin.call) not in {link[1:3] for link in earlier}:
        _, run_id, call, _ = earlier[0]
        row.flag = (
            f"call {origin.call} linked an external id that call {call} of run {run_id} has too:"
            " compare with the outside system"
        )
        mailbox.post(tx, row, Flagged(now, why=row.flag))


def _links(tx: Transaction, tenant: str, external_id: str) -> list[Row]:
    """Lists the links to an external id, oldest first, as place, run, call and attempt."""
    sql = "SELECT place, run_id, call, attempt FROM external_ids"
    return sorted(tx.all(f"{sql} WHERE tenant = ? AND external_id = ?", tenant, external_id))


def read(
    tx: Transaction, row: RunRow, after: int, limit: int, call: int | None = None
) -> list[Chunk]:
    if row.erased:
        raise rows.forgotten(row.id)
    found = tx.all(
        "SELECT position, call, attempt, body, at FROM chunks"
        " WHERE tenant = ? AND run_id = ? AND position > ? AND call BETWEEN ? AND ?"
        " ORDER BY position LIMIT ?",
        *(row.tenant, row.id, after, call or 0, call or HIGHEST, limit),
    )
    name = f"a chunk of run {row.id}"
    return [
        Chunk(position, call, attempt, codec.load(body, name), to_datetime(at))
        for position, call, attempt, body, at in found
    ]


def external_ids(tx: Transaction, row: RunRow) -> dict[tuple[int, int], str]:
    sql = "SELECT call, attempt, external_id FROM external_ids WHERE tenant = ? AND run_id = ?"
    return {(call, attempt): known for call, attempt, known in tx.all(sql, row.tenant, row.id)}


def linked(tx: Transaction, tenant: str, external_id: str) -> Link | None:
    """The first call that linked it, and the last of that call's attempts that did."""
    found = [link[1:] for link in _links(tx, tenant, external_id)]
    of_first = [link for link in found if link[:2] == found[0][:2]]
    return Link(external_id, *max(of_first)) if found else None


def erase(tx: Transaction, tenant: str, run_ids: list[str]) -> None:
    for table in ("chunks", "external_ids"):
        tx.among(f"DELETE FROM {table} WHERE tenant = ? AND run_id IN ({{}})", (tenant,), run_ids)
