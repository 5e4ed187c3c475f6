"""Removing the kit's tenants, from whichever tables the schema has."""

from collections.abc import Sequence

from casework.db import Database, Transaction

_IN_SQLITE = (
    "SELECT m.name FROM sqlite_master m JOIN pragma_table_info(m.name) c"
    " WHERE m.type = 'table' AND c.name = 'tenant'"
)
_IN_POSTGRES = (
    "SELECT table_name FROM information_schema.columns JOIN information_schema.tables"
    " USING (table_schema, table_name)"
    " WHERE table_schema = 'casework' AND column_name = 'tenant' AND table_type = 'BASE TABLE'"
)


async def tables(database: Database) -> list[str]:
    sql = _IN_POSTGRES if "://" in database.url else _IN_SQLITE
    return [name for (name,) in await database.read(lambda tx: tx.all(sql))]


async def remove(database: Database, tables: Sequence[str], tenants: Sequence[str]) -> None:
    def delete(tx: Transaction) -> None:
        for table in tables:
            quoted = table.replace('"', '""')
            tx.among(f'DELETE FROM "{quoted}" WHERE tenant IN ({{}})', (), tenants)

    await database.write(delete)
