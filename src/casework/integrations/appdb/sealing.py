"""Encrypting what casework keeps in the application's database, with keys from the key store."""

from base64 import b64decode, b64encode
from typing import TYPE_CHECKING

from casework.db import Database
from casework.errors import Corrupt, Forgotten

if TYPE_CHECKING:
    from casework.db.keys.keyring import Key

#: No JSON starts so.
_MARK = "encrypted:"


def is_sealed(stored: str) -> bool:
    return stored.startswith(_MARK)


def seal(key: "Key", text: str, row_id: str) -> str:
    from casework.db.keys import store

    return (
        _MARK + b64encode(key[0] + store.encrypt(key[1], text.encode(), row_id.encode())).decode()
    )


async def unseal(database: Database, stored: str, row_id: str) -> tuple[bytes, str]:
    """Gives the key's id too. Raises `Forgotten` if an erasure has destroyed that key."""
    from casework.db.keys import store

    name = f"the row {row_id} in the application's database"
    try:
        data = b64decode(stored.removeprefix(_MARK))
    except ValueError:
        data = b""
    key = await _key(database, data[: store.ID_BYTES], name)
    if (clear := store.decrypt(key[1], data[store.ID_BYTES :], row_id.encode())) is None:
        raise Corrupt(f"{name} was changed or moved", row=name)
    return key[0], clear.decode()


async def new_key(database: Database) -> "Key":
    return await database.with_keys(lambda keyring: keyring.new_key())


async def key_of_run(database: Database, tenant: str, run_id: str) -> "Key":
    sql = "SELECT key FROM content_keys WHERE tenant = ? AND kind = 'run' AND id = ? AND part = ''"
    found = await database.read(lambda tx: tx.one(f"{sql} LIMIT 1", tenant, run_id))
    return await _key(database, found[0] if found else b"", f"run {run_id}")


async def _key(database: Database, id: bytes, name: str) -> "Key":
    found = await database.with_keys(lambda keyring: keyring.store.fetch([id]))
    if id not in found:
        raise Corrupt(f"the key store lacks the key of {name}", row=name)
    if (cipher := found[id]) is None:
        raise Forgotten(f"{name} has been erased, and its key destroyed", what="key")
    return id, cipher
