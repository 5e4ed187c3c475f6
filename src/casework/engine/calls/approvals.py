"""An effect's approval: a grant that was given in advance, or a task that the call waits for."""

from collections import Counter
from typing import Any

from casework import codec
from casework.codec import factories, failures
from casework.db import Transaction
from casework.engine.core.turns import Action
from casework.engine.definitions.functions import Approval
from casework.errors import CaseworkError, Denied, Invalid
from casework.journal import watches
from casework.journal.calls import CallState
from casework.journal.ledger import Ledger
from casework.journal.records import Called, Failed, Gate, Record
from casework.journal.rows import RunRow
from casework.runs import grants
from casework.session import Scope
from casework.tasks import store as tasks
from casework.tasks.drafts import Draft


def is_needed(answer: Any, effect: str) -> bool:
    if not isinstance(answer, bool):  # a forgotten `return` must not waive an approval
        raise Invalid(f"when= of {effect} must return True or False, not {answer!r:.40}")
    return answer


def use_grant(
    record: Called,
    ledger: Ledger,
    approval: Approval,
    arguments: dict[str, Any],
    used: Counter[int],
) -> bool:
    """`used` counts the uses in this turn, which the ledger has not seen yet."""
    if approval.count > 1:  # a grant is one person's word
        return False
    for number, grant in ledger.grants.items():
        has_uses = grant.uses_left(record.at) > used[number]
        if has_uses and grants.covers(grant, record.name, approval.roles, arguments):
            used[number] += 1
            record.grant, record.approved_by = number, grant.given.by
            return True
    return False


def asking(draft: Draft, task_id: str, call: int) -> Action:
    def ask(tx: Transaction, row: RunRow, now: int) -> Record | None:
        try:
            draft.open(tx, Scope(row.tenant, now, now, row.id, row.case_id, row.subject), task_id)
        except CaseworkError as refusal:
            return Failed(now, call, failures.capture(refusal))
        watches.begin(tx, row.tenant, row.id, call, tasks.topic(task_id), Gate.APPROVAL)
        return None

    return ask


def no_longer_holds(
    call: CallState, ledger: Ledger, arguments: dict[str, Any], now: int
) -> Denied | None:
    grant = None if call.attempts else ledger.grants.get(call.made.grant or 0)
    if grant and grant.has_lapsed(now):
        return Denied(f"the grant for {call} was revoked, or expired, before it was made")
    # The digest that matched them leaves out defaults, and a deploy can change those.
    approved = codec.parse(call.made.body, str(call))["arguments"]
    if not factories.agree(approved, codec.parse(codec.dump(arguments), "a call"), may_grow=True):
        return Denied(f"the arguments of {call} are no longer those that were approved")
    return None
