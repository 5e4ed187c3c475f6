"""The kit catches faults in cases, deadlines, events, timers, tasks, batches and the journal."""

import pytest

from casework.events import matching
from casework.journal import chain
from casework.runs import starting

from support import fencing, sql
from support.broken_stores import Store, catches, each_of

pytestmark = pytest.mark.slow


def case_keys_are_not_unique(store):
    sql(store.url, "DROP INDEX case_keys_held")
    store.without_named_locks()


def versions_are_ignored(store):
    store.rewrite(r"AND version = \? RETURNING", "AND ? >= 0 RETURNING")


def cases_are_not_locked(store):
    store.without_row_locks("cases")


def tasks_are_not_locked(store):
    store.without_row_locks("tasks")


def routes_are_not_locked(store):
    store.without_named_locks()


def event_ids_are_not_unique(store):
    sql(store.url, "DROP INDEX events_identity")
    store.rewrite(r"ON CONFLICT \(tenant, source, id\)", "ON CONFLICT")


def taken_events_stay_on_offer(store):
    store.rewrite(r"(UPDATE events.* SET claimed = )", r"\g<1>0 * ")
    store.rewrite(r"^(DELETE FROM event_waits.*(call = \?|given\.call))$", r"\1 AND false")
    store.patch(matching, "_forget_wait", lambda *_: True)
    store.patch(matching, "withdraw_offers", lambda *_: None)


def abandoned_events_are_not_given_back(store):
    store.patch(matching, "_take_back", lambda *_: None)
    store.rewrite(r"(FROM events WHERE tenant = \? AND source = \? AND id = \?)", r"\1 AND false")


def owners_are_ignored(store):
    fencing.switch_off(store.patch)


def claims_are_not_exclusive(store):
    owners_are_ignored(store)
    store.rewrite(r"(ORDER BY wake_at LIMIT \?) FOR UPDATE SKIP LOCKED", r"\1")


def run_keys_are_read_and_then_written(store):
    def take_key(tx, start):
        key = start.scope.tenant, start.key
        if not start.key or tx.one("SELECT 1 FROM run_keys WHERE tenant = ? AND key = ?", *key):
            return False
        tx.execute(
            "INSERT INTO run_keys VALUES (?, ?, ?, ?)", *key, start.id, start.launch.workflow
        )
        return True

    def take_keys(tx, starts):
        return {start.id for start in starts if take_key(tx, start)}

    store.without_primary_key("run_keys")
    store.patch(starting, "_take_keys", take_keys)


def batches_are_not_locked(store):
    run_keys_are_read_and_then_written(store)
    store.without_row_locks("batches")
    store.without_primary_key("batch_items")
    sql(store.url, "DROP INDEX batch_items_in_order")


def hashes_cover_nothing(store):
    store.patch(chain, "_link", lambda *_: bytes(32))


CAUGHT = [
    ("cases.racers_on_a_key_get_one_case", case_keys_are_not_unique, "cases for one key"),
    ("cases.one_of_racing_state_writes_wins", versions_are_ignored, "winners"),
    ("deadlines.closing_or_registering_loses_the_race", cases_are_not_locked, "both won"),
    ("deadlines.racing_sweeps_warn_and_breach_once", cases_are_not_locked, "by all sweepers"),
    ("events.racing_repeats_are_duplicates", event_ids_are_not_unique, "answers"),
    ("events.racing_sends_and_waits_meet", routes_are_not_locked, "a second event"),
    ("events.one_event_wakes_one_waiter", taken_events_stay_on_offer, "received"),
    (
        "events.an_event_that_loses_to_a_timeout_is_offered_again",
        abandoned_events_are_not_given_back,
        "left over",
    ),
    (
        "timers.racing_workers_fire_a_timer_once",
        claims_are_not_exclusive,
        "timers fired|journal|record",  # two owners may ruin the journal before the timer fires
    ),
    ("tasks.one_of_racing_claims_wins", tasks_are_not_locked, "hold it"),
    ("tasks.one_of_racing_take_overs_wins", tasks_are_not_locked, "hold it"),
    ("tasks.one_of_racing_decisions_stands", tasks_are_not_locked, "they decided"),
    ("tasks.a_decision_or_the_expiry_wins", tasks_are_not_locked, "the endings"),
    ("batches.racing_batches_run_each_item_once", batches_are_not_locked, "payments"),
    (
        "journal.racing_starts_with_a_key_make_one_run",
        run_keys_are_read_and_then_written,
        "runs for one key",
    ),
    ("journal.a_displaced_worker_is_fenced_out", owners_are_ignored, "payments"),
    ("journal.tampering_breaks_the_chain", hashes_cover_nothing, "a changed record"),
]


@each_of(*CAUGHT)
async def test_the_kit_catches_a_broken_store(postgres_db, monkeypatch, check, fault, said):
    await catches(Store(postgres_db, monkeypatch.setattr), check, fault, said)
