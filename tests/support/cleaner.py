"""Empties a PostgreSQL database between tests. Setting it up anew would take most of their time."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from casework import App

from support import connect

_DISCONNECT_OTHERS = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
    " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
)
# Changes with any table, index, column, trigger or statistic that a test leaves behind.
_LAYOUT = (
    "SELECT c.oid, c.xmin::text, c.relname, c.relkind, c.reltuples FROM pg_class c"
    " JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = 'casework'"
    " UNION ALL SELECT attrelid, xmin::text, attname, 'a', 0 FROM pg_attribute"
    " WHERE attrelid >= 16384 AND attnum > 0 AND xmin::text <> ALL (SELECT xmin::text"
    " FROM pg_namespace WHERE nspname = 'casework') ORDER BY 1, 3"
)


class Cleaner:
    def __init__(self, url):
        self.url = url
        self._as_set_up = None

    def drop(self):
        with connect(self.url) as connection:
            connection.execute(_DISCONNECT_OTHERS)
            connection.execute("DROP SCHEMA IF EXISTS casework CASCADE")
        self._as_set_up = None

    def empty(self):
        if self._as_set_up is None or not self._delete_rows():
            self.renew()

    def renew(self):
        self.drop()
        with ThreadPoolExecutor() as thread:  # this one may be running a test's event loop
            thread.submit(asyncio.run, self._set_up()).result()
        with connect(self.url) as connection:
            self._as_set_up = self._state(connection)

    async def _set_up(self):
        async with App(self.url) as app:
            await app.runs.list()

    def _state(self, connection):
        layout = connection.execute(_LAYOUT).fetchall()
        has_format = any(name == "casework_format" for _, _, name, _, _ in layout)
        return layout, has_format and connection.execute("TABLE casework_format").fetchall()

    def _delete_rows(self):
        with connect(self.url) as connection:
            connection.execute(_DISCONNECT_OTHERS)
            if self._state(connection) != self._as_set_up:
                return False
            tables = [name for _, _, name, kind, _ in self._as_set_up[0] if kind == "r"]
            tables.remove("casework_format")
            # The lock waits for a commit that was under way when its session was told to end.
            lock = f"LOCK {', '.join(tables)} IN SHARE MODE"
            connection.execute("; ".join([lock, *(f"DELETE FROM {table}" for table in tables)]))
        return True
