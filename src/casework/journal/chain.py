"""Appending to a journal, and reading one back only if its hashes hold."""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from typing import Protocol

from casework.db import Table, Transaction
from casework.db.appending import RECORDS
from casework.db.transaction import Row
from casework.errors import Corrupt
from casework.journal import records, rows
from casework.journal.records import Record
from casework.journal.rows import RunKey, RunRow

_PAYLOADS = Table.of("journal", "tenant run_id seq digest salt body", key=3)
#: What `verify` takes of each record.
COLUMNS = ", ".join(RECORDS.columns[2:])
_WITHOUT_PAYLOAD = ", ".join([*RECORDS.columns[2:-2], "NULL", "NULL"])

START = (0, bytes(32))


class Tip(Protocol):
    """Where a run's journal ends."""

    tenant: str
    id: str
    updated_at: int
    length: int
    head: bytes


def _link(
    previous: bytes,
    run_id: str,
    header: tuple[int, str, int, int | None, str],
    digest: bytes | None,
) -> bytes:
    seq, kind, at, call, facts = header
    text = f"{run_id}\n{seq}\n{kind}\n{at}\n{call}\n{facts}\n"
    return sha256(previous + text.encode() + (digest or b"")).digest()


def _is_whole(digest: object, salt: object, body: object) -> bool:
    return type(salt) is bytes and type(body) is bytes and sha256(salt + body).digest() == digest


def seal(tip: Tip, new: Sequence[Record], salts: Iterator[bytes]) -> list[Row]:
    """The rows for these records. Moves the tip past them."""
    sealed = []
    for record in new:
        salt = digest = None
        if record.body is not None:
            salt = next(salts)
            digest = sha256(salt + record.body).digest()
        tip.length += 1
        facts = records.encode(record)
        header = (tip.length, record.kind, record.at, record.call or None, facts)
        tip.head = _link(tip.head, tip.id, header, digest)
        if record.at > tip.updated_at:
            tip.updated_at = record.at
        sealed.append((tip.tenant, tip.id, *header, digest, tip.head, salt, record.body))
    return sealed


def write(tx: Transaction, row: RunRow, new: Sequence[Record]) -> None:
    """Adds the records and moves the row's head, but does not store the row."""
    for record in seal(row, new, tx.salts):
        tx.insert(RECORDS, record)


def append(tx: Transaction, row: RunRow, new: Sequence[Record]) -> None:
    """The caller holds the run's lock, and is its owner or has seen that there is none."""
    if new:
        write(tx, row, new)
        rows.store(tx, row)


def read(
    tx: Transaction, row: RunRow, after: tuple[int, bytes] = START, *, payloads: bool = True
) -> list[Record]:
    """The records after a known length and head, verified against the row."""
    stored = tx.all(
        f"SELECT {COLUMNS if payloads else _WITHOUT_PAYLOAD} FROM journal"
        " WHERE tenant = ? AND run_id = ? AND seq > ? ORDER BY seq",
        *(row.tenant, row.id, after[0] or -(2**63)),
    )
    return verify(row, stored, after, payloads=payloads)


def fetch_whole(tx: Transaction, runs: list[RunRow]) -> dict[RunKey, list[Row]]:
    """Many short journals in few statements, for `verify`."""
    found: dict[RunKey, list[Row]] = {}
    sql = f"SELECT run_id, {COLUMNS} FROM journal WHERE tenant = ? AND run_id IN ({{}})"
    for tenant in {row.tenant for row in runs}:
        ids = [row.id for row in runs if row.tenant == tenant]
        for columns in tx.among(sql + " ORDER BY run_id, seq", (tenant,), ids):
            found.setdefault((tenant, columns[0]), []).append(columns[1:])
    return found


def verify(
    row: RunRow, stored: list[Row], after: tuple[int, bytes] = START, *, payloads: bool = True
) -> list[Record]:
    length, head = after
    verified = []
    for seq, kind, at, call, facts, digest, link, salt, body in stored:
        length += 1
        name = f"record {length} of run {row.id}"
        if seq != length:
            raise Corrupt(f"{name} is missing, or another was put before it", row=name)
        if length > row.length:
            raise Corrupt(f"{name} was added after the journal's recorded end", row=name)
        try:
            head = _link(head, row.id, (seq, kind, at, call, facts), digest)
            gone = not payloads or (salt is None and body is None and (row.erased or not digest))
            whole = gone or _is_whole(digest, salt, body)
        except TypeError:  # SQLite lets a column hold any type
            raise Corrupt(f"{name} is unreadable", row=name) from None
        if head != link:
            raise Corrupt(f"{name} was changed or moved", row=name)
        if not whole:
            raise Corrupt(f"the payload of {name} was changed or removed", row=name)
        verified.append(records.decode(name, kind, at, call, facts, body))
    if (length, head) != (row.length, row.head):
        name = f"run {row.id}"
        raise Corrupt(f"the journal of {name} does not end as recorded: its tail is cut", row=name)
    return verified


def payload(tx: Transaction, row: RunRow, seq: int) -> bytes:
    """One record's payload, checked against its digest alone."""
    return fetch_payloads(tx, [(row.tenant, row.id, seq)])(row.tenant, row.id, seq)


def fetch_payloads(tx: Transaction, wanted: list[Row]) -> Callable[[str, str, int], bytes]:
    """The same for many, by tenant, run and number. Damage shows when that one is asked for."""
    found = {columns[:3]: columns[3:] for columns in tx.fetch(_PAYLOADS, wanted)}

    def checked(tenant: str, run_id: str, seq: int) -> bytes:
        digest, salt, body = found.get((tenant, run_id, seq), (b"", b"", b""))
        if not _is_whole(digest, salt, body):
            name = f"record {seq} of run {run_id}"
            raise Corrupt(f"the payload of {name} was changed or removed", row=name)
        return bytes(body)

    return checked
