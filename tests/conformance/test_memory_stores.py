"""Each store here is broken on purpose. They are PostgreSQL, where writers really overlap."""

import pytest

from casework.db.postgres import PostgresTransaction
from casework.erasure.plans import Plan
from casework.memory import lineage, rows
from casework.testing import conformance

from support import sql

pytestmark = pytest.mark.slow


def versions_are_not_unique(url, patch):
    sql(url, "ALTER TABLE memory_versions DROP CONSTRAINT memory_versions_pkey")
    patch(PostgresTransaction, "lock_names", lambda *_: None)


def cascades_take_no_lock(url, patch):
    patch(lineage, "lock", rows.head_of)


def holds_take_no_lock(url, patch):
    patch(rows, "lock_heads", rows.heads)


def holds_are_ignored(url, patch):
    patch(Plan, "_refuse_if_held", lambda *_: None)


# The check, the fault, and what the check must say: failing for another reason would not count.
CAUGHT = [
    ("racing_writes_number_their_versions_without_gaps", versions_are_not_unique, "the versions"),
    ("a_write_that_races_a_cascade_is_refused_or_erased", cascades_take_no_lock, "survivors"),
    ("a_hold_or_a_cascade_loses_the_race", holds_take_no_lock, "both won"),
    ("a_hold_blocks_every_way_of_erasing", holds_are_ignored, "expected OnHold"),
]


@pytest.mark.parametrize(("check", "fault", "said"), CAUGHT, ids=[each[0] for each in CAUGHT])
async def test_the_kit_catches_a_broken_memory_store(postgres_db, monkeypatch, check, fault, said):
    only = [f"memory.{check}"]
    sound = await conformance.run(postgres_db, only=only)
    assert sound, sound
    fault(postgres_db, monkeypatch.setattr)
    [failure] = (await conformance.run(postgres_db, only=only)).failures
    assert said in failure.problem
