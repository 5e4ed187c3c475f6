"""The approval of a tool call, whose amendment patches the arguments as they were validated."""

import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Unpack

from pydantic.fields import FieldInfo
from pydantic_ai import RunContext, ToolApproved, ToolDenied
from pydantic_core import to_jsonable_python

from casework import codec
from casework.codec import judging, patching
from casework.errors import Invalid
from casework.tasks import amending
from casework.tasks.drafts import Draft, TaskOptions
from casework.tasks.records import Decision


class Changes(dict[str, Any]):
    """The arguments that an approver has changed, in their types."""


@dataclass
class ValidatedCall:
    arguments: dict[str, Any] = field(default_factory=dict)
    tool: Any = None
    #: `None` for a tool that is no function of the agent's, such as an MCP server's.
    function: Any = None
    changes: Changes = field(default_factory=Changes)

    def shape(self, name: str) -> codec.Shape:
        if name not in self.arguments:
            raise Invalid(f"the amendment names {name!r:.80}, which is no argument of the call")
        annotation = codec.hint(self.function, name).annotation
        parameter = inspect.signature(self.function).parameters.get(name)
        if parameter and isinstance(parameter.default, FieldInfo):
            annotation = Annotated[annotation, parameter.default]
        return codec.Shape(annotation)

    async def amended(self, ctx: RunContext[Any], arguments: dict[str, Any]) -> dict[str, Any]:
        """The tool's `args_validator` has seen only what the model sent, so it is asked again."""
        arguments = arguments | self.changes
        if check := getattr(self.tool, "args_validator_func", None):
            answer = check(ctx, **arguments)
            if inspect.isawaitable(answer):
                await answer
        return arguments


class ToolApproval(Draft):
    """It is known by the arguments as JSON, and shows them with their types where it can."""

    def __init__(
        self,
        summary: str,
        as_json: dict[str, Any],
        call: ValidatedCall,
        **options: Unpack[TaskOptions],
    ) -> None:
        super().__init__(summary, as_json, **options)
        self._call, self._content["arguments"] = call, True
        typed = dict(as_json)
        for name, value in call.arguments.items() if call.function else ():
            shown = to_jsonable_python(value, serialize_unknown=True, bytes_mode="base64")
            if name in as_json and shown == as_json[name]:  # else a later hook has changed it
                with suppress(Invalid):
                    typed[name] = codec.Snapshot(value, name).copy()
        snapshot = codec.Snapshot(typed, "the proposal")
        self.tree, self.classes = snapshot.tree, snapshot.classes

    def judge(self, verdict: dict[str, Any]) -> dict[str, Any]:
        if "amendment" not in verdict:
            return verdict
        given = amending.with_other_arguments(self.tree, verdict["amendment"])
        tree = super().judge({"amendment": given})["amendment"]
        for name in self._changed(tree) if self._call.function else ():
            shape, what = self._call.shape(name), f"the argument {name}"
            tree[name] = judging.judge(self.tree.get(name), tree[name], shape, self.classes, what)
        return {**verdict, "amendment": tree}

    def amended(self, tree: Any) -> dict[str, Any]:
        if self._call.function is None:
            return dict(super().amended(tree))
        shapes = {name: self._call.shape(name) for name in self._changed(tree)}
        return Changes(
            (name, codec.rebuild(tree[name], shape, self.classes, name, loose=False))
            for name, shape in shapes.items()
        )

    def _changed(self, tree: dict[str, Any]) -> list[str]:
        kept = {name for name, old in self.tree.items() if patching.same(old, tree.get(name))}
        return [name for name in tree if name not in kept]


def answer(
    decision: Decision[Any], proposal: dict[str, Any], sent: dict[str, Any]
) -> ToolApproved | ToolDenied:
    if decision.expired:
        return ToolDenied("Nobody approved this call in time.")
    if not decision.approved:
        return ToolDenied(f"{decision.by} denied this call: {decision.reason or 'no reason given'}")
    if not decision.amended or isinstance(decision.proposal, Changes):
        return ToolApproved()
    # With no function to judge by, and in format 1, it is validated as if the model had sent it.
    arguments = {
        name: sent[name] if name in sent and value == proposal.get(name) else value
        for name, value in decision.proposal.items()
    }
    return ToolApproved(override_args=arguments)
