"""Appending to a journal, and reading one back only if its hashes hold."""

from collections.abc import Callable, Sequence
from hashlib import sha256

from casework import codec
from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.errors import Corrupt
from casework.journal import entries, rows
from casework.journal.entries import Entry
from casework.journal.rows import RunKey, RunRow, Tip

_JOURNAL = Table.of("journal", "tenant run_id seq kind at call facts digest hash")
_PAYLOADS = Table.of("payloads", "tenant run_id seq salt body", key=3)
_DIGESTS = Table.of("journal", "tenant run_id seq digest", key=3)

START = (0, bytes(32))


def _link(
    previous: bytes,
    run_id: str,
    header: tuple[int, str, int, int | None, str],
    digest: bytes | None,
) -> bytes:
    seq, kind, at, call, facts = header
    text = f"{run_id}\n{seq}\n{kind}\n{at}\n{call}\n{facts}\n"
    return sha256(previous + text.encode() + (digest or b"")).digest()


def write(tx: Transaction, row: Tip, new: Sequence[Entry]) -> None:
    """Adds the records and moves the row's head, but does not store the row."""
    for entry in new:
        row.length += 1
        digest = None
        if entry.body is not None:
            salt = tx.salt()
            digest = sha256(salt + entry.body).digest()
            tx.insert(_PAYLOADS, (row.tenant, row.id, row.length, salt, entry.body))
        facts = codec.dump(entry.facts).decode()
        header = (row.length, str(entry.kind), entry.at, entry.call, facts)
        row.head = _link(row.head, row.id, header, digest)
        row.updated_at = max(row.updated_at, entry.at)
        tx.insert(_JOURNAL, (row.tenant, row.id, *header, digest, row.head))


def append(tx: Transaction, row: Tip, new: list[Entry]) -> None:
    """The caller holds the run's lock, and is its owner or has seen that there is none."""
    if new:
        write(tx, row, new)
        rows.save_progress(tx, row)


_RECORD = "j.seq, j.kind, j.at, j.call, j.facts, j.digest, j.hash"
_WITH_PAYLOAD = (
    "p.salt, p.body FROM journal j LEFT JOIN payloads p"
    " ON p.tenant = j.tenant AND p.run_id = j.run_id AND p.seq = j.seq"
)


def read(
    tx: Transaction, row: RunRow, after: tuple[int, bytes] = START, *, payloads: bool = True
) -> list[Entry]:
    """The records after a known length and head, verified against the row."""
    stored = tx.all(
        f"SELECT {_RECORD}, {_WITH_PAYLOAD if payloads else 'NULL, NULL FROM journal j'}"
        " WHERE j.tenant = ? AND j.run_id = ? AND j.seq > ? ORDER BY j.seq",
        *(row.tenant, row.id, after[0] or -(2**63)),
    )
    return verify(row, stored, after, payloads=payloads)


def fetch_whole(tx: Transaction, runs: list[RunRow]) -> dict[RunKey, list[Row]]:
    """Many short journals in few statements, for `verify`."""
    found: dict[RunKey, list[Row]] = {}
    sql = f"SELECT j.run_id, {_RECORD}, {_WITH_PAYLOAD} WHERE j.tenant = ? AND j.run_id IN ({{}})"
    for tenant in {row.tenant for row in runs}:
        ids = [row.id for row in runs if row.tenant == tenant]
        for columns in tx.among(sql + " ORDER BY j.run_id, j.seq", (tenant,), ids):
            found.setdefault((tenant, columns[0]), []).append(columns[1:])
    return found


def verify(
    row: RunRow, stored: list[Row], after: tuple[int, bytes] = START, *, payloads: bool = True
) -> list[Entry]:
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
            gone = not payloads or (row.erased and salt is None)
            whole = gone or digest == (salt and sha256(salt + body).digest())
        except TypeError:  # SQLite lets a column hold any type
            raise Corrupt(f"{name} is unreadable", row=name) from None
        if head != link:
            raise Corrupt(f"{name} was changed or moved", row=name)
        if not whole:
            raise Corrupt(f"the payload of {name} was changed or removed", row=name)
        verified.append(entries.from_columns(name, kind, at, call, facts, body))
    if (length, head) != (row.length, row.head):
        name = f"run {row.id}"
        raise Corrupt(f"the journal of {name} does not end as recorded: its tail is cut", row=name)
    return verified


def payload(tx: Transaction, row: RunRow, seq: int) -> bytes:
    """One record's payload, checked against its digest alone."""
    return fetch_payloads(tx, [(row.tenant, row.id, seq)])(row.tenant, row.id, seq)


def fetch_payloads(tx: Transaction, wanted: list[Row]) -> Callable[[str, str, int], bytes]:
    """The same for many, by tenant, run and number. Damage shows when that one is asked for."""
    bodies = {columns[:3]: columns[3:] for columns in tx.fetch(_PAYLOADS, wanted)}
    digests = {columns[:3]: columns[3] for columns in tx.fetch(_DIGESTS, wanted)}

    def checked(tenant: str, run_id: str, seq: int) -> bytes:
        parts, digest = bodies.get((tenant, run_id, seq), ()), digests.get((tenant, run_id, seq))
        if {*map(type, parts)} != {bytes} or sha256(b"".join(parts)).digest() != digest:
            name = f"record {seq} of run {run_id}"
            raise Corrupt(f"the payload of {name} was changed or removed", row=name)
        return bytes(parts[1])

    return checked
