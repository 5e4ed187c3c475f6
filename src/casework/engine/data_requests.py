"""Calls on casework's own data. Each is done in the transaction that records it."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from casework import codec
from casework.cases.deadlines import store as deadlines
from casework.codec import failures
from casework.db import Transaction
from casework.engine.requests import Outcome, Request, described
from casework.errors import CaseworkError, Invalid, NotPending, Unavailable
from casework.journal import mailbox, watches
from casework.journal.calls import CallState
from casework.journal.entries import CallKind, Entry, Kind
from casework.journal.ledger import Ledger
from casework.journal.rows import RunRow
from casework.names import storable
from casework.runs.turns import Action
from casework.session import AppSession, Operation, Scope
from casework.tasks import rows as task_rows
from casework.tasks import store as tasks
from casework.tasks.drafts import Draft

Work = Callable[[Transaction, Scope], Entry | None]


def _or_refusal(tx: Transaction, row: RunRow, now: int, call: int, work: Work) -> Entry | None:
    try:
        with tx.savepoint():
            return work(tx, Scope(row.tenant, now, now, row.id, row.case_id, row.subject))
    except CaseworkError as refusal:
        return Entry(Kind.FAILED, now, call, {}, failures.capture(refusal))


class DataRequest(Request):
    kind = CallKind.DATA
    shields = True

    def __init__(self, operation: Operation[Any]) -> None:
        super().__init__(*described(operation.name, {**operation.arguments, "at": operation.at}))
        self._operation = operation
        self._unprepared: bytes | None = None
        if operation.prepare:
            self.prepare = self._prepare

    def digester(self) -> Callable[[], str]:
        arguments = {**self._operation.arguments, "at": self._operation.at}
        return lambda: described(self.name, arguments)[1]

    async def _prepare(self, session: AppSession) -> None:
        try:
            await self._operation.prepare(session)  # type: ignore[misc]
        except Unavailable:
            raise
        except Exception as error:
            self._unprepared = failures.capture(error)

    @property
    def returns(self) -> codec.Shape:
        return self._operation.returns

    def locks(self, tenant: str) -> Sequence[str]:
        return self._operation.locks(tenant) if self._operation.locks else ()

    def action(self, call: int, state: Ledger) -> Action:
        def work(tx: Transaction, scope: Scope) -> Entry:
            if self._unprepared:
                return Entry(Kind.FAILED, scope.now, call, {}, self._unprepared)
            result = self._operation.bound(scope)(tx)
            body = codec.store(result, self.returns, f"the result of {self.name}")
            if self._operation.refer is None:
                return Entry(Kind.SUCCEEDED, scope.now, call, {}, body)
            references = codec.store(self._operation.refer(result), None, "the references")
            return Entry(Kind.SUCCEEDED, scope.now, call, {"refers": True}, references, body)

        return lambda tx, row, now: _or_refusal(tx, row, now, call, work)

    def outcome(self, call: CallState, ending: Entry) -> Outcome:
        result, error = super().outcome(call, replace(ending, body=ending.resolved or ending.body))
        if error is None and self._operation.agrees and not self._operation.agrees(result):
            raise Invalid(f"the code now gives {self.name} other content than it first did")
        return result, error


def _watching(call: int, work: Work) -> Action:
    """The outcome comes by mail, even a refusal, so the run can be parked in the same commit."""

    def begin(tx: Transaction, row: RunRow, now: int) -> None:
        if refusal := _or_refusal(tx, row, now, call, work):
            mailbox.post(tx, row, refusal)

    return begin


class AskRequest(Request):
    kind = CallKind.TASK

    def __init__(self, draft: Draft) -> None:
        super().__init__(*described(draft.kind, draft.identity))
        self.arguments["proposal"] = draft.tree
        self._draft = draft

    def digester(self) -> Callable[[], str]:
        return lambda: described(self.name, self._draft.identity)[1]

    def facts(self) -> dict[str, Any]:
        return {"task": self.derived_id}

    def action(self, call: int, state: Ledger) -> Action:
        def work(tx: Transaction, scope: Scope) -> None:
            self._draft.open(tx, scope, self.derived_id)
            watches.begin(tx, scope.tenant, self.run_id, call, tasks.topic(self.derived_id))

        return _watching(call, work)

    def vet(self, call: CallState, mail: Entry) -> tuple[Entry | None, Action | None]:
        """Validators run here, once. What they have passed is recorded, and replays as it is."""
        if mail.kind is not Kind.SUCCEEDED:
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
        judged = {"judged": True} if "amendment" in verdict else {}
        return replace(mail, facts=mail.facts | judged, body=body), None

    def outcome(self, call: CallState, ending: Entry) -> Outcome:
        if ending.kind is Kind.FAILED:
            return super().outcome(call, ending)
        verdict, proposal = codec.parse(ending.body, str(call)), self._draft.proposal.copy()
        if "judged" in ending.facts:
            proposal = self._draft.amended(verdict["amendment"])
        elif "amendment" in verdict:  # as format 1 recorded it
            try:
                proposal = codec.adopt(verdict["amendment"], self._draft.shape, "the amendment")
            except Invalid as misfit:  # it passed the schema, and not the model's own validators
                return None, misfit
        return task_rows.decision_of(call.made.facts["task"], verdict, proposal), None


def _reopening(call: CallState, cause: str) -> Action:
    task_id = call.made.facts["task"]

    def work(tx: Transaction, scope: Scope) -> None:
        if call.outcome:  # the run has stopped waiting, perhaps in this same turn
            return
        if not tasks.reopen(tx, scope, task_id, cause):
            raise NotPending(f"task {task_id} was erased", task_id=task_id, state="cancelled")
        watches.begin(tx, scope.tenant, scope.run_id or "", call.id, tasks.topic(task_id))

    return _watching(call.id, work)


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

        return _watching(call, work)
