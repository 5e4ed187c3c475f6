"""All that the adapters use of the engine."""

import copy
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from decimal import Decimal
from typing import Any, TypeVar, cast

from casework import codec
from casework.api import decorators
from casework.api.wrappers import noticed_effects
from casework.clock import SECOND, Duration
from casework.db import Transaction
from casework.engine.calls.data import DataRequest
from casework.engine.calls.function import FunctionRequest
from casework.engine.calls.task import AskRequest
from casework.engine.context import Context
from casework.engine.core.instance import WorkflowInstance
from casework.engine.core.requests import labelled
from casework.engine.definitions.functions import CallDefinition
from casework.engine.definitions.transport import lost_reply
from casework.engine.guard.watch import refuse_drawn
from casework.engine.loop.event_loop import INLINE, running_run_loop
from casework.engine.worker.current import CurrentCall, current, intercept
from casework.errors import Invalid
from casework.journal.records import CallKind, Cause
from casework.session import Operation, Scope
from casework.tasks.drafts import Draft, Grounds
from casework.tasks.records import Decision

__all__ = [
    "INLINE",
    "CallDefinition",
    "CurrentCall",
    "WorkflowInstance",
    "intercept",
    "labelled",
    "lost_reply",
    "noticed_effects",
    "refuse_drawn",
]

T = TypeVar("T")
Work = Callable[[], Awaitable[Any]]
#: For an error that time may cure, the seconds that the provider asked to wait. Else `None`.
RetryAfter = Callable[[BaseException], float | None]


class Paused(BaseException):
    """Ends a step whose run has just been paused. It starts again on resume, and uses no retry."""


@contextmanager
def setting(variable: ContextVar[T], value: T, default: T) -> Iterator[None]:
    """Not by a token: frameworks leave a block in another context than they entered it in."""
    outer = variable.get(default)
    variable.set(value)
    try:
        yield
    finally:
        variable.set(outer)


def in_workflow() -> bool:
    return running_run_loop() is not None


def this_run() -> WorkflowInstance:
    if (loop := running_run_loop()) is None:
        raise Invalid("a durable agent's turn works only in a workflow's own code")
    return cast(WorkflowInstance, loop.host)


def this_call() -> CurrentCall | None:
    return current.get()


def is_faked() -> bool:
    return bool(getattr(current.get(), "_is_fake", False))


def new_id() -> str:
    return str(Context(this_run()).uuid())


def adjust_spend(call: CurrentCall, amount: Decimal) -> None:
    call._adjust(amount)


def unrecorded_spend(call: CurrentCall) -> Decimal:
    return call._unrecorded


def effects_of(calls: Mapping[str, CallDefinition]) -> list[CallDefinition]:
    return [each for each in calls.values() if each.kind is not CallKind.STEP]


async def step(
    name: str, place: dict[str, Any], work: Work, retries: int, retry_after: RetryAfter
) -> Any:
    """A replay knows it by its name and `place`."""
    definition = _Step(name, _do, {}, CallKind.STEP, retries, SECOND, None, frozenset({"work"}))
    definition.retry_after = retry_after
    return await this_run().call(FunctionRequest(definition, definition.bind((place, work), {})))


async def _do(place: Any, work: Any) -> Any:
    return await work()


class _Step(CallDefinition):
    """Retries only what time may cure, and no sooner than the provider asked."""

    retry_after: RetryAfter
    _asked_to_wait: float | None = None

    def meaning(self, error: BaseException) -> Cause:
        if isinstance(error, Paused):
            return Cause.UNSENT
        self._asked_to_wait = self.retry_after(error)
        return Cause.REFUSED if self.retries and self._asked_to_wait is None else Cause.ERROR

    def delay(self, failures: int) -> int:
        return max(super().delay(failures), round((self._asked_to_wait or 0) * SECOND))


def effect_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return decorators._effect(**options)


def define_effect(
    name: str, function: Callable[..., Any], options: Mapping[str, Any]
) -> CallDefinition:
    return CallDefinition(name, function, {}, CallKind.EFFECT, **effect_options(options))


async def effect(definition: CallDefinition, args: Any, kwargs: Any, grounds: Grounds) -> Any:
    request = FunctionRequest(definition, definition.bind(args, kwargs))
    request.grounds = grounds
    return await this_run().call(request)


def approved_by(
    definition: CallDefinition, roles: tuple[str, ...], due: Duration | None
) -> CallDefinition:
    """With these in place of what its approval leaves open."""
    if (approval := definition.approval) is None:
        return definition
    made = copy.copy(definition)
    due = due if approval.due is None else approval.due
    made.approval = replace(approval, roles=approval.roles or roles, due=due)
    return made


def needs_approval(definition: CallDefinition, args: Any, kwargs: Any) -> bool:
    if definition.approval is None:
        return False
    when = definition.approval.when
    return bool(definition.consult(when, definition.bind(args, kwargs)) if callable(when) else when)


async def ask(draft: Draft) -> Decision[Any]:
    decision: Decision[Any] = await this_run().call(AskRequest(draft))
    return decision


async def write(name: str, work: Callable[[Transaction, Scope], None]) -> None:
    """Commits `work` together with its record, so it is done once."""
    await this_run().call(DataRequest(Operation(name, {}, codec.ANY, work)))
