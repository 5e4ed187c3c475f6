"""Starting a run, at most once for each key."""

import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from casework import codec, subjects
from casework.cases import links
from casework.cases import store as cases
from casework.cases.store import Matter
from casework.db import Transaction
from casework.errors import CaseworkError, Conflict, NotFound
from casework.journal import chain, rows
from casework.journal.entries import Entry, Kind
from casework.journal.rows import RunRow
from casework.names import new_id
from casework.session import Scope

#: The version of the argument digest and of the scheduler. A replay must use the run's own.
ENGINE = 1


class Input(NamedTuple):
    """A workflow's input, checked against its annotation and ready to store."""

    data: bytes
    digest: str
    #: The case that the workflow's `case=` makes of it.
    matter: Matter | None = None

    @classmethod
    def of(cls, value: Any, shape: codec.Shape, what: str) -> "Input":
        data = codec.store(value, shape, what)
        return cls(data, codec.digest(codec.canonical(value, shape, what)))


@dataclass
class Start:
    scope: Scope
    workflow: str
    input: Input
    key: str | None = None
    label: str | None = None
    by: str | None = None
    case_id: str | None = None
    subject: str | None = None
    id: str = field(default_factory=new_id)
    #: Effect keys and `ctx.uuid()` derive from it. It is payload, so it goes when they do.
    secret: bytes = field(default_factory=lambda: os.urandom(32))


class Started(NamedTuple):
    id: str
    created: bool


def start_one(tx: Transaction, start: Start) -> Started:
    if start.key is not None and not _take_key(tx, start):
        return Started(_holder(tx, start), created=False)
    create(tx, start)
    return Started(start.id, created=True)


def start_all(tx: Transaction, starts: list[Start]) -> list[Started | Exception]:
    """For starts without a case: they take no locks, and refuse before they write."""
    results: dict[int, Started | Exception] = {}
    # In key order, so that two groups with the same keys cannot deadlock.
    for index, start in sorted(
        enumerate(starts), key=lambda item: (item[1].scope.tenant, item[1].key or "")
    ):
        try:
            results[index] = start_one(tx, start)
        except CaseworkError as refusal:
            results[index] = refusal
    return [results[index] for index in range(len(starts))]


def _take_key(tx: Transaction, start: Start) -> bool:
    taken = tx.one(
        "INSERT INTO run_keys (tenant, key, run_id, workflow) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (tenant, key) DO NOTHING RETURNING run_id",
        start.scope.tenant,
        start.key,
        start.id,
        start.workflow,
    )
    return taken is not None


def _holder(tx: Transaction, start: Start) -> str:
    tenant, key = start.scope.tenant, start.key
    sql = "SELECT run_id, workflow FROM run_keys WHERE tenant = ? AND key = ?"
    run_id, workflow = tx.all(sql, tenant, key)[0]
    if workflow != start.workflow:
        problem = f"the key {key!r} belongs to run {run_id} of another workflow, {workflow}"
        raise Conflict(problem, key=key, run_id=run_id)
    try:
        row = rows.get(tx, tenant, run_id)
    except NotFound:  # the key has outlived its run, and there is no input left to compare
        return str(run_id)
    if (
        not row.erased
        and codec.parse(chain.payload(tx, row, 1), f"run {run_id}")["digest"] != start.input.digest
    ):
        problem = f"the key {key!r} belongs to run {run_id}, which was started with another input"
        raise Conflict(problem, key=key, run_id=run_id)
    return str(run_id)


def create(
    tx: Transaction, start: Start, parent: RunRow | None = None, call: int | None = None
) -> None:
    tenant, now = start.scope.tenant, start.scope.now
    row = RunRow(tenant, start.id, now, workflow=start.workflow, created_at=now)
    row.key, row.label, row.started_by = start.key, start.label, start.by
    if parent is not None:
        row.parent_id, row.parent_call = parent.id, call
        row.started_by = parent.started_by
    row.case_id, row.subject = _case_for(tx, start), start.subject
    subjects.link(tx, tenant, "run", row.id, row.subject)
    row.wake(now)
    body = b'{"secret":"%b","digest":"%b","input":%b}' % (
        start.secret.hex().encode(),
        start.input.digest.encode(),
        start.input.data,
    )
    facts = {"workflow": start.workflow, "engine": ENGINE}
    if row.case_id is not None:
        facts["case"] = row.case_id  # for `ctx.case_id`, which attaching must not change
        tx.insert(links.RUNS, (tenant, row.case_id, row.id))
    chain.write(tx, row, [Entry(Kind.STARTED, now, None, facts, body)])
    rows.insert(tx, row)


def _case_for(tx: Transaction, start: Start) -> str | None:
    if start.case_id is not None:
        cases.status_of(tx, start.scope.tenant, start.case_id)
        return start.case_id
    if start.input.matter is not None:
        return cases.open_or_find(
            tx, start.scope._replace(subject=start.subject), start.input.matter
        )[0]
    return None
