"""Importing a copy, and moving a whole store so that its runs go on in one place only."""

from pathlib import Path

from casework.clock import describe
from casework.db import Database, raw, schema
from casework.db.raw import Access, RawStore
from casework.db.schema import Seal, Sealed
from casework.errors import Conflict, Invalid, NotFound
from casework.names import new_id
from casework.upkeep import adopting, alone, backups
from casework.upkeep.copying import Cargo
from casework.upkeep.records import Progress, Transfer


def import_file(
    database: Database, path: Path, tenant: str | None, now: int, progress: Progress
) -> Transfer:
    if path.exists() and Path(database.url).exists() and path.samefile(database.url):
        raise Invalid(f"{path} is this very database: import it into another")
    with backups.reading(path) as (source, taken_at):
        cargo = Cargo(source, tenant)
        if tenant is not None and not cargo.rows:
            held = ", ".join(map(repr, Cargo(source, None).tenants[:10])) or "none"
            problem = f"{path} has no tenant {tenant!r}, and a tenant keeps its name. It has {held}"
            raise NotFound(problem, what="tenant", id=tenant)
        with raw.opened(database.url, Access.WRITE) as target:
            cargo.unload(target, progress)
            age = "" if taken_at is None else f" of {describe(taken_at)}"
            reason = f"this was imported from a copy{age}"
            paused = adopting.mark(target.tx, list(cargo.tenants), reason, now, taken_at)
            progress(cargo.rows, cargo.rows)  # the caller's last chance to cancel
            target.commit()
    return Transfer(cargo.tenants, cargo.rows, paused)


def move(database: Database, url: str, now: int, progress: Progress) -> Transfer:
    """The source is sealed before the target commits, so no crash leaves two that work.

    One between those commits leaves none, until the move is run again.
    """
    with raw.opened(url, Access.READ) as look:
        address = look.address
        look.state().require_unsealed()
    with alone.taken(database) as source:
        found = source.state()
        found.require_unsealed(but=[Sealed.MOVING])
        found.require_current()
        if not found.format:
            raise Invalid(f"{source.address} is empty: there is nothing to move")
        if address == source.address:
            raise Invalid(f"{address} is this very database: name another")
        seal, cargo = found.seal or Seal(Sealed.MOVING, now, address, new_id()), Cargo(source, None)
        with raw.opened(url, Access.WRITE) as target:
            if not target.tx.one("SELECT 1 FROM casework_receipts WHERE id = ?", seal.id):
                if seal.target != address:  # the other one may be working by now
                    raise Conflict(f"{source.address} was being moved to {seal.target}: name that")
                _fill(target, cargo, seal, now, progress)
                source.seal(seal)
                source.commit()
                target.commit()
        source.seal(seal._replace(kind=Sealed.MOVED, target=address))
        source.commit()
    return Transfer(cargo.tenants, cargo.rows)


def _fill(target: RawStore, cargo: Cargo, seal: Seal, now: int, progress: Progress) -> None:
    cargo.unload(target, progress, alone=True)
    adopting.free_runs(target.tx, cargo.tenants, now)
    target.tx.all(
        "INSERT INTO casework_receipts (id, kind, at, old_format, new_format)"
        " VALUES (?, 'arrival', ?, ?, ?)",
        *(seal.id, now, schema.FORMAT, schema.FORMAT),
    )
