"""A tool's task: what its approver sees, and what the model hears of a denial."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Unpack

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from casework import codec
from casework.codec import judging, patching
from casework.db import Transaction
from casework.errors import Denied, Invalid
from casework.integrations.agents.messages import Line
from casework.names import storable
from casework.tasks import amending
from casework.tasks.drafts import Draft, TaskOptions
from casework.tasks.records import Decision

REFUSALS = "This call was denied.", "Nobody approved this call in time."

_LATEST_LINES = 40
_LONGEST_TEXT = 4000
_MOST_MEMORIES = 200


class Changes(dict[str, Any]):
    """The arguments that an approver has changed, in their types."""


class ToolApproval(Draft):
    """It is known by the arguments as JSON, and shows them with their types where it can.

    Given the tool's `function` and its `validated` arguments, an amendment patches those.
    """

    def __init__(
        self,
        summary: str,
        as_json: dict[str, Any],
        function: Callable[..., Any] | None,
        validated: Mapping[str, Any],
        **options: Unpack[TaskOptions],
    ) -> None:
        super().__init__(summary, as_json, **options)
        self._function, self._validated, self._content["arguments"] = function, validated, True
        typed = dict(as_json)
        for name, value in validated.items() if function else ():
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
        for name in self._changed(tree) if self._function else ():
            shape, what = self._shape(name), f"the argument {name}"
            tree[name] = judging.judge(self.tree.get(name), tree[name], shape, self.classes, what)
        return {**verdict, "amendment": tree}

    def amended(self, tree: Any) -> dict[str, Any]:
        if self._function is None:
            return dict(super().amended(tree))
        shapes = {name: self._shape(name) for name in self._changed(tree)}
        return Changes(
            (name, codec.rebuild(tree[name], shape, self.classes, name, loose=False))
            for name, shape in shapes.items()
        )

    def _changed(self, tree: dict[str, Any]) -> list[str]:
        kept = {name for name, old in self.tree.items() if patching.same(old, tree.get(name))}
        return [name for name in tree if name not in kept]

    def _shape(self, name: str) -> codec.Shape:
        if name not in self._validated or self._function is None:
            raise Invalid(f"the amendment names {name!r:.80}, which is no argument of the call")
        annotation = codec.hint(self._function, name).annotation
        parameter = inspect.signature(self._function).parameters.get(name)
        if parameter and isinstance(parameter.default, FieldInfo):
            annotation = Annotated[annotation, parameter.default]
        return codec.Shape(annotation)


def refusal(decided: Denied | Decision[Any]) -> Denied:
    """Its text is for the model, which talks to the customer: it says neither who nor why."""
    text = REFUSALS[bool(decided.expired)]
    details = {name: getattr(decided, name, None) for name in ("task_id", "by", "reason", "limit")}
    return Denied(text, expired=decided.expired, **details)


def evidence(
    tx: Transaction, tenant: str, run_id: str, lines: Iterable[Line], given: Any
) -> dict[str, Any]:
    """Memories go by id, so that erasing one leaves no copy here."""
    said = [line for line in lines if line["role"] in ("user", "assistant", "tool")]
    earlier, latest = said[:-_LATEST_LINES], said[-_LATEST_LINES:]
    read = tx.all(
        "SELECT DISTINCT r.id, r.version FROM memory_readers r JOIN memory_versions v"
        " ON v.tenant = r.tenant AND v.id = r.id AND v.version = r.version"
        " WHERE r.tenant = ? AND r.run_id = ? AND v.untrusted = 1 ORDER BY r.id, r.version LIMIT ?",
        *(tenant, run_id, _MOST_MEMORIES),
    )
    found = {
        "conversation": [_shown(line) for line in latest],
        "earlier_messages": len(earlier),
        "earlier_tools": sorted({str(line["name"]) for line in earlier if line["role"] == "tool"}),
        "untrusted_memories": [{"id": each, "version": version} for each, version in read],
        "details": given,
    }
    return {name: value for name, value in found.items() if value}


def _shown(line: Line) -> Line:
    calls = [f"{each['name']}({each['arguments']})" for each in line.get("tool_calls", ())]
    shown = {"text": clipped(line["text"]), "calls": list(map(clipped, calls))}
    return {"from": line.get("name") or line["role"]} | {k: v for k, v in shown.items() if v}


def clipped(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return storable(text if more <= 0 else f"{text[:_LONGEST_TEXT]}... ({more:,} more characters)")
