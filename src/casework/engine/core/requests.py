"""A call that workflow code has made, and what each kind in `engine/calls` says about its own."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, ClassVar, TypeVar

from msgspec.structs import replace

from casework import codec
from casework.codec import factories, failures
from casework.codec.factories import agree
from casework.engine.core.turns import Action
from casework.engine.definitions.functions import Arguments, CallDefinition
from casework.engine.loop.tasks import RunFuture, RunTask
from casework.errors import Corrupt, Invalid
from casework.journal.calls import CallState
from casework.journal.ledger import Ledger
from casework.journal.records import Called, CallKind, Failed, Record
from casework.names import check_name

R = TypeVar("R", bound=Record)

#: A value to return, or an exception to raise.
Outcome = tuple[Any, BaseException | None]
#: A call's kind, its name and the digest of its arguments.
Identity = tuple[str, str, str]

#: Names the part of a workflow that makes a call, such as a graph's node.
current_label: ContextVar[str | None] = ContextVar("label", default=None)


class NameLost(Exception):
    """An effect has to take its `once` name anew, as after a retry of its run."""


class Request:
    """A call that the code has made. It is matched to a record by `identity`."""

    kind: CallKind
    #: Whether, once recorded, it is seen to its end rather than dropped on cancellation.
    shields = False
    #: Whether it runs a function on the worker, in attempts.
    attempted: ClassVar[bool] = False
    #: Whether the run stays with its worker after recording it, since its outcome comes at once.
    keeps_worker: ClassVar[bool] = False
    #: Whether a run that has reached a limit may not make it.
    needs_budget: ClassVar[bool] = False

    #: Slow work that must be done, on the worker's loop, before the call can be recorded.
    prepare: Callable[[Any], Awaitable[None]] | None = None

    future: RunFuture
    task: RunTask | None = None
    run_id = ""
    #: Which task made it, when by the run's clock, and its place among the run's requests.
    branch = 0
    made_at = 0
    order = 0
    #: The number of its call, once it has a record.
    call: int | None = None
    #: Secret bytes, the same in every replay. An effect's key and a child's id come from them.
    token = b""
    label: str | None = None
    #: After a retry, the failed child that this goes on with.
    adopts: CallState | None = None
    #: What the code awaits in its place, given the instance, if it takes more than one call.
    detour: Callable[[Any], Awaitable[Any]] | None = None
    #: For an effect with `once=`: the call that took its name, and the key that came with that.
    once: int | None = None
    once_key: str | None = None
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

    def describe(self, record: Called) -> None:
        """Fills in the facts that this kind of call has."""

    def payload(self) -> dict[str, Any]:
        return {"arguments": self.arguments} | ({"given": self.source} if self.source else {})

    def locks(self, tenant: str) -> Sequence[str]:
        """The names that a transaction must lock before it records anything of this call."""
        return ()

    def action(self, call: int, state: Ledger) -> Action | None:
        """What must commit together with the record of this call."""
        return None

    def vet(self, call: CallState, mail: Record) -> tuple[Record | None, Action | None]:
        """What to record of mail that would end the call, and what must commit with that."""
        return mail, None

    def outcome(self, call: CallState, ending: Record) -> Outcome:
        """Raises `Invalid` if today's code cannot hold what was recorded."""
        if isinstance(ending, Failed):
            return None, failures.rebuild(ending.body or call.error or b"", str(call))
        return codec.decode(codec.parse(ending.body, call), self.returns, call), None

    @property
    def returns(self) -> codec.Shape:
        return codec.ANY


class AttemptedRequest(Request):  # not an `ABC`, whose `isinstance` is slow
    """A step, an effect or an operation, as far as the planner knows it."""

    attempted = keeps_worker = needs_budget = True

    definition: CallDefinition
    given: Arguments

    @property
    def key(self) -> str:
        return self.once_key or self.token[:16].hex()

    @property
    @abstractmethod
    def wanted_locks(self) -> Mapping[str, int]: ...

    @abstractmethod
    def seek_approval(
        self, record: Called, ledger: Ledger, started_by: str | None, grants_used: Counter[int]
    ) -> Action | None:
        """Notes on a new call's record the grant that covers it, or the task that it waits for."""

    @abstractmethod
    def objection(self, call: CallState, ledger: Ledger, now: int) -> Exception | None:
        """Why the next attempt must not be made, by the code as it is now."""


def identity(kind: CallKind, name: str, digest: str, label: str | None = None) -> Identity:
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


def with_fitted(mail: R, part: str, shape: codec.Shape) -> R:
    """Keeps the objects that validation makes of plain data, so that no replay draws anew."""
    if shape.classes:
        with suppress(Exception):  # `fitted` meets it again, where the workflow can be told
            body = codec.parse(mail.body, part)
            tree = codec.encode(codec.adopt(body[part], shape, part), shape, part)
            if tree != body[part]:
                return replace(mail, body=codec.dump(body | {"fitted": tree}))
    return mail


def fitted(body: dict[str, Any], part: str, shape: codec.Shape, what: str) -> Any:
    if "fitted" in body:
        with suppress(Invalid):  # the annotation has changed, and what was sent may fit it still
            return codec.decode(body["fitted"], shape, what)
    value = codec.adopt(body[part], shape, what)
    with suppress(Invalid):
        if shape.classes and codec.encode(value, shape, what) != body[part]:  # as in format 1
            factories.note_defaults(lambda: codec.canonical(value, shape, what))
    return value


def show(name: str, arguments: dict[str, Any] | None, digest: str) -> str:
    """A call as a person would write it."""
    if arguments is not None:
        with suppress(Corrupt):
            parts = [f"{key}={codec.plain(tree, name)!r:.300}" for key, tree in arguments.items()]
            return f"{name}({', '.join(parts)})"
    return f"{name}(arguments with the digest {digest[:12]})"


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Calls made inside are recorded, and matched, with the label. It is never erased."""
    outer = current_label.get()
    current_label.set(check_name(label, "the label"))
    try:
        yield
    finally:
        current_label.set(outer)
