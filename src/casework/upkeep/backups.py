"""Backups and exports. Both are SQLite files, whichever database they come from.

A backup is a working store whose live runs are marked as copies. An export holds one tenant,
is sealed, and ends with its own SHA-256, which SQLite passes over.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from casework.clock import describe, to_datetime
from casework.db import home, raw_sqlite, schema
from casework.db.raw import Access, RawStore
from casework.db.raw_sqlite import RawSqlite
from casework.db.schema import Seal, Sealed
from casework.db.sqlite import Sqlite
from casework.erasure import upgrading
from casework.errors import Conflict, Corrupt, Invalid, NotFound, Unavailable
from casework.memory import indexing
from casework.upkeep import adopting, stores
from casework.upkeep.copying import TenantRows
from casework.upkeep.records import Backup, Progress

_SIGNATURE = b"casework export, SHA-256 of all before this: "
_TRAILER_BYTES = len(_SIGNATURE) + 64
_BLOCK_BYTES = 2**20
_PARTIAL = ".casework-partial-"


def back_up(store: RawStore, path: Path, now: int, progress: Progress) -> Backup:
    with _drafting(path) as draft:
        if isinstance(store, RawSqlite):
            store.copy_pages(draft, progress)
        else:
            store.state().require_current()
            _fill(draft, TenantRows(store, None), progress)
        with raw_sqlite.draft(draft) as copy:
            if copy.state().format == schema.FORMAT:
                copy.unseal()
                adopting.mark_store(copy.tx, f"this is a backup of {describe(now)}", now, now)
                home.leave(copy.tx)
            else:
                copy.seal(Seal(Sealed.BACKUP, now))
            copy.commit()
        _verify(draft, store)
        return _describe(draft, path, now)


def export(store: RawStore, tenant: str, path: Path, now: int, progress: Progress) -> Backup:
    store.state().require_current()
    with _drafting(path) as draft:
        if not (tenant_rows := TenantRows(store, tenant)).rows:
            raise NotFound(f"tenant {tenant!r} has nothing to export", what="tenant", id=tenant)
        _fill(draft, tenant_rows, progress, Seal(Sealed.EXPORT, now))
        _verify(draft, store)
        trailer = _SIGNATURE + _digest(draft).encode()
        with draft.open("ab") as file:
            file.write(trailer)
        return _describe(draft, path, now)


@contextmanager
def reading(path: Path) -> Iterator[tuple[RawStore, int | None]]:
    """Opens and checks an export or backup, in the current format. Yields it with its time."""
    if not path.is_file():
        raise Invalid(f"there is no file {path}")
    signed = _check_signature(path)
    with raw_sqlite.opened(Sqlite(str(path)), Access.READ) as store:
        found = store.state()
        if not found.format:
            raise Invalid(f"{path} is empty, and neither an export nor a backup")
        exported = found.seal is not None and found.seal.kind is Sealed.EXPORT
        if not signed and (problems := ["its end is missing"] if exported else store.damage()):
            raise Corrupt(f"{path} is damaged: {problems[0]}", row=str(path))
        taken_at = found.seal.at if found.seal else None
        if found.format == schema.FORMAT:
            yield store, taken_at
            return
        with tempfile.TemporaryDirectory(prefix="casework-") as folder:
            store.copy_pages(scratch := Path(folder, path.name), lambda *_: None)
            with raw_sqlite.draft(scratch) as newer:
                newer.upgrade(found.format)
                indexing.migrate(newer.tx, found.format)
                upgrading.migrate(newer.tx, found.format)
                yield newer, taken_at


def _check_signature(path: Path) -> bool:
    """Whether the file has one. Raises if that does not fit."""
    length = max(path.stat().st_size - _TRAILER_BYTES, 0)
    with path.open("rb") as file:
        file.seek(length)
        trailer = file.read()
    if not trailer.startswith(_SIGNATURE):
        return False
    if trailer != _SIGNATURE + _digest(path, length).encode():
        raise Corrupt(f"{path} is damaged: it has changed since it was exported", row=str(path))
    return True


def _digest(path: Path, length: int | None = None) -> str:
    digest, left = hashlib.sha256(), path.stat().st_size if length is None else length
    with path.open("rb") as file:
        while block := file.read(min(left, _BLOCK_BYTES)):
            digest.update(block)
            left -= len(block)
    return digest.hexdigest()


def _fill(
    draft: Path, tenant_rows: TenantRows, progress: Progress, seal: Seal | None = None
) -> None:
    with raw_sqlite.draft(draft) as copy:
        copy.upgrade(0)
        tenant_rows.copy_to(copy, progress)
        if seal:
            copy.seal(seal)
        copy.commit()


def _verify(draft: Path, source: RawStore) -> None:
    with stores.opened(str(draft), Access.READ) as copy:
        if problems := copy.damage():
            problem = f"the copy of {source.address} fails its check, and was not kept"
            raise Corrupt(f"{problem}: {problems[0]}", row=source.address)


def _describe(draft: Path, path: Path, now: int) -> Backup:
    return Backup(str(path), _digest(draft), draft.stat().st_size, to_datetime(now))


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    """The file gets its name only when it is whole and on the disk."""
    _require_free(path)
    try:
        with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.touch(0o600)
            yield draft
            _sync(draft, os.O_RDWR)
            _require_free(path)
            draft.rename(path)
        if os.name == "posix":
            _sync(path.parent, os.O_RDONLY)
    except OSError as error:
        raise Unavailable(f"cannot write {path}: {error.strerror or error}") from error
    except Unavailable as error:
        if _PARTIAL not in str(error):  # it is the source's
            raise
        raise Unavailable(f"cannot write {path}: {error.__cause__}") from error


def _require_free(path: Path) -> None:
    if not path.parent.is_dir():
        raise Invalid(f"cannot write {path}: its folder does not exist")
    if path.is_dir():
        raise Invalid(f"{path} is a folder: name a file in it")
    # SQLite would apply another database's log to the new file.
    for taken in (path, path.with_name(path.name + "-wal")):
        if os.path.lexists(taken):
            raise Conflict(f"{taken} exists, and is never overwritten: choose another name")


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
