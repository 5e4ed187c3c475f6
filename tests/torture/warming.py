"""Imported by the process that workers are forked from, so that each starts with warm caches."""

import asyncio
import gc
import logging
import tempfile

import casework.db.postgres  # noqa: F401

from support import reaches
from torture import shop


async def _rehearse(db):
    async with shop.define(db, None, shop.Conditions()) as app:

        @app.effect
        def fail() -> str:
            raise ConnectionResetError

        @app.workflow
        async def rehearsal(ctx):
            await ctx.memory.remember("it likes tea", subject="nobody", purpose="sales")
            await fail()

        await app.graphs.deploy(shop.GRAPH)
        async with app.worker():
            await reaches(app, await app.start(rehearsal), "needs_repair")


with tempfile.TemporaryDirectory() as folder:
    logging.disable()
    asyncio.run(_rehearse(f"{folder}/casework.db"))
    logging.disable(logging.NOTSET)
gc.freeze()  # or each worker's first collection would copy all the memory that it shares
