"""`RawStore` for PostgreSQL."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress

import psycopg

from casework.db import driver, postgres, raw, schema
from casework.db.connection_postgres import Connection
from casework.db.postgres import Postgres, PostgresTransaction, gate
from casework.db.raw import Access, Column, RawStore
from casework.db.transaction import Row, Table

# These transactions read whole tables, and wait for another database in between.
_LONG = "; SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0"
_COLUMNS = (
    "SELECT attname, CASE WHEN attidentity <> '' THEN 'SERIAL' ELSE upper(atttypid::regtype::text)"
    " END FROM pg_attribute WHERE attrelid = ?::regclass AND attnum > 0 AND NOT attisdropped"
    " ORDER BY attnum"
)


class RawPostgres(RawStore):
    dialect, types = "postgres", postgres.TYPES

    def __init__(self, server: Postgres, connection: Connection, access: Access) -> None:
        info = connection.info
        self.address, self.name = f"postgresql://{info.host}:{info.port}/{info.dbname}", info.dbname
        self._server, self._connection, self._access = server, connection, access
        self.detector = server.detector
        self._tx: PostgresTransaction | None = None

    @property
    def tx(self) -> PostgresTransaction:
        if self._tx is None:
            reading = self._access is Access.READ
            begin = postgres.BEGIN_READ if reading else postgres.BEGIN_WRITE
            self._tx = PostgresTransaction(self._connection, begin + _LONG)
            if self._access is Access.WRITE:
                self._take_turn(self._tx)
            elif self._access is Access.EXCLUSIVE:
                self._shut_others_out(self._tx)
        return self._tx

    def _take_turn(self, tx: PostgresTransaction) -> None:
        """Waiting here holds nobody up, as waiting for a table behind another import would."""
        tx.execute(f"SET LOCAL lock_timeout = '{driver.LOCK_TIMEOUT_SECONDS:g}s'")
        tx.lock_names(["casework import"])
        tx.execute(f"LOCK {gate(schema.FORMAT)} IN ACCESS SHARE MODE")

    def _shut_others_out(self, tx: PostgresTransaction) -> None:
        tx.execute(f"SET LOCAL lock_timeout = '{raw.EXCLUSIVE_TIMEOUT_SECONDS}s'")
        try:
            if not self.state().format:
                return
            # Upkeep of any kind begins by reading this table, and all other work at the gate.
            tx.execute("LOCK casework_format")
            if (found := self.state()).seal is None:
                tx.all(f"LOCK {gate(found.format)}")
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            raise raw.in_use(self.address, "a transaction of another program") from None
        tx.execute(f"SET LOCAL lock_timeout = '{driver.LOCK_TIMEOUT_SECONDS:g}s'")

    def clear(self, tables: Iterable[str]) -> None:
        script = ";".join(schema.statements(self.dialect, self.types))
        for function in re.findall(r"CREATE FUNCTION (\w+)", script):
            self.tx.execute(f"DROP FUNCTION IF EXISTS {function}")
        super().clear(tables)

    def require_alone(self) -> None:
        sql = (
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
            " AND pid <> pg_backend_pid()"
            " AND application_name = current_setting('application_name')"
        )
        deadline = time.monotonic() + raw.EXCLUSIVE_TIMEOUT_SECONDS
        while self.tx.one(sql):  # a connection that was just closed lingers for a moment
            if time.monotonic() > deadline:
                raise raw.in_use(self.address, "another program, which is connected to it")
            time.sleep(0.02)
            self.tx.all("SELECT pg_stat_clear_snapshot()")

    def _shut_gate(self, format: int) -> None:
        self.tx.execute(f"DROP VIEW IF EXISTS {gate(format)}")

    def _open_gate(self) -> None:
        self.tx.execute(f"CREATE VIEW {gate(schema.FORMAT)} AS SELECT")

    def explaining(self) -> AbstractContextManager[None]:
        return _explaining()

    def state(self) -> schema.State:
        return schema.state(self.tx, self.tables(), postgres.WHERE)

    def tables(self) -> list[str]:
        return postgres.tables(self.tx)

    def columns(self, table: str) -> list[Column]:
        words = {own: shared for shared, own in self.types.items()}
        found = self.tx.all(_COLUMNS, table)
        return [Column(name, words.get(kind) or kind) for name, kind in found]

    def commit(self) -> None:
        with self.explaining():
            self.tx.execute(f"NOTIFY casework, '{os.urandom(8).hex()}'")
            self.tx.execute("COMMIT")
            self._server._commit(self._connection, self.tx)
        self._tx = None

    def end_snapshot(self) -> None:
        self._connection.rollback()
        self._tx = None

    def load(self, table: Table, rows: Sequence[Row]) -> None:
        sql = (
            f"{self._connection.line.tag}COPY {table.name} ({', '.join(table.columns)}) FROM STDIN"
        )
        with self.explaining():
            self._catch_up()
            with self._connection.cursor().copy(sql.encode()) as copy:
                for row in rows:
                    copy.write_row(row)

    def reserve(self, table: str, column: str, first: int, last: int) -> int:
        """Commits, since writers must keep off the sequence between reading and setting it."""
        sequence = f"pg_get_serial_sequence('{table}', '{column}')"
        self.tx.execute(f"LOCK {table} IN SHARE ROW EXCLUSIVE MODE")
        [(free,)] = self.tx.all(f"SELECT nextval({sequence})")
        shift = max(int(free) - first, 0)
        self.tx.execute(f"SELECT setval({sequence}, ?)", last + shift)
        self.commit()
        return shift

    def indexed_words(self, tenant: str | None) -> AbstractContextManager[Iterator[Row]]:
        return self.stream(
            "SELECT tenant, position, string_agg(array_to_string(tsvector_to_array(words), ' '),"
            " ' ') FROM memory_words WHERE tenant = coalesce(?, tenant) GROUP BY position, tenant",
            tenant,
        )

    def _stream(self, sql: str, values: Row) -> Iterable[Row]:
        self._catch_up()
        statement = (self._connection.line.tag + self.tx.with_values(sql, values)).encode()
        return self._connection.cursor(binary=True).stream(statement)

    def _catch_up(self) -> None:
        """Sends what the transaction has held back."""
        self.tx.all("SELECT")


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise postgres.explain(error) from None


@contextmanager
def opened(server: Postgres, access: Access) -> Iterator[RawPostgres]:
    connect = server.connect if access is Access.WRITE else server.open
    with _explaining(), closing(connect()) as connection:
        server.check_server(connection)
        try:
            yield RawPostgres(server, connection, access)
        finally:
            # Waited for, so that its locks are gone when this returns.
            with suppress(psycopg.Error):
                connection.rollback()
