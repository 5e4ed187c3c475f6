"""A step, an effect or an operation: a function that a worker runs, in attempts."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from casework import codec
from casework.codec import failures
from casework.engine.calls import approvals
from casework.engine.calls.once import call_once
from casework.engine.core.instance import WorkflowInstance
from casework.engine.core.requests import AttemptedRequest, NameLost, Outcome, fitted, with_fitted
from casework.engine.core.turns import Action
from casework.engine.definitions.functions import Arguments, CallDefinition
from casework.errors import (
    CallFailed,
    InDoubt,
    Invalid,
)
from casework.journal.calls import CallState
from casework.journal.ledger import Ledger
from casework.journal.records import (
    MUTATING,
    Called,
    Failed,
    Gate,
    Observed,
    Record,
    Repaired,
    Seen,
    Succeeded,
    Unknown,
    Verdict,
)
from casework.names import check_name, storable
from casework.runs import grants, history, locks, rates
from casework.runs.lock_names import Wanted, check_locks
from casework.tasks.drafts import Draft, Grounds

_SHOWN_STEP_BYTES = 1024


class FunctionRequest(AttemptedRequest):
    #: Adds evidence to the task for its approval.
    grounds: Grounds | None = None

    def __init__(self, definition: CallDefinition, arguments: Arguments) -> None:
        self.kind = definition.kind
        super().__init__(definition.name, arguments.digest, arguments.trees)
        self.shields = definition.kind in MUTATING
        self.definition = definition
        self.given = arguments
        if definition.once:
            self.detour = self._once

    async def _once(self, instance: WorkflowInstance) -> Any:
        name = check_name(self.evaluate(self.definition.once), f"the `once` name of {self.name}")
        return await call_once(instance, self, name)

    @property
    def returns(self) -> codec.Shape:
        return self.definition.gives

    def digester(self) -> Callable[[], str] | None:
        if not self.given.snapshots:
            return None
        args, kwargs = self.definition.unbind(self.given)
        return lambda: self.definition.bind(args, kwargs).digest

    def evaluate(self, option: Any) -> Any:
        """An option that may be a function of the call's arguments."""
        return self.definition.consult(option, self.given) if callable(option) else option

    @cached_property
    def wanted_locks(self) -> Wanted:
        return check_locks(self.evaluate(self.definition.locks))

    def locks(self, tenant: str) -> Sequence[str]:
        # Not worked out here: the function that names them may be what has failed the call.
        guards, rate = (
            locks.guards(tenant, vars(self).get("wanted_locks", {})),
            self.definition.rate,
        )
        return [*guards, rates.guard(tenant, rate.name or self.name)] if rate else guards

    def seek_approval(
        self, record: Called, ledger: Ledger, started_by: str | None, grants_used: Counter[int]
    ) -> Action | None:
        approval = self.definition.approval
        if approval is None or not approvals.is_needed(self.evaluate(approval.when), self.name):
            return None
        if started_by is None:
            raise grants.nobody_named(self.run_id)
        arguments = self.payload()["arguments"]
        if approvals.use_grant(record, ledger, approval, arguments, grants_used):
            return None
        draft = Draft(
            self.evaluate(approval.summary) or f"Approve {self.name}?",
            {name: codec.plain(tree, self.name) for name, tree in arguments.items()},
            evidence=self.evaluate(approval.evidence),
            count=approval.count,
            roles=approval.roles,
            exclude=[started_by, *ledger.earlier_starters],
            due=approval.due,
        )
        draft.grounds = self.grounds
        draft.bind_to(self.digest)
        record.gate, record.task = Gate.APPROVAL, self.derived_id
        return approvals.asking(draft, self.derived_id, record.call)

    def objection(self, call: CallState, ledger: Ledger, now: int) -> Exception | None:
        if call.kind in MUTATING and (call.approved_by or self.definition.approval):  # noqa: SIM102
            if denial := approvals.no_longer_holds(call, ledger, self.payload()["arguments"], now):
                return denial
        try:
            _ = self.wanted_locks
        except Exception as error:
            return error
        return None

    def payload(self) -> dict[str, Any]:
        if self.kind in MUTATING:
            arguments, defaults = self.arguments, self.definition.defaults
            if defaults:
                arguments = arguments | defaults | arguments  # given ones first
            return {"key": self.key, "arguments": arguments}
        # Kept only to explain a divergence. A growing conversation would fill the database.
        small = len(codec.dump(self.arguments)) <= _SHOWN_STEP_BYTES
        return {"arguments": self.arguments} if small else {}

    def _ruled_result(self, call: CallState, repair: Record) -> Any:
        what = f"the result for {self.name}"
        return fitted(codec.parse(repair.body, what), "result", self._ruled(call), what)

    def vet(self, call: CallState, mail: Record) -> tuple[Record | None, Action | None]:
        """An operator's result was checked against a schema, and may yet fail the validators."""
        if not (isinstance(mail, Repaired) and mail.verdict is Verdict.SUCCEEDED):
            return mail, None
        repair = with_fitted(mail, "result", self._ruled(call))
        try:
            self._ruled_result(call, repair)
        except Invalid as misfit:
            body = codec.parse(mail.body, "a repair") | {"rejected": storable(str(misfit))}
            return replace(mail, rejected=True, body=codec.dump(body)), None
        return repair, None

    def _ruled(self, call: CallState) -> codec.Shape:
        return self.returns if call.receipt else self.definition.returns

    def outcome(self, call: CallState, ending: Record) -> Outcome:
        if isinstance(ending, Succeeded):
            return super().outcome(call, ending)
        if isinstance(ending, Unknown):
            key = call.key(self.key)
            problem = f"nobody knows whether {call} happened; its key is {key}"
            return None, InDoubt(problem, call=call.id, name=self.name, key=key)
        if isinstance(ending, Failed) and ending.name_lost:
            return None, NameLost()
        if isinstance(ending, Failed) and ending.gate is Gate.APPROVAL:
            return None, history.denial(call, ending)
        if isinstance(ending, Observed) and ending.state is not Seen.SUCCEEDED:
            return None, failures.rebuild(ending.body or b"", str(call))
        if not isinstance(ending, Repaired):
            return super().outcome(call, ending)
        if ending.verdict is Verdict.SUCCEEDED:
            return self._ruled_result(call, ending), None
        by, reason = ending.by, codec.parse(ending.body, str(call))["reason"]
        problem = f"{by} ruled that {call} failed: {reason}"
        return None, CallFailed(problem, name=self.name, by=by, reason=reason)
