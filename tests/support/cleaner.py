"""Empties a PostgreSQL database between tests. Setting it up anew would take most of their time."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from casework import App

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
    """Keeps its connection, since a new one would read the whole catalogue for each test."""

    def __init__(self, url, connection):
        self.url, self._execute = url, connection.execute
        connection.prepare_threshold = None  # the tables come and go
        self._as_set_up = None

    def drop(self):
        self._execute(_DISCONNECT_OTHERS)
        self._execute("DROP SCHEMA IF EXISTS casework CASCADE")
        self._execute("VACUUM pg_class, pg_attribute")  # which `_LAYOUT` reads
        self._as_set_up = None

    def empty(self):
        if self._as_set_up is None or not self._delete_rows():
            self.renew()

    def renew(self):
        self.drop()
        with ThreadPoolExecutor() as thread:  # this one may be running a test's event loop
            thread.submit(asyncio.run, self._set_up()).result()
        self._as_set_up = self._state()

    async def _set_up(self):
        async with App(self.url) as app:
            await app.runs.list()

    def _state(self):
        layout = self._execute(_LAYOUT).fetchall()
        has_format = any(name == "casework_format" for _, _, name, _, _ in layout)
        return layout, has_format and self._execute("TABLE casework_format").fetchall()

    def _delete_rows(self):
        self._execute(_DISCONNECT_OTHERS)
        if self._state() != self._as_set_up:
            return False
        tables = [name for _, _, name, kind, _ in self._as_set_up[0] if kind == "r"]
        tables = [table for table in tables if table not in ("casework_format", "casework_seed")]
        # The lock waits for a commit that was under way when its session was told to end.
        lock = f"LOCK {', '.join(tables)} IN SHARE MODE"
        self._execute("; ".join([lock, *(f"DELETE FROM {table}" for table in tables)]))
        return True
