"""How the app and its workers find graphs. This imports without the extra.

A run's queue stands for the handlers that its graph needs, so only workers that have them take it.
"""

from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from typing import Any, NamedTuple

from casework import codec
from casework.db import Database, Transaction
from casework.engine.registry import Registry
from casework.errors import Corrupt
from casework.extras import needs
from casework.names import check_name
from casework.runs.starting import Launch
from casework.session import Direct, Scope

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

    def serve(self, registry: Registry) -> None:
        if self.queue not in registry.workflows and not self.unmet(registry) and _has_extra():
            from casework.graphs.interpreter import DEFINITION

            registry.serve(self.queue, DEFINITION)


@cache
def _has_extra() -> bool:
    return all(map(find_spec, ("cel_expr_python", "jsonschema_rs", "yaml")))


async def serve_known(database: Database, registry: Registry) -> None:
    if not _has_extra():
        return
    sql = "SELECT DISTINCT queue, needs FROM graph_queues"
    for queue, stored in await database.read(lambda tx: tx.all(sql)):
        if queue not in registry.workflows:
            try:
                codec.typed(stored, Needs, f"the queue {queue}").serve(registry)
            except Corrupt:
                continue  # its runs say that no worker has them


def pin(tx: Transaction, scope: Scope, name: str) -> dict[str, Any] | None:
    """The active revision of a graph, as data that can be journaled. `None` if there is none."""
    sql = "SELECT 1 FROM graphs WHERE tenant = ? AND name = ? AND active IS NOT NULL"
    if tx.one(sql, scope.tenant, check_name(name, "the workflow's name")) is None:
        return None
    with needs("graphs", f"the graph {name}"):
        from casework.graphs import starting
    return vars(starting.chosen(tx, scope, name, None, None)[0])


def launch(registry: Registry, pinned: dict[str, Any], input: Any) -> Launch:
    """Needs no database, so workflow code may call it with what `pin` gave."""
    with needs("graphs", "starting a graph"):
        from casework.graphs.setups import Setup
    return Setup(**pinned).given(input).launch(registry)


async def by_name(session: Direct, registry: Registry, name: str, input: Any) -> Launch | None:
    pinned = await session.query(lambda tx, scope: pin(tx, scope, name))
    return launch(registry, pinned, input) if pinned else None
