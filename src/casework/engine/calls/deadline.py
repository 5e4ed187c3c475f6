"""`ctx.wait_for_deadline`: waiting until a deadline is warned, breached, met or cancelled."""

from casework import codec
from casework.cases.deadlines import store as deadlines
from casework.db import Transaction
from casework.engine.calls.data import watching
from casework.engine.core.requests import Request, described
from casework.engine.core.turns import Action
from casework.journal.ledger import Ledger
from casework.journal.records import CallKind
from casework.session import Scope


class DeadlineRequest(Request):
    kind = CallKind.DEADLINE

    def __init__(self, case_id: str, name: str, *, warning: bool) -> None:
        super().__init__(*described(name, {"case_id": case_id, "warning": warning}))
        self._case_id, self._warning = case_id, warning

    @property
    def returns(self) -> codec.Shape:
        return deadlines.DEADLINE

    def action(self, call: int, state: Ledger) -> Action:
        def work(tx: Transaction, scope: Scope) -> None:
            deadlines.watch(tx, scope, call, self._case_id, self.name, warning=self._warning)

        return watching(call, work)
