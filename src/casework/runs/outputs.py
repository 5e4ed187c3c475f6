"""What an attempt gives out while it runs: chunks for readers, and an external id."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from casework import codec
from casework.clock import to_datetime
from casework.db import Table, Transaction
from casework.journal import rows
from casework.journal.rows import RunRow
from casework.paging import HIGHEST
from casework.runs.records import Chunk, Link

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


def topic(tenant: str, run_id: str) -> tuple[str, str, str]:
    return "chunks", tenant, run_id


def deliver(tx: Transaction, origin: Origin, delivery: Delivery, *, again: bool) -> None:
    run = origin.tenant, origin.run_id
    if rows.lock(tx, *run).erased:
        return
    if delivery.external_id is not None:
        tx.execute(
            "INSERT INTO external_ids (tenant, run_id, call, attempt, external_id)"
            " VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            *(*astuple(origin), delivery.external_id),
        )
    of_run = "FROM chunks WHERE tenant = ? AND run_id = ?"
    if again and tx.one(f"SELECT 1 {of_run} AND delivery = ? LIMIT 1", *run, delivery.id):
        return
    [(last,)] = tx.all(f"SELECT coalesce(max(position), 0) {of_run}", *run)
    for position, (at, body) in enumerate(delivery.chunks, last + 1):
        tx.insert(_CHUNKS, (*run, position, origin.call, origin.attempt, at, delivery.id, body))
    tx.signal(topic(*run))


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
    found = tx.all(
        "SELECT run_id, call, attempt FROM external_ids WHERE tenant = ? AND external_id = ?",
        *(tenant, external_id),
    )
    return Link(external_id, *max(found)) if found else None


def erase(tx: Transaction, tenant: str, run_ids: list[str]) -> None:
    for table in ("chunks", "external_ids"):
        tx.among(f"DELETE FROM {table} WHERE tenant = ? AND run_id IN ({{}})", (tenant,), run_ids)
