"""Migrating and resetting: each has the store to itself, and changes it in one transaction."""

from itertools import count
from pathlib import Path

from casework.clock import describe, to_datetime
from casework.db import Database, Transaction, home, schema
from casework.db.raw import Access, RawStore
from casework.db.raw_sqlite import RawSqlite
from casework.db.schema import Sealed
from casework.erasure import upgrading
from casework.errors import Invalid
from casework.memory import indexing
from casework.names import new_id
from casework.upkeep import adopting, backups, stores
from casework.upkeep.records import Backup, Migration, Progress
from casework.upkeep.tables import LOCAL, TABLES, WORDS

_COPIES = (Sealed.BACKUP, Sealed.MOVING, Sealed.MOVED)


def migrate(
    database: Database, path: Path | None, now: int, progress: Progress
) -> Migration | None:
    with stores.opened(database.url, Access.READ) as look:
        # So that a deploy may always run this, also beside workers.
        if not 0 < look.state().format < schema.FORMAT:
            return None
    with stores.exclusive(database) as store:
        found = store.state()
        if found.format == schema.FORMAT:
            return None
        found.require_unsealed(but=_COPIES)
        backup = None
        if isinstance(store, RawSqlite):
            path = path or _beside(store, f"format-{found.format}", now)
            backup = backups.back_up(store, path, now, progress)
        elif path is not None:
            raise Invalid("casework cannot back up an older format on PostgreSQL: use pg_dump")
        store.upgrade(found.format, progress)
        indexing.migrate(store.tx, found.format, progress)
        upgrading.migrate(store.tx, found.format)
        if found.seal and found.seal.kind is Sealed.BACKUP:
            store.unseal()
            reason = f"this is a backup of {describe(found.seal.at)}"
            adopting.mark_store(store.tx, reason, now, found.seal.at)
            home.settle(store.tx, store.detector)
        elif home.read(store.tx) is None:
            if store.detector.last_mark():
                adopting.mark_noticed(store.tx, "a later store has been in its place", now)
            home.settle(store.tx, store.detector)
        kept = (backup.path, backup.sha256) if backup else (None, None)
        store.tx.execute(
            "INSERT INTO casework_receipts (id, kind, at, old_format, new_format, backup, sha256)"
            " VALUES (?, 'migration', ?, ?, ?, ?, ?)",
            *(new_id(), now, found.format, schema.FORMAT, *kept),
        )
        store.commit()
    return Migration(found.format, schema.FORMAT, to_datetime(now), *kept)


def migrations(tx: Transaction) -> list[Migration]:
    found = tx.all(
        "SELECT old_format, new_format, at, backup, sha256 FROM casework_receipts"
        " WHERE kind = 'migration' ORDER BY new_format"
    )
    return [Migration(old, new, to_datetime(at), *kept) for old, new, at, *kept in found]


def reset(
    database: Database, confirm: str, path: Path | None, now: int, progress: Progress
) -> Backup:
    with stores.opened(database.url, Access.READ) as look:
        if not look.state().format:
            raise Invalid(f"{look.address} is empty: there is nothing to reset")
        if confirm != look.name:
            raise Invalid(f"nothing was reset: confirm with the database's name, {look.name}")
    with stores.exclusive(database) as store:
        # Until its move has finished, this may be the only store that there is.
        store.state().require_unsealed(but=[Sealed.BACKUP, Sealed.MOVED])
        store.state().require_current()
        backup = backups.back_up(store, path or _beside(store, "reset", now), now, progress)
        [(seed,)] = store.tx.all("SELECT seed FROM casework_seed")
        store.clear([*TABLES, WORDS, *LOCAL])
        store.tx.execute("UPDATE casework_seed SET seed = ?", seed)  # `once` keeps its keys
        progress(1, 1)  # the caller's last chance to cancel
        store.commit()
    return backup


def mark_copies(database: Database, now: int) -> int:
    with stores.exclusive(database) as store:
        found = store.state()
        if not found.format:
            return 0
        found.require_unsealed(but=_COPIES)
        found.require_current()
        store.unseal()
        taken_at = found.seal.at if found.seal else None
        marked = adopting.mark_store(store.tx, "this store was restored from a copy", now, taken_at)
        home.settle(store.tx, store.detector)
        store.commit()
    return marked


def _beside(store: RawStore, occasion: str, now: int) -> Path:
    """Picks an unused name for a backup, beside a SQLite file or else in the current folder."""
    place = store.path if isinstance(store, RawSqlite) else Path.cwd() / "casework"
    stem = f"{place.stem}.{occasion}.{to_datetime(now):%Y%m%dT%H%M%SZ}"
    names = (place.with_name(f"{stem}{f'-{n}' if n > 1 else ''}.db") for n in count(1))
    return next(name for name in names if not name.exists())
