"""`ctx.child` and `ctx.restart`: starting another run in the commit that records it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from decimal import Decimal

from casework import codec
from casework.cases import store as cases
from casework.codec import failures
from casework.db import Transaction
from casework.engine.core.instance import Restarting
from casework.engine.core.requests import Outcome, Request
from casework.engine.core.turns import Action
from casework.errors import CaseworkError
from casework.journal import mailbox
from casework.journal.calls import CallState
from casework.journal.ledger import Ledger
from casework.journal.records import Called, CallKind, Failed, Record
from casework.journal.rows import RunRow
from casework.runs import retrying, starting, tallies
from casework.runs.starting import Inherited, Launch


class ChildRequest(Request):
    kind = CallKind.CHILD
    shields = True
    needs_budget = True

    def __init__(self, launch: Launch, returns: codec.Shape) -> None:
        given = launch.input
        super().__init__(launch.workflow, given.digest, {"input": codec.parse(given.data, "input")})
        self._launch, self._returns, self.source = launch, returns, given.given

    def digester(self) -> Callable[[], str] | None:
        return self._launch.input.digester()

    def locks(self, tenant: str) -> Sequence[str]:
        case_spec = self._launch.input.case_spec
        return cases.key_locks(tenant, case_spec.keys) if case_spec else ()

    @property
    def returns(self) -> codec.Shape:
        return self._returns

    def describe(self, record: Called) -> None:
        record.child = self.adopts.made.child if self.adopts else self.derived_id
        record.adopted = self.adopts is not None
        if self.adopts and self.adopts.ending and (spent := self.adopts.ending.spent):
            record.spent = str(-Decimal(spent))  # its next ending reports all of it again

    def action(self, call: int, state: Ledger) -> Action:
        def start(tx: Transaction, row: RunRow, now: int) -> None:
            if self.adopts:
                retrying.adopt(tx, row, call, self.adopts.made.child or "", now)
                return
            terms = tallies.count_child(tx, row, state.terms)
            child = starting.after(row, state, self._launch, self.derived_id, self.token[8:], now)
            starting.create(tx, child, Inherited(terms, row.id, call, state.copied_at))

        def start_or_refuse(tx: Transaction, row: RunRow, now: int) -> None:
            try:
                # A limit refuses before anything is written, and needs no savepoint.
                with tx.savepoint() if self.adopts or self._launch.along else nullcontext():
                    start(tx, row, now)
            except CaseworkError as refusal:
                failure = failures.capture(refusal)
                mailbox.post(tx, row, Failed(now, call, failure, refused=True))

        return start_or_refuse


class GraphRequest(ChildRequest):
    """A child that runs a graph. No annotation names its result's classes, so models are maps."""

    def outcome(self, call: CallState, ending: Record) -> Outcome:
        if isinstance(ending, Failed):
            return super().outcome(call, ending)
        return codec.load(ending.body, str(call)), None


def restarting(launch: Launch, token: bytes, ledger: Ledger) -> Restarting:
    def start(tx: Transaction, row: RunRow, now: int) -> str:
        run_id = row.id[:13] + token[:8].hex()
        successor = starting.after(row, ledger, launch, run_id, token[8:], now)
        return starting.succeed(tx, row, successor, ledger)

    return Restarting(start)
