"""An app that pays once it is told to, for tests that copy its store."""

import sqlite3
from contextlib import closing

from casework import App, Landed, NotLanded, current_call

from support import Clock, reaches


class Billing:
    """The bank and the clock outlive each app, as the outside world does."""

    def __init__(self):
        self.clock, self.paid = Clock(), []

    def app(self, db):
        app = App(db, clock=self.clock)

        async def find():
            return Landed("found") if current_call().key in self.paid else NotLanded()

        @app.effect(check=find, settle=0)
        async def pay() -> str:
            self.paid.append(current_call().key)
            return "paid"

        @app.workflow
        async def settle(ctx) -> str:
            return await pay()

        return app

    async def start(self, db):
        async with self.app(db) as app:
            return await app.start("settle")

    async def finish(self, db, run):
        """Shows too that the store is not taken for a copy."""
        async with self.app(db) as app, app.worker():
            await reaches(app, run, "completed")
            assert await app.db.copy_status() is None

    async def finds_a_copy(self, db, run, reason):
        """The original has paid, so a worker waits for an answer and then finds that payment."""
        before = list(self.paid)
        async with self.app(db) as app:
            assert reason in (await app.db.copy_status()).reason
            async with app.worker():
                await reaches(app, run, "paused", "this store is a copy")
                assert await app.db.resume_copies(by="ann") == 1
                assert await app.runs.result(run.id) == "found"
            assert await app.db.copy_status() is None
        assert self.paid == before


def copy_with_sqlite(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)
