"""Encrypting a store that has content. It commits in portions, and goes on where it was stopped."""

from typing import cast

from casework.db import Database, Transaction
from casework.db.keys import pairing
from casework.db.keys.columns import ENCRYPTED, Content
from casework.db.keys.keyring import Keyring
from casework.db.keys.sealing import SealedTransaction
from casework.db.raw import RawStore
from casework.db.transaction import Row, marks
from casework.erasure import keys
from casework.errors import Invalid
from casework.upkeep import adopting, stores
from casework.upkeep.records import Progress
from casework.upkeep.tables import WORDS

_ROWS_A_COMMIT = 500


def encrypt(database: Database, url: str, now: int, progress: Progress) -> bool:
    """False if it was encrypted already. Until it has finished, the store refuses all other use."""
    keyring = Keyring(url)
    try:
        with stores.exclusive(database) as store:
            (state := store.state()).require_unsealed()
            state.require_current()
            if not state.format:
                raise Invalid(
                    f"{store.address} is empty: it is encrypted when first used with keys"
                )
            found = pairing.read(store.tx)
            keyring.open(found.identity if found else None)
            if found and not found.converting:
                return False
            store.require_alone()
            adopting.notice(store, now)
            begun = found or pairing.Pairing(keyring.store.identity, keyring.refresh(), 1)
            pairing.write(store.tx, begun)
            store.commit()
            _convert(store, keyring, progress)
            store.tx.execute(f"DELETE FROM {WORDS}")
            for entry in store.tx.all("SELECT tenant, scope, id FROM inbox"):
                keys.share_response(_sealed(store, keyring), *entry)
            store.commit()
            store.compact()
            pairing.write(store.tx, begun._replace(converting=0))
            store.commit()
            return True
    finally:
        keyring.store.close()


def _sealed(store: RawStore, keyring: Keyring) -> Transaction:
    return cast(Transaction, SealedTransaction(store.tx, keyring, was_clear=True))


def _convert(store: RawStore, keyring: Keyring, progress: Progress) -> None:
    total = sum(store.tx.all(f"SELECT count(*) FROM {table}")[0][0] for table in ENCRYPTED)
    done = 0
    for table, content in ENCRYPTED.items():
        row, after = ", ".join(content.row.split()), cast(Row, ())
        while page := store.tx.all(
            f"SELECT {row} FROM {table} {f'WHERE ({row}) > ({marks(after)})' if after else ''}"
            f" ORDER BY {row} LIMIT {_ROWS_A_COMMIT}",
            *after,
        ):
            sealed = _sealed(store, keyring)
            for after in page:
                _convert_row(store.tx, sealed, keyring, table, content, after)
            store.commit()
            progress(done := done + len(page), total)


def _convert_row(
    tx: Transaction, sealed: Transaction, keyring: Keyring, table: str, content: Content, row: Row
) -> None:
    which = " AND ".join(f"{column} = ?" for column in content.row.split())
    [stored] = tx.all(f"SELECT {', '.join(content.columns)} FROM {table} WHERE {which}", *row)
    clear = {
        column: value
        for column, value in zip(content.columns, stored, strict=True)
        if value is not None and not keyring.is_encrypted(value)
    }
    if clear and not (table == "tasks" and clear.get("content") == content.columns["content"]):
        changes = ", ".join(f"{column} = ?" for column in clear)
        sealed.execute(f"UPDATE {table} SET {changes} WHERE {which}", *clear.values(), *row)
