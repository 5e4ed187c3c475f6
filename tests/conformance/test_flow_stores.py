"""The kit catches faults in exclusive names, slots and retries."""

import pytest

from casework.journal import rows
from casework.runs import exclusives

from support.broken_stores import Store, catches, each_of

pytestmark = pytest.mark.slow


def runs_take_no_lock(store):
    get = rows.get
    store.patch(rows, "get", lambda tx, tenant, run_id, lock="": get(tx, tenant, run_id))


def holders_are_not_read_again(store):
    def lock_claimants(tx, tenant, name):
        found = [rows.lock(tx, tenant, each) for each in exclusives.claimants(tx, tenant, name)]
        return [row for row in found if not row.is_final]

    store.patch(exclusives, "lock_claimants", lock_claimants)


CAUGHT = [
    ("flow.one_of_racing_starts_gets_a_name", Store.without_named_locks, "runs with one name"),
    (
        "flow.racing_replacements_leave_one_run",
        Store.without_named_locks,
        "live runs with one name",
    ),
    ("flow.racing_workers_keep_within_the_slots", Store.without_named_locks, "at work in 2 slots"),
    ("flow.racing_retries_revive_a_run_once", runs_take_no_lock, "retries on record|^Corrupt"),
    ("flow.a_restart_keeps_the_name", holders_are_not_read_again, "a second start"),
]


@each_of(*CAUGHT)
async def test_the_kit_catches_a_broken_flow(postgres_db, monkeypatch, check, fault, said):
    await catches(Store(postgres_db, monkeypatch.setattr), check, fault, said)
