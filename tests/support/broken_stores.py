"""Stores that are broken on purpose. They are PostgreSQL, where writers really overlap."""

import re

import pytest

from casework.db.postgres import PostgresTransaction
from casework.testing import conformance

from support import sql

CHANCES = 20


class Store:
    """What a fault gets, to break the database at `url` or the way to it."""

    def __init__(self, url, patch):
        self.url, self.patch = url, patch

    def rewrite(self, pattern, replacement):
        execute = PostgresTransaction._execute

        def rewritten(tx, statement, values):
            execute(tx, re.sub(pattern, replacement, statement), values)

        self.patch(PostgresTransaction, "_execute", rewritten)

    def without_row_locks(self, table):
        self.rewrite(rf"(FROM {table} .*)FOR UPDATE( SKIP LOCKED)?", r"\1")

    def without_named_locks(self):
        self.patch(PostgresTransaction, "lock_names", lambda *_: None)

    def without_primary_key(self, table):
        sql(self.url, f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey")


def each_of(*caught):
    """Runs a test for each check, with a fault and a pattern for what the check must say of it."""
    return pytest.mark.parametrize(
        ("check", "fault", "said"), caught, ids=[check for check, _, _ in caught]
    )


async def catches(store, check, fault, said):
    """The check passes the sound store at once, and gives the right reason for failing it broken.

    A broken store can be lucky in a race, or go wrong in another way first. Neither counts, so it
    gets more runs, each in new tenants.
    """
    sound = await conformance.run(store.url, only=[check])
    assert sound, sound
    fault(store)
    seen = []
    for _ in range(CHANCES):
        [result] = (await conformance.run(store.url, only=[check], timeout=20)).results
        if result.problem and re.search(said, result.problem):
            return
        seen.append(result.problem)
    pytest.fail(f"{check} never said {said!r}, but: {seen}")
