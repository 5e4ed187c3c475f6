"""The kit catches faults in approvals, grants, budgets, locks and the feed."""

import pytest

from casework.feed import log
from casework.journal import watches

from support.broken_stores import Store, catches, each_of

pytestmark = pytest.mark.slow


def waits_for_no_row_of(table):
    return lambda store: store.rewrite(rf"(FROM {table} .*)FOR UPDATE(?! SKIP)", r"\1")


def any_decision_opens_the_gate(store):
    tell = watches.tell
    store.patch(watches, "tell", lambda *arguments: tell(*arguments[:6], "ann"))


def positions_are_given_on_arrival(store):
    def number(tx, tenant):
        tx.lock_names([f"feed\0{tenant}"])
        sql = "UPDATE changes SET position = arrival WHERE tenant = ? AND position = 0"
        tx.execute(sql, tenant)

    def head(tx, tenant):
        return tx.one("SELECT coalesce(max(position), 0) FROM changes WHERE tenant = ?", tenant)[0]

    store.patch(log, "number", number)
    store.patch(log, "head", head)


CAUGHT = [
    ("governance.only_the_approved_call_is_made", any_decision_opens_the_gate, "were denied"),
    (
        "governance.racing_grants_and_calls_spend_each_use_once",
        waits_for_no_row_of("runs"),
        "grants",
    ),
    ("governance.racing_children_share_one_budget", waits_for_no_row_of("tallies"), "attempts"),
    (
        "governance.racing_calls_hold_a_lock_one_at_a_time",
        Store.without_named_locks,
        "one lock together",
    ),
    ("feed.racing_readers_among_writers_miss_nothing", positions_are_given_on_arrival, "heard"),
    ("feed.one_racer_moves_a_checkpoint", Store.without_named_locks, "who moved it"),
]


@each_of(*CAUGHT)
async def test_the_kit_catches_broken_rules(postgres_db, monkeypatch, check, fault, said):
    await catches(Store(postgres_db, monkeypatch.setattr), check, fault, said)
