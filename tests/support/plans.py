"""Counts the work that the database does for each query, beside a long finished history."""

import re
from contextlib import suppress

import pytest

from casework.db.transaction import Transaction

from support import is_postgres, sql

HISTORY = 5000
NUMBERS = f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {HISTORY})"


def rows_visited(plan):
    own = sum(count for name, count in plan.items() if re.match("Actual Rows|Rows Removed", name))
    return own * plan["Actual Loops"] + sum(map(rows_visited, plan.get("Plans", [])))


def watch_queries(monkeypatch, query):
    """Has every query go through this stand-in for `Transaction.all`, and none wait for another."""
    monkeypatch.setattr(Transaction, "all", query)
    with suppress(ImportError):
        monkeypatch.setattr("casework.db.postgres.PostgresTransaction.soon", Transaction.soon)


@pytest.fixture
def costs(db, monkeypatch):
    """Each query, with the rows that PostgreSQL visited, or instructions that SQLite ran."""
    found, query = [], Transaction.all

    def measured(tx, statement, *values):
        # A new connection reads the schema, whose size does not depend on the history.
        if not statement.startswith("SELECT") or statement.endswith("FROM sqlite_master"):
            return query(tx, statement, *values)
        if is_postgres(db):
            explained = query(tx, f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", *values)
            rows, cost = query(tx, statement, *values), rows_visited(explained[0][0][0]["Plan"])
        else:
            instructions = []
            tx._connection.set_progress_handler(lambda: instructions.append(1), 1)
            rows, cost = query(tx, statement, *values), len(instructions)
            tx._connection.set_progress_handler(None, 1)
        found.append((cost, statement))
        return rows

    watch_queries(monkeypatch, measured)
    return found


def multiply(db, table, where, **changes):
    """Copies some rows many times over. `changes` are expressions, which can use the number i."""
    catalogue = (
        "SELECT column_name FROM information_schema.columns WHERE table_name = ?"
        if is_postgres(db)
        else "SELECT name FROM pragma_table_info(?)"
    )
    columns = [name for (name,) in sql(db, catalogue, table) if name != "position"]
    values = ", ".join(changes.get(name, name) for name in columns)
    sql(
        db,
        f"INSERT INTO {table} ({', '.join(columns)}) {NUMBERS}"
        f" SELECT {values} FROM {table}, n WHERE {where}",
    )


def scans(costs):
    """The queries since the last look whose cost is of the order of the history."""
    assert costs
    found = [query for cost, query in costs if cost >= HISTORY / 2]
    costs.clear()
    return found
