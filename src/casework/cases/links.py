"""A case's runs, attachments and imported history."""

from hashlib import sha256

from casework import codec
from casework.cases import store
from casework.cases.records import LoggedEvent
from casework.clock import to_datetime
from casework.codec.encoding import within_limit
from casework.db import Table, Transaction
from casework.db.transaction import Row
from casework.errors import Corrupt, Invalid, NotFound
from casework.journal import rows
from casework.paging import LOWEST, Page, make_page, start_after

RUNS = Table.of("case_runs", "tenant case_id run_id")
HISTORY = Table.of("case_history", "tenant case_id id at line activity actor attributes")


def attach_run(tx: Transaction, tenant: str, case_id: str, run_id: str) -> bool:
    row = rows.lock(tx, tenant, run_id)
    store.require(tx, tenant, case_id)
    added = tx.one(
        "INSERT INTO case_runs (tenant, case_id, run_id) VALUES (?, ?, ?)"
        " ON CONFLICT (tenant, case_id, run_id) DO NOTHING RETURNING position",
        tenant,
        case_id,
        run_id,
    )
    if row.case_id is None:
        row.case_id = case_id
        sql = "UPDATE runs SET case_id = ? WHERE tenant = ? AND id = ?"
        tx.execute(sql, case_id, tenant, run_id)
    return added is not None


def detach_run(tx: Transaction, tenant: str, case_id: str, run_id: str) -> bool:
    store.check_exists(tx, tenant, case_id)
    sql = "UPDATE runs SET case_id = NULL WHERE tenant = ? AND id = ? AND case_id = ?"
    tx.execute(sql, tenant, run_id, case_id)
    sql = "DELETE FROM case_runs WHERE tenant = ? AND case_id = ? AND run_id = ? RETURNING position"
    return tx.one(sql, tenant, case_id, run_id) is not None


def check_attachment(data: bytes) -> bytes:
    if not isinstance(data, bytes):
        raise Invalid(f"an attachment must be bytes, not {type(data).__name__}")
    return within_limit(data, "the attachment")


def attach(tx: Transaction, tenant: str, case_id: str, data: bytes) -> str:
    store.lock(tx, tenant, case_id)
    digest = sha256(data).hexdigest()
    tx.execute(
        "INSERT INTO case_attachments (tenant, case_id, digest, data) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (tenant, case_id, digest) DO NOTHING",
        tenant,
        case_id,
        digest,
        data,
    )
    return digest


def attachments(tx: Transaction, tenant: str, case_id: str) -> list[str]:
    store.check_exists(tx, tenant, case_id)
    sql = "SELECT digest FROM case_attachments WHERE tenant = ? AND case_id = ? ORDER BY position"
    digests = [digest for (digest,) in tx.all(sql, tenant, case_id)]
    if any(len(digest) != 64 for digest in digests):
        name = f"an attachment of case {case_id}"
        raise Corrupt(f"{name} has a digest of the wrong length", row=name)
    return digests


def attachment(tx: Transaction, tenant: str, case_id: str, digest: str) -> bytes:
    store.check_exists(tx, tenant, case_id)
    sql = "SELECT data FROM case_attachments WHERE tenant = ? AND case_id = ? AND digest = ?"
    found = tx.one(sql, tenant, case_id, digest)
    name = f"attachment {digest} of case {case_id}"
    if found is None:
        raise NotFound(f"there is no {name}", what="attachment", id=digest)
    if type(found[0]) is not bytes or sha256(found[0]).hexdigest() != digest:
        raise Corrupt(f"{name} no longer matches its digest", row=name)
    return found[0]


def erase_attachment(tx: Transaction, tenant: str, case_id: str, digest: str) -> bool:
    store.lock(tx, tenant, case_id)
    sql = "DELETE FROM case_attachments WHERE tenant = ? AND case_id = ? AND digest = ?"
    return tx.one(f"{sql} RETURNING position", tenant, case_id, digest) is not None


def history(
    tx: Transaction, tenant: str, case_id: str, limit: int, after: str | None
) -> Page[LoggedEvent]:
    store.check_exists(tx, tenant, case_id)
    position = start_after(after, LOWEST, 0, "")
    found = tx.all(
        "SELECT at, line, id, activity, actor, attributes FROM case_history"
        " WHERE tenant = ? AND case_id = ? AND (at, line, id) > (?, ?, ?)"
        " ORDER BY at, line, id LIMIT ?",
        tenant,
        case_id,
        *position,
        limit + 1,
    )

    def event(columns: Row) -> LoggedEvent:
        at, _, event_id, activity, actor, attributes = columns
        name = f"event {event_id} of case {case_id}"
        parsed = codec.load(attributes, name)
        return LoggedEvent(event_id, to_datetime(at), activity, actor, parsed)

    return make_page(found, limit, event, lambda columns: columns[:3])
