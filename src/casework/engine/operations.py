"""Operations: long work done elsewhere, which is submitted once and from then on only observed."""

import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Never, TypeVar

from casework import codec
from casework.clock import Duration
from casework.engine.definitions import CallDefinition
from casework.journal.entries import Seen

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Observation(Generic[T_co]):
    """What an operation's `observe` found. Make one with the methods below."""

    state: str
    result: T_co | None = None
    reason: str | None = None
    after: Duration | None = None

    @staticmethod
    def running(*, after: Duration | None = None) -> "Observation[Never]":
        """`after` says when to look again, in place of the operation's `every`."""
        return Observation(Seen.RUNNING, after=after)

    @staticmethod
    def paused(*, after: Duration | None = None) -> "Observation[Never]":
        return Observation(Seen.PAUSED, after=after)

    @staticmethod
    def succeeded(result: T = None) -> "Observation[T]":  # type: ignore[assignment]
        return Observation(Seen.SUCCEEDED, result)

    @staticmethod
    def failed(reason: str) -> "Observation[Never]":
        """The workflow gets `CallFailed`."""
        return Observation(Seen.FAILED, reason=reason)

    @staticmethod
    def retryable(reason: str) -> "Observation[Never]":
        """This job is over and did nothing, so a new one may be submitted, within `retries`."""
        return Observation(Seen.RETRYABLE, reason=reason)

    @staticmethod
    def cancelled() -> "Observation[Never]":
        return Observation(Seen.CANCELLED, reason="its job was cancelled")

    @staticmethod
    def unknown(reason: str) -> "Observation[Never]":
        """Nobody can tell what became of the job. The run needs repair."""
        return Observation(Seen.UNKNOWN, reason=reason)


@dataclass(kw_only=True)
class OperationDefinition(CallDefinition):
    """Its function is `submit`, so what that `returns` is the receipt."""

    observe: Callable[..., Any]
    cancel: Callable[..., Any]
    every: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._annotated = self.observe  # which a test may put something else in place of
        for result in typing.get_args(self._returned_by(self.observe))[:1]:
            self._refuse_unstorable(result)

    @cached_property
    def gives(self) -> codec.Shape:
        observation = codec.Shape.of(self._annotated, "return", self.nearby)
        if observation.problem:
            return observation
        return codec.Shape(next(iter(typing.get_args(observation.annotation)), Any))
