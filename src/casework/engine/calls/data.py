"""`ctx.events`, `ctx.cases` and their like: work on casework's own data, done in the commit that
records it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from casework import codec
from casework.codec import failures
from casework.db import Transaction
from casework.engine.core.requests import Outcome, Request, described
from casework.engine.core.turns import Action
from casework.errors import (
    CaseworkError,
    Invalid,
    Unavailable,
)
from casework.journal import mailbox
from casework.journal.calls import CallState
from casework.journal.ledger import Ledger
from casework.journal.records import CallKind, Failed, Record, Succeeded
from casework.journal.rows import RunRow
from casework.session import AppSession, Operation, Scope

Work = Callable[[Transaction, Scope], Record | None]


def _or_refusal(tx: Transaction, row: RunRow, now: int, call: int, work: Work) -> Record | None:
    try:
        with tx.savepoint():
            return work(tx, Scope(row.tenant, now, now, row.id, row.case_id, row.subject))
    except CaseworkError as refusal:
        return Failed(now, call, failures.capture(refusal))


class DataRequest(Request):
    kind = CallKind.DATA
    shields = True
    keeps_worker = True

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
        def work(tx: Transaction, scope: Scope) -> Record:
            if self._unprepared:
                return Failed(scope.now, call, self._unprepared)
            result = self._operation.bound(scope)(tx)
            body = codec.store(result, self.returns, f"the result of {self.name}")
            if self._operation.refer is None:
                return Succeeded(scope.now, call, body)
            references = codec.store(self._operation.refer(result), None, "the references")
            return Succeeded(scope.now, call, references, refers=True, resolved=body)

        return lambda tx, row, now: _or_refusal(tx, row, now, call, work)

    def outcome(self, call: CallState, ending: Record) -> Outcome:
        if isinstance(ending, Succeeded) and ending.resolved:
            ending = replace(ending, body=ending.resolved)
        result, error = super().outcome(call, ending)
        if error is None and self._operation.agrees and not self._operation.agrees(result):
            raise Invalid(f"the code now gives {self.name} other content than it first did")
        return result, error


def watching(call: int, work: Work) -> Action:
    """The outcome comes by mail, even a refusal, so the run can be parked in the same commit."""

    def begin(tx: Transaction, row: RunRow, now: int) -> None:
        if refusal := _or_refusal(tx, row, now, call, work):
            mailbox.post(tx, row, refusal)

    return begin
