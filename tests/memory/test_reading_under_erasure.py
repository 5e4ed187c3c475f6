"""On PostgreSQL an erasure can commit between any two statements of somebody else's."""

import asyncio
import itertools
from contextlib import suppress

import pytest

from casework import App, Forgotten
from casework.db.transaction import Transaction

from support import PATIENCE
from support.memories import note
from support.plans import watch_queries

pytestmark = pytest.mark.slow

HAS_A_LOCK = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
USES = {
    "get": lambda on, root: on.memory.get(root[0]),
    "recall": lambda on, root: on.memory.recall("ada"),
    "search": lambda on, root: on.memory.recall("ada", query="tea"),
    "derivatives": lambda on, root: on.memory.derivatives(root[0]),
    "derive": lambda on, root: note(on, derived_from=[root]),
}


@pytest.mark.parametrize("place", ["app", "step", "workflow"])
async def test_a_memory_that_is_erased_meanwhile_is_never_taken_for_damage(
    postgres_db, monkeypatch, place
):
    """The erasure comes after each read in turn. Where the reader has a lock, it would wait."""
    query, loop, plan = Transaction.all, asyncio.get_running_loop(), []

    def interrupted(tx, statement, *values):
        found = query(tx, statement, *values)
        is_read = "memor" in statement and "sweep_at <=" not in statement
        is_due = is_read and plan and (root := plan.pop(0))
        if is_due and not query(tx, HAS_A_LOCK):
            erasure = eraser.memory.forget(root.id, cascade=True)
            erased.append(asyncio.run_coroutine_threadsafe(erasure, loop).result(PATIENCE))
        return found

    async def use(on, name, root):
        with suppress(Forgotten):
            await USES[name](on, root)

    async with App(postgres_db) as app, App(postgres_db) as eraser, app.worker():

        @app.step
        async def step(name, root):
            await use(app, name, root)

        @app.workflow
        async def reader(ctx, given):
            await (step(*given) if place == "step" else use(ctx, *given))

        async def act(name, root):
            if place == "app":
                await use(app, name, root)
            else:
                await (await app.start(reader, (name, root))).result(PATIENCE)

        watch_queries(monkeypatch, interrupted)
        erased = []
        for name in USES:
            for reads in itertools.count():
                root = await note(app)
                await note(app, derived_from=[root])
                plan[:] = [*[None] * reads, root]
                await act(name, (root.id, root.version, root.digest))
                if plan:
                    break
            plan.clear()
            assert reads > 1
    assert erased
