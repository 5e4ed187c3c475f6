"""What stands between a request and its attempts: the ceiling, limits, approval and locks."""

import copy
from collections import Counter
from decimal import Decimal

from casework.codec import failures
from casework.engine.core.requests import AttemptedRequest
from casework.engine.core.turns import Admit, Exhaust, Perform, Refuse, Turn
from casework.errors import Denied
from casework.journal.ledger import Ledger
from casework.journal.records import Attempted, Called, CallKind


class Admission:
    """For one turn. It counts that turn's intents, which the ledger has not seen yet."""

    def __init__(self, ledger: Ledger, turn: Turn, started_by: str | None) -> None:
        self._ledger, self._turn, self._started_by = ledger, turn, started_by
        self._attempts = ledger.attempts
        self._grants_used: Counter[int] | None = None
        self._exhausted = False

    def has_budget(self) -> bool:
        """If not, the turn pauses the run."""
        terms = self._ledger.terms
        if self._attempts >= terms.attempts:
            name = "attempts"
        elif terms.spend is not None and self._ledger.spent >= Decimal(terms.spend):
            name = "spend"
        else:
            return True
        if not self._exhausted:
            self._exhausted = True
            self._turn.commands += (Exhaust(name),)
        return False

    def count_attempt(self) -> None:
        self._attempts += 1

    def lets_through(self, request: AttemptedRequest, record: Called) -> bool:
        """Whether a new call's record can be its first attempt too.

        If not, this adds to the turn the request for approval, or the refusal, if there is one.
        """
        ledger, definition, turn = self._ledger, request.definition, self._turn
        record.once = request.once
        is_gated = definition.approval or definition.locks or definition.rate or request.once
        if ledger.terms.ceiling == "mutating" and not (
            is_gated or ledger.terms.metered or ledger.copied_at
        ):
            return True
        try:
            _require_within(ledger.terms.ceiling, request)
            self._grants_used = used = self._grants_used or Counter()
            if ask := request.seek_approval(record, ledger, self._started_by, used):
                turn.commands += (Perform(ask),)
        except Exception as refusal:  # which the user's own functions can raise too
            turn.commands += (Refuse(record.call, failures.capture(refusal)),)
        return False

    def leaves_to_database(self, request: AttemptedRequest, attempt: Attempted) -> bool:
        """True if the attempt needs locks or a tree's budget, so that the commit must decide."""
        terms, wanted = self._ledger.terms, request.wanted_locks
        call, rate = self._ledger.calls[attempt.call], request.definition.rate
        if not (wanted or terms.metered or rate or call.made.once):
            return False
        attempt.locks = bool(wanted)
        self._turn.locks += request.locks(self._turn.claim.tenant)
        trees = terms.trees if terms.metered else None
        self._turn.commands += (Admit(attempt, copy.copy(call), wanted, trees, rate),)
        return True


def _require_within(ceiling: str, request: AttemptedRequest) -> None:
    if ceiling == "none" or (ceiling == "read_only" and request.kind is not CallKind.STEP):
        problem = f"the {request.kind} {request.name} lies above the run's ceiling, {ceiling}"
        raise Denied(problem, limit="ceiling")
