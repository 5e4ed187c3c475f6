"""`ctx.ask`: opening a task, and waiting for a person's decision."""

from collections.abc import Callable

from msgspec.structs import replace

from casework import codec
from casework.db import Transaction
from casework.engine.calls.data import watching
from casework.engine.core.requests import Outcome, Request, described
from casework.engine.core.turns import Action
from casework.errors import (
    Invalid,
    NotPending,
)
from casework.journal import watches
from casework.journal.calls import CallState
from casework.journal.ledger import Ledger
from casework.journal.records import Called, CallKind, Failed, Record, Succeeded
from casework.names import storable
from casework.session import Scope
from casework.tasks import rows as task_rows
from casework.tasks import store as tasks
from casework.tasks.drafts import Draft


class AskRequest(Request):
    kind = CallKind.TASK

    def __init__(self, draft: Draft) -> None:
        super().__init__(*described(draft.kind, draft.identity))
        self.arguments["proposal"] = draft.tree
        self._draft = draft

    def digester(self) -> Callable[[], str]:
        return lambda: described(self.name, self._draft.identity)[1]

    def describe(self, record: Called) -> None:
        record.task = self.derived_id

    def action(self, call: int, state: Ledger) -> Action:
        if self._draft.count > 1:
            self._draft.starters += state.earlier_starters

        def work(tx: Transaction, scope: Scope) -> None:
            self._draft.open(tx, scope, self.derived_id)
            watches.begin(tx, scope.tenant, self.run_id, call, tasks.topic(self.derived_id))

        return watching(call, work)

    def vet(self, call: CallState, mail: Record) -> tuple[Record | None, Action | None]:
        """Validators run here, once. What they have passed is recorded, and replays as it is."""
        if not isinstance(mail, Succeeded):
            return mail, None
        verdict = codec.parse(mail.body, str(call))
        try:
            verdict = self._draft.judge(verdict)
            body = codec.dump(verdict, "the decision")
        except Invalid as refusal:
            if verdict["approved"]:
                return None, _reopening(call, storable(str(refusal)))
            del verdict["amendment"]  # a denial stands without it
            body = codec.dump(verdict)
        return replace(mail, judged="amendment" in verdict, body=body), None

    def outcome(self, call: CallState, ending: Record) -> Outcome:
        if isinstance(ending, Failed):
            return super().outcome(call, ending)
        verdict, proposal = codec.parse(ending.body, str(call)), self._draft.proposal.copy()
        if isinstance(ending, Succeeded) and ending.judged:
            proposal = self._draft.amended(verdict["amendment"])
        elif "amendment" in verdict:  # as format 1 recorded it
            try:
                proposal = codec.adopt(verdict["amendment"], self._draft.shape, "the amendment")
            except Invalid as misfit:  # it passed the schema, and not the model's own validators
                return None, misfit
        return task_rows.decision_of(call.made.task or "", verdict, proposal), None


def _reopening(call: CallState, cause: str) -> Action:
    task_id = call.made.task or ""

    def work(tx: Transaction, scope: Scope) -> None:
        if call.outcome:  # the run has stopped waiting, perhaps in this same turn
            return
        if not tasks.reopen(tx, scope, task_id, cause):
            raise NotPending(f"task {task_id} was erased", task_id=task_id, state="cancelled")
        watches.begin(tx, scope.tenant, scope.run_id or "", call.id, tasks.topic(task_id))

    return watching(call.id, work)
