"""The key store: a database of its own, which knows keys and nothing of what they encrypt.

All of it blocks. Keys are numbered, and their rows never move or change size, so that
overwriting one in SQLite's file leaves no other copy of it.
"""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from casework.db import driver
from casework.db.transaction import Row, marks
from casework.errors import Invalid, Unavailable
from casework.extras import needs

SECRET, OLD_SECRET = "CASEWORK_KEYS_SECRET", "CASEWORK_KEYS_OLD_SECRET"
#: A key's id is its number and some chance, since a restored key store numbers keys again.
NUMBER_BYTES, ID_BYTES, NONCE_BYTES = 6, 12, 12
IDENTITY_BYTES = 9

_DESTROYED = bytes(NONCE_BYTES + 32 + 16)
_KEYS_A_STATEMENT = 500
_TABLES = (
    "CREATE TABLE IF NOT EXISTS key_store (one BIGINT PRIMARY KEY, identity {0} NOT NULL,"
    " root {0} NOT NULL, issued BIGINT NOT NULL, destroyed BIGINT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS keys (number {1} PRIMARY KEY, id {0} NOT NULL, key {0} NOT NULL)",
    "CREATE TABLE IF NOT EXISTS destroyed_keys (position {1} PRIMARY KEY, id {0} NOT NULL)",
)


def encrypt(cipher: AESGCM, clear: bytes, context: bytes) -> bytes:
    nonce = os.urandom(NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, clear, context)


def decrypt(cipher: AESGCM, data: bytes, context: bytes) -> bytes | None:
    """`None` if it was changed, or the key is another."""
    try:
        return cipher.decrypt(data[:NONCE_BYTES], data[NONCE_BYTES:], context)
    except (InvalidTag, ValueError):
        return None


def _number(id: bytes) -> int:
    return int.from_bytes(id[:NUMBER_BYTES])


class KeyStore:
    def __init__(self, url: str) -> None:
        self._url, self._is_postgres = url, "://" in url
        self.name = "the key store" if self._is_postgres else f"the key store {url}"
        self._lock = threading.RLock()
        self._connection: Any = None
        self._errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
        self.identity = b""

    def open(self, identity: bytes | None) -> None:
        """Opens the key store with this identity. With `None`, any, which it creates if need be."""
        if identity is None:
            self._create()
        elif not self._exists():
            raise Invalid(f"{self.name} is missing or empty, and the store is encrypted with one")
        with self._transaction(write=False):
            [(found, wrapped)] = self._all("SELECT identity, root FROM key_store")
        if identity not in (None, found):
            raise Invalid(f"{self.name} is not the one that this store is encrypted with")
        self.identity = found
        root = decrypt(self._wrapping(SECRET), wrapped, found)
        if root is None and (root := decrypt(self._wrapping(OLD_SECRET), wrapped, found)):
            if not os.environ.get(SECRET):
                raise Invalid(f"${OLD_SECRET} is set without the new ${SECRET}")
            with self._transaction(write=True):
                rewrapped = encrypt(self._wrapping(SECRET), root, found)
                self._all("UPDATE key_store SET root = ?", rewrapped)
        if root is None:
            raise Invalid(f"${SECRET} is missing, or is not the secret of {self.name}")
        self._root = AESGCM(root)

    def _wrapping(self, variable: str) -> AESGCM:
        secret = os.fsencode(os.environ.get(variable, ""))
        cost = 2**14 if secret else 2
        return AESGCM(hashlib.scrypt(secret, salt=self.identity, n=cost, r=8, p=1, dklen=32))

    def _exists(self) -> bool:
        if not (self._is_postgres or os.path.exists(self._url)):
            return False
        with self._transaction(write=False):
            return "key_store" in self._tables()

    def _tables(self) -> list[str]:
        sql = "SELECT name FROM sqlite_master"
        if self._is_postgres:
            sql = (
                "SELECT tablename FROM pg_tables WHERE schemaname IN ('casework', 'casework_keys')"
            )
        return [name for (name,) in self._all(sql)]

    def _create(self) -> None:
        if not self._is_postgres:
            with suppress(OSError):  # it exists, or connecting will say what is wrong
                Path(self._url).touch(0o600, exist_ok=False)
        self.identity = os.urandom(IDENTITY_BYTES)
        with self._transaction(write=True):
            if self._is_postgres:
                self._all("SELECT pg_advisory_xact_lock(hashtext('casework key store'))")
            if "key_store" in (tables := self._tables()):
                return
            if tables:
                raise Invalid(f"{self.name} holds other tables: give it a database of its own")
            if self._is_postgres:
                self._all("CREATE SCHEMA IF NOT EXISTS casework_keys")
            for table in _TABLES:
                types = ("BYTEA", "BIGINT") if self._is_postgres else ("BLOB", "INTEGER")
                self._all(table.format(*types))
            root = encrypt(self._wrapping(SECRET), os.urandom(32), self.identity)
            self._all("INSERT INTO key_store VALUES (1, ?, ?, 0, 0)", self.identity, root)

    def issue(self, count: int) -> list[tuple[bytes, AESGCM]]:
        """New keys, which are durable before anything is encrypted with them."""
        with self._transaction(write=True):
            sql = "UPDATE key_store SET issued = issued + ? WHERE identity = ? RETURNING issued"
            last = self._own(self._all(sql, count, self.identity))
            keys = {
                number.to_bytes(NUMBER_BYTES) + os.urandom(ID_BYTES - NUMBER_BYTES): os.urandom(32)
                for number in range(last - count + 1, last + 1)
            }
            self._insert(
                "keys",
                [(_number(id), id, encrypt(self._root, key, id)) for id, key in keys.items()],
            )
        return [(id, AESGCM(key)) for id, key in keys.items()]

    def fetch(self, ids: Sequence[bytes]) -> dict[bytes, AESGCM | None]:
        """`None` for a destroyed key. Leaves out one that is unknown or damaged."""
        found: dict[bytes, AESGCM | None] = {}
        for id, wrapped in self._rows(ids):
            if wrapped == _DESTROYED:
                found[id] = None
            elif key := decrypt(self._root, wrapped, id):
                found[id] = AESGCM(key)
        return found

    def _rows(self, ids: Sequence[bytes]) -> list[Row]:
        found, wanted = [], set(ids)
        with self._lock, self._explaining():
            for start in range(0, len(ids), _KEYS_A_STATEMENT):
                numbers = [_number(id) for id in ids[start : start + _KEYS_A_STATEMENT]]
                sql = f"SELECT id, key FROM keys WHERE number IN ({marks(numbers)})"
                found += [row for row in self._all(sql, *numbers) if row[0] in wanted]
        return found

    def destroy(self, ids: Sequence[bytes]) -> None:
        with self._transaction(write=True):
            sql = (
                "UPDATE key_store SET destroyed = destroyed WHERE identity = ? RETURNING destroyed"
            )
            last = self._own(self._all(sql, self.identity))
            known: dict[bytes, bytes] = dict(self._rows(ids))
            if len(known) < len(set(ids)):
                raise self.too_old()
            doomed = [id for id, key in known.items() if key != _DESTROYED]
            for id in doomed:
                self._all("UPDATE keys SET key = ? WHERE number = ?", _DESTROYED, _number(id))
            self._insert("destroyed_keys", list(enumerate(doomed, last + 1)))
            self._all("UPDATE key_store SET destroyed = ?", last + len(doomed))

    def destroyed_count(self) -> int:
        with self._lock, self._explaining():
            sql = "SELECT destroyed FROM key_store WHERE identity = ?"
            return self._own(self._all(sql, self.identity))

    def destroyed_after(self, position: int) -> list[bytes]:
        """The ids of some more destroyed keys, in the order in which they went."""
        with self._lock, self._explaining():
            sql = "SELECT id FROM destroyed_keys WHERE position > ? ORDER BY position LIMIT ?"
            return [id for (id,) in self._all(sql, position, _KEYS_A_STATEMENT)]

    def too_old(self) -> Unavailable:
        return Unavailable(
            f"{self.name} is older than the store, or damaged: it lacks keys or erasures that the"
            " store knows of. Put the current one back; nothing was erased or changed"
        )

    def _own(self, found: list[Row]) -> int:
        if not found:
            raise Unavailable(f"{self.name} has been replaced by another")
        return int(found[0][0])

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    def _insert(self, table: str, rows: list[Row]) -> None:
        for start in range(0, len(rows), _KEYS_A_STATEMENT):
            some = rows[start : start + _KEYS_A_STATEMENT]
            values = ", ".join([f"({marks(some[0])})"] * len(some))
            self._all(f"INSERT INTO {table} VALUES {values}", *(v for row in some for v in row))

    def _all(self, sql: str, *values: Any) -> list[Row]:
        if self._connection is None:
            self._connection = self._connect()
        cursor = self._connection.execute(
            sql.replace("?", "%s") if self._is_postgres else sql, values
        )
        return list(cursor.fetchall()) if cursor.description else []

    def _connect(self) -> Any:
        if not self._is_postgres:
            address, timeout = f"{Path(self._url).as_uri()}?mode=rw", driver.LOCK_TIMEOUT_SECONDS
            file = sqlite3.connect(
                address, timeout, isolation_level=None, check_same_thread=False, uri=True
            )
            # With no write-ahead log, which would keep destroyed keys.
            file.executescript(
                "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON"
            )
            return file
        with needs("postgres", "PostgreSQL"):
            import psycopg
        self._errors = (psycopg.Error,)
        server = psycopg.connect(self._url, autocommit=True, connect_timeout=10)
        server.execute("SET search_path = casework_keys")
        server.execute(
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') IN ('off', 'local')"
        )
        return server

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[None]:
        with self._lock, self._explaining():
            self._all("BEGIN IMMEDIATE" if write and not self._is_postgres else "BEGIN")
            try:
                yield
                self._all("COMMIT")
            except BaseException:
                self.close()  # which rolls back
                raise

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, self._errors):
                raise
            self.close()
            # PostgreSQL's messages can quote the address, with its password.
            cause = type(error).__name__ if self._is_postgres else error
            raise Unavailable(f"cannot use {self.name}: {cause}") from None
