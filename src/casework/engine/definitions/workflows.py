"""What `@app.workflow` records about a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from casework import codec
from casework.engine.definitions.functions import OWNERS, Definition
from casework.engine.guard import scan
from casework.errors import Invalid
from casework.names import Keys, check_keys, check_name, queue_of

if TYPE_CHECKING:
    from casework.cases.store import CaseSpec
    from casework.runs.limits import Limits
    from casework.runs.starting import Input, Launch

CaseOf = Callable[[Any], tuple[str, Keys]]

_EMPTY = inspect.Parameter.empty


@dataclass
class WorkflowDefinition(Definition):
    case: CaseOf | None
    trust_task: str | None = None
    version: str | None = None
    concurrency: int | None = None
    parameter: inspect.Parameter | None = field(init=False)
    _watched: bool | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        parameters = list(self.signature.parameters.values())
        positional = all(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
        innermost = inspect.unwrap(self.function, stop=inspect.iscoroutinefunction)
        if not inspect.iscoroutinefunction(innermost):
            raise Invalid(f"the workflow {self.name} must be an `async def`")
        names = list(self.signature.parameters)
        if names and (names[0] in OWNERS or names[1:2] == ["ctx"]):
            raise Invalid(
                f"the workflow {self.name} must take `ctx` first, and a run has no instance to be"
                f" its `{names[0]}`: register an instance's method, app.workflow(instance.method)"
            )
        if not positional or not 1 <= len(parameters) <= 2:
            raise Invalid(f"the workflow {self.name} must take `ctx` and at most one input")
        self.parameter = parameters[1] if len(parameters) == 2 else None
        super().__post_init__()

    @cached_property
    def queue(self) -> str:
        return queue_of(self.name, self.version)

    def must_be_watched(self, context: type) -> bool:
        """Reads its code, and raises `CannotReplay` if that is sure to go wrong."""
        if self._watched is None:
            self._watched = scan.must_be_watched(self.function, context, self.package)
        return self._watched

    def launch(self, value: Any, limits: Limits | None = None) -> Launch:
        from casework.runs.starting import Launch

        if self.is_wrapped:
            raise self.skips_decorator()
        return Launch(self.name, self.queue, self.prepare(value), limits)

    @property
    def is_wrapped(self) -> bool:
        return self.site is not None and self.site.wrapper_of(self.function) is not None

    def skips_decorator(self) -> Invalid:
        return Invalid(
            f"the workflow {self.name} has a decorator above @app.workflow, which its runs would"
            " skip: put @app.workflow on top"
        )

    def prepare(self, value: Any) -> Input:
        from casework.runs.starting import Input

        what = f"the input of {self.name}"
        if self.parameter is None and value is not None:
            raise Invalid(f"the workflow {self.name} takes no input")
        if self.parameter is None or (value is None and self.parameter.default is not _EMPTY):
            stored = Input.of(None, codec.ANY, what)
            value = self.parameter and self.parameter.default
        else:
            shape = self.shape(self.parameter.name)
            given, value = value, shape.conform(value, what)
            stored = Input.of(value, shape, what, given)
        return stored._replace(case_spec=self._case_spec(self.case(value))) if self.case else stored

    def _case_spec(self, answer: Any) -> CaseSpec:
        from casework.cases.store import CaseSpec

        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise Invalid(f"case= of the workflow {self.name} must return (kind, keys)")
        return CaseSpec(check_name(answer[0], "the case's kind"), check_keys(answer[1]))

    def arguments(self, tree: Any) -> tuple[Any, ...]:
        if self.parameter is None or (tree is None and self.parameter.default is not _EMPTY):
            return ()
        return (codec.decode(tree, self.shape(self.parameter.name), "the run's input"),)
