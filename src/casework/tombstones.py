"""What has been erased, and when, so that older data which arrives late can be turned away.

The times are real ones, which no test moves: a clock that stands still cannot tell what came first.
"""

from collections.abc import Iterable
from typing import Literal

from casework import digests
from casework.db import Table, Transaction

#: A subject's digest, a case's id, any key of a case, or a key that a case still held.
Name = tuple[Literal["subject", "case"], str] | tuple[Literal["key", "held key"], tuple[str, str]]

_TOMBSTONES = Table.of("tombstones", "tenant digest at", key=2)


def _lock(tenant: str) -> list[str]:
    return [f"tombstones\0{tenant}"]


def exclude_latecomers(tx: Transaction, tenant: str) -> None:
    """Before an erasure gathers: what arrives meanwhile is then either found, or turned away."""
    tx.lock_names(_lock(tenant))


def leave(tx: Transaction, tenant: str, names: Iterable[Name], at: int) -> None:
    secret = digests.secret_of(tx, tenant)
    for name in names:
        tx.execute(
            "INSERT INTO tombstones (tenant, digest, at) VALUES (?, ?, ?) ON CONFLICT"
            " (tenant, digest) DO UPDATE SET at = excluded.at WHERE excluded.at > tombstones.at",
            *(tenant, digests.keyed(secret, *name), at),
        )


def exclude_erasures(tx: Transaction, tenant: str) -> None:
    """Before any other lock, so that what `find` says holds until the transaction ends."""
    tx.lock_names(_lock(tenant), shared=True)


def find(tx: Transaction, tenant: str, names: Iterable[Name]) -> dict[Name, int]:
    """When each of those that have been erased last was."""
    if (secret := digests.stored_secret(tx, tenant)) is None:
        return {}
    wanted = {digests.keyed(secret, *name): name for name in names}
    found = tx.fetch(_TOMBSTONES, [(tenant, digest) for digest in wanted])
    return {wanted[digest]: at for _, digest, at in found}
