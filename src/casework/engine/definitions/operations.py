"""Operations: long work done elsewhere, which is submitted once and from then on only observed."""

import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Never, TypeVar

from casework import codec
from casework.clock import Duration
from casework.engine.definitions.functions import CallDefinition
from casework.journal.kinds import Seen

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Observation(Generic[T_co]):
    """What an operation's `observe` found. Make one with the methods below.

    Attributes:
        state: The name of the method that made it.
        result: The job's result, if it succeeded.
        reason: Why it did not.
        after: When to look again.
    """

    state: str
    result: T_co | None = None
    reason: str | None = None
    after: Duration | None = None

    @staticmethod
    def running(*, after: Duration | None = None) -> "Observation[Never]":
        """Says that the job is still at work.

        Args:
            after: When to look again, in place of the operation's `every`.

        Returns:
            An observation that is no verdict, so the job is observed again.
        """
        return Observation(Seen.RUNNING, after=after)

    @staticmethod
    def paused(*, after: Duration | None = None) -> "Observation[Never]":
        """Says that the job is on hold, and may go on.

        Args:
            after: When to look again, in place of the operation's `every`.

        Returns:
            An observation that is no verdict, so the job is observed again.
        """
        return Observation(Seen.PAUSED, after=after)

    @staticmethod
    def succeeded(result: T = None) -> "Observation[T]":  # type: ignore[assignment]
        """Says that the job is done.

        Args:
            result: Its result, which must fit the annotation of `observe`.

        Returns:
            A verdict, on which the workflow gets the result.
        """
        return Observation(Seen.SUCCEEDED, result)

    @staticmethod
    def failed(reason: str) -> "Observation[Never]":
        """Says that the job has failed for good.

        Args:
            reason: What went wrong, for the run's history.

        Returns:
            A verdict, on which the workflow gets `CallFailed`.
        """
        return Observation(Seen.FAILED, reason=reason)

    @staticmethod
    def retryable(reason: str) -> "Observation[Never]":
        """Says that the job is over and did nothing.

        Args:
            reason: What went wrong, for the run's history.

        Returns:
            A verdict, on which a new job is submitted under a new key, within `retries`.
        """
        return Observation(Seen.RETRYABLE, reason=reason)

    @staticmethod
    def cancelled() -> "Observation[Never]":
        """Says that the job was stopped.

        Returns:
            A verdict, on which the workflow gets `CallFailed`, unless it had asked for the stop.
        """
        return Observation(Seen.CANCELLED, reason="its job was cancelled")

    @staticmethod
    def unknown(reason: str) -> "Observation[Never]":
        """Says that nobody can tell what became of the job.

        Args:
            reason: What went wrong, for the run's history.

        Returns:
            A verdict, on which the run needs repair.
        """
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
