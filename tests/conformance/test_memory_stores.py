"""The kit catches faults in versions, cascades and holds."""

import pytest

from casework.erasure.plans import Plan
from casework.memory import lineage, rows

from support.broken_stores import Store, catches, each_of

pytestmark = pytest.mark.slow


def versions_are_not_unique(store):
    store.without_primary_key("memory_versions")
    store.without_named_locks()


def cascades_take_no_lock(store):
    store.patch(lineage, "lock", rows.head_of)


def holds_take_no_lock(store):
    store.patch(rows, "lock_heads", rows.heads)


def holds_are_ignored(store):
    store.patch(Plan, "_refuse_if_held", lambda *_: None)


CAUGHT = [
    (
        "memory.racing_writes_number_their_versions_without_gaps",
        versions_are_not_unique,
        "the versions",
    ),
    (
        "memory.a_write_that_races_a_cascade_is_refused_or_erased",
        cascades_take_no_lock,
        "survivors",
    ),
    ("memory.a_hold_or_a_cascade_loses_the_race", holds_take_no_lock, "both won"),
    ("memory.a_hold_blocks_every_way_of_erasing", holds_are_ignored, "expected OnHold"),
]


@each_of(*CAUGHT)
async def test_the_kit_catches_broken_memory(postgres_db, monkeypatch, check, fault, said):
    await catches(Store(postgres_db, monkeypatch.setattr), check, fault, said)
