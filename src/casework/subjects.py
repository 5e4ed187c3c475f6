"""Links runs, cases, events and tasks to a data subject, so one request can erase them all."""

from hashlib import sha256
from typing import Literal

from casework.db import Transaction

Kind = Literal["run", "case", "event", "task"]


def _digest(subject: str) -> str:
    """Subjects are stored hashed, because a run's link can outlive the memories that it read."""
    return sha256(subject.encode()).hexdigest()[:32]


def link(tx: Transaction, tenant: str, kind: Kind, thing: str, subject: str | None) -> None:
    link_digest(tx, tenant, kind, thing, subject and _digest(subject))


def link_digest(tx: Transaction, tenant: str, kind: Kind, thing: str, digest: str | None) -> None:
    if digest is not None:
        tx.execute(
            "INSERT INTO subjects (tenant, kind, id, digest) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (tenant, kind, id, digest) DO NOTHING",
            *(tenant, kind, thing, digest),
        )


def digest_of(tx: Transaction, tenant: str, kind: Kind, thing: str) -> str | None:
    sql = "SELECT digest FROM subjects WHERE tenant = ? AND kind = ? AND id = ?"
    found = tx.one(sql, tenant, kind, thing)
    return found[0] if found else None


def copy_links(tx: Transaction, tenant: str, old_run: str, new_run: str) -> None:
    tx.execute(
        "INSERT INTO subjects (tenant, kind, id, digest) SELECT tenant, kind, ?, digest"
        " FROM subjects WHERE tenant = ? AND kind = 'run' AND id = ? ON CONFLICT DO NOTHING",
        *(new_run, tenant, old_run),
    )


def unlink(tx: Transaction, tenant: str, kind: Kind, things: list[str]) -> None:
    tx.among(
        "DELETE FROM subjects WHERE tenant = ? AND kind = ? AND id IN ({})", (tenant, kind), things
    )


def about(tx: Transaction, tenant: str, subject: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {"run": [], "case": [], "event": [], "task": []}
    sql = "SELECT kind, id FROM subjects WHERE tenant = ? AND digest = ?"
    for kind, thing in sorted(tx.all(sql, tenant, _digest(subject))):
        found[kind].append(thing)
    return found
