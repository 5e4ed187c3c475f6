"""All that `ctx` works with, which is most of casework.

A program that only defines or starts workflows needs none of it. It is imported before any
workflow code runs, so that no import falls inside that code.
"""

from collections.abc import Awaitable
from typing import Protocol, TypeVar

import pydantic.main  # noqa: F401  (the codec would import it at its first need)

from casework import subjects
from casework.cases.deadlines.service import Deadlines, check_deadline
from casework.engine.calls import update
from casework.engine.calls.child import ChildRequest, GraphRequest, restarting
from casework.engine.calls.data import DataRequest
from casework.engine.calls.deadline import DeadlineRequest
from casework.engine.calls.function import FunctionRequest
from casework.engine.calls.task import AskRequest
from casework.engine.calls.timer import TimerRequest
from casework.engine.calls.wait import WaitRequest
from casework.engine.core.instance import WorkflowInstance
from casework.erasure.memories import Memories
from casework.erasure.service import RunCases
from casework.errors import Invalid
from casework.events.service import Events
from casework.runs.history import RECORD
from casework.runs.limits import check_limits
from casework.runs.starting import add_subject
from casework.session import Operation
from casework.tasks.drafts import Draft
from casework.tasks.service import Tasks

__all__ = [
    "RECORD",
    "AskRequest",
    "ChildRequest",
    "DataRequest",
    "DeadlineRequest",
    "Deadlines",
    "Draft",
    "Events",
    "FunctionRequest",
    "GraphRequest",
    "Journaled",
    "Operation",
    "RunCases",
    "RunMemories",
    "Tasks",
    "TimerRequest",
    "WaitRequest",
    "add_subject",
    "check_deadline",
    "check_limits",
    "restarting",
    "subjects",
    "update",
]

T = TypeVar("T")


class _Context(Protocol):
    _run: WorkflowInstance

    @property
    def _instance(self) -> WorkflowInstance: ...
    def patched(self, name: str) -> bool: ...


class Journaled:
    """The session of a run: reads and writes alike commit with their record."""

    def __init__(self, context: _Context) -> None:
        self._context = context

    def read(self, operation: Operation[T]) -> Awaitable[T]:
        return self._context._instance.call(DataRequest(operation.as_read()))

    def write(self, operation: Operation[T]) -> Awaitable[T]:
        if operation.at is not None:
            raise Invalid(f"ctx.{operation.name} takes no at=: a workflow cannot backdate a write")
        return self._context._instance.call(DataRequest(operation))


class RunMemories(Memories):
    def __init__(self, context: _Context) -> None:
        registry = context._run.registry
        super().__init__(Journaled(context), registry.embed, registry.language)
        self._context = context

    async def _mark(self, subject: str) -> None:
        if self._context.patched("casework.memory.mark"):  # format 1 made no such call
            await super()._mark(subject)
