"""A run's calls and its operators' actions, read from its records without any user code."""

from typing import Any

from casework import codec
from casework.clock import to_datetime
from casework.codec import failures
from casework.db import Transaction
from casework.journal import ledger
from casework.journal.calls import AttemptState, CallState, CallStatus
from casework.journal.entries import CallKind, Cause, Kind
from casework.journal.rows import RunRow
from casework.runs.records import Attempt, Call, Intervention

_ACTIONS = {
    Kind.PAUSED: "pause",
    Kind.RESUMED: "resume",
    Kind.CANCEL_REQUESTED: "cancel",
    Kind.REPAIRED: "repair",
}
_CAUSES = {
    Cause.CRASH: "its worker died or lost its lease",
    Cause.STOPPED: "its worker shut down",
    Cause.UNSENT: "its worker never made it",
}


def calls(tx: Transaction, row: RunRow) -> list[Call]:
    state, _ = ledger.load(tx, row, payloads=True)
    return [_call(call, f"call {call.id} of run {row.id}") for call in state.calls.values()]


def interventions(tx: Transaction, row: RunRow) -> list[Intervention]:
    _, records = ledger.load(tx, row, payloads=True)
    found = []
    for entry in records:
        if entry.kind in _ACTIONS:
            body = codec.parse(entry.body, f"run {row.id}") if entry.body else {}
            found.append(
                Intervention(
                    action=_ACTIONS[entry.kind],
                    at=to_datetime(entry.at),
                    by=entry.facts["by"],
                    reason=body.get("reason"),
                    call=entry.call,
                    verdict=entry.facts.get("verdict"),
                    force=entry.facts.get("force", False),
                    rejected=body.get("rejected"),
                )
            )
    return found


def _call(call: CallState, name: str) -> Call:
    made = codec.parse(call.made.body, name) if call.made.body else {}  # none once erased
    ending = call.ending
    failure = None
    if call.status not in (CallStatus.SUCCEEDED, CallStatus.CANCELLED):
        failure = ending.body or call.error if ending and ending.kind is Kind.FAILED else call.error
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
        key=made.get("key"),
        attempts=tuple(_attempt(n, attempt, name) for n, attempt in enumerate(call.attempts, 1)),
        started_at=to_datetime(call.made.at),
        ended_at=to_datetime(ending.at) if ending else None,
        due=to_datetime(call.due) if call.due else None,
        result=_result(call, name),
        error=failures.one_line(failure, name) if failure else None,
        traceback=failures.summary(failure, name)[2] if failure else None,
        child_id=call.made.facts.get("child"),
        task_id=call.made.facts.get("task"),
        settled_by=_settled_by(call),
        contradicted=call.contradicted,
    )


def _result(call: CallState, name: str) -> Any:
    ending = call.ending
    if ending is None or ending.body is None or call.status is not CallStatus.SUCCEEDED:
        return None
    tree = codec.parse(ending.body, name)
    if ending.kind is Kind.REPAIRED:
        tree = tree["result"]
    return codec.plain(tree["payload"] if "event" in ending.facts else tree, name)


def _settled_by(call: CallState) -> str | None:
    if call.repair:
        return "repair"
    landed = call.ending and call.ending.facts.get("checked")
    return "check" if landed or any(attempt.ruled_out for attempt in call.attempts) else None


def _attempt(number: int, attempt: AttemptState, name: str) -> Attempt:
    end, error = attempt.end, None
    if end is not None and "cause" in end.facts:
        error = failures.one_line(end.body, name) if end.body else _CAUSES.get(end.facts["cause"])
    return Attempt(
        number=number,
        status=attempt.status,
        worker=attempt.start.facts["worker"],
        started_at=to_datetime(attempt.start.at),
        ended_at=to_datetime(end.at) if end else None,
        error=error,
    )
