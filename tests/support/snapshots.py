"""All that a database holds, to show that something has left it as it was."""

from support import is_postgres, sql


def every_row(db):
    listing = (
        "SELECT tablename FROM pg_tables WHERE schemaname = 'casework'"
        if is_postgres(db)
        # The word index keeps its own bookkeeping in further tables.
        else "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '*_words_*'"
    )
    tables = {name: sql(db, f"SELECT * FROM {name}") for (name,) in sql(db, listing)}
    # These say which store it is, and even a refusal writes to some of them.
    for name in ("casework_home", "casework_anchor", "casework_lanes", "casework_seed"):
        tables.pop(name, None)
    return {name: sorted(rows, key=repr) for name, rows in tables.items() if rows}
