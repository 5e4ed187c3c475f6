"""The log lines and spans of a run. They come from commits, so a replay repeats none."""

import logging
from collections.abc import Sequence

from casework import tracing
from casework.engine.replica import Replica
from casework.journal.calls import CallState, CallStatus
from casework.journal.entries import FUNCTIONS, Cause, Entry, Kind
from casework.journal.rows import RunStatus
from casework.runs.ending import Ending
from casework.runs.turns import Turn

logger = logging.getLogger("casework.worker")

_SETBACKS = {Kind.MISSED: "did not succeed", Kind.DOUBTED: "is in doubt"}


def _about(replica: Replica, call: CallState | None = None) -> dict[str, str | int | None]:
    run = replica.instance
    about: dict[str, str | int | None] = {
        "tenant": run.tenant,
        "run_id": run.run_id,
        "workflow": replica.row.workflow,
    }
    return about | {"call": call.id, "label": call.made.facts.get("label")} if call else about


def attempt_span(replica: Replica, call: CallState, *, is_check: bool) -> tracing.Span | None:
    if not tracing.is_on():
        return None
    about = _about(replica, call) | {"attempt": len(call.attempts)}
    return tracing.Span(f"{'check' if is_check else call.kind} {call.name}", replica.anchor, about)


def committed(replica: Replica, turn: Turn, results: Sequence[Entry], *, left: bool) -> None:
    ending = turn.leave if left and isinstance(turn.leave, Ending) else None
    for entry in turn.entries:
        if entry.kind in _SETBACKS and entry.facts["cause"] != Cause.UNSENT:
            call, facts = replica.ledger.calls[entry.call or 0], entry.facts
            logger.info(
                "run %s: attempt %d of %s %s (%s)",
                *(turn.claim.run_id, facts["attempt"], call, _SETBACKS[entry.kind], facts["cause"]),
                extra=_about(replica, call),
            )
    if ending and ending.status is RunStatus.FAILED:
        logger.info("run %s has failed", turn.claim.run_id, extra=_about(replica))
    if tracing.is_on():
        _trace(replica, [*turn.entries, *results], ending, turn.now)


def _trace(replica: Replica, entries: list[Entry], ending: Ending | None, now: int) -> None:
    for entry in entries:
        call = replica.ledger.calls.get(entry.call or 0)
        # The attempts of a function have had their own spans.
        if call and call.ending is entry and (call.kind not in FUNCTIONS or call.receipt):
            span = tracing.Span(
                f"{call.kind} {call.name}", replica.anchor, _about(replica, call), call.made.at
            )
            failed = call.outcome is CallStatus.FAILED
            span.end({"outcome": call.outcome}, failed=failed, at=max(entry.at, call.made.at))
    if ending:
        span = tracing.Span(
            f"run {replica.row.workflow}", replica.anchor, _about(replica), replica.row.created_at
        )
        span.end({"outcome": ending.status}, failed=ending.status is RunStatus.FAILED, at=now)
