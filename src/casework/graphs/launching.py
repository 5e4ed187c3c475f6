"""How the app and its workers find graphs. It loads the `graphs` extra only once there is one."""

from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

from casework import codec
from casework.db import Database, Transaction
from casework.engine.definitions.registry import Registry
from casework.errors import Corrupt
from casework.extras import needs
from casework.graphs.queues import Needs
from casework.names import check_name
from casework.runs.starting import Launch
from casework.session import AppSession, Scope


@cache
def _has_extra() -> bool:
    return all(map(find_spec, ("cel_expr_python", "jsonschema_rs", "yaml")))


async def serve_known(database: Database, registry: Registry) -> None:
    if not _has_extra():
        return
    sql = "SELECT DISTINCT queue, needs FROM graph_queues"
    for queue, stored in await database.read(lambda tx: tx.all(sql)):
        if queue in registry.workflows:
            continue
        with suppress(Corrupt):  # its runs will report that no worker has them
            wanted = codec.typed(stored, Needs, f"the queue {queue}")
            if not wanted.unmet(registry):
                from casework.graphs.interpreter import INTERPRETER

                wanted.serve(registry, INTERPRETER)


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
        from casework.graphs.interpreter import INTERPRETER
        from casework.graphs.setups import Setup
    return Setup(**pinned).given(input).launch(registry, INTERPRETER)


async def by_name(session: AppSession, registry: Registry, name: str, input: Any) -> Launch | None:
    pinned = await session.query(lambda tx, scope: pin(tx, scope, name))
    return launch(registry, pinned, input) if pinned else None
