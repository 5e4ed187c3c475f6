"""The one place where content is encrypted and decrypted: a transaction around the real one.

A value is encrypted if its column is declared, which a `Table` says, or else the statement's own
text. It is bound to its row and column, and reads as damaged in any other.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from casework.db.appending import RECORDS, Answer, Appender, AppendRequest
from casework.db.keys import reading
from casework.db.keys.columns import BINDINGS, ENCRYPTED, Content, Owner
from casework.db.keys.keyring import Key, Keyring
from casework.db.transaction import Pending, Row, Table, Transaction
from casework.errors import Forgotten, Unavailable

_TARGET = re.compile(r"(?is)\b(?:INSERT\s+INTO|(?<!DO )(?<!FOR )UPDATE)\s+(\w+)")
_INSERT = re.compile(
    r"(?s)INSERT INTO \w+ \(([\w, ]+)\) VALUES \(([^()]*)\)( ON [^?]*| RETURNING.*)?"
)
_COPY = re.compile(r"(?s)INSERT INTO \w+ \(([\w, ]+)\)\s+SELECT .*")
_UPDATE = re.compile(r"(?s)UPDATE \w+ SET (.*?) WHERE (.*?)( RETURNING .*)?")
_SALT, _BODY = RECORDS.columns.index("salt"), RECORDS.columns.index("body")


class _Rows(NamedTuple):
    """How an update by a condition is made row by row, since each gets values of its own."""

    #: A query for these columns of the rows, which takes the statement's values from `start` on.
    query: str
    columns: list[str]
    start: int
    #: The update of one row, which takes them after its own values.
    update: str


class _Write(NamedTuple):
    table: str
    #: The place among the statement's values of each column that it gives.
    places: Mapping[str, int]
    is_update: bool
    rows: _Rows | None = None


@lru_cache(maxsize=4096)
def _parse(sql: str) -> _Write | None:
    """Raises for a statement that may write content in a way that it cannot follow."""
    target = _TARGET.search(sql)
    if target is None or (content := ENCRYPTED.get(target[1])) is None:
        return None
    if found := _INSERT.fullmatch(sql):
        given = zip(found[1].split(", "), found[2].split(", "), strict=True)
        names = [column for column, value in given if value == "?"]
        if len(names) == found[2].count("?"):
            return _Write(target[1], {name: at for at, name in enumerate(names)}, is_update=False)
    elif found := _UPDATE.fullmatch(sql):
        changes, places = found[1], {}
        for column in content.columns:
            if f", {column} = " in found[2]:  # so that WHERE was a subquery's
                break
            if change := re.search(rf"(?:^|, ){column} = (?!NULL\b)(\?(?=,|$))?", changes):
                if not change[1]:
                    break
                places[column] = changes.count("?", 0, change.start())
        else:
            rows = _row_by_row(target[1], content, *found.groups(""))
            return _Write(target[1], places, True, rows) if places else None
    elif not set(re.findall(r"\w+", (_COPY.fullmatch(sql) or [sql, sql])[1])) & {*content.columns}:
        return None
    raise NotImplementedError(f"cannot tell what content this writes: {sql}")


def _row_by_row(table: str, content: Content, changes: str, where: str, returning: str) -> _Rows:
    columns = list(dict.fromkeys([*content.row.split(), *content.identifying, *content.naming]))
    one = " AND ".join(f"{column} = ?" for column in content.row.split())
    return _Rows(
        f"SELECT {', '.join(columns)} FROM {table} WHERE {where}",
        columns,
        changes.count("?"),
        f"UPDATE {table} SET {changes} WHERE ({where}) AND {one}{returning}",
    )


@lru_cache(maxsize=1024)
def _of_table(table: Table, *, is_update: bool) -> _Write | None:
    content = ENCRYPTED.get(table.name)
    if content is None or not content.columns.keys() & set(table.columns):
        return None
    return _Write(table.name, {name: at for at, name in enumerate(table.columns)}, is_update)


class SealedTransaction:
    """Stands in for a `Transaction`. It keeps no index of words, which would outlive their key."""

    is_encrypted = True

    def __init__(
        self, tx: Transaction, keyring: Keyring, *, was_clear: bool = False, blanking: bool = False
    ) -> None:
        self._tx, self._keyring, self._was_clear = tx, keyring, was_clear
        #: The keys that this transaction has bound.
        self.bound: dict[Owner, Key] = {}
        self._blanking = blanking
        #: What went wrong with a key. The work may have caught it, and must not commit even so.
        self.failure: Unavailable | Forgotten | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tx, name)

    one, among = Transaction.one, Transaction.among

    def all(self, sql: str, *values: Any) -> list[Row]:
        return self.soon(sql, *values)()

    def soon(self, sql: str, *values: Any) -> Pending:
        asked = []
        for statement, sealed in self._statements(sql, values):
            statement, read = reading.of_query(statement)
            asked.append((self._tx.soon(statement, *sealed), read))
        return lambda: [row for found, read in asked for row in self._decrypted(found(), read)]

    def insert_new(self, table: Table, rows: Sequence[Row], returning: str) -> Pending:
        write = _of_table(table, is_update=False)
        return self._tx.insert_new(table, [self._encrypted(write, row) for row in rows], returning)

    def execute(self, sql: str, *values: Any) -> None:
        for statement, sealed in self._statements(sql, values):
            self._tx.execute(statement, *sealed)

    def insert(self, table: Table, row: Row) -> None:
        self._tx.insert(table, self._encrypted(_of_table(table, is_update=False), row))

    def update(self, table: Table, row: Row) -> None:
        self._tx.update(table, self._encrypted(_of_table(table, is_update=True), row))

    def fetch(self, table: Table, keys: Sequence[Row], lock: str = "") -> list[Row]:
        return self.fetch_soon(table, keys, lock)()

    def fetch_soon(self, table: Table, keys: Sequence[Row], lock: str = "") -> Pending:
        table, read = reading.of_table(table)
        found = self._tx.fetch_soon(table, keys, lock)
        return lambda: self._decrypted(found(), read)

    def index_words(self, tenant: str, position: int, words: Sequence[str]) -> None:
        pass

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        try:
            with self._tx.savepoint():
                yield
        except Exception:
            self.renew_keys()  # since some bindings have been undone
            raise

    def renew_keys(self) -> None:
        self.bound.clear()

    def _decrypted(self, rows: list[Row], read: reading.Read) -> list[Row]:
        try:
            return self._keyring.decrypt(rows, read, blanking=self._blanking)
        except (Unavailable, Forgotten) as error:
            self.failure = self.failure or error
            raise

    def _statements(self, sql: str, values: Row) -> list[tuple[str, Row]]:
        write = _parse(sql)
        if not (write and write.rows and self._due(write, values)):
            return [(sql, self._encrypted(write, values))]
        rows, key = write.rows, ENCRYPTED[write.table].row.split()
        return [
            (rows.update, (*self._encrypted(write, values, named), *(named[each] for each in key)))
            for found in self._tx.all(rows.query, *values[rows.start :])
            for named in [dict(zip(rows.columns, found, strict=True))]
        ]

    def _due(self, write: _Write, values: Row) -> list[tuple[str, int, Any]]:
        """A new row's blank is encrypted too, so that every thing has a key to destroy."""
        return [
            (column, at, blank)
            for column, blank in ENCRYPTED[write.table].columns.items()
            if (at := write.places.get(column)) is not None
            and values[at] is not None
            and not (write.is_update and values[at] == blank and not self._was_clear)
        ]

    def _encrypted(
        self, write: _Write | None, values: Row, named: Mapping[str, Any] | None = None
    ) -> Row:
        if write is None or not (due := self._due(write, values)):
            return values
        content = ENCRYPTED[write.table]
        named = named or {column: values[at] for column, at in write.places.items()}
        key, sealed = self._key(content.owner(named)), list(values)
        identity = [named[column] for column in content.identifying]
        for column, at, blank in due:
            place = write.table, column, *identity
            sealed[at] = self._keyring.encrypt(key, values[at], blank, place)
        return tuple(sealed)

    def _key(self, owner: Owner) -> Key:
        if key := self.bound.get(owner) or self._keyring.of_runs.get(owner):
            return key
        try:
            key = self.bound[owner] = self._keyring.new_key()
        except Unavailable as error:
            self.failure = error
            raise
        self._tx.insert(BINDINGS, (*owner, key[0], int(self._was_clear)))
        return key


class SealedAppender:
    def __init__(self, appender: Appender, keyring: Keyring) -> None:
        self._appender, self._keyring = appender, keyring
        self.flush, self.close = appender.flush, appender.close

    def add(self, request: AppendRequest, answer: Answer) -> None:
        """Declines until a full transaction of this process has bound a key to the run."""
        keyring = self._keyring
        key = keyring.of_runs.get(Owner(request.tenant, "run", request.id))
        if key is None:
            answer(False)
            return

        def sealed(row: Row, at: int) -> bytes | str:
            return keyring.encrypt(key, row[at], None, ("journal", RECORDS.columns[at], *row[:3]))

        request.records = [
            row if row[_BODY] is None else (*row[:_SALT], sealed(row, _SALT), sealed(row, _BODY))
            for row in request.records
        ]
        self._appender.add(request, answer)
