"""The log lines and spans of a run. They come from commits, so a replay repeats none."""

import logging
import re

from casework import tracing
from casework.codec import failures
from casework.engine.core.state import RunState
from casework.engine.core.turns import Ending, Receipt, Turn
from casework.journal.calls import CallState, CallStatus
from casework.journal.records import FUNCTIONS, Cause, Doubted, Ended, Record, Setback
from casework.journal.rows import RunStatus

logger = logging.getLogger("casework.worker")

_FRAME = re.compile(r'(?m)^[ |]+(File "[^"\n]+", line \d+, in [\w<>]+)$')


def _about(state: RunState, call: CallState | None = None) -> dict[str, str | int | None]:
    run = state.instance
    about: dict[str, str | int | None] = {
        "tenant": run.tenant,
        "run_id": run.run_id,
        "workflow": state.row.workflow,
    }
    return about | {"call": call.id, "label": call.made.label} if call else about


def _anchor(state: RunState) -> tracing.Anchor:
    return state.ledger.anchor or tracing.derived(state.row.id)


def attempt_span(state: RunState, call: CallState, *, is_check: bool) -> tracing.Span | None:
    if not tracing.is_on():
        return None
    about = _about(state, call) | {"attempt": len(call.attempts)}
    return tracing.Span(f"{'check' if is_check else call.kind} {call.name}", _anchor(state), about)


def committed(state: RunState, turn: Turn, receipt: Receipt) -> None:
    ending = turn.leave.record if receipt.mail is None and isinstance(turn.leave, Ending) else None
    for record in turn.records:
        if isinstance(record, Setback) and record.cause is not Cause.UNSENT:
            call = state.ledger.calls[record.call]
            what = "is in doubt" if isinstance(record, Doubted) else "did not succeed"
            logger.info(
                "run %s: attempt %d of %s %s (%s)",
                *(turn.claim.run_id, record.attempt, call, what, record.cause),
                extra=_about(state, call),
            )
    if ending and ending.status == RunStatus.FAILED:
        name, _, traceback = failures.summary(ending.body or b"", f"run {turn.claim.run_id}")
        # The frames alone, since a message may quote payloads.
        frames = "".join(f"\n  {frame}" for frame in _FRAME.findall(traceback or ""))
        logger.error(
            "run %s of %s has failed with %s%s",
            *(turn.claim.run_id, state.row.workflow, name, frames),
            extra=_about(state),
        )
    if tracing.is_on():
        _trace(state, [*turn.records, *receipt.results], ending, turn.now)


def _trace(state: RunState, records: list[Record], ending: Ended | None, now: int) -> None:
    for record in records:
        call = state.ledger.calls.get(record.call)
        # The attempts of a function have had their own spans.
        if call and call.ending is record and (call.kind not in FUNCTIONS or call.receipt):
            span = tracing.Span(
                f"{call.kind} {call.name}", _anchor(state), _about(state, call), call.made.at
            )
            failed = call.outcome is CallStatus.FAILED
            span.end({"outcome": call.outcome}, failed=failed, at=max(record.at, call.made.at))
    if ending:
        span = tracing.Span(
            f"run {state.row.workflow}", _anchor(state), _about(state), state.row.created_at
        )
        span.end({"outcome": ending.status}, failed=ending.status == RunStatus.FAILED, at=now)
