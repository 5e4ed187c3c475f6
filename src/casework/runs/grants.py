"""Approvals given in advance. They are records of the run, so only its owner can spend them."""

from collections.abc import Mapping
from typing import Any

from casework import codec
from casework.clock import to_datetime
from casework.db import Transaction
from casework.errors import Excluded, Invalid, NotFound
from casework.journal import ledger, mailbox
from casework.journal.ledger import GrantState
from casework.journal.records import Granted, Revoked
from casework.journal.rows import RunRow
from casework.runs import control
from casework.runs.audit import AuditStamp
from casework.runs.records import Grant


def nobody_named(run_id: str) -> Invalid:
    return Invalid(
        f"an approval needs a second person, and nobody is named as having started run {run_id}:"
        " start it with by="
    )


def give(
    tx: Transaction,
    row: RunRow,
    stamp: AuditStamp,
    facts: dict[str, Any],
    arguments: dict[str, Any],
) -> Grant:
    control.require_live(row, "given a grant")
    if row.started_by is None:
        raise nobody_named(row.id)
    state, _ = ledger.load(tx, row, payloads=False)
    if stamp.by in (row.started_by, *state.earlier_starters):
        problem = f"{stamp.by} started run {row.id}, so its grants need a second person"
        raise Excluded(problem, actor=stamp.by)
    number = len(state.grants) + 1
    body = codec.dump({"reason": stamp.reason, "arguments": arguments}, "the grant")
    record = Granted(stamp.now, body=body, by=stamp.by, grant=number, **facts)
    mailbox.post(tx, row, record, wake=False)
    return _describe(GrantState(record))


def revoke(tx: Transaction, row: RunRow, stamp: AuditStamp, number: int) -> None:
    grant = ledger.load(tx, row, payloads=False)[0].grants.get(number)
    if grant is None:
        raise NotFound(f"run {row.id} has no grant {number}", what="grant", id=str(number))
    if not (grant.revoked or row.is_final):
        mailbox.post(tx, row, stamp.record(Revoked, grant=number), wake=False)


def of_run(tx: Transaction, row: RunRow) -> list[Grant]:
    return [_describe(grant) for grant in ledger.load(tx, row, payloads=True)[0].grants.values()]


def _trees(grant: GrantState) -> dict[str, Any]:
    return codec.parse(grant.given.body, "a grant")["arguments"] if grant.given.body else {}


def covers(
    grant: GrantState, effect: str, roles: tuple[str, ...], trees: Mapping[str, Any]
) -> bool:
    given = grant.given
    if given.effect != effect or (roles and set(roles).isdisjoint(given.roles)):
        return False
    return all(
        name in trees and codec.revealed(trees[name], effect) == codec.revealed(tree, "a grant")
        for name, tree in _trees(grant).items()
    )


def _describe(grant: GrantState) -> Grant:
    given = grant.given
    return Grant(
        id=given.grant,
        effect=given.effect,
        by=given.by,
        at=to_datetime(grant.given.at),
        arguments={name: codec.plain(tree, "a grant") for name, tree in _trees(grant).items()},
        uses=given.uses,
        used=grant.used,
        expires_at=to_datetime(given.expires) if given.expires else None,
        revoked=grant.revoked,
    )
