"""`once=`: the call that takes a business fact's name, before the effect that brings it about."""

import copy
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from casework import codec
from casework.db import Transaction
from casework.engine.calls.data import watching
from casework.engine.core.instance import WorkflowInstance
from casework.engine.core.requests import AttemptedRequest, NameLost, Request, described, fitted
from casework.engine.core.turns import Action
from casework.journal import mailbox, rows
from casework.journal.ledger import Ledger
from casework.journal.records import CallKind, Succeeded
from casework.runs import once
from casework.session import Scope


class OnceRequest(Request):
    kind = CallKind.ONCE

    def __init__(self, effect: Request, name: str) -> None:
        given = effect.source or effect.digest
        super().__init__(*described(effect.name, {"once": name, "digest": given}))
        self._name, self._digest = name, effect.digest

    def locks(self, tenant: str) -> Sequence[str]:
        return [once.guard(tenant, self.name, self._name)]

    def action(self, call: int, state: Ledger) -> Action:
        def work(tx: Transaction, scope: Scope) -> None:
            row = rows.lock(tx, scope.tenant, self.run_id)
            if answer := once.take(tx, row, call, self.name, self._name, self._digest):
                mailbox.post(tx, row, Succeeded(scope.now, call, codec.dump(answer)))

        return watching(call, work)

    def outcome(self, call: Any, ending: Any) -> tuple[Any, BaseException | None]:
        if isinstance(ending, Succeeded):
            return codec.parse(ending.body, call), None
        return super().outcome(call, ending)


async def call_once(instance: WorkflowInstance, effect: AttemptedRequest, name: str) -> Any:
    what = f"the first result of {effect.name}"
    while True:
        taking, attempt = OnceRequest(effect, name), copy.copy(effect)
        if not _was_made_without_a_name(instance, attempt):
            answer = await instance.make(taking)
            if "result" in answer:
                return codec.decode(answer["result"], effect.returns, what)
            if "ruling" in answer:
                return fitted(answer["ruling"], "result", effect.returns, what)
            if "key" not in answer:
                continue
            attempt.once, attempt.once_key = taking.call, answer["key"]
        with suppress(NameLost):
            return await instance.make(attempt)


def _was_made_without_a_name(instance: WorkflowInstance, effect: Request) -> bool:
    """Whether a replay is coming to a record of this call from before the effect had `once=`."""
    ahead = instance.unnamed.get(effect.name, deque())
    while ahead and ahead[0].call in instance.ledger.calls:
        ahead.popleft()
    for place, record in enumerate(ahead):
        made = codec.parse(record.body, "a call")
        if made["digest"] == effect.digest or effect.was_recorded_as(made):
            del ahead[place]
            return True
    return False
