"""Each store here is broken on purpose. They are PostgreSQL, where writers really overlap."""

import re

import pytest

from casework.db.postgres import PostgresTransaction
from casework.feed import log
from casework.journal import watches
from casework.testing import conformance

pytestmark = pytest.mark.slow


def without_row_locks(table):
    def fault(patch):
        execute = PostgresTransaction._execute

        def unlocked(tx, statement, values):
            execute(tx, re.sub(rf"(FROM {table} .*)FOR UPDATE(?! SKIP)", r"\1", statement), values)

        patch(PostgresTransaction, "_execute", unlocked)

    return fault


def without_named_locks(patch):
    patch(PostgresTransaction, "lock_names", lambda *_: None)


def any_decision_opens_the_gate(patch):
    tell = watches.tell
    patch(watches, "tell", lambda *arguments: tell(*arguments[:6], "ann"))


def positions_are_given_on_arrival(patch):
    def number(tx, tenant):
        tx.lock_names([f"feed\0{tenant}"])
        sql = "UPDATE changes SET position = arrival WHERE tenant = ? AND position = 0"
        tx.execute(sql, tenant)

    def head(tx, tenant):
        return tx.one("SELECT coalesce(max(position), 0) FROM changes WHERE tenant = ?", tenant)[0]

    patch(log, "number", number)
    patch(log, "head", head)


# The check, the fault, and what the check must say: failing for another reason would not count.
CAUGHT = [
    ("only_the_approved_call_is_made", any_decision_opens_the_gate, "were denied"),
    ("racing_grants_and_calls_spend_each_use_once", without_row_locks("runs"), "grants"),
    ("racing_children_share_one_budget", without_row_locks("tallies"), "attempts"),
    ("racing_calls_hold_a_lock_one_at_a_time", without_named_locks, "one lock together"),
    ("racing_readers_among_writers_miss_nothing", positions_are_given_on_arrival, "heard"),
    ("one_racer_moves_a_checkpoint", without_named_locks, "who moved it"),
]


@pytest.mark.parametrize(("check", "fault", "said"), CAUGHT, ids=[each[0] for each in CAUGHT])
async def test_the_kit_catches_a_broken_store(postgres_db, monkeypatch, check, fault, said):
    only = [name for name in conformance.names() if name.endswith(f".{check}")]
    fault(monkeypatch.setattr)
    # A broken store can be lucky in a race, so it gets many chances to show.
    for _ in range(20):
        if failures := (await conformance.run(postgres_db, only=only)).failures:
            break
    assert [said in failure.problem for failure in failures] == [True], failures
