"""The queue of a graph's run, named after the handlers that the graph needs.

A worker serves only the queues whose handlers it has, so it takes no run that it cannot finish.
"""

from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

from casework import codec
from casework.db import Transaction
from casework.engine.definitions.registry import Registry
from casework.engine.definitions.workflows import WorkflowDefinition

_PREFIX = "graph:"


class Needs(NamedTuple):
    tasks: list[str]
    workflows: list[str]

    @classmethod
    def of_all(cls, several: Iterable["Needs"]) -> "Needs":
        listed = list(several)
        return cls(
            sorted({name for each in listed for name in each.tasks}),
            sorted({name for each in listed for name in each.workflows}),
        )

    @property
    def queue(self) -> str:
        return _PREFIX + sha256(codec.dump(self)).hexdigest()[:24]

    def unmet(self, registry: Registry) -> list[str]:
        return [
            *(name for name in self.tasks if name not in registry.calls),
            *(name for name in self.workflows if not registry.has(name)),
        ]

    def announce(self, tx: Transaction, tenant: str) -> None:
        """Commits with each run that enters the queue, for workers elsewhere to find."""
        tx.execute(
            "INSERT INTO graph_queues (tenant, queue, needs) VALUES (?, ?, ?)"
            " ON CONFLICT DO NOTHING",
            *(tenant, self.queue, codec.dump(self).decode()),
        )

    def serve(self, registry: Registry, interpreter: WorkflowDefinition) -> None:
        """Has the registry's workers take runs from the queue, if it has all the handlers."""
        if self.queue not in registry.workflows and not self.unmet(registry):
            registry.serve(self.queue, interpreter)
