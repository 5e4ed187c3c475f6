"""The one place where content is encrypted and decrypted: a transaction around the real one.

A value that is read says itself whether it is encrypted. One that is written is encrypted if its
column is declared, which a `Table` says, or else the statement's own text.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from casework.db.appending import RECORDS, Answer, Appender, AppendRequest
from casework.db.keys.columns import BINDINGS, ENCRYPTED, Content, Owner
from casework.db.keys.keyring import Key, Keyring
from casework.db.transaction import Row, Table, Transaction
from casework.errors import Forgotten, Unavailable

_TARGET = re.compile(r"(?is)\b(?:INSERT\s+INTO|(?<!DO )(?<!FOR )UPDATE)\s+(\w+)")
_INSERT = re.compile(
    r"(?s)INSERT INTO \w+ \(([\w, ]+)\) VALUES \(([^()]*)\)( ON [^?]*| RETURNING.*)?"
)
_COPY = re.compile(r"(?s)INSERT INTO \w+ \(([\w, ]+)\)\s+SELECT .*")
_UPDATE = re.compile(r"(?s)UPDATE \w+ SET (.*?) WHERE (.*?)(?: RETURNING .*)?")
_SALT, _BODY = RECORDS.columns.index("salt"), RECORDS.columns.index("body")


class _Write(NamedTuple):
    content: Content
    #: The place among the statement's values of each column that it gives.
    places: Mapping[str, int]
    is_update: bool
    #: For an update that does not name its owner: a query for that, and where its values begin.
    finding: tuple[str, int] | None = None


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
            return _Write(content, {name: at for at, name in enumerate(names)}, is_update=False)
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
            query = f"SELECT DISTINCT {', '.join(content.naming)} FROM {target[1]} WHERE {found[2]}"
            return _Write(content, places, True, (query, changes.count("?"))) if places else None
    elif not set(re.findall(r"\w+", (_COPY.fullmatch(sql) or [sql, sql])[1])) & {*content.columns}:
        return None
    raise NotImplementedError(f"cannot tell what content this writes: {sql}")


@lru_cache(maxsize=1024)
def _of_table(table: Table, *, is_update: bool) -> _Write | None:
    content = ENCRYPTED.get(table.name)
    if content is None or not content.columns.keys() & set(table.columns):
        return None
    return _Write(content, {name: at for at, name in enumerate(table.columns)}, is_update)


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
        found = self._tx.all(sql, *self._encrypted(_parse(sql), values))
        return self._decrypted(found)

    def execute(self, sql: str, *values: Any) -> None:
        self._tx.execute(sql, *self._encrypted(_parse(sql), values))

    def insert(self, table: Table, row: Row) -> None:
        self._tx.insert(table, self._encrypted(_of_table(table, is_update=False), row))

    def update(self, table: Table, row: Row) -> None:
        self._tx.update(table, self._encrypted(_of_table(table, is_update=True), row))

    def fetch(self, table: Table, keys: Sequence[Row], lock: str = "") -> list[Row]:
        return self._decrypted(self._tx.fetch(table, keys, lock))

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

    def _decrypted(self, rows: list[Row]) -> list[Row]:
        try:
            return self._keyring.decrypt(rows, blanking=self._blanking)
        except (Unavailable, Forgotten) as error:
            self.failure = self.failure or error
            raise

    def _encrypted(self, write: _Write | None, values: Row) -> Row:
        if write is None:
            return values
        # A new row's blank is encrypted too, so that every thing has a key to destroy.
        due = [
            (at, blank)
            for column, blank in write.content.columns.items()
            if (at := write.places.get(column)) is not None
            and values[at] is not None
            and not (write.is_update and values[at] == blank and not self._was_clear)
        ]
        if not due:
            return values
        if write.finding:
            owners = self._tx.all(write.finding[0], *values[write.finding[1] :])
            if len(owners) > 1:
                raise NotImplementedError("one statement cannot write the content of many owners")
            if not owners:  # so it should match nothing. If it does after all, it must not leak
                owners = [("",) * len(write.content.naming)]
            named = dict(zip(write.content.naming, owners[0], strict=True))
        else:
            named = {column: values[write.places[column]] for column in write.content.naming}
        key, sealed = self._key(write.content.owner(named)), list(values)
        for at, blank in due:
            sealed[at] = self._keyring.encrypt(key, values[at], blank)
        return tuple(sealed)

    def _key(self, owner: Owner) -> Key:
        if key := self.bound.get(owner) or self._keyring.of_runs.get(owner):
            return key
        try:
            key = self.bound[owner] = self._keyring.new_key()
        except Unavailable as error:
            self.failure = error
            raise
        if owner.tenant:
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
        request.records = [
            row
            if row[_BODY] is None
            else (*row[:_SALT], *(keyring.encrypt(key, each, None) for each in row[_SALT:]))
            for row in request.records
        ]
        self._appender.add(request, answer)
