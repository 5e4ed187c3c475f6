"""A run's calls and its operators' actions, read from its records without any user code."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from casework import codec
from casework.clock import describe, to_datetime
from casework.codec import failures
from casework.db import Transaction
from casework.errors import Denied
from casework.journal import ledger, rows
from casework.journal.calls import AttemptState, CallState, CallStatus
from casework.journal.records import (
    CallKind,
    CancelRequested,
    Cause,
    Copied,
    Failed,
    Gate,
    Noted,
    OperatorRecord,
    Record,
    Repaired,
    Seen,
    Succeeded,
    event_of,
)
from casework.journal.rows import RunRow
from casework.runs import outputs, repair
from casework.runs.actions import Action
from casework.runs.records import Attempt, Call, Grounds, Intervention

#: The name of the call that `ctx.record` makes.
RECORD = "record"

# What shows among the interventions, besides the actions of `app.runs`.
_OTHER_ACTIONS: dict[type[OperatorRecord], str] = {Copied: "copy", Noted: "edit"}
_CAUSES = {
    Cause.CRASH: "its worker died or lost its lease",
    Cause.STOPPED: "its worker shut down",
    Cause.UNSENT: "its worker never made it",
    Cause.COPY: "the store is a copy, and the original may have made it",
}


def calls(tx: Transaction, row: RunRow) -> list[Call]:
    state, _ = ledger.load(tx, row, payloads=True)
    external_ids = outputs.external_ids(tx, row)
    return [
        _call(
            call, f"call {call.id} of run {row.id}", external_ids, repair.doubt_of(row, state, call)
        )
        for call in state.calls.values()
    ]


def is_decision(call: CallState) -> bool:
    return (call.kind, call.name) == (CallKind.DATA, RECORD)


def arguments_of(call: CallState) -> dict[str, Any]:
    given = codec.parse(call.made.body, str(call))["arguments"]
    return {key: codec.plain(tree, str(call)) for key, tree in given.items()}


def decisions(tx: Transaction, row: RunRow) -> list[Grounds]:
    if row.erased:
        raise rows.forgotten(row.id)
    found = []
    for call in ledger.load(tx, row, payloads=True)[0].calls.values():
        if is_decision(call):
            given, at = arguments_of(call), to_datetime(call.made.at)
            found.append(Grounds(given["name"], given.get("value"), at, call.id))
    return found


def _detail(record: Record, template: str | None) -> str | None:
    facts = record.facts()
    if facts.get("limit") == "deadline":
        facts = {**facts, "old": describe(facts["old"]), "new": describe(facts["new"])}
    return template and template.format(**facts)


def interventions(tx: Transaction, row: RunRow, actions: Sequence[Action]) -> list[Intervention]:
    names = {**_OTHER_ACTIONS, **{each.record: each.name for each in actions if each.record}}
    details = {each.record: each.detail for each in actions}
    _, records = ledger.load(tx, row, payloads=True)
    found = []
    for record in records:
        if isinstance(record, OperatorRecord) and type(record) in names:
            body = codec.parse(record.body, f"run {row.id}") if record.body else {}
            found.append(
                Intervention(
                    action=names[type(record)],
                    at=to_datetime(record.at),
                    by=record.by,
                    reason=body.get("reason"),
                    call=record.call or None,
                    verdict=str(record.verdict) if isinstance(record, Repaired) else None,
                    force=isinstance(record, CancelRequested) and record.force,
                    rejected=body.get("rejected"),
                    detail=_detail(record, details.get(type(record))),
                    attempt=record.on_attempt if isinstance(record, Repaired) else None,
                )
            )
    return found


def denial(call: CallState, ending: Failed) -> Denied:
    """Of a call whose approval was denied, has expired or was withdrawn."""
    task_id = call.made.task
    if not (ending.decided and ending.body):
        return Denied(f"{call.name} was not approved: task {task_id} is closed", task_id=task_id)
    verdict = codec.parse(ending.body, str(call))
    by, reason = verdict["by"], verdict["reason"]
    what = f"nobody approved {call.name} in time" if by is None else f"{by} denied {call.name}"
    problem = f"{what}: {reason}" if reason else what
    return Denied(problem, task_id=task_id, by=by, reason=reason, expired=by is None)


def _failure(call: CallState) -> bytes | None:
    ending, seen = call.ending, call.seen
    if call.status in (CallStatus.SUCCEEDED, CallStatus.CANCELLED):
        return None
    if isinstance(ending, Failed) and ending.gate is Gate.APPROVAL:
        return failures.capture(denial(call, ending))
    if seen and call.receipt and seen.state is not Seen.SUCCEEDED:
        return seen.body
    return ending.body or call.error if isinstance(ending, Failed) else call.error


def _call(
    call: CallState, name: str, external_ids: dict[tuple[int, int], str], doubt: str | None
) -> Call:
    made = codec.parse(call.made.body, name) if call.made.body else {}  # none once erased
    ending, failure = call.ending, _failure(call)
    arguments = None
    if call.kind is not CallKind.STEP and "arguments" in made:
        arguments = {key: codec.plain(tree, name) for key, tree in made["arguments"].items()}
    return Call(
        id=call.id,
        kind=call.kind,
        name=call.name,
        status=call.status,
        arguments=arguments,
        digest=made.get("digest"),
        key=call.key(made["key"]) if "key" in made else None,
        attempts=tuple(
            _attempt(n, attempt, name, external_ids.get((call.id, n)))
            for n, attempt in enumerate(call.attempts, 1)
        ),
        started_at=to_datetime(call.made.at),
        ended_at=to_datetime(ending.at) if ending else None,
        due=to_datetime(call.due) if call.due else None,
        result=_value(ending, name) if call.succeeded else None,
        error=failures.one_line(failure, name) if failure else None,
        traceback=failures.summary(failure, name)[2] if failure else None,
        child_id=call.made.child,
        task_id=call.made.task,
        settled_by=_settled_by(call),
        contradicted=call.contradicted,
        receipt=_value(call.receipt, name),
        label=call.made.label,
        approved_by=call.approved_by,
        waits_for=call.gate and str(call.gate),
        doubt=doubt,
    )


def _value(ending: Record | None, name: str) -> Any:
    if ending is None or ending.body is None:
        return None
    tree = codec.parse(ending.body, name)
    if isinstance(ending, Repaired):
        tree = tree["result"]
    return codec.plain(tree["payload"] if event_of(ending) else tree, name)


def _settled_by(call: CallState) -> str | None:
    if call.repair:
        return "repair"
    first = call.receipt or call.ending
    landed = isinstance(first, Succeeded) and first.checked
    return "check" if landed or any(attempt.ruled_out for attempt in call.attempts) else None


def _attempt(number: int, attempt: AttemptState, name: str, external_id: str | None) -> Attempt:
    end, error = attempt.end, None
    if end and attempt.cause:
        error = failures.one_line(end.body, name) if end.body else _CAUSES.get(attempt.cause)
    return Attempt(
        number=number,
        status=attempt.status,
        worker=attempt.worker or "",
        started_at=to_datetime(attempt.start.at),
        ended_at=to_datetime(end.at) if end else None,
        error=error,
        spent=attempt.spent + Decimal(end.spent or 0 if end else 0),
        external_id=external_id,
    )
