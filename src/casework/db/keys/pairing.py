"""Which key store a store is encrypted with, if any. The two are never used apart."""

from typing import NamedTuple

from casework.db.transaction import Transaction
from casework.errors import Invalid


class Pairing(NamedTuple):
    identity: bytes
    #: How many of the key store's destroyed keys the store has acted on.
    seen: int
    #: Whether `casework db encrypt` has yet to finish.
    converting: int


def read(tx: Transaction) -> Pairing | None:
    found = tx.one("SELECT identity, seen, converting FROM casework_keys")
    return Pairing(*found) if found else None


def write(tx: Transaction, pairing: Pairing) -> None:
    tx.execute("DELETE FROM casework_keys")
    tx.execute("INSERT INTO casework_keys (identity, seen, converting) VALUES (?, ?, ?)", *pairing)


def has_data(tx: Transaction) -> bool:
    tables = ("runs", "events", "tasks", "cases", "memories", "inbox")
    return any(tx.one(f"SELECT 1 FROM {table} LIMIT 1") for table in tables)


def admit(tx: Transaction, *, has_keys: bool) -> None:
    """Refuses a connection that would read what it cannot, or write content in the clear."""
    if (found := read(tx)) and found.converting:
        raise Invalid("this store is being encrypted: run `casework db encrypt` again to finish")
    if found and not has_keys:
        raise no_keys()


def no_keys() -> Invalid:
    return Invalid("this store is encrypted: name its key store with keys= or $CASEWORK_KEYS")


def not_encrypted() -> Invalid:
    return Invalid("this store has content in the clear: run `casework db encrypt` first")


def carry(source: Transaction, target: Transaction) -> None:
    """For rows that are about to be copied, which stay encrypted as they are."""
    theirs, ours = read(source), read(target)
    if theirs and theirs.converting:
        admit(source, has_keys=True)
    if theirs is None and ours is None:
        return
    if theirs is None:
        raise Invalid("the target is encrypted and the source is not: encrypt that first")
    if ours is None and has_data(target):
        raise not_encrypted()
    if ours and ours.identity != theirs.identity:
        raise Invalid("the source and the target are encrypted with different key stores")
    write(target, theirs._replace(seen=min(theirs.seen, ours.seen if ours else theirs.seen)))
