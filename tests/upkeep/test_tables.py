"""Fails when a table is added and upkeep is not told of it."""

from casework.db import raw
from casework.upkeep import stores
from casework.upkeep.tables import BY_AGE, LOCAL, TABLES, WORDS

from support.upkeep import tenant_rows

# These name a run that may be gone, on purpose.
OUTLIVING = {
    ("run_keys", "run_id"),
    ("batch_items", "run_id"),
    ("inbox", "run_id"),
    ("once_names", "run_id"),
    ("erasure_waits", "run_id"),
}


async def test_every_table_and_every_reference_is_declared(app, db):
    await app.runs.list()
    with stores.opened(db, raw.Access.READ) as store:
        assert sorted(store.tables()) == sorted([*TABLES, WORDS, *LOCAL])
        columns = {(table, each.name) for table in TABLES for each in store.columns(table)}
        assert not any(each.name == "tenant" for table in LOCAL for each in store.columns(table))
    linked = {(table, link.column) for table in TABLES for link in TABLES[table].links}
    assert linked | {(table, "tenant") for table in TABLES} <= columns
    references = {each for each in columns if each[1] in ("run_id", "case_id", "task_id", "event")}
    assert references - linked == OUTLIVING


def test_every_table_is_pruned_or_says_why_not():
    for table, declared in TABLES.items():
        pruned = table in BY_AGE or any(link.owned for link in declared.links)
        assert pruned != bool(declared.stays), table


def test_the_firm_has_a_row_in_every_table(template):
    """So the tests that copy, check and prune its store cover them all."""
    # The tests of LangGraph's checkpointer copy, check and prune these.
    threads = {table for table in TABLES if table.startswith(("thread", "checkpoint"))}
    keyed = {"content_keys", "doomed_keys"}  # as tests/keys does these
    assert sorted(tenant_rows(template[0])) == sorted(
        TABLES.keys()
        - keyed
        - {"outbox_receipts", "tombstones", "copies", "cancellations", "erasure_waits", *threads}
    )
