"""Each store here is broken on purpose. They are PostgreSQL, where writers really overlap."""

import re

import pytest

from casework.db.postgres import PostgresTransaction
from casework.journal import rows
from casework.runs import exclusives
from casework.testing import conformance

pytestmark = pytest.mark.slow


def names_take_no_lock(patch):
    patch(PostgresTransaction, "lock_names", lambda *_: None)


def runs_take_no_lock(patch):
    get = rows.get
    patch(rows, "get", lambda tx, tenant, run_id, lock="": get(tx, tenant, run_id))


def holders_are_not_read_again(patch):
    def lock_claimants(tx, tenant, name):
        found = [rows.lock(tx, tenant, each) for each in exclusives.claimants(tx, tenant, name)]
        return [row for row in found if not row.is_final]

    patch(exclusives, "lock_claimants", lock_claimants)


# The check, the fault, and what the check must say: failing for another reason would not count.
CAUGHT = [
    ("one_of_racing_starts_gets_a_name", names_take_no_lock, "runs with one name"),
    ("racing_replacements_leave_one_run", names_take_no_lock, "live runs with one name"),
    ("racing_workers_keep_within_the_slots", names_take_no_lock, "at work in 2 slots"),
    ("racing_retries_revive_a_run_once", runs_take_no_lock, "retries on record|^Corrupt"),
    ("a_restart_keeps_the_name", holders_are_not_read_again, "a second start"),
]


@pytest.mark.parametrize(("check", "fault", "said"), CAUGHT, ids=[each[0] for each in CAUGHT])
async def test_the_kit_catches_a_broken_flow_of_runs(postgres_db, monkeypatch, check, fault, said):
    fault(monkeypatch.setattr)
    [failure] = (await conformance.run(postgres_db, only=[f"flow.{check}"])).failures
    assert re.search(said, failure.problem)
