"""Exporting a whole case as one value, and restoring it in another store."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from casework import codec, subjects
from casework.cases import links, store
from casework.cases.deadlines import store as deadlines
from casework.cases.deadlines.records import Deadline, DeadlineState
from casework.cases.records import Case, CaseStatus, LoggedEvent
from casework.clock import from_datetime
from casework.db import Transaction
from casework.errors import Conflict, Invalid
from casework.names import (
    MAX_NOTE_BYTES,
    check_choice,
    check_count,
    check_keys,
    check_name,
    check_optional_name,
)
from casework.paging import MAX_PAGE, Page
from casework.session import Scope

T = TypeVar("T")


@dataclass(frozen=True)
class CaseFile:
    """What `cases.export` gives and `cases.restore` takes. Runs are named, not included.

    Attributes:
        case: The case itself.
        held_keys: Those of its keys that it holds now.
        deadlines: All of its deadlines.
        attachments: The content of each attachment.
        history: The events that a log gave it.
        subject_digest: So that erasing its subject finds the restored case too.
    """

    case: Case
    held_keys: tuple[tuple[str, str], ...]
    deadlines: tuple[Deadline, ...] = ()
    attachments: tuple[bytes, ...] = ()
    history: tuple[LoggedEvent, ...] = ()
    subject_digest: str | None = None


def _every(page: Callable[[int, str | None], Page[T]]) -> tuple[T, ...]:
    items = list(last := page(MAX_PAGE, None))
    while last.next:
        items += (last := page(MAX_PAGE, last.next))
    return tuple(items)


def export(tx: Transaction, tenant: str, case_id: str) -> CaseFile:
    case = store.get(tx, tenant, case_id)
    digests = links.attachments(tx, tenant, case_id)
    return CaseFile(
        case,
        tuple(pair for pair in case.keys if store.holder(tx, tenant, (pair,)) == case_id),
        _every(partial(deadlines.of_case, tx, tenant, case_id)),
        tuple(links.attachment(tx, tenant, case_id, digest) for digest in digests),
        _every(partial(links.history, tx, tenant, case_id)),
        subjects.digest_of(tx, tenant, "case", case_id),
    )


def check(file: CaseFile) -> None:
    """Validates a case file in full, since it may have been built or edited by hand."""
    case = file.case
    status = check_choice(case.status, CaseStatus, "the case's status")
    for name in (case.id, case.kind, *(case.runs or ())):
        check_name(name, "an id or kind in the case file")
    check_optional_name(file.subject_digest, "the subject's digest")
    check_count(case.version, "the case's version", 0, 2**62)
    if not set(check_keys(file.held_keys)) <= set(check_keys(case.keys)):
        raise Invalid("the case file holds a key that the case does not list")
    outstanding = any(deadline.state in deadlines.OUTSTANDING for deadline in file.deadlines)
    if status is CaseStatus.CLOSED and (file.held_keys or outstanding):
        raise Invalid("a closed case can neither hold a key nor have a deadline outstanding")
    for deadline in file.deadlines:
        _check_deadline(deadline, case.id)
    for event in file.history:
        check_name(event.id, "an event's id")
        check_name(event.activity, "an event's activity")
        check_optional_name(event.actor, "an event's actor")
    for data in file.attachments:
        links.check_attachment(data)
    for names in ([each.name for each in file.deadlines], [each.id for each in file.history]):
        if len(set(names)) != len(names):
            raise Invalid("the case file lists a deadline or an event twice")


def _check_deadline(deadline: Deadline, case_id: str) -> None:
    name = check_name(deadline.name, "a deadline's name")
    state = check_choice(deadline.state, DeadlineState, f"the state of deadline {name!r}")
    if deadline.case_id != case_id:
        raise Invalid(f"deadline {name!r} belongs to another case")
    if deadline.calendar is not None and len(check_name(deadline.calendar, "a digest")) != 64:
        raise Invalid(f"deadline {name!r} has a calendar digest of the wrong length")
    if deadline.later_acknowledgements and not deadline.acknowledgement:
        raise Invalid(f"deadline {name!r} has later acknowledgements, but no first one")
    for account in filter(None, [deadline.acknowledgement, *deadline.later_acknowledgements]):
        check_name(account.by, "by")
        check_optional_name(account.note, "the note", MAX_NOTE_BYTES)
        if state is not DeadlineState.BREACHED:
            raise Invalid(f"deadline {name!r} is acknowledged, but is not a breach")


def locks(tenant: str, file: CaseFile) -> list[str]:
    return [*store.key_locks(tenant, file.held_keys), f"case id\0{tenant}\0{file.case.id}"]


def restore(tx: Transaction, scope: Scope, file: CaseFile) -> None:
    tenant, case = scope.tenant, file.case
    tx.lock_names(locks(tenant, file))
    if tx.one("SELECT 1 FROM cases WHERE tenant = ? AND id = ?", tenant, case.id):
        raise Conflict(f"case {case.id} already exists", case_id=case.id)
    if other := store.holder(tx, tenant, file.held_keys):
        problem = f"case {other} holds a key of case {case.id}, and the two must not be merged"
        raise Conflict(problem, case_id=other)
    state = codec.store(case.state, None, "the case's state")
    opened_at = from_datetime(case.opened_at, "opened_at")
    row = (case.id, case.kind, str(case.status), state, case.version, opened_at, scope.real_now)
    closed_at = scope.real_now if case.status is CaseStatus.CLOSED else None
    tx.insert(store.CASES, (tenant, *row, closed_at))
    subjects.link_digest(tx, tenant, "case", case.id, file.subject_digest)
    for place, pair in enumerate(dict.fromkeys(case.keys)):
        tx.insert(store.KEYS, (tenant, case.id, place, *pair, int(pair in file.held_keys)))
    for run_id in dict.fromkeys(case.runs or ()):
        tx.insert(links.RUNS, (tenant, case.id, run_id))
    for deadline in file.deadlines:
        deadlines.insert(tx, tenant, deadline)
    for line, event in enumerate(file.history):
        at = from_datetime(event.at, "an event's time")
        attributes = codec.store(event.attributes, None, "an event's attributes")
        logged = (event.id, at, line, event.activity, event.actor, attributes)
        tx.insert(links.HISTORY, (tenant, case.id, *logged))
    for data in file.attachments:
        links.attach(tx, tenant, case.id, data)
