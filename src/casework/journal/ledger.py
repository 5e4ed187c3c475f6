"""What a run's records add up to. Needs no payload and runs no user code."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from casework.clock import describe
from casework.db import Transaction
from casework.errors import Corrupt
from casework.journal import chain, mailbox
from casework.journal.calls import CallState, CallStatus
from casework.journal.entries import CallKind, Checks, Entry, Gate, Kind, Seen
from casework.journal.grants import GrantState
from casework.journal.rows import RunRow
from casework.journal.terms import USUAL, Terms

SPOILED = "a memory that it used has been erased, so it can only be cancelled"
_JOB_NEWS = {Seen.PAUSED: ": its job is paused", Seen.ERROR: ": its job cannot be observed"}


class Standing(NamedTuple):
    """What a run's row repeats from its records, so that a listing need not read them."""

    doubt: str | None = None
    flag: str | None = None
    spent: str = "0"


PLAIN = Standing()


class Ledger:
    def __init__(self) -> None:
        self.calls: dict[int, CallState] = {}
        self.open: dict[int, CallState] = {}
        self.stuck: dict[int, CallState] = {}
        self.began = False
        self.checks = Checks.NONE
        self.paused = False
        self.cancelling = False
        self.forced = False
        self.spoiled = False
        self.flag: str | None = None
        self.spent = Decimal(0)
        self.last_repaired: CallState | None = None
        self.terms = USUAL
        #: The span that the run was started in.
        self.anchor: str | None = None
        #: Who started the runs whose work this one continues.
        self.earlier_starters: tuple[str, ...] = ()
        self.attempts = 0
        self.overdue = False
        self.grants: dict[int, GrantState] = {}
        #: When the copy that this run is in was taken, until an operator has cleared it.
        self.copied_at: int | None = None

    @property
    def blocked(self) -> bool:
        """Whether the run must start nothing for now."""
        return self.paused or bool(self.stuck)

    @property
    def doubt(self) -> str | None:
        if not self.stuck:
            return None
        return _some(
            (
                f"{call} is in doubt: {call.stuck.facts['why']}"
                for call in self.stuck.values()
                if call.stuck
            ),
            len(self.stuck),
        )

    @property
    def standing(self) -> Standing:
        if not (self.stuck or self.flag or self.spent):
            return PLAIN
        return Standing(self.doubt, self.flag, str(self.spent))

    @property
    def unsettled(self) -> bool:
        return any(call.unsettled for call in self.open.values())

    def accepts(self, entry: Entry) -> bool:
        if entry.call is None:
            return True
        return entry.call in self.calls and self.calls[entry.call].accepts(entry)

    def apply(self, entry: Entry) -> CallState | None:
        """Returns the call that this record ended, if it ended one."""
        facts = entry.facts
        if "spent" in facts:
            self.spent += Decimal(facts["spent"])
        if entry.call is None:
            self._apply_to_run(entry)
            return None
        self.attempts += "generation" in facts
        if entry.kind is Kind.CALLED:
            call = CallState.of(entry)
            self.calls[call.id] = self.open[call.id] = call
            if "grant" in facts:
                self.grants[facts["grant"]].used += 1
            return None
        call = self.calls[entry.call]
        was_contradicted = call.contradicted
        call.apply(entry)
        if call.contradicted and not was_contradicted:
            self.flag = f"{call} ended otherwise than was ruled: compare with the outside system"
        if call.repair is entry:
            self.last_repaired = call
            if call.outcome is CallStatus.ABANDONED:
                self.cancelling = self.forced = True
        if call.stuck:
            self.stuck[call.id] = call
        elif self.stuck:
            self.stuck.pop(call.id, None)
        return self.open.pop(call.id) if call.ending is entry else None

    def _apply_to_run(self, entry: Entry) -> None:
        if entry.kind is Kind.BEGAN:
            self.began, self.checks = True, Checks(entry.facts.get("checks", Checks.NONE))
        elif entry.kind is Kind.UPGRADED:
            self.checks = Checks.IO
        elif entry.kind is Kind.PAUSED:
            self.paused = True
        elif entry.kind is Kind.RESUMED:
            self.paused, self.flag = False, None
        elif entry.kind is Kind.FLAGGED:
            self.flag = entry.facts["why"]
        elif entry.kind is Kind.CANCEL_REQUESTED:
            self.paused, self.cancelling = False, True
            self.forced |= self.spoiled or entry.facts.get("force", False)
            self.overdue |= "overdue" in entry.facts
        elif entry.kind is Kind.SPOILED:
            self.spoiled = True
            self.forced |= self.cancelling
        elif entry.kind is Kind.ENDED:
            for call in self.open.values():
                call.apply(entry)
            self.open, self.stuck = {}, {}
        else:
            self._apply_to_terms(entry.kind, entry)

    def _apply_to_terms(self, kind: Kind, entry: Entry) -> None:
        facts = entry.facts
        if kind is Kind.STARTED:
            self.terms = Terms.of(facts["limits"]) if "limits" in facts else USUAL
            self.copied_at, self.anchor = facts.get("taken_at"), facts.get("trace")
            self.earlier_starters = tuple(facts.get("earlier_starters", ()))
        elif kind is Kind.LIMITED:
            self.terms = self.terms._replace(**{facts["limit"]: facts["new"]})
        elif kind is Kind.GRANTED:
            self.grants[facts["grant"]] = GrantState(entry)
        elif kind is Kind.REVOKED:
            self.grants[facts["grant"]].revoked = True
        elif kind is Kind.COPIED:
            self.copied_at = min(self.copied_at or facts["taken_at"], facts["taken_at"])
            for call in self.open.values():
                call.vetted = False
        elif kind is Kind.TRUSTED:
            self.copied_at = None
            for call in self.open.values():
                call.trust(entry)
            self.stuck = {call.id: call for call in self.stuck.values() if call.stuck}

    def interrupted(self, now: int, *, died: bool) -> list[Entry]:
        return [entry for call in self.open.values() for entry in call.interrupted(now, died=died)]


def load(tx: Transaction, row: RunRow, *, payloads: bool) -> tuple[Ledger, list[Entry]]:
    """The run as it will be once its owner has read the mail, and the records that make it so."""
    ledger = Ledger()
    records = chain.read(tx, row, payloads=payloads)
    try:
        for entry in records:
            ledger.apply(entry)
        for _, entry in mailbox.read(tx, row):
            # An event is only offered: the wait may yet time out first.
            if "event" not in entry.facts and ledger.accepts(entry):
                ledger.apply(entry)
                records.append(entry)
    except (LookupError, ValueError, TypeError, ArithmeticError):
        name = f"run {row.id}"
        raise Corrupt(f"the records of {name} make no sense together", row=name) from None
    return ledger, records


def _some(sentences: Iterable[str], count: int) -> str:
    shown = [sentence for _, sentence in zip(range(3), sentences, strict=False)]
    return "; ".join(shown) + (f"; and {count - 3:,} more" if count > 3 else "")


def waiting_for(calls: Iterable[CallState], count: int) -> str | None:
    def phrase(call: CallState) -> str:
        until = f" until {describe(call.due)}" if call.due else ""
        if call.kind is CallKind.TIMER:
            return f"sleeping{until}"
        if call.kind is CallKind.WAIT:
            return f"waiting for the event {call.name}{until}"
        if call.kind is CallKind.CHILD:
            return f"waiting for child {call.name} (run {call.made.facts['child']})"
        if call.kind is CallKind.TASK:
            return f"waiting for a person to decide task {call.made.facts['task']}"
        if call.kind is CallKind.DEADLINE:
            return f"waiting for the deadline {call.name}"
        if call.gate == Gate.APPROVAL:
            return f"waiting for a person to approve {call} in task {call.made.facts['task']}"
        if call.gate == Gate.LOCKS:
            return f"{call} is waiting for a lock"
        if call.receipt:
            news = _JOB_NEWS.get(call.seen.facts["state"], "") if call.seen else ""
            return f"waiting for {call} to {'stop' if call.given_up else 'end'}{news}"
        if call.doubted and call.check_at:
            return f"{call} is in doubt, and will be checked at {describe(call.check_at)}"
        if call.doubted and call.check_at is None:
            return f"{call} is in doubt, and will be checked when its attempt has returned"
        return f"waiting{until} to try {call} again"

    return _some(map(phrase, calls), count) or None
