"""`app.step`, `app.effect`, `app.operation` and `app.workflow`."""

import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from casework.api.wrappers import wrap
from casework.clock import LONGEST, SECOND, Duration, from_duration
from casework.engine.context import Context
from casework.engine.definitions.functions import (
    Approval,
    CallDefinition,
    Exceptions,
    Landed,
    Locks,
    NotLanded,
    exception_classes,
)
from casework.engine.definitions.registry import Registrar
from casework.engine.definitions.sites import Site
from casework.engine.definitions.workflows import CaseOf, WorkflowDefinition
from casework.errors import Invalid
from casework.journal.kinds import CallKind
from casework.names import (
    check_choice,
    check_count,
    check_name,
    check_names,
    check_optional_name,
    check_version,
)
from casework.runs.rates import Rate

if TYPE_CHECKING:
    from casework.engine.definitions.operations import Observation

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Workflow = TypeVar(
    "Workflow",
    bound=Callable[[Context], Coroutine[Any, Any, Any]]
    | Callable[[Context, Any], Coroutine[Any, Any, Any]],
)
Check = Callable[..., Landed[Any] | NotLanded | Awaitable[Landed[Any] | NotLanded]]

_MAX_RETRIES = 1_000_000
# Providers such as Stripe may drop a key after a day.
_USUAL_KEY_LIFE = 23 * 3600 * SECOND


class CallDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...


class _Job(Protocol[P, T_co]):
    def submit(self, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    def observe(self, receipt: Any, /) -> "Observation[T_co] | Awaitable[Observation[T_co]]": ...
    def cancel(self, receipt: Any, /) -> Any: ...


class OperationDecorator(Protocol):
    def __call__(self, job: type[_Job[P, T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...


class EffectOptions(TypedDict, total=False):
    check: Check | None
    settle: Duration
    idempotent: bool | Duration | Literal["always"]
    on_doubt: Literal["repair", "raise"]
    fails_on: Exceptions
    retry_on: Exceptions
    retries: int
    retry_for: Duration
    backoff: Duration
    max_backoff: Duration
    timeout: Duration
    ignore: str | Iterable[str]
    locks: Locks
    approval: Approval | None
    rate: Rate | None
    once: Callable[..., str] | None


class Decorators:
    _registry: Registrar

    @overload
    def step(
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def step(self, function: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def step(
        self,
        /,
        *,
        name: str | None = None,
        retries: int | None = None,
        retry_for: Duration | None = None,
        backoff: Duration = 1,
        max_backoff: Duration | None = None,
        timeout: Duration | None = None,
        ignore: str | Iterable[str] = (),
        locks: Locks = (),
        rate: Rate | None = None,
    ) -> CallDecorator: ...
    def step(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        retries: int | None = None,
        retry_for: Duration | None = None,
        backoff: Duration = 1,
        max_backoff: Duration | None = None,
        timeout: Duration | None = None,
        ignore: str | Iterable[str] = (),
        locks: Locks = (),
        rate: Rate | None = None,
    ) -> Any:
        """Marks a function that is safe to repeat, such as a read or a model call.

        Its result is recorded, so a replay does not run it again. If a crash interrupts it, it runs
        again. Outside a workflow it is a plain call.

        Args:
            function: An `async def`, or a `def` to run in a thread. Leave it out to give options.
            name: What the journal calls it, by default the function's name.
            retries: Further attempts after an exception or a timeout, by default none. A crash
                uses none.
            timeout: The longest that one attempt may take. The workflow then gets `TimedOut`.
            retry_for: Retries for this long after the first attempt, in place of a count.
            backoff: The wait before the first retry, 1 second by default. It doubles each time, and
                holds no worker.
            max_backoff: The longest such wait: by default a minute with `retry_for` or in doubt.
            ignore: Parameters, such as a client, that are neither stored nor matched in a replay.
            locks: Names of resources that each call needs to itself, or a function of the arguments
                that gives them. Wrap a name in `Shared` to let readers overlap.
            rate: The most attempts in a window of time, on all workers together.

        Returns:
            A function with the same parameters, which is always awaited.

        Raises:
            Invalid: An option is malformed, the function is a generator, or it is annotated to
                return what cannot be stored.
            Conflict: Another function has the name.
        """
        options = _retrying(retries, 0, retry_for, backoff, max_backoff) | _common(timeout, ignore)
        return self._call_decorator(
            function, name, kind=CallKind.STEP, locks=locks, rate=rate, **options
        )

    @overload
    def effect(
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def effect(self, function: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def effect(
        self,
        /,
        *,
        name: str | None = None,
        **options: Unpack[EffectOptions],
    ) -> CallDecorator: ...
    def effect(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        **options: Unpack[EffectOptions],
    ) -> Any:
        """Marks a function that changes the outside world, and is never repeated blindly.

        An exception in `fails_on` or `retry_on` means that the attempt did not happen, unless it
        shows a lost reply. Any other exception, a timeout or a crash leaves the call in doubt,
        until `check`, a repeat with the same key or a person settles it.

        Args:
            function: An `async def`, or a `def` to run in a thread. Leave it out to give options.
            name: What the journal calls it, by default the function's name.
            check: Takes the effect's arguments, looks it up, and returns `Landed(result)` or
                `NotLanded()`.
            settle: How long a request may take to show up there, 30 seconds by default. An earlier
                `NotLanded()` does not count.
            idempotent: Whether the provider drops a repeat that has the same `current_call().key`,
                or for how long it does. `True` trusts the key for 23 hours. `"always"` says that a
                repeat is harmless for ever, as with a PUT or a DELETE.
            on_doubt: What doubt that nothing settles leads to: `"repair"` (the default) stops the
                run for a person, and `"raise"` gives the workflow `InDoubt`.
            fails_on: Exceptions that are a final no, such as a decline. The workflow gets them.
            retry_on: Exceptions that mean "not now", such as a rate limit. It is tried again.
            retries: The most further attempts. Only safe ones are ever made. By default 3, and in
                doubt as many as an `idempotent` key's life allows.
            timeout: The longest that one attempt may take, 60 seconds by default.
            retry_for: Retries for this long after the first attempt, in place of a count.
            backoff: The wait before the first retry, 1 second by default. It doubles each time, and
                holds no worker.
            max_backoff: The longest such wait: by default a minute with `retry_for` or in doubt.
            ignore: Parameters, such as a client, that are neither stored nor matched in a replay.
            locks: Names of resources that each call needs to itself, or a function of the arguments
                that gives them. Wrap a name in `Shared` to let readers overlap.
            rate: The most attempts in a window of time, on all workers together.
            once: Gives, from the arguments, the name of a business fact. A later call with that
                name, in any run, gets the first call's result and makes no attempt.
            approval: Has a person approve each call's arguments first. A denial raises `Denied` in
                the workflow.

        Returns:
            A function with the same parameters, which only workflow code may await.

        Raises:
            Invalid: An option is malformed, `check` takes other arguments, or the function is
                annotated to return what cannot be stored.
            Conflict: Another function has the name.
        """
        return self._call_decorator(function, name, kind=CallKind.EFFECT, **_effect(**options))

    @overload
    def operation(self, job: type[_Job[P, T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def operation(
        self, /, *, name: str | None = None, every: Duration = 10, **options: Unpack[EffectOptions]
    ) -> OperationDecorator: ...
    def operation(
        self,
        job: Any = None,
        /,
        *,
        name: str | None = None,
        every: Duration = 10,
        **options: Unpack[EffectOptions],
    ) -> Any:
        """Marks a class for long work that is done elsewhere. A workflow awaits it as a function.

        `submit` is an effect that returns a receipt, and a method `check` serves as its check.
        `observe(receipt)` is called until its `Observation` is a verdict, and `cancel(receipt)`
        before it once the job is to stop.

        Args:
            job: The class, which is instantiated with no arguments. Leave it out to give options.
            name: What the journal calls it, by default the class's name.
            every: The time between two observations. The run holds no worker meanwhile.
            **options: Those of `effect`, which apply to `submit`.

        Returns:
            A function with the parameters of `submit`, which gives the job's result or raises
            `CallFailed`.

        Raises:
            Invalid: One of the three methods is missing, or an option is malformed.
            Conflict: Another function has the name.
        """
        from casework.engine.definitions.operations import OperationDefinition

        site = Site(sys._getframe(1))

        def decorate(cls: Any) -> Callable[..., Any]:
            for method in ("submit", "observe", "cancel"):
                if not (isinstance(cls, type) and callable(getattr(cls, method, None))):
                    raise Invalid(f"an operation is a class with a method {method}")
            instance = cls()
            given: Any = {"check": getattr(instance, "check", None), **options}
            definition = OperationDefinition(
                _name(cls, name),
                instance.submit,
                site.nearby,
                CallKind.OPERATION,
                observe=instance.observe,
                cancel=instance.cancel,
                every=from_duration(every, "every", allow_zero=False),
                site=site,
                **_effect(**given),
            )
            self._registry.add_call(definition)
            call = wrap(definition)
            call.__name__ = call.__qualname__ = cls.__name__
            return call

        return decorate if job is None else decorate(job)

    @overload
    def workflow(self, function: Workflow, /) -> Workflow: ...
    @overload
    def workflow(
        self,
        /,
        *,
        name: str | None = None,
        case: CaseOf | None = None,
        trust_task: str | None = None,
        version: int | str | None = None,
        concurrency: int | None = None,
    ) -> Callable[[Workflow], Workflow]: ...
    def workflow(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        case: CaseOf | None = None,
        trust_task: str | None = None,
        version: int | str | None = None,
        concurrency: int | None = None,
    ) -> Any:
        """Marks an `async def` that takes `ctx` and at most one input, and can be replayed.

        It only decides. All that looks at the world or changes it goes into a step or an effect,
        and the time and chance come from `ctx`.

        Args:
            function: The workflow. Leave it out to give options.
            name: What runs know it by, by default the function's name.
            case: Maps the input to `(kind, keys)`. Each new run opens or joins that case.
            trust_task: The type of the Trust Task documents that start it.
            version: Its runs go only to workers that have this version.
            concurrency: The most runs of one tenant that are at work at once, on all workers
                together.

        Returns:
            The same function, to pass to `app.start` or `ctx.child`.

        Raises:
            Invalid: An option is malformed, or the function is not an `async def` with those
                parameters.
            Conflict: Another function has the name.
        """
        if case is not None and not callable(case):
            raise Invalid("case must be a function from the input to (kind, keys)")
        site = Site(sys._getframe(1))
        options: dict[str, Any] = {
            "trust_task": check_optional_name(trust_task, "trust_task"),
            "version": check_version(version),
            "concurrency": None
            if concurrency is None
            else check_count(concurrency, "concurrency", 1, 10**6),
        }

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            self._registry.add_workflow(
                WorkflowDefinition(
                    _name(function, name), function, site.nearby, case, site=site, **options
                )
            )
            return function

        return decorate if function is None else decorate(function)

    def include(self, router: "Decorators") -> None:
        """Registers a router's functions, also those that it is given later.

        Args:
            router: The `Router`. Including it again changes nothing.

        Raises:
            Invalid: It is no router.
            Conflict: Another function has the name of one of them.
        """
        feed = getattr(getattr(router, "_registry", None), "feed", None)
        if feed is None:
            raise Invalid(f"include takes a casework.Router, not {type(router).__name__}")
        feed(self._registry)

    def _call_decorator(
        self,
        function: Callable[..., Any] | None,
        name: str | None,
        cls: type[CallDefinition] = CallDefinition,
        **options: Any,
    ) -> Any:
        site = Site(sys._getframe(2))

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            definition = cls(_name(function, name), function, site.nearby, site=site, **options)
            self._registry.add_call(definition)
            return wrap(definition)

        return decorate if function is None else decorate(function)


def _effect(
    *,
    check: Check | None = None,
    settle: Duration = 30,
    idempotent: bool | Duration | Literal["always"] = False,
    on_doubt: Literal["repair", "raise"] = "repair",
    fails_on: Exceptions = (),
    retry_on: Exceptions = (),
    retries: int | None = None,
    retry_for: Duration | None = None,
    backoff: Duration = 1,
    max_backoff: Duration | None = None,
    timeout: Duration = 60,
    ignore: str | Iterable[str] = (),
    locks: Locks = (),
    approval: Approval | None = None,
    rate: Rate | None = None,
    once: Callable[..., str] | None = None,
) -> dict[str, Any]:
    if check is not None and not callable(check):
        raise Invalid("check must be a function that takes the effect's arguments")
    if timeout is None:
        raise Invalid("an effect needs a timeout: it bounds how late a request can land")
    if isinstance(idempotent, bool):
        idempotent_for = _USUAL_KEY_LIFE if idempotent else 0
    elif isinstance(idempotent, str):
        check_choice(idempotent, ("always",), "idempotent")
        idempotent_for = LONGEST
    else:
        idempotent_for = from_duration(idempotent, "idempotent")
    return {
        "check": check,
        "settle": from_duration(settle, "settle"),
        "idempotent_for": idempotent_for,
        "raise_on_doubt": check_choice(on_doubt, ("repair", "raise"), "on_doubt") == "raise",
        "fails_on": exception_classes(fails_on, "fails_on"),
        "retry_on": exception_classes(retry_on, "retry_on"),
        "locks": locks,
        "approval": approval,
        "rate": rate,
        "once": once,
        **_retrying(retries, 3, retry_for, backoff, max_backoff),
        **_common(timeout, ignore),
    }


def _retrying(
    retries: int | None,
    usual: int,
    retry_for: Duration | None,
    backoff: Duration,
    max_backoff: Duration | None,
) -> dict[str, Any]:
    default = usual if retry_for is None else _MAX_RETRIES
    return {
        "retries": default if retries is None else check_count(retries, "retries", 0, _MAX_RETRIES),
        "retries_given": retries is not None,
        "retry_for": None if retry_for is None else from_duration(retry_for, "retry_for"),
        "backoff": from_duration(backoff, "backoff"),
        "max_backoff": None if max_backoff is None else from_duration(max_backoff, "max_backoff"),
    }


def _common(timeout: Duration | None, ignore: str | Iterable[str]) -> dict[str, Any]:
    return {
        "timeout": None if timeout is None else from_duration(timeout, "timeout", allow_zero=False),
        "ignore": frozenset(check_names(ignore, "ignore")),
    }


def _name(function: Callable[..., Any], name: str | None) -> str:
    if not callable(function):
        raise Invalid("the decorator takes a function; options such as name= go by keyword")
    if name is None and not hasattr(function, "__name__"):
        raise Invalid(f"a {type(function).__name__} has no name of its own: give it one with name=")
    return check_name(function.__name__ if name is None else name, "the name")
