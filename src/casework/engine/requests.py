"""The calls that workflow code makes. Each kind says what to record, and what an outcome means."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar

from msgspec.structs import replace

from casework import codec
from casework.cases import store as cases
from casework.clock import SECOND, to_datetime
from casework.codec import factories, failures
from casework.codec.factories import agree
from casework.db import Transaction
from casework.engine.definitions import Arguments, CallDefinition
from casework.engine.tasks import RunFuture, RunTask
from casework.errors import CallFailed, CaseworkError, Corrupt, InDoubt, Invalid, TimedOut
from casework.events import matching
from casework.events.records import Event
from casework.journal import mailbox
from casework.journal.calls import CallState
from casework.journal.entries import MUTATING, CallKind, Entry, Gate, Kind, Seen, Verdict
from casework.journal.ledger import Ledger
from casework.journal.rows import RunRow
from casework.names import Pairs
from casework.runs import history, locks, retrying, starting, tallies
from casework.runs.starting import Inherited, Launch
from casework.runs.turns import Action
from casework.session import AppSession

#: A value to return, or an exception to raise.
Outcome = tuple[Any, BaseException | None]

_SHOWN_STEP_BYTES = 1024


class Request:
    """A call that the code has made. It is matched to a record by `identity`."""

    kind: CallKind
    #: Whether, once recorded, it is seen to its end rather than dropped on cancellation.
    shields = False
    #: Whether it runs a function on the worker, in attempts.
    attempted: ClassVar[bool] = False

    #: Slow work that must be done, on the worker's loop, before the call can be recorded.
    prepare: Callable[[AppSession], Awaitable[None]] | None = None

    future: RunFuture
    task: RunTask | None = None
    run_id = ""
    branch = 0
    made_at = 0
    order = 0
    call: int | None = None
    #: Set with `call`: a secret that is this call's alone.
    token = b""
    label: str | None = None
    #: After a retry, the failed child that this goes on with.
    adopts: CallState | None = None
    #: The digest of what the code gave, if validation made the arguments of it. That happens again
    #: at each replay, where factories draw other defaults.
    source: str | None = None

    def __init__(self, name: str, digest: str, arguments: dict[str, Any]) -> None:
        self.name = name
        self.digest = digest
        self.arguments = arguments
        self.identity = identity(self.kind, name, digest)

    @property
    def derived_id(self) -> str:
        """For what the call creates. It starts as the run's id does, to lie near it in an index."""
        return self.run_id[:13] + self.token[:8].hex()

    def digester(self) -> Callable[[], str] | None:
        """What works out the digest again, for a call whose arguments can hold objects."""
        return None

    def was_recorded_as(self, made: dict[str, Any]) -> bool:
        """Whether this is the recorded call, though factories have made their digests differ."""

        def agrees() -> bool:
            stored, now = made.get("arguments", {}), self.arguments
            return all(agree(stored[name], now[name]) for name in stored.keys() & now.keys())

        if self.source and self.source == made.get("given"):
            return True
        digester = self.digester()
        return digester is not None and factories.recognises(made["digest"], digester, agrees)

    def facts(self) -> dict[str, Any]:
        return {}

    def payload(self) -> dict[str, Any]:
        return {"arguments": self.arguments} | ({"given": self.source} if self.source else {})

    def locks(self, tenant: str) -> Sequence[str]:
        return ()

    def action(self, call: int, state: Ledger) -> Action | None:
        """What must commit together with the record of this call."""
        return None

    def vet(self, call: CallState, mail: Entry) -> tuple[Entry | None, Action | None]:
        """What to record of mail that would end the call, and what must commit with that."""
        return mail, None

    def outcome(self, call: CallState, ending: Entry) -> Outcome:
        """Raises `Invalid` if today's code cannot hold what was recorded."""
        if ending.kind is Kind.FAILED:
            return None, failures.rebuild(ending.body or call.error or b"", str(call))
        return codec.decode(codec.parse(ending.body, call), self.returns, call), None

    @property
    def returns(self) -> codec.Shape:
        return codec.ANY


def identity(
    kind: CallKind, name: str, digest: str, label: str | None = None
) -> tuple[str, str, str]:
    # A finished call still matches when a step has since become an effect, or the reverse.
    return (
        "step" if kind == "effect" else kind,
        name,
        digest if label is None else f"{digest} {label}",
    )


def described(name: str, arguments: dict[str, Any]) -> tuple[str, str, dict[str, Any]]:
    """Leaves out `None`, so that a later release can add an option without changing digests."""
    given = {key: value for key, value in arguments.items() if value is not None}
    digest = codec.digest({key: codec.canonical(v, codec.ANY, name) for key, v in given.items()})
    return name, digest, {key: codec.encode(value, None, name) for key, value in given.items()}


def _with_fitted(mail: Entry, part: str, shape: codec.Shape) -> Entry:
    """Keeps the objects that validation makes of plain data, so that no replay draws anew."""
    if shape.classes:
        with suppress(Exception):  # `_fitted` meets it again, where the workflow can be told
            body = codec.parse(mail.body, part)
            fitted = codec.encode(codec.adopt(body[part], shape, part), shape, part)
            if fitted != body[part]:
                return replace(mail, body=codec.dump(body | {"fitted": fitted}))
    return mail


def _fitted(body: dict[str, Any], part: str, shape: codec.Shape, what: str) -> Any:
    if "fitted" in body:
        with suppress(Invalid):  # the annotation has changed, and what was sent may fit it still
            return codec.decode(body["fitted"], shape, what)
    value = codec.adopt(body[part], shape, what)
    with suppress(Invalid):
        if shape.classes and codec.encode(value, shape, what) != body[part]:  # as in format 1
            factories.note_defaults(lambda: codec.canonical(value, shape, what))
    return value


class FunctionRequest(Request):
    attempted = True

    def __init__(self, definition: CallDefinition, arguments: Arguments) -> None:
        self.kind = definition.kind
        super().__init__(definition.name, arguments.digest, arguments.trees)
        self.shields = definition.kind in MUTATING
        self.definition = definition
        self.given = arguments

    @property
    def key(self) -> str:
        return self.token[:16].hex()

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
    def wanted_locks(self) -> locks.Wanted:
        return locks.check_locks(self.evaluate(self.definition.locks))

    def payload(self) -> dict[str, Any]:
        if self.kind in MUTATING:
            arguments, defaults = self.arguments, self.definition.defaults
            if defaults:
                arguments = arguments | defaults | arguments  # given ones first
            return {"key": self.key, "arguments": arguments}
        # Kept only to explain a divergence. A growing conversation would fill the database.
        small = len(codec.dump(self.arguments)) <= _SHOWN_STEP_BYTES
        return {"arguments": self.arguments} if small else {}

    def ruled_result(self, call: CallState, repair: Entry) -> Any:
        what = f"the result for {self.name}"
        return _fitted(codec.parse(repair.body, what), "result", self._ruled(call), what)

    def fit_ruling(self, call: CallState, repair: Entry) -> Entry:
        """The repair as it is to be recorded. Raises `Invalid` if its result does not fit."""
        repair = _with_fitted(repair, "result", self._ruled(call))
        self.ruled_result(call, repair)
        return repair

    def _ruled(self, call: CallState) -> codec.Shape:
        return self.returns if call.receipt else self.definition.returns

    def outcome(self, call: CallState, ending: Entry) -> Outcome:
        if ending.kind is Kind.SUCCEEDED:
            return super().outcome(call, ending)
        if ending.kind is Kind.UNKNOWN:
            key = call.key(self.key)
            problem = f"nobody knows whether {call} happened; its key is {key}"
            return None, InDoubt(problem, call=call.id, name=self.name, key=key)
        if ending.facts.get("gate") == Gate.APPROVAL:
            return None, history.denial(call, ending)
        if ending.kind is Kind.OBSERVED and ending.facts["state"] != Seen.SUCCEEDED:
            return None, failures.rebuild(ending.body or b"", str(call))
        if ending.kind is not Kind.REPAIRED:
            return super().outcome(call, ending)
        if ending.facts["verdict"] == Verdict.SUCCEEDED:
            return self.ruled_result(call, ending), None
        by, reason = ending.facts["by"], codec.parse(ending.body, str(call))["reason"]
        problem = f"{by} ruled that {call} failed: {reason}"
        return None, CallFailed(problem, name=self.name, by=by, reason=reason)


class TimerRequest(Request):
    kind = CallKind.TIMER

    def __init__(self, *, delay: int = 0, until: int | None = None) -> None:
        when = {"seconds": delay / SECOND} if until is None else {"until": to_datetime(until)}
        super().__init__(*described("timer", when))
        self._delay, self._until = delay, until

    def facts(self) -> dict[str, Any]:
        return {"due": self.made_at + self._delay if self._until is None else max(self._until, 1)}

    def outcome(self, call: CallState, ending: Entry) -> Outcome:
        return None, None


class WaitRequest(Request):
    kind = CallKind.WAIT

    def __init__(
        self, kind: str, keys: Pairs, match: str, timeout: int | None, payload: codec.Shape
    ) -> None:
        # The timeout is not part of its identity: the one first recorded stands.
        super().__init__(*described(kind, {"keys": sorted(keys), "match": match}))
        self._keys, self._match, self._timeout, self._payload = keys, match, timeout, payload

    @property
    def _until(self) -> int | None:
        return None if self._timeout is None else self.made_at + self._timeout

    def facts(self) -> dict[str, Any]:
        return {} if self._until is None else {"due": self._until}

    def locks(self, tenant: str) -> Sequence[str]:
        return matching.routes(tenant, self.name, self._keys)

    def action(self, call: int, state: Ledger) -> Action:
        def begin(tx: Transaction, row: RunRow, now: int) -> None:
            wait = matching.Wait(row.id, call, self._keys, self._match == "all", self._until)
            matching.begin_wait(tx, row, self.name, wait, now)

        return begin

    def vet(self, call: CallState, mail: Entry) -> tuple[Entry | None, Action | None]:
        return _with_fitted(mail, "payload", self._payload) if "event" in mail.facts else mail, None

    def outcome(self, call: CallState, ending: Entry) -> Outcome:
        if ending.kind is Kind.FAILED:
            return super().outcome(call, ending)
        (source, event_id), body = ending.facts["event"], codec.parse(ending.body, str(call))
        try:
            payload = _fitted(body, "payload", self._payload, f"the payload of event {event_id!r}")
        except Invalid as misfit:
            return None, misfit
        keys = tuple((namespace, value) for namespace, value in body["keys"])
        sent_at = to_datetime(ending.facts["sent_at"])
        return Event(source, event_id, self.name, keys, payload, sent_at), None


def time_is_up(call: CallState, now: int) -> Entry:
    if call.kind is CallKind.TIMER:
        return Entry(Kind.SUCCEEDED, now, call.id)
    error = TimedOut(f"no event {call.name} came in time", kind=call.name)
    return Entry(Kind.FAILED, now, call.id, {}, failures.capture(error))


class ChildRequest(Request):
    kind = CallKind.CHILD
    shields = True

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

    def facts(self) -> dict[str, Any]:
        if self.adopts is None:
            return {"child": self.derived_id}
        facts = {"child": self.adopts.made.facts["child"], "adopted": True}
        if self.adopts.ending and (spent := self.adopts.ending.facts.get("spent")):
            facts["spent"] = str(-Decimal(spent))  # its next ending reports all of it again
        return facts

    def action(self, call: int, state: Ledger) -> Action:
        def start(tx: Transaction, row: RunRow, now: int) -> None:
            if self.adopts:
                retrying.adopt(tx, row, call, self.adopts.made.facts["child"], now)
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
                mailbox.post(tx, row, Entry(Kind.FAILED, now, call, {"refused": True}, failure))

        return start_or_refuse


class GraphRequest(ChildRequest):
    """A child that runs a graph. No annotation names its result's classes, so models are maps."""

    def outcome(self, call: CallState, ending: Entry) -> Outcome:
        if ending.kind is Kind.FAILED:
            return super().outcome(call, ending)
        return codec.load(ending.body, str(call)), None


def show(name: str, arguments: dict[str, Any] | None, digest: str) -> str:
    """A call as a person would write it."""
    if arguments is not None:
        with suppress(Corrupt):
            parts = [f"{key}={codec.plain(tree, name)!r:.300}" for key, tree in arguments.items()]
            return f"{name}({', '.join(parts)})"
    return f"{name}(arguments with the digest {digest[:12]})"
