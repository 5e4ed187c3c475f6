"""The tasks for people that approval and input nodes open.

A gate's call is identified by its plain value and the people that the document names. Starters,
classes and schemas are left out of that identity, so that runs recorded without them still replay.
"""

from typing import Any

from casework import codec
from casework.codec import shapes
from casework.engine.core.instance import WorkflowInstance
from casework.errors import Invalid
from casework.graphs import schemas, trees
from casework.graphs.topology import Node
from casework.graphs.trees import Tree
from casework.tasks import amending
from casework.tasks.drafts import Draft


class _Gate(Draft):
    def amended(self, tree: Tree) -> Any:
        return codec.Encoded(tree)


class Question(_Gate):
    """Its answer is its decision's amendment."""

    def __init__(self, node: Node, summary: str, tree: Tree, **options: Any) -> None:
        super().__init__(summary, None, kind="input", evidence=codec.Encoded(tree), **options)
        self._content["answer"] = {"schema": node.spec["input"].get("schema", {})}
        self.shape = codec.ANY

    def judge(self, verdict: dict[str, Any]) -> dict[str, Any]:
        return verdict  # its schema was all there was to check


class Approval(_Gate):
    def __init__(
        self, node: Node, summary: str, tree: Tree, run: WorkflowInstance, **options: Any
    ) -> None:
        super().__init__(summary, trees.plain(tree), **options)
        self.amendable = node.spec["approval"].get("amendable", False)
        self.starters = [*filter(None, [run.started_by]), *run.ledger.earlier_starters]
        self.tree, self.classes = tree, _classes(tree, run)
        self._content["output"] = node.spec.get("output")

    def judge(self, verdict: dict[str, Any]) -> dict[str, Any]:
        if "amendment" in verdict and (lacking := {*amending.labels(self.tree)} - {*self.classes}):
            raise Invalid(f"the worker lacks the class {min(lacking)}, to check the amendment by")
        verdict = super().judge(verdict)
        # Again, since a task of format 1 does not hold the schema.
        tree = verdict.get("amendment", self.tree)
        misfit = schemas.misfit_of_tree(self._content["output"], tree)
        if misfit and verdict["approved"]:
            raise Invalid(f"the output {misfit}")
        return verdict


def _classes(tree: Tree, run: WorkflowInstance) -> dict[str, type]:
    """One that is defined inside a function is found by the annotation of a handler."""
    found = amending.loaded(tree)
    if lacking := {*amending.labels(tree)} - {*found}:
        named = (cls for each in run.registry.calls.values() for cls in each.returns.classes)
        known = {shapes.label(c): c for cls in named for c in (cls, *shapes.subclasses(cls))}
        found |= {name: known[name] for name in lacking if name in known}
    return found
