"""One process's keys: a reserve of new ones, a cache of those in use, and the format of a value."""

import threading
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from casework.db.keys import store
from casework.db.keys.columns import BLANKS, Owner
from casework.db.keys.reading import Cell, Read
from casework.db.keys.store import ID_BYTES, IDENTITY_BYTES, KeyStore
from casework.db.transaction import Row
from casework.errors import Corrupt, Forgotten

Key = tuple[bytes, AESGCM]
#: Where a value is stored: its table, its column, and the identity of its row.
Place = tuple[Any, ...]

_FIRST_RESERVE, _LARGEST_RESERVE = 8, 1024
_CACHED = 20_000
# A value is a header, a nonce and AES-GCM, whose associated data is the header: the key store's
# identity, the key's id, its blank's number and a digest of its place.
_BLANK_AT, _PLACE_BYTES = IDENTITY_BYTES + ID_BYTES, 12
_HEADER_BYTES = _BLANK_AT + 1 + _PLACE_BYTES
# No reader accepts this. So damage is reported of its own row, and spares those read along with it.
_DAMAGED = b"\xff"


class Keyring:
    """Any thread may use it. The reserve is only in memory, so no restore hands a key out twice."""

    def __init__(self, url: str) -> None:
        self.store = KeyStore(url)
        self._lock = threading.Lock()
        self._reserve: list[Key] = []
        self._batch = _FIRST_RESERVE
        self._keys: dict[bytes, AESGCM] = {}
        #: Keys that a commit has bound to runs. Anything else gets a new key with each write, so
        #: that what is written after an erasure cannot be lost to it.
        self.of_runs: dict[Owner, Key] = {}
        self._known_destroyed = 0
        self.is_open = False

    def open(self, identity: bytes | None) -> None:
        self.store.open(identity)
        self._mark = self.store.identity
        self._text_mark = b64encode(self._mark).decode()
        self._known_destroyed = self.store.destroyed_count()
        self.is_open = True

    def new_key(self) -> Key:
        with self._lock:
            if not self._reserve:
                self._reserve = self.store.issue(self._batch)[::-1]
                self._batch = min(2 * self._batch, _LARGEST_RESERVE)
            key = self._reserve.pop()
        _remember(self._keys, [key])
        return key

    def committed(self, bound: dict[Owner, Key]) -> None:
        _remember(self.of_runs, [each for each in bound.items() if each[0].kind == "run"])

    def refresh(self) -> int:
        """Drops from memory the keys that anyone has destroyed. Returns how many ever were."""
        count = self.store.destroyed_count()
        while self._known_destroyed < count:
            gone = set(self.store.destroyed_after(known := self._known_destroyed))
            for id in gone:
                self._keys.pop(id, None)
            for owner, (id, _) in self.of_runs.copy().items():
                if id in gone:
                    self.of_runs.pop(owner, None)
            self._known_destroyed = known + len(gone) if gone else count
        return count

    def encrypt(self, key: Key, value: bytes | str, blank: Any, place: Place) -> bytes | str:
        header = self._mark + key[0] + bytes([BLANKS.index(blank)]) + _digest(place)
        if isinstance(value, str):
            return b64encode(header + store.encrypt(key[1], value.encode(), header)).decode()
        return header + store.encrypt(key[1], value, header)

    def is_encrypted(self, value: object) -> bool:
        if type(value) is bytes:
            return value.startswith(self._mark)
        return type(value) is str and value.startswith(self._text_mark)

    def decrypt(self, rows: list[Row], read: Read, *, blanking: bool = False) -> list[Row]:
        """With `blanking`, what a destroyed key encrypted reads as its blank."""
        if not rows or read.cells == ():
            return rows
        cells = read.cells or [Cell(at) for at in range(len(rows[0]))]
        found = [
            (number, cell, _data(row, cell))
            for number, row in enumerate(rows)
            for cell in cells
            if self.is_encrypted(row[cell.at])
        ]
        if not found and read.width is None:
            return rows
        keys = self._fetch({data[IDENTITY_BYTES:_BLANK_AT] for _, _, data in found if data})
        changed = [list(row[: read.width]) for row in rows]
        for number, cell, data in found:
            row, header, clear = rows[number], data[:_HEADER_BYTES], None
            if data and (key := keys[header[IDENTITY_BYTES:_BLANK_AT]]):
                clear = store.decrypt(key, data[_HEADER_BYTES:], header)
            elif data and not blanking:
                raise Forgotten("the content has been erased, and its key destroyed", what="key")
            elif data:
                changed[number][cell.at] = BLANKS[header[_BLANK_AT]]
                continue
            if type(row[cell.at]) is bytes:
                changed[number][cell.at] = _DAMAGED if clear is None else clear
            elif clear is None:
                name = f"the {cell.column or 'content'} of a row of {cell.table or 'a table'}"
                raise Corrupt(f"{name} was changed or moved", row=name)
            else:
                changed[number][cell.at] = clear.decode()
        return list(map(tuple, changed))

    def _fetch(self, ids: set[bytes]) -> dict[bytes, AESGCM | None]:
        keys: dict[bytes, AESGCM | None] = {id: k for id in ids if (k := self._keys.get(id))}
        if wanted := sorted(ids - keys.keys()):
            fetched = self.store.fetch(wanted)
            if len(fetched) < len(wanted):
                raise self.store.too_old()
            _remember(self._keys, [(id, key) for id, key in fetched.items() if key])
            keys |= fetched
        return keys

    def lacks(self, ids: Sequence[bytes]) -> list[bytes]:
        return sorted(set(ids) - self.store.fetch(ids).keys())


def _remember(cache: dict[Any, Any], items: Iterable[tuple[Any, Any]]) -> None:
    if len(cache) > _CACHED:
        cache.clear()
    cache.update(items)


def _digest(place: Place) -> bytes:
    text = "\0".join(map(str, place)).encode(errors="surrogatepass")
    return blake2b(text, digest_size=_PLACE_BYTES).digest()


def _data(row: Row, cell: Cell) -> bytes:
    """An encrypted value. Empty if it is cut short, or belongs to another row or column."""
    try:
        data: bytes = value if type(value := row[cell.at]) is bytes else b64decode(value)
    except ValueError:
        return b""
    if cell.table:
        place = cell.table, cell.column, *(row[at] for at in cell.identity)
        if data[_BLANK_AT + 1 : _HEADER_BYTES] != _digest(place):
            return b""
    return data if len(data) > _HEADER_BYTES else b""
