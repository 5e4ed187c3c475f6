"""The input of a graph's run. It holds the graph itself, so a replay needs only the journal."""

from dataclasses import dataclass, field, replace
from typing import Any

from casework import codec
from casework.db import Transaction
from casework.engine.definitions.registry import Registry
from casework.engine.definitions.workflows import WorkflowDefinition
from casework.errors import Invalid
from casework.graphs import plans, schemas, trees, values
from casework.graphs.queues import Needs
from casework.graphs.trees import Tree
from casework.journal.rows import RunRow
from casework.runs.limits import Limits
from casework.runs.starting import Input, Launch


@dataclass(frozen=True)
class Setup:
    digest: str
    #: By digest: the graph's own content, and that of all that it pins.
    contents: dict[str, str]
    input: Tree = None
    config: dict[str, Any] = field(default_factory=dict)
    revision: int | None = None
    preset: str | None = None
    preset_generation: int | None = None
    #: For a run that continues another: that run's last state, and how many more passes to make.
    resume: dict[str, Tree] | None = None
    #: False for a run that began when edges dropped classes, and CEL took a `Decimal` as a double.
    exact: bool = True

    @classmethod
    def load(cls, stored: dict[str, Tree]) -> "Setup":
        config = codec.plain(stored["config"], "a run's configuration")
        return cls(**{"exact": False, **stored, "config": config})

    @property
    def plan(self) -> plans.Plan:
        return plans.plan_of(self.contents[self.digest])

    def given(self, input: Any) -> "Setup":
        """With its input, and defaults under its configuration. Raises `Invalid` for a misfit."""
        plan = self.plan
        input = trees.of(input, f"the input of {plan.name}")
        if misfit := schemas.misfit_of_tree(plan.document.get("input"), input):
            raise Invalid(f"the input of {plan.name} {misfit}")
        config, misfit = plan.configured(self.config)
        if misfit:
            raise Invalid(f"the configuration of {plan.name} {misfit}")
        return replace(self, input=input, config=config)

    def launch(
        self, registry: Registry, interpreter: WorkflowDefinition, limits: Limits | None = None
    ) -> Launch:
        name, needs = self.plan.name, needs_of(self.contents)
        needs.serve(registry, interpreter)

        def announce(tx: Transaction, row: RunRow) -> None:
            needs.announce(tx, row.tenant)

        # Without the graph, so that a key gives the same run after another revision is activated.
        identity = values.digest([trees.plain(self.input), self.resume and self.resume["passes"]])
        encoded = {"input": codec.Encoded(self.input), "resume": codec.Encoded(self.resume)}
        data = codec.store(vars(self) | encoded, None, f"the input of {name}, with its graph,")
        return Launch(name, needs.queue, Input(data, identity), limits, announce)


def needs_of(contents: dict[str, str]) -> Needs:
    return Needs.of_all(plans.plan_of(content).needs for content in contents.values())
