"""Turns a task node and its incoming value into a call of its step, effect or operation."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from casework import codec
from casework.clock import from_duration
from casework.engine.calls.function import FunctionRequest
from casework.engine.definitions.functions import CallDefinition
from casework.errors import Invalid
from casework.graphs import trees
from casework.graphs.trees import Tree
from casework.runs.lock_names import Shared


class Handler:
    def __init__(self, definition: CallDefinition, spec: Mapping[str, Any]) -> None:
        self._definition, self._names = _overridden(definition, spec), _by_name(definition)

    def request(self, value: Tree, *, exact: bool) -> FunctionRequest:
        definition, names = self._definition, self._names
        if names is None:
            given = dict.fromkeys(list(definition.signature.parameters)[:1], value)
        elif (fields := trees.fields(trees.without_root(value) if exact else value)) is not None:
            given = fields
        else:
            raise Invalid(f"{definition.name} takes {', '.join(names)}: give it a map of them")
        fitted = {}
        for name, tree in given.items():
            shape, what = definition.shape(name), f"the argument {name} of {definition.name}"
            fitted[name] = shape.conform(trees.argument(tree, shape if exact else codec.ANY), what)
        arguments = (tuple(fitted.values()), {}) if names is None else ((), fitted)
        request = _Request(definition, definition.bind(*arguments))
        if any(definition.shape(name).classes for name in given):
            request.source = codec.digest(value)
        return request


class _Request(FunctionRequest):
    def payload(self) -> dict[str, Any]:
        return super().payload() | ({"given": self.source} if self.source else {})

    def was_recorded_as(self, made: dict[str, Any]) -> bool:
        """If so, it takes the recorded arguments: each attempt must send the same under its key."""
        if not super().was_recorded_as(made):
            return False
        if "arguments" not in made:  # those of a step may be too large to be kept
            return True
        definition = self.definition
        try:
            kept = {
                name: codec.decode(made["arguments"][name], definition.shape(name), self.name)
                for name in self.given.snapshots
            }
        except (KeyError, Invalid):  # the handler has changed
            return False
        bound = inspect.BoundArguments(definition.signature, self.given.values | kept)
        self.given = definition.bind(bound.args, bound.kwargs)
        self.arguments = self.given.trees
        return True


def _overridden(definition: CallDefinition, spec: Mapping[str, Any]) -> CallDefinition:
    if spec.keys().isdisjoint(("retries", "timeout", "locks")):
        return definition
    changed = copy.copy(definition)  # unlike `replace`, this keeps a test's mock
    changed.retries = int(spec.get("retries", definition.retries))
    changed.retries_given |= "retries" in spec
    if "timeout" in spec:
        changed.timeout = max(from_duration(spec["timeout"], "timeout"), 1)

    def locks(*args: Any, **kwargs: Any) -> list[str | Shared]:
        own: Any = definition.locks
        if callable(own):
            own = definition.consult(own, definition.bind(args, kwargs))
        more = (name if isinstance(name, str) else Shared(name["shared"]) for name in spec["locks"])
        return [*([own] if isinstance(own, str | Shared) else own), *more]

    if spec.get("locks"):
        changed.locks = locks
    return changed


def _by_name(definition: CallDefinition) -> list[str] | None:
    """The parameters to fill from a map, for a handler that one value cannot satisfy."""
    parameters = definition.signature.parameters.values()
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    required = [each.name for each in named if each.default is inspect.Parameter.empty]
    by_keyword = any(each.kind >= each.KEYWORD_ONLY for each in list(parameters)[:1])
    return required if len(required) > 1 or by_keyword else None
