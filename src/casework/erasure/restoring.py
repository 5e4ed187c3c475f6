"""Repeating an erasure that was made elsewhere, as after a restore: its keys are gone already."""

from collections import defaultdict

from casework.db import Transaction
from casework.db.keys.columns import name_of
from casework.erasure import keys
from casework.erasure.plans import Plan
from casework.erasure.records import Erased
from casework.runs.audit import AuditStamp
from casework.session import Scope


def repeat_erasures(tx: Transaction, destroyed: list[bytes], now: int) -> None:
    """Erases all that these keys encrypted, whatever holds there are, since nobody can read it."""
    lost: defaultdict[str, defaultdict[str, set[tuple[str, str]]]]
    lost = defaultdict(lambda: defaultdict(set))
    sql = "DELETE FROM content_keys WHERE key IN ({}) RETURNING tenant, kind, id, part"
    for tenant, kind, id, part in tx.among(sql, (), destroyed):
        if kind != "subject" and part != keys.QUOTED:
            lost[tenant][kind].add((id, part))
    for tenant, things in lost.items():
        versions: defaultdict[str, list[int]] = defaultdict(list)
        for id, part in sorted(things["memory"]):
            versions[id].append(int(part))
        for case_id, digest in things["case"]:
            sql = "DELETE FROM case_attachments WHERE tenant = ? AND case_id = ? AND digest = ?"
            tx.execute(sql, tenant, case_id, digest)
        for scope, id in _named(tx, tenant, "inbox", "scope", things["response"]):
            tx.execute(
                "UPDATE inbox SET state = 'erased', digest = NULL, response = NULL"
                " WHERE tenant = ? AND scope = ? AND id = ?",
                *(tenant, scope, id),
            )
        erased = Erased(
            memories={id: tuple(numbers) for id, numbers in versions.items()},
            runs=tuple(sorted(id for id, _ in things["run"])),
            cases=tuple(sorted(id for id, part in things["case"] if not part)),
            events=tuple(_named(tx, tenant, "events", "source", things["event"])),
            tasks=tuple(sorted(id for id, _ in things["task"])),
            threads=tuple(sorted(id for id, _ in things["thread"])),
        )
        stamp = AuditStamp("the key store", "its keys had been destroyed", now)
        Plan(tx, Scope.at(tenant, now)).repeat(erased, stamp)


def _named(
    tx: Transaction, tenant: str, table: str, column: str, things: set[tuple[str, str]]
) -> list[tuple[str, str]]:
    """No index has these names, so it reads the tenant's identities in pages."""
    wanted, after = {id for id, _ in things}, ("", "")
    found: list[tuple[str, str]] = []
    sql = (
        f"SELECT {column}, id FROM {table} WHERE tenant = ? AND ({column}, id) > (?, ?)"
        f" ORDER BY {column}, id LIMIT 10000"
    )
    while len(found) < len(wanted) and (page := tx.all(sql, tenant, *after)):
        found += [(first, id) for first, id in page if name_of(first, id) in wanted]
        after = page[-1]
    return found
