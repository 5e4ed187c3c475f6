"""What stands between a request and its attempts: the ceiling, limits, approval and locks."""

from collections import Counter
from decimal import Decimal
from typing import Any

from casework import codec
from casework.codec import failures
from casework.db import Transaction
from casework.engine.permissions import Approval
from casework.engine.requests import FunctionRequest
from casework.errors import CaseworkError, Denied, Invalid
from casework.journal import watches
from casework.journal.calls import CallState
from casework.journal.entries import MUTATING, CallKind, Entry, Gate, Kind
from casework.journal.ledger import Ledger
from casework.journal.rows import RunRow
from casework.runs import grants, limits, locks, tallies
from casework.runs.turns import Action, Turn
from casework.session import Scope
from casework.tasks import store as tasks
from casework.tasks.drafts import Draft


class Admission:
    """For one turn, whose intents the ledger has not seen yet."""

    def __init__(self, state: Ledger, turn: Turn, started_by: str | None) -> None:
        self._state, self._turn, self._started_by = state, turn, started_by
        self._attempts = state.attempts
        self._granted: Counter[int] | None = None
        self._exhausted = False

    def has_budget(self) -> bool:
        """If not, the turn pauses the run."""
        terms = self._state.terms
        if self._attempts >= terms.attempts:
            name = "attempts"
        elif terms.spend is not None and self._state.spent >= Decimal(terms.spend):
            name = "spend"
        else:
            return True
        if not self._exhausted:
            self._exhausted = True
            self._turn.actions += (lambda tx, row, now: limits.exhaust(tx, row, now, name),)
        return False

    def count_attempt(self) -> None:
        self._attempts += 1

    # A new call

    def conditions(self, request: FunctionRequest, call: int) -> dict[str, Any] | None:
        """`None` if the call's record can be its first attempt too. Else facts for that record."""
        state, definition = self._state, request.definition
        if state.terms.ceiling == "mutating" and not (
            definition.approval or definition.locks or state.terms.metered or state.copied_at
        ):
            return None
        try:
            _require_within(state.terms.ceiling, request)
            return self._approval(request, definition.approval, call) if definition.approval else {}
        except Exception as refusal:  # which the user's own functions can raise too
            body = failures.capture(refusal)
            self._turn.actions += (lambda tx, row, now: Entry(Kind.FAILED, now, call, {}, body),)
            return {}

    def _approval(self, request: FunctionRequest, approval: Approval, call: int) -> dict[str, Any]:
        needed = request.evaluate(approval.when)
        if not isinstance(needed, bool):  # a forgotten `return` must not waive an approval
            raise Invalid(f"when= of {request.name} must return True or False, not {needed!r:.40}")
        if not needed:
            return {}
        if self._started_by is None:
            raise grants.nobody_named(request.run_id)
        arguments = request.payload()["arguments"]
        self._granted = granted = self._granted or Counter()
        for number, grant in self._state.grants.items():
            if grant.uses_left(self._turn.now) > granted[number] and grants.covers(
                grant, request.name, approval.roles, arguments
            ):
                granted[number] += 1
                return {"grant": number, "approved_by": grant.given.facts["by"]}
        draft = Draft(
            request.evaluate(approval.summary) or f"Approve {request.name}?",
            {name: codec.plain(tree, request.name) for name, tree in arguments.items()},
            roles=approval.roles,
            exclude=[self._started_by, *self._state.earlier_starters],
            due=approval.due,
        )
        draft.bind_to(request.digest)
        self._turn.actions += (_asking(draft, request.derived_id, call),)
        return {"gate": Gate.APPROVAL, "task": request.derived_id}

    # An attempt

    def takes_over(self, request: FunctionRequest, attempt: Entry) -> bool:
        """Whether the database has a say in the attempt. The turn then records it if it may go."""
        terms, wanted, call = self._state.terms, request.wanted_locks, attempt.call or 0
        if not (wanted or terms.metered):
            return False
        if wanted:
            attempt.facts["locks"] = True
            self._turn.locks += locks.guards(self._turn.claim.tenant, wanted)

        def admit(tx: Transaction, row: RunRow, now: int) -> Entry | None:
            if terms.metered and (name := tallies.spent_limit(tx, row.tenant, terms.trees)):
                limits.exhaust(tx, row, now, name)
                return None
            if wanted and not locks.take(tx, row, call, wanted, for_step=not request.shields):
                return Entry(Kind.GATED, now, call)
            if terms.metered:
                tallies.add(tx, row.tenant, terms.trees, 1, "0")
            return attempt

        self._turn.actions += (admit,)
        return True


def _require_within(ceiling: str, request: FunctionRequest) -> None:
    if ceiling == "none" or (ceiling == "read_only" and request.kind is not CallKind.STEP):
        problem = f"the {request.kind} {request.name} lies above the run's ceiling, {ceiling}"
        raise Denied(problem, limit="ceiling")


def _asking(draft: Draft, task_id: str, call: int) -> Action:
    def ask(tx: Transaction, row: RunRow, now: int) -> Entry | None:
        try:
            draft.open(tx, Scope(row.tenant, now, now, row.id, row.case_id, row.subject), task_id)
        except CaseworkError as refusal:
            return Entry(Kind.FAILED, now, call, {}, failures.capture(refusal))
        watches.begin(tx, row.tenant, row.id, call, tasks.topic(task_id), Gate.APPROVAL)
        return None

    return ask


def objection(
    call: CallState, request: FunctionRequest, state: Ledger, now: int
) -> Exception | None:
    """Why the next attempt must not be made, by the code as it is now."""
    grant = None if call.attempts else state.grants.get(call.made.facts.get("grant", 0))
    if grant and grant.has_lapsed(now):
        return Denied(f"the grant for {call} was revoked, or expired, before it was made")
    if call.kind in MUTATING and (call.approved_by or request.definition.approval):
        # The digest that matched them leaves out defaults, and a deploy can change those.
        approved = codec.parse(call.made.body, str(call))["arguments"]
        given = codec.parse(codec.dump(request.payload()["arguments"]), "a call")
        if not _agree(approved, given, may_grow=True):
            return Denied(f"the arguments of {call} are no longer those that were approved")
    try:
        _ = request.wanted_locks
    except Exception as error:
        return error
    return None


def _agree(approved: Any, now: Any, *, may_grow: bool = False) -> bool:
    """Parameters and fields may have been added since, and classes moved. Nothing else."""
    if type(approved) is not type(now):
        return False
    if type(approved) is list:
        return len(approved) == len(now) and all(map(_agree, approved, now))
    if type(approved) is not dict:
        return bool(approved == now)
    if approved.get("$") == now.get("$") == "object":
        return _agree(approved["v"], now["v"], may_grow=True)
    ignored = {"class", "secret"} if "$" in approved else set()
    compared, present = approved.keys() - ignored, now.keys() - ignored
    fits = compared <= present if may_grow else compared == present
    return fits and all(_agree(approved[key], now[key]) for key in compared)
