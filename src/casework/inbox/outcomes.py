"""Builds the response to a Trust Task document from the end of the run that it started."""

from dataclasses import dataclass

from casework import codec
from casework.db import Transaction
from casework.errors import NotFound
from casework.inbox import replies
from casework.journal import chain, ledger, rows
from casework.journal.calls import CallState, CallStatus
from casework.journal.records import CallKind
from casework.journal.rows import RunRow, RunStatus

# Whatever is not known to be a read counts as a change.
_READS = {
    *("attachment", "attachments", "backlog", "breached", "census", "dead", "derivatives", "due"),
    *("export", "find", "get", "history", "ids", "lineage", "list", "preview", "readers", "recall"),
}


@dataclass(frozen=True)
class Outcome:
    """`response` is `None` if the run has been erased or pruned."""

    run_id: str
    response: bytes | None
    changed_nothing: bool = False


def of(
    tx: Transaction, tenant: str, run_id: str, envelope: bytes | None, name: str
) -> Outcome | None:
    """`None` while the run, or a successor of it, is live."""
    first = run_id
    try:
        row = rows.latest(tx, rows.get(tx, tenant, run_id))
        run_id = row.id
        # Locked, so that neither an erasure nor a retry comes between reading and saving.
        if not row.is_final or not (row := rows.lock(tx, tenant, run_id)).is_final:
            return None
    except NotFound:
        return Outcome(run_id, None)
    if row.erased:
        return Outcome(run_id, None)
    around = codec.typed(envelope or b"", replies.Envelope, name)
    if row.status is RunStatus.COMPLETED:
        what = f"the result of run {run_id}"
        result = codec.plain(codec.parse(chain.payload(tx, row, row.length), what), what)
        return Outcome(run_id, replies.saved(around.success(result, row.updated_at)))
    ending = "failed" if row.status is RunStatus.FAILED else "was cancelled"
    refusal = replies.Refusal(replies.Code.TASK_FAILED, f"run {run_id} {ending}")
    # A sender's retry must not undo an operator's cancel.
    harmless = row.status is RunStatus.FAILED and run_id == first and _changed_nothing(tx, row)
    return Outcome(run_id, replies.saved(around.error(refusal, row.updated_at)), harmless)


def _changed_nothing(tx: Transaction, row: RunRow) -> bool:
    state, _ = ledger.load(tx, row, payloads=False)
    return all(map(_is_harmless, state.calls.values()))


def _is_harmless(call: CallState) -> bool:
    if call.kind.traits.is_harmless:
        return True
    if call.kind is CallKind.DATA and call.name.rpartition(".")[2] in _READS:
        return True
    did_not_happen = call.status is CallStatus.FAILED and not call.contradicted
    return did_not_happen and call.kind in (CallKind.EFFECT, CallKind.DATA, CallKind.WAIT)
