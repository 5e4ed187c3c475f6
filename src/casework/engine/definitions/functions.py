"""What the decorators record about steps and effects, and the options that they take."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from msgspec import Struct

from casework import codec
from casework.clock import LONGEST, SECOND, Duration, from_duration
from casework.codec.storable import never_stored
from casework.engine.definitions import transport
from casework.engine.definitions.sites import Site
from casework.errors import Invalid
from casework.journal.kinds import CallKind, Cause
from casework.names import MAX_APPROVERS, MAX_NOTE_BYTES, check_count, check_name, check_names
from casework.runs.lock_names import Shared, check_locks
from casework.runs.rates import Rate

T_co = TypeVar("T_co", covariant=True)
Exceptions = type[BaseException] | Iterable[type[BaseException]]


Names = str | Shared | Iterable[str | Shared]
Locks = Names | Callable[..., Names]

_MAX_DOUBLINGS = 10
_USUAL_MAX_BACKOFF = 60 * SECOND
_EMPTY = inspect.Parameter.empty
OWNERS = ("self", "cls")


@dataclass(frozen=True)
class Landed(Generic[T_co]):
    """A check's answer that the effect happened.

    Args:
        result: What the effect would have returned. The workflow gets it.
    """

    result: T_co = None  # type: ignore[assignment]


@dataclass(frozen=True)
class NotLanded:
    """A check's answer that the outside system has no trace of the effect."""


@dataclass(frozen=True, init=False)
class Approval:
    """Has a second person approve each call of an effect, with exactly its arguments.

    Args:
        roles: The approver needs one of these. With none, anyone but the run's starter may.
        count: How many different people must approve. With more than one, no grant covers it.
        when: Whether a call needs approval, or a function of its arguments that says so.
        summary: The task's text, or a function of the arguments that gives it.
        evidence: What helps to decide: any storable value, or a function of the arguments that
            gives it.
        due: After so long without a decision, the call is denied.

    Raises:
        Invalid: An argument is malformed.
    """

    roles: tuple[str, ...]
    when: bool | Callable[..., bool]
    summary: str | Callable[..., str] | None
    due: Duration | None
    count: int
    evidence: Any

    def __init__(
        self,
        *,
        roles: Iterable[str] = (),
        when: bool | Callable[..., bool] = True,
        summary: str | Callable[..., str] | None = None,
        due: Duration | None = None,
        count: int = 1,
        evidence: Any = None,
    ) -> None:
        if not (isinstance(when, bool) or callable(when)):
            raise Invalid("when must be True, False or a function of the effect's arguments")
        if not (summary is None or callable(summary)):
            check_name(summary, "the summary", MAX_NOTE_BYTES)
        if due is not None:
            from_duration(due, "due")
        vars(self).update(roles=check_names(roles, "roles"), when=when, summary=summary, due=due)
        if not callable(evidence):
            codec.encode(evidence, None, "the evidence")
        vars(self).update(count=check_count(count, "count", 1, MAX_APPROVERS), evidence=evidence)


def exception_classes(given: Exceptions, what: str) -> tuple[type[BaseException], ...]:
    classes = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(cls, type) and issubclass(cls, Exception) for cls in classes):
        raise Invalid(f"{what} must be an exception class, or several")
    return classes


@dataclass
class Definition:
    name: str
    function: Callable[..., Any]
    #: Types defined beside the function, which its postponed annotations may name.
    nearby: Mapping[str, Any]
    site: Site | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.site:
            self.site.settle(self.function)
        self._refuse_unstorable(self._returned_by(self.function))

    def _returned_by(self, function: Callable[..., Any]) -> Any:
        """As far as that can be told while its module is still being run."""
        return codec.hint(function, "return", self.nearby, importing=False).annotation

    def _refuse_unstorable(self, annotation: Any) -> None:
        if cls := never_stored(annotation):
            raise Invalid(
                f"the result of {self.name} needs a {cls.__qualname__}, which cannot be stored:"
                " return what the workflow needs of it, as plain data, a dataclass or a model"
            )

    def replaces(self, other: "Definition") -> bool:
        """Whether this is the other one defined again, as when a notebook's cell is run again."""
        names = {getattr(each.function, "__qualname__", None) for each in (self, other)}
        return bool(len(names) == 1 and self.site and other.site and self.site.repeats(other.site))

    @cached_property
    def package(self) -> str:
        """The application's top package, by which its code is told from that of libraries."""
        function = inspect.unwrap(getattr(self.function, "func", self.function))
        return str(getattr(function, "__module__", "")).partition(".")[0]

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _shapes(self) -> dict[str, codec.Shape]:
        names = [*self.signature.parameters, "return"]
        return {name: codec.Shape.of(self.function, name, self.nearby) for name in names}

    def shape(self, parameter: str) -> codec.Shape:
        return self._shapes.get(parameter, codec.ANY)

    @cached_property
    def returns(self) -> codec.Shape:
        return self.shape("return")


class Arguments(Struct):
    """A call's arguments as they were when it was made."""

    digest: str
    values: dict[str, Any]
    trees: dict[str, Any]
    snapshots: dict[str, codec.Snapshot]


@dataclass
class CallDefinition(Definition):
    """A step or an effect. Durations are in microseconds."""

    kind: CallKind
    retries: int
    backoff: int
    timeout: int | None
    ignore: frozenset[str]
    check: Callable[..., Any] | None = None
    settle: int = 0
    #: For how long after the first attempt the provider remembers its key.
    idempotent_for: int = 0
    raise_on_doubt: bool = False
    fails_on: tuple[type[BaseException], ...] = ()
    retry_on: tuple[type[BaseException], ...] = ()
    locks: Locks = ()
    approval: Approval | None = None
    #: False if `retries` is only the default, which gives way to `retry_for` and to a key's life.
    retries_given: bool = True
    retry_for: int | None = None
    max_backoff: int | None = None
    rate: Rate | None = None
    once: Callable[..., str] | None = None

    def __post_init__(self) -> None:
        self.use_body(self.function)
        if unknown := self.ignore - self.signature.parameters.keys():
            raise Invalid(f"{self.name} has no parameter {min(unknown)!r} to ignore")
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise Invalid(f"{self.name} is a generator: a {self.kind} must return its result")
        super().__post_init__()
        if both := set(self.fails_on) & set(self.retry_on):
            raise Invalid(f"{both.pop().__name__} cannot be in both fails_on and retry_on")
        if self.check is not None:
            self._try_check(self.check)
        if not callable(self.locks):
            self.locks = tuple(self.locks) if isinstance(self.locks, Iterator) else self.locks
            check_locks(self.locks)
        if not isinstance(self.rate, Rate | None):
            raise Invalid(f"rate must be a Rate(...), not {type(self.rate).__name__}")
        if not (self.once is None or callable(self.once)):
            raise Invalid("once must be a function of the effect's arguments that gives a name")
        if not isinstance(self.approval, Approval | None):
            raise Invalid(f"approval must be an Approval(...), not {type(self.approval).__name__}")

    @property
    def gives(self) -> codec.Shape:
        """What the workflow gets from the call."""
        return self.returns

    def consult(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        """Calls a function of the arguments: by name if it names some, else with them all."""
        args, kwargs = self.unbind(arguments)
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        try:
            wanted = inspect.signature(function).parameters
        except ValueError:  # a built-in, such as `str`
            return function(*bound.args, **bound.kwargs)
        plain = all(
            each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in wanted.values()
        )
        if plain and wanted.keys() <= bound.arguments.keys():
            return function(**{name: bound.arguments[name] for name in wanted})
        if plain and len(wanted) < len(bound.arguments):
            return function(*list(bound.arguments.values())[: len(wanted)])
        return function(*bound.args, **bound.kwargs)

    @property
    def is_wrapped(self) -> bool:
        """Whether a decorator stands above ours, which a call by name would skip."""
        outermost = self.site.wrapper_of(self.function) if self.site else None
        return bool(outermost) and getattr(outermost, "__wrapped__", None) is not self.function

    def _try_check(self, check: Callable[..., Any]) -> None:
        """A check is rarely called, so a mistake in it would otherwise show at the worst time."""
        named = {
            name: each
            for name, each in self.signature.parameters.items()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }
        required = [name for name, each in named.items() if each.default is _EMPTY]
        for names in (required, named):
            given = inspect.BoundArguments(self.signature, dict.fromkeys(names))
            with suppress(TypeError):
                inspect.signature(check).bind(*given.args, **given.kwargs)
                return
        raise Invalid(f"the check of {self.name} must take the same arguments: {', '.join(named)}")

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """Binds by name and leaves out defaults, so that harmless edits keep the digest."""
        if not kwargs and self._positional is not None and len(args) == len(self._positional):
            values = dict(zip(self._positional, args, strict=True))
        else:
            values = dict(self.signature.bind(*args, **kwargs).arguments)
        identity, trees, snapshots = {}, {}, {}
        for name, value in values.items():
            if name in self.ignore:
                continue
            trees[name] = tree = value
            if not codec.is_bare(value):
                what = f"the argument {name} of {self.name}"
                snapshots[name] = snapshot = self._snapshot(name, value, what)
                trees[name] = tree = snapshot.tree
                if not snapshot.is_canonical:
                    tree = codec.canonical(value, self.shape(name), what)
                codec.dump(snapshot.tree, what)  # for its exact size
            default = self._default_values.get(name, _EMPTY)
            if default is _EMPTY or not codec.is_default(tree, default, self.shape(name)):
                identity[name] = tree
        return Arguments(codec.digest(identity), values, trees, snapshots)

    def _snapshot(self, name: str, value: Any, what: str) -> codec.Snapshot:
        try:
            return codec.Snapshot(value, what)
        except Invalid as refusal:
            if name not in OWNERS:
                raise
            advice = f"decorate an instance's method, app.{self.kind}(instance.method)"
            raise Invalid(f"{refusal}: {advice}, or add ignore={name!r}") from None

    def unbind(self, arguments: Arguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Gives copies, so that what a call does to its arguments cannot reach the workflow."""
        values = arguments.values
        if arguments.snapshots:
            values = values | {name: kept.copy() for name, kept in arguments.snapshots.items()}
        if self._positional is not None and len(values) == len(self._positional):
            return tuple(values.values()), {}
        bound = inspect.BoundArguments(self.signature, values)
        return bound.args, bound.kwargs

    @cached_property
    def _positional(self) -> tuple[str, ...] | None:
        """The parameters, if all can go by position. `Signature.bind` costs a tenth of a call."""
        parameters = self.signature.parameters
        simple = all(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters.values())
        return tuple(parameters) if simple else None

    @cached_property
    def _default_values(self) -> dict[str, Any]:
        parameters = self.signature.parameters.items()
        return {name: each.default for name, each in parameters if each.default is not _EMPTY}

    @property
    def check_is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.check)

    def use_body(self, body: Callable[..., Any]) -> None:
        """What actually runs: the function, unless a test has put something in its place."""
        self.body, self.is_async = body, inspect.iscoroutinefunction(body)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Those that can be stored, for an operator to see all that an effect was given."""
        trees = {}
        for name, default in self._default_values.items():
            if name not in self.ignore:
                try:
                    trees[name] = codec.encode(default, None, name)
                except Invalid:
                    continue
        return trees

    def meaning(self, error: BaseException) -> Cause | None:
        """What an effect's exception says, by its nearest listed class. `None` leaves doubt."""
        if self.kind is not CallKind.STEP and transport.lost_reply(error):
            return None
        for cls in type(error).__mro__:
            if cls in self.fails_on:
                return Cause.REFUSED
            if cls in self.retry_on:
                return Cause.ERROR
        return None

    def delay(self, failures: int) -> int:
        return self.backoff << min(failures, _MAX_DOUBLINGS)

    def wait(self, failures: int, jitter: float | None, *, in_doubt: bool) -> int:
        """Before the next attempt or check. `jitter`, from 0 to 1, adds up to a quarter."""
        cap = self.max_backoff
        if cap is None:
            cap = _USUAL_MAX_BACKOFF if in_doubt or self.retry_for is not None else LONGEST
        delay = self.delay(failures)
        if in_doubt and failures > 3:  # this can go on for a day, so even no backoff must slow down
            delay = max(delay, SECOND << min(failures - 4, _MAX_DOUBLINGS))
        if jitter is not None:
            delay = round(min(delay, cap * 0.8) * (1 + jitter / 4))
        return max(min(delay, cap), self.backoff)
